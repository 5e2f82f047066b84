"""Sites with a shape and with values of their own, as a traced program has."""

import numpy as np
import pytest
from pytest import approx
from scipy.special import expit

import ppl
from ppl.core.factors import Factor, FactorGraph
from ppl.inference.exact.posterior import DiscreteSite, exact_posterior
from ppl.inference.exact.rows import infer_graph_rows
from ppl.results import Axis, Variable

GRAPH = FactorGraph(
    [2] * 4,
    [
        Factor((0,), np.array([0.5, 0.5]), child=0),
        *(Factor((0, at), np.array([[0.9, 0.1], [0.2, 0.8]]), child=at) for at in (1, 2, 3)),
    ],
)
SITES = {
    "source": DiscreteSite(Variable("source", values=(0, 1), states=("off", "on")), np.array(0)),
    "spin": DiscreteSite(Variable("spin", (Axis(3),), values=(-1, 1)), np.array([1, 2, 3])),
}


def test_a_partly_observed_plate_answers_element_by_element():
    posterior = exact_posterior(GRAPH, SITES, {2: 1}, seed=0)
    up = np.array([6.5 / 9, 1, 6.5 / 9])
    assert posterior.marginal("spin") == {-1: approx(1 - up), 1: approx(up)}
    assert posterior.mean("spin") == approx(2 * up - 1)
    assert posterior.quantile("spin", [0.1, 0.9]).tolist() == [[-1, 1, -1], [1, 1, 1]]
    assert posterior.marginal("source", "spin")["on", 1] == approx([6.4 / 9, 8 / 9, 6.4 / 9])
    assert posterior.mode().values["spin"].tolist() == [1, 1, 1]
    assert posterior.draws("spin").mean(axis=(0, 1)) == approx(2 * up - 1, abs=4 / np.sqrt(4000))


def test_a_column_may_name_one_element_of_a_plate():
    posterior = infer_graph_rows(GRAPH, SITES, {}, {"spin[1]": np.array([1, np.nan])}, ["spin"])
    assert posterior.marginal("spin")[1] == approx(np.array([[6.5 / 9, 1, 6.5 / 9], [0.45] * 3]))


def test_one_log_factor_may_reverse_another():
    logs = [
        Factor((0,), np.array([-5000.0, -9000]), log=True),
        Factor((1,), np.array([-4001.0, 0]), log=True),
    ]
    graph = FactorGraph([2, 2], [*logs, Factor((0, 1), np.eye(2), child=1)])
    posterior = exact_posterior(graph, {"source": SITES["source"]}, {})
    assert posterior.marginal("source")["on"] == approx(expit(1), rel=1e-12)
    assert posterior.log_evidence == approx(np.logaddexp(-9001, -9000), rel=1e-14)


def test_data_held_in_factors_is_named_when_impossible():
    graph = FactorGraph(GRAPH.sizes, [*GRAPH.factors, Factor((3,), np.full(2, -np.inf), log=True)])
    with pytest.raises(ppl.ImpossibleEvidence, match="zero to what was seen of 'y'"):
        exact_posterior(graph, SITES, {1: 0}, evidence_names=["y"])


@pytest.mark.parametrize("child", [None, 0])
def test_a_table_with_nan_is_an_error(child):
    graph = FactorGraph([2], [Factor((0,), np.array([np.nan, 1.0]), child)])
    with pytest.raises(ppl.ModelError, match=r"(?i)nan"):
        exact_posterior(graph, {"source": SITES["source"]}, {}).marginals()
