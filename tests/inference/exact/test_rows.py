import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pytest import approx

import ppl
from ppl import Network, Table
from ppl.inference.exact import batches

STATES = ("no", "yes")
CELLS = {"wet": ["yes", "yes", None, "yes", "yes"], "sprinkler": [None, "yes", None, None, "no"]}


def table(yes, *parents):
    yes = np.array(yes, dtype=float)
    return Table(STATES, parents, np.stack([1 - yes, yes], axis=-1))


@pytest.fixture
def lawn():
    return Network(
        {
            "cloudy": table(0.5),
            "sprinkler": table([0.5, 0.1], "cloudy"),
            "rain": table([0.2, 0.8], "cloudy"),
            "wet": table([[0, 0.9], [0.9, 0.99]], "sprinkler", "rain"),
        }
    )


def findings(row):
    return {name: cells[row] for name, cells in CELLS.items() if cells[row]}


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pl.DataFrame, "csv"])
def test_each_row_is_a_query(lawn, kind, tmp_path):
    pd.DataFrame(CELLS).to_csv(tmp_path / "rows.csv", index=False)
    posterior = ppl.infer_rows(
        lawn, tmp_path / "rows.csv" if kind == "csv" else kind(CELLS), ["rain", "sprinkler"]
    )
    assert posterior.diagnostics.ok
    assert posterior.marginal("rain")["yes"][[0, 2, 4]] == approx([0.7079276773, 0.5, 1])
    assert posterior.marginal("sprinkler")["yes"] == approx([0.4297635605, 1, 0.3, 0.4297635605, 0])
    assert np.exp(posterior.log_evidence) == approx([0.6471, 0.2781, 1, 0.6471, 0.369])


def test_modes_draws_and_queries_have_a_row_axis(lawn):
    posterior = ppl.infer_rows(lawn, CELLS, ["cloudy", "rain"], seed=0)
    values, log_probs = posterior.mode()
    for row in range(5):
        alone = ppl.infer(lawn, given=findings(row)).mode(["cloudy", "rain"])
        assert log_probs[row] == approx(alone.log_prob)
        assert row == 2 or {name: values[name][row] for name in values} == alone.values
    draws, rain = posterior.draws("rain"), posterior.marginal("rain")["yes"]
    assert draws.shape == (4, 1000, 5)
    assert (draws == "yes").mean(axis=(0, 1)) == approx(rain, abs=4 * 0.5 / np.sqrt(4000))
    assert (draws[..., 0] != draws[..., 3]).any()
    columns, weights, _ = posterior.outcomes([("rain", 0), ("rain", 1)])
    assert weights @ (columns[0] * columns[1]) == approx(rain[0] * rain[1])
    assert len(posterior.summary()) >= 10


def test_impossible_rows_are_reported_and_the_rest_answered(lawn):
    cells = {"wet": ["yes", "yes"], "sprinkler": ["no", "yes"], "rain": ["no", "no"]}
    posterior = ppl.infer_rows(lawn, cells, "cloudy")
    assert not posterior.diagnostics.ok
    assert posterior.diagnostics.impossible_rows == (0,)
    assert posterior.log_evidence == approx([-np.inf, np.log(0.189)])
    assert posterior.marginal("cloudy")["yes"] == approx([np.nan, 1 / 21], nan_ok=True)
    assert posterior.mode().values["cloudy"].tolist() == [None, "no"]
    assert [set(row.flat) for row in posterior.draws("cloudy").T] == [{None}, {"no", "yes"}]


def test_the_models_own_evidence_and_interventions_hold_in_every_row(lawn):
    model = lawn.do({"sprinkler": "yes"}).condition({"cloudy": ppl.Likelihood([1, 3])})
    posterior = ppl.infer_rows(model, {"wet": ["no", "yes"]}, ["rain", "sprinkler"])
    for row, state in enumerate(STATES):
        alone = ppl.infer(model, given={"wet": state})
        assert posterior.marginal("rain")["yes"][row] == approx(alone.marginal("rain")["yes"])
        assert posterior.log_evidence[row] == approx(alone.log_evidence)
    assert posterior.marginal("sprinkler")["yes"].tolist() == [1, 1]
    with pytest.raises(ppl.ModelError, match="'sprinkler' is already"):
        ppl.infer_rows(model, CELLS, "rain")


def test_bad_cells_columns_and_targets_are_named(lawn):
    with pytest.raises(ppl.DataError, match=r"row 2.*'wet' has no state 'yse'"):
        ppl.infer_rows(lawn, {"wet": ["no", None, "yse"]}, "rain")
    with pytest.raises(ppl.DataError, match=r"row 0.*'wet' has no state 1"):
        ppl.infer_rows(lawn, {"wet": [1, 1]}, "rain")
    with pytest.raises(ppl.DataError, match=r"'Wet'.*Did you mean 'wet'"):
        ppl.infer_rows(lawn, {"Wet": ["no"]}, "rain")
    with pytest.raises(ppl.ModelError, match="'ran'"):
        ppl.infer_rows(lawn, CELLS, "ran")


def test_a_table_may_have_no_rows_and_a_query_no_targets(lawn):
    assert ppl.infer_rows(lawn, {"wet": []}, "rain").marginal("rain")["yes"].shape == (0,)
    assert ppl.infer_rows(lawn, {"wet": ["yes"]}, []).log_evidence == approx([np.log(0.6471)])


@pytest.mark.parametrize("width", [70, 1200], ids=["plain", "underflowing"])
def test_wide_rows_match_naive_bayes_in_bounded_memory(width, monkeypatch):
    monkeypatch.setattr(batches, "_WORTH_THREADS", 0)
    network = Network({"cause": table(0.3)} | {f"y{at}": table([0.2, 0.7], "cause") for at in range(width)})
    codes = np.random.default_rng(0).integers(3, size=(width, 100_000 // width))
    cells = {f"y{at}": np.array([*STATES, None])[column] for at, column in enumerate(codes)}
    tracemalloc.start()
    posterior = ppl.infer_rows(network, cells, "cause", max_bytes=4 * 10**7)
    assert tracemalloc.get_traced_memory()[1] < 4 * 10**7
    tracemalloc.stop()
    logs = np.log([[0.7], [0.3]]) + np.log([[0.8, 0.2, 1], [0.3, 0.7, 1]])[:, codes].sum(axis=1)
    assert posterior.log_evidence == approx(np.logaddexp(*logs), rel=1e-12)
    assert posterior.marginal("cause")["yes"] == approx(
        np.exp(logs[1] - np.logaddexp(*logs)), rel=1e-9, abs=0
    )
