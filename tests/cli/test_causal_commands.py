import json

import pytest
from pytest import approx

from ppl.cli import main

GRAPH = "z -> x -> y; z -> y"


@pytest.fixture
def run(capsys):
    def call(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(list(map(str, arguments)))
        return ended.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def rows(tmp_path):
    """Treatment adds 2 where z is 0 and 4 where it is 1, each in half of the rows."""
    cells = [("0,no", 1, 30), ("0,yes", 3, 10), ("1,no", 5, 10), ("1,yes", 9, 30)]
    lines = [f"{head},{mean + (-1) ** row}" for head, mean, count in cells for row in range(count)]
    (path := tmp_path / "rows.csv").write_text("\n".join(["z,x,y", *lines]))
    return path


def test_identify_prints_a_formula_and_evaluates_it(run, rows, tmp_path):
    assert (
        run("identify", GRAPH, "P(y | do(x))")[1]
        == "P(y | do(x)) = Σ_z P(y | x, z) P(z)\nStrategy: back_door\n"
    )
    (path := tmp_path / "study.graph").write_text(GRAPH)
    _, out, _ = run("identify", path, "E[y | do(x=yes)]", "--table", rows, "--json")
    assert json.loads(out)["value"] == approx(6)


def test_identify_shows_the_hedge_on_standard_error(run):
    status, out, err = run("identify", GRAPH, "P(y | do(x))", "--hidden", "z")
    assert (status, out) == (1, "")
    assert "x <-> y" in err


def test_effect_reports_for_people_and_for_programs(run, rows):
    assert "(from 'no' to 'yes') on 'y' is 3," in run("effect", rows, GRAPH, "x", "y")[1]
    found = json.loads(run("effect", rows, GRAPH, "x", "y", "--contrast", "yes", "no", "--json")[1])
    assert found["value"] == approx(-3)
    assert (found["adjust"], found["diagnostics"]["ok"]) == (["z"], True)
    assert "stays open" in run("effect", rows, GRAPH, "x", "y", "--adjust", "")[2]


def test_check_finds_a_missing_edge(run, rows):
    found = json.loads(run("check", rows, "z -> x -> y", "--json")[1])
    assert not found["ok"]
    assert found["tests"][0]["claim"] == {"a": "z", "b": "y", "given": ["x"]}
    assert "z ⊥ y | x" in run("check", rows, "z -> x -> y")[1]
