import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import ppl
from ppl.inference.checkpoints import store
from ppl.inference.checkpoints.fingerprints import digest
from ppl.inference.checkpoints.store import Store
from ppl.inference.mcmc.nuts import Point

SAMPLE = Path(__file__).with_name("format-1.ckpt")
TABLE = np.arange(600.0).reshape(3, -1).T


def write_sample(path):
    written = Store(path)
    written.agree("seed", 2**62)
    written.put("state", (Point(TABLE, np.float64(-np.inf), None), {"steps": [1, 2**100]}))
    written.close()


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(SAMPLE, tmp_path))


def test_format_1_is_read_as_it_was_written_and_still_is(path, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_PIECE_BYTES", 1000)
    write_sample(tmp_path / "new")
    for found in Store(path), Store(tmp_path / "new"):
        point, others = found.get("state")
        assert found.header == {"seed": 2**62} and others == {"steps": [1, 2**100]}
        assert np.array_equal(point.position, TABLE) and point.position.flags.f_contiguous
        assert point.log_density == -np.inf and found.get("absent") is None


def other_database(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE records (key, number, piece)")


def later_format(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_text("x"),
        lambda path: path.write_text("name,height\n" * 100),
        lambda path: path.write_bytes(path.read_bytes()[:-3000]),
        lambda path: path.write_bytes(path.read_bytes().replace(TABLE[77, 1].tobytes(), bytes(8))),
        other_database,
        later_format,
    ],
)
def test_a_foreign_or_damaged_file_is_refused_and_left_alone(spoil, path):
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(ppl.DataError, match=r"(?i)name another file"):
        Store(path).get("state")
    assert path.read_bytes() == before


def test_a_full_disk_loses_nothing_that_was_written(path, monkeypatch):
    connect = sqlite3.connect

    def cramped(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 10")
        return database

    monkeypatch.setattr(sqlite3, "connect", cramped)
    with pytest.raises(ppl.DataError, match="disk is full"):
        Store(path).put("state", np.ones(100_000))
    assert np.array_equal(Store(path).get("state")[0].position, TABLE)


def test_overwriting_a_record_does_not_grow_the_file(path):
    sizes = []
    for turn in range(6):
        Store(path).put("state", np.full(10_000, turn))
        sizes.append(path.stat().st_size)
    assert sizes[-1] == sizes[0]


def test_digests_tell_values_apart_but_not_layouts():
    values = [TABLE, TABLE.T, TABLE.astype(int), ["ab", "c"], ["a", "bc"], [["a"], "bc"], 1, 1.0, None]
    assert len(set(map(digest, values))) == len(values)
    assert digest(TABLE) == digest(TABLE.copy("C"))
