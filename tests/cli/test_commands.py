import csv
import gzip
import json
import math
import subprocess
import sys
from typing import NamedTuple

import pytest
from pytest import approx

from ppl import Network, Table
from ppl.cli import main

MODELS = """\
import ppl
from ppl import dist

def coin(y):
    print("tossing")
    bias = ppl.sample("bias", dist.Categorical([0.5, 0.5], states=["0.20", "0.60"]))
    with ppl.plate("toss", len(y)):
        ppl.observe("y", dist.Bernoulli(0.2 + 0.4 * bias), y)

def normal(y):
    mu = ppl.sample("mu", dist.Normal(0, 1))
    with ppl.plate("row", len(y)):
        ppl.observe("y", dist.Normal(mu, 1), y)

def broken():
    return 1 / 0

def wordy():
    import warnings
    warnings.warn("mind\\nthe gap")
    ppl.sample("a", dist.Bernoulli(0.5))
"""


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "m.py").write_text(MODELS)
    (tmp_path / "y.csv").write_text("y,note\n1,5%\nNA,7%\n1,9%\n")
    rain = Table(["yes", "no"], [], [0.2, 0.8])
    Network({"rain": rain, "wet": Table(["yes", "no"], ["rain"], [[0.9, 0.1], [0.1, 0.9]])}).write("n.bif")

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(list(arguments))
        return Run(stop.value.code, *capsys.readouterr())

    return run


def test_a_query_prints_only_its_answer(run):
    assert run("query", "n.bif", "P(rain=yes | wet=yes)") == (0, "0.692307692308\n", "")
    assert run("query", "n.bif", "P(wet)", "--do", "rain=yes").out == "yes  0.9\nno   0.1\n"
    answer = run("query", "n.bif", "P(rain)", "--given", "wet=yes", "--json").json
    assert answer == {"query": "P(rain)", "value": approx({"yes": 9 / 13, "no": 4 / 13})}


def test_json_is_strict(run):
    assert run("query", "n.bif", "1 / P(wet=no | wet=yes)", "--json").json["value"] is None
    joint = run("query", "n.bif", "P(rain, wet)", "--json").json["value"]
    assert joint[0] == {"states": ["yes", "yes"], "probability": approx(0.18)}


def test_a_query_on_a_network_file_imports_nothing_heavy(run):
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "ppl.cli",
        "query",
        "n.bif",
        "P(wet=yes | do(rain=no))",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.stdout, "numpy" in imported) == ("0.1\n", True)
    assert not imported & {"jax", "pandas", "scipy", "networkx", "rich"}


def test_a_converted_network_answers_uai_evidence(run, tmp_path):
    assert run("convert", "n.bif", "n.uai.gz") == (0, "", "")
    (tmp_path / "n.evid").write_text("1 1 0\n")
    found = run("infer", "n.uai.gz", "--evidence", "n.evid", "--json").json
    assert found["marginals"] == {"0": approx({"0": 9 / 13, "1": 4 / 13})}
    assert found["log_evidence"] == approx(-1.3470736480)


@pytest.mark.parametrize("data", ["y.csv", "y.json.gz"])
def test_a_program_reads_csv_and_json(run, tmp_path, data):
    (tmp_path / "y.json.gz").write_bytes(gzip.compress(b'{"y": [1, null, 1]}'))
    assert run("query", "m.py:coin", "P(bias=0.60)", "--data", data, "--json").json["value"] == approx(0.9)
    found = run("infer", "m.py:coin", "--data", data, "--given", "bias=0.20", "--site", "bias", "--json")
    assert found.json["log_evidence"] == approx(math.log(0.5 * 0.2 * 0.2))


def test_sampling_prints_a_summary_and_writes_the_draws(run, tmp_path):
    arguments = ["infer", "m.py:normal", "--data", "y.csv", "--seed", "3", "--draws", "700", "--chains", "3"]
    found = run(*arguments, "--out", "draws.csv", "--json").json
    rows = list(csv.DictReader((tmp_path / "draws.csv").read_text().splitlines()))
    assert (len(rows), rows[-1]["chain"], rows[-1]["draw"]) == (2100, "2", "699")
    assert found["summary"]["mu"]["mean"] == approx(sum(float(row["mu"]) for row in rows) / 2100)
    assert found["summary"]["mu"]["mean"] == approx(2 / 3, abs=0.1)
    printed = run(*arguments).out
    assert f"{found['summary']['mu']['mean']:.6g}" in printed
    assert "NUTS" in printed


def test_summary_describes_networks_and_programs(run):
    assert run("summary", "n.bif").out.splitlines() == [
        "sites: 2, edges: 1, entries: 6, width: 1",
        "",
        "site  kind    parents  states",
        "rain  chance           yes, no",
        "wet   chance  rain     yes, no",
    ]
    y = run("summary", "m.py:normal", "--data", "y.csv", "--json").json["variables"]["y"]
    assert (y["kind"], y["shape"], y["parents"]) == ("Normal", [3], ["mu"])


def test_a_drawing_shows_the_intervention(run, tmp_path):
    assert '"rain" -> "wet"' in run("draw", "n.bif").out
    assert run("draw", "n.bif", "g.dot", "--do", "wet=no").status == 0
    dot = (tmp_path / "g.dot").read_text()
    assert "->" not in dot
    assert "20.0%" in dot


def test_a_drawing_of_a_program_shows_its_parameters(run):
    dot = run("draw", "m.py:coin", "--data", "y.csv", "--marginals", "--json").json["dot"]
    assert '"bias" -> "y"' in dot
    assert "90.0%" in dot


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("query n.bif P(Rain)", "Did you mean 'rain'"),
        ("query n.bif P(rain", "column 7"),
        ("query none.bif P(a)", "No such file"),
        ("infer n.bif --given rain", "NAME=VALUE"),
        ("infer n.bif --given rain=yes --given rain=no", "twice"),
        ("infer n.bif --engine exat", "Did you mean 'exact'"),
        ("infer n.bif --engine exact --draws 5", "no --draws"),
        ("infer n.bif --data y.csv", "--given"),
        ("infer m.py", "m.py:"),
        ("infer m.py:con", "Did you mean 'coin'"),
        ("infer m.py:broken", "m.py, line 16: ZeroDivisionError"),
        ("infer m.py:broken --out fit.txt", ".nc or .csv"),
        ("infer m.py:broken --out none/fit.csv", "folder"),
        ("infer m.py:broken --data y.csv --out y.csv", "also an input"),
        ("infer m.py:coin --data n.json", "n.json, line 1, column 2"),
        ("draw m.py:broken g.bmp", ".svg"),
        ("convert n.bif n.txt", ".xdsl"),
    ],
)
def test_an_error_is_one_line_on_standard_error(run, tmp_path, arguments, message):
    (tmp_path / "n.json").write_text("{y: 1}")
    status, out, err = run(*arguments.split())
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert err.startswith("error: ")
    assert message in err


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_line(run):
    status, out, err = run("query", "m.py:wordy", "P(a=1)")
    assert (status, out, set(err.splitlines())) == (0, "0.5\n", {"warning: mind the gap"})


def test_names_are_never_markup_escapes_or_formulas(run, tmp_path):
    Network({"=cmd()": Table(["@[red]x\x1b[2J", "-1"], [], [0.5, 0.5])}).write("odd.bif")
    for command in "infer", "summary", "draw":
        out = run(command, "odd.bif", *["--marginals"] * (command == "draw")).out
        assert "@[red]x\\" in out
        assert "\x1b" not in out
    run("infer", "odd.bif", "--out", "odd.csv")
    header, *rows = csv.reader((tmp_path / "odd.csv").read_text().splitlines())
    assert (header[-1], {row[-1] for row in rows}) == ("'=cmd()", {"'@[red]x\x1b[2J", "-1"})


def test_help_and_version(run):
    assert "E[y | do(x=1)]" in run("query", "--help").out
    assert run("--version").out.startswith("ppl 0.")
    assert "learn" in run("-h").out and run().status == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["qeury"], "Did you mean 'query'"),
        (["query", "n.bif"], "required: QUERY"),
        (["infer", "n.bif", "--draws", "0"], "--draws is 0"),
        (["learn", "t.csv", "--pseudo-count=-1e-3"], "--pseudo-count is -0.001"),
        (["infer", "n.bif", "--seed", "x"], "invalid int"),
        (["infer", "n.bif", "--see\x1b"], "--see\\x1b"),
    ],
)
def test_a_mistyped_command_is_named(run, words, message):
    status, _, err = run(*words)
    assert status == 2 and message in err


def test_options_may_stand_between_arguments(run):
    assert run("draw", "n.bif", "--json", "n.dot").json == {"path": "n.dot"}


def test_json_may_hold_more_than_the_model_reads_but_not_a_misspelt_argument(run, tmp_path):
    (tmp_path / "more.json").write_text('{"N": 2, "y": [1, 1], "notes": ["a", "b"]}')
    assert run("query", "m.py:coin", "P(bias=0.60)", "--data", "more.json").out == "0.9\n"
    (tmp_path / "slip.json").write_text('{"N": 2, "Y": [1, 1]}')
    status, _, err = run("query", "m.py:coin", "P(bias=0.60)", "--data", "slip.json")
    assert (status, "'Y'" in err) == (1, True)
