import json
import subprocess
import sys

import numpy as np
import pytest

import ppl
from ppl.cli import main


@pytest.fixture
def learn(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = "yes,yes\n" * 30 + "yes,no\n" * 10 + "no,no\n" * 55 + "no,yes\n" * 5
    (tmp_path / "t.csv").write_text("rain,wet\n" + rows + "no,\n")

    def learn(*arguments, status=0):
        with pytest.raises(SystemExit) as stopped:
            main(["learn", *arguments])
        assert (stopped.value.code or 0) == status
        return capsys.readouterr()[bool(status)]

    return learn


def test_a_table_becomes_a_network_file(learn):
    printed = learn("t.csv", "--out", "t.bif", "--bootstrap", "2")
    assert "rain -- wet" in printed and "joined" in printed
    assert ppl.query(ppl.read("t.bif"), "P(wet=yes | rain=yes)") == pytest.approx(31 / 42)
    updated = json.loads(learn("--data", "t.csv", "--graph", "t.bif", "--prior-weight", "0", "--json"))
    assert updated["tables"]["rain"]["probs"] == pytest.approx([61 / 101, 40 / 101])


def test_a_given_graph_is_fitted_and_queried(learn):
    asked = ["--graph", "rain -> wet", "--pseudo-count", "0", "--query", "P(wet=yes | rain=yes)"]
    assert json.loads(learn("t.csv", *asked, "--json"))["value"] == pytest.approx(0.75)
    assert "no search" in learn("t.csv", *asked, "--method", "pc", status=2)
    assert "also an input" in learn("t.csv", "--out", "t.csv", status=1)


def test_measurements_give_regressions(learn):
    x, noise = np.random.default_rng(0).normal(size=(2, 500))
    np.savetxt("m.csv", np.c_[x, 2 * x + 1e-4 * noise], "%.8f", ",", header="x,y", comments="")
    assert "+2 x" in learn("m.csv", "--required", "x -> y")
    assert "only discrete" in learn("m.csv", "--out", "m.bif", status=1)


def test_learning_a_discrete_network_imports_neither_jax_nor_pandas(learn):
    code = (
        "import sys, ppl\n"
        "ppl.query(ppl.learn_parameters(ppl.learn_structure('t.csv'), 't.csv'), 'P(wet)')\n"
        "print({'jax', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
