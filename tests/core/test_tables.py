import csv
import gzip
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ppl
from ppl.core.tables import is_frame, read_coded, read_columns

CLEAN = "town,n,x\nNone,1,0.5\nSão Paulo,2,\n,3,-1250.25\nNA,4,NA\n"
COLUMNS = {"town": ["None", "São Paulo", None, "NA"], "n": [1, 2, 3, 4], "x": [0.5, None, -1250.25, None]}


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_columns(tmp_path / name, **options)

    return read


def assert_is_the_table(columns):
    assert {name: column.dtype for name, column in columns.items()} == {"town": object, "n": int, "x": float}
    assert columns["town"].tolist() == COLUMNS["town"]
    np.testing.assert_array_equal(columns["n"], [1, 2, 3, 4])
    np.testing.assert_array_equal(columns["x"], [0.5, np.nan, -1250.25, np.nan])


@pytest.mark.parametrize(
    "table",
    [
        COLUMNS,
        COLUMNS | {"town": ["None", "São Paulo", np.nan, "NA"], "n": np.arange(1, 5, dtype=np.uint8)},
        COLUMNS | {"x": np.ma.array([0.5, 9, -1250.25, 9], mask=[0, 1, 0, 1])},
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).convert_dtypes(),
        pd.DataFrame(COLUMNS).astype({"town": "category"}),
        dict(pd.DataFrame(COLUMNS).convert_dtypes()),
        pl.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS).with_columns(pl.col("town").cast(pl.Categorical)),
        pl.LazyFrame(COLUMNS),
    ],
)
def test_every_kind_of_table_gives_the_same_columns(table):
    assert_is_the_table(read_columns(table))
    assert is_frame(table) != isinstance(table, dict)


def test_reading_leaves_the_table_alone():
    column = np.array(["a", ""], dtype=object)
    assert read_columns({"c": column})["c"].tolist() == ["a", None]
    assert column.tolist() == ["a", ""]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        "\n" + CLEAN.replace("\n", "\n\n") + ",,\n,,\n",
        "".join(f"{number or ''},{line}\n" for number, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_files_as_spreadsheets_save_them_give_the_same_columns(read, text):
    assert_is_the_table(read(text))


def test_a_file_may_be_gzipped(read):
    assert_is_the_table(read(gzip.compress(CLEAN.encode()), "table.csv.gz"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Survey\n" + CLEAN, "line 2: .*title"),
        ("Survey\n" + CLEAN.replace(",", ";"), "line 2: .*title"),
        ("Survey,,\n,,\n" + CLEAN, "line 1: .*title"),
        (CLEAN + CLEAN, "line 6: The header is repeated"),
        (CLEAN + "Total,10,3\n", "line 6: .*total"),
        ("a,b\n1,2\n,\n3,4\n", "line 3: This row is empty"),
        ("a,b\n1,2\n3\n", "line 3: This row has 1 cells"),
        ("a,a\n1,2\n", "named 'a'"),
        ("0.5,1\n1.5,2\n", "column names"),
        ('a,b\n1,"2\n3,4\n', "line 2: .*quotation marks"),
        ("a;b\n1;1,500\n2;900\n", "line 2: '1,500' in the column 'b' may be"),
        ("a;b\n0,5;1.500\n2;900\n", "line 2: '1.500' in the column 'b' may be"),
        ('a\n12\n"1,500.5"\n', "line 3: '1,500.5'"),
        ("a\n5%\n7%\n", "line 2: '5%'"),
        ("a\n1\n#DIV/0!\n3\n", "line 3: '#DIV/0!'"),
        ("a,b\nkg,m\n1,2\n3,4\n", "line 2: 'kg' .*units"),
        (CLEAN.encode("cp1252"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("", "empty"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(read, content, message):
    with pytest.raises(ppl.DataError, match=message):
        read(content)


@pytest.mark.parametrize("cells", [["0_5", "1_0"], ["1", "2", "3+"], ["None", "None"], ["9" * 20, "1"]])
def test_labels_that_resemble_numbers_stay_text(read, cells):
    assert read("\n".join(["a", *cells]))["a"].tolist() == cells


def test_a_blank_line_in_a_lone_column_is_a_missing_value(read):
    np.testing.assert_array_equal(read("y\n1\n\n3\n\n")["y"], [1, np.nan, 3])


def test_states_are_kept_as_written_on_request(read):
    text = "a,b,c\n01,True,1.0\n,,\n2,FALSE,NA\n"
    columns = read(text, as_text=True)
    assert [column.tolist() for column in columns.values()] == [
        ["01", None, "2"],
        ["True", None, "FALSE"],
        ["1.0", None, "NA"],
    ]
    assert read(text.replace(",,\n", ""))["b"].tolist() == [True, False]


def test_columns_that_are_not_asked_for_are_not_checked(read):
    assert list(read("a,share\n1,5%\n", only={"a", "other"})) == ["a"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"a": [1], "b": [1, 2]}, "'a' has 1 rows, 'b' has 2"),
        ({"a": 3}, "one value for each row"),
        (np.zeros((2, 2)), "not a table"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "several columns named 'a'"),
        ("no such file.csv", "No such file"),
    ],
)
def test_what_is_not_a_table_is_refused(table, message):
    with pytest.raises(ppl.DataError, match=message):
        read_columns(table)


def test_mappings_and_files_need_no_data_frame_library(tmp_path):
    (tmp_path / "t.csv").write_text("a\n1\n")
    code = (
        "import sys; from ppl.core.tables import is_frame, read_columns\n"
        "read_columns({'a': ['x', None]}); read_columns('t.csv'); is_frame({})\n"
        "print({'pandas', 'narwhals'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "set()\n"


@pytest.mark.parametrize(
    ("cells", "declared", "states"),
    [
        (["NA", "EU", "", "None"], (), ("EU", "NA", "None")),
        (["10", "2.0", "", "NA"], (), (2, 10)),
        (["2", "None", "1"], (), (1, 2, "None")),
        (["TRUE", "FALSE", "NA"], (), ("FALSE", "TRUE")),
        (["TRUE", "false"], (False, True), ("False", "True")),
        (["007", "7"], (), (7, "007")),
        (["5%", "1.0"], ("1.0", "5%"), ("1.0", "5%")),
        (["1.0", "NA"], (1, "NA"), (1, "NA")),
    ],
)
def test_no_state_of_a_file_is_lost(tmp_path, cells, declared, states):
    (tmp_path / "t.csv").write_text("a,b\n,\n" + "".join(f"{cell},x\n" for cell in cells))
    column = read_coded(tmp_path / "t.csv", {"a": declared})["a"]
    assert repr(column.states()) == repr(states) and len(column.codes) == len(cells)


@pytest.mark.parametrize(
    "cells", [[7, None, -2, 7], [10**6, None, 0, 10**6], ["b", None, "a", "b"], [True, None, False, True]]
)
def test_every_kind_of_table_gives_the_same_codes(cells):
    frame = pd.DataFrame({"a": cells})
    for table in (
        {"a": cells},
        {"a": np.array(cells)},
        frame,
        frame.convert_dtypes(),
        frame.astype("category"),
        pl.DataFrame({"a": cells}),
    ):
        column = read_coded(table, {})["a"]
        assert repr(column.states()) == repr((cells[2], cells[0]))
        assert column.positions("a", column.states()).tolist() == [1, 2, 0, 1]


def test_a_frame_is_coded_as_its_series_are():
    frame = pd.DataFrame(
        {
            "narrow": np.array([1, np.nan, 2], np.float32),
            "whole": pd.array([1, None, 2], "Int64"),
            "truth": pd.array([True, None, False], "boolean"),
            "text": pd.array(["a", None, ""], "string"),
            "mixed": pd.Series(["a", pd.NA, 1], dtype=object),
            "day": pd.to_datetime(["2020-01-01", None, "2021-01-01"], utc=True),
            5: pd.Categorical([3, None, 1], [3, 2, 1]),
        }
    )
    assert repr(read_coded(frame, {})) == repr(read_coded(dict(frame.items()), {}))


def test_columns_with_like_values_keep_their_own_states(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,c\n1,1,1\n0,0,0\n")
    columns = read_coded(tmp_path / "t.csv", {"b": ("1", "0")})
    assert [column.states() for column in columns.values()] == [(0, 1), ("0", "1"), (0, 1)]


@pytest.mark.parametrize("count", [3, 127, 128, 300])
def test_few_or_many_states_are_coded_alike(tmp_path, count):
    states = [f"s{number:03}" for number in range(count)]
    frame = pd.DataFrame({"a": [*states[::-1], None, *states], "b": "x"})
    frame.to_csv(tmp_path / "t.csv", index=False)
    for table in frame, frame.astype("category"), frame.astype(object), tmp_path / "t.csv":
        positions = read_coded(table, {})["a"].positions("a", states)
        assert positions.tolist() == [*range(count)[::-1], count, *range(count)]


def test_the_first_unknown_state_is_the_one_that_is_named(tmp_path):
    (tmp_path / "t.csv").write_text("a\nx\n" + "\n".join("zyxwvutsrq"))
    with pytest.raises(ppl.DataError, match=r"row 1 .* no state 'z'"):
        read_coded(tmp_path / "t.csv", {})["a"].positions("a", ["x"])


def test_lines_are_counted_through_repeats_and_quoted_line_breaks(read):
    for repeated in "1,x\n" * 4, '1,"x\ny"\n' * 2:
        with pytest.raises(ppl.DataError, match="line 7: '5%'"):
            read(f"a,b\n{repeated}\n5%,x\n")


@pytest.mark.parametrize("seed", range(14))
def test_any_cells_are_split_as_the_csv_module_splits_them(read, seed, monkeypatch):
    for size in "_CELLS_AT_ONCE", "_BYTES_AT_ONCE", "_BYTES_A_COLUMN":
        monkeypatch.setattr(f"ppl.core.csv_records.{size}", 150)
    rng = np.random.default_rng(seed)
    common = ["", "a", "#b", " c ", "à…", "東京", "eight ch", "eight cha", "x" * 30, *map(str, range(90))]
    rare = ["p,q", "two\nlines", '5" nail', '"', "y" * 70, "y" * 71]
    rows = rng.choice(np.array(common, object), (150, 3))
    rows[rng.integers(150, size=2), rng.integers(3)] = rare[seed % 7] if seed % 7 < 6 else "z"
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL if seed % 2 else csv.QUOTE_MINIMAL).writerows(
        ["abc", *rows, *rows]
    )
    columns = read(text.getvalue(), as_text=True)
    expected = [[cell.strip() or None for cell in column] * 2 for column in rows.T]
    assert [column.tolist() for column in columns.values()] == expected


def test_narrow_integers_may_span_their_whole_type():
    column = read_coded({"n": np.array([100, -100, 0, 100], np.int8)}, {})["n"]
    assert column.states() == (-100, 0, 100) and column.cells().tolist() == [100, -100, 0, 100]
