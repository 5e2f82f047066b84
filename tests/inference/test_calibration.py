from dataclasses import dataclass, replace

import numpy as np
import pytest

import ppl
from ppl import dist


def counts(y):
    rate = ppl.sample("rate", dist.Gamma(3, 1))
    with ppl.plate("row", len(y)):
        ppl.observe("y", dist.Poisson(rate), y)


DATA = {"y": [1, np.nan, 2]}


@pytest.mark.parametrize(
    "engine", [ppl.NUTS(50, 1, 50), ppl.Importance(500)], ids=lambda each: type(each).__name__
)
def test_samplers_are_calibrated(engine):
    result = ppl.calibrate(counts, DATA, engine=engine, simulations=40, seed=0)
    assert result.ok and result.ranks.shape == (40, 1)


@dataclass(frozen=True)
class Overconfident(ppl.Engine):
    def run(self, problem):
        honest = ppl.Importance(500).run(problem)
        return replace(honest, log_weights=30 * honest.log_weights)


def test_an_overconfident_engine_is_caught():
    result = ppl.calibrate(counts, DATA, engine=Overconfident(), simulations=40, seed=0)
    assert not result.ok and result.summary().loc["rate", "coverage_90"] < 0.6


def test_discrete_ranks_are_uniform():
    table = ppl.Table(["a", "b"], ["x"], [[0.9, 0.1], [0.2, 0.8]])
    network = ppl.Network({"x": ppl.Table(["a", "b"], [], [0.7, 0.3]), "y": table})
    assert ppl.calibrate(network, given={"y": "a"}, simulations=300, seed=0).ok
