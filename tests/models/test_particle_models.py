import numpy as np
import pytest
from scipy import special, stats

import ppl
from models.family_tree import family_tree
from models.stochastic_volatility import KNOWN, simulate, stochastic_volatility


def test_the_volatility_filter_matches_one_on_a_grid():
    data, (level, persistence, shock) = simulate(60)[0], KNOWN.values()
    grid, width = np.linspace(-6, 4, 200, retstep=True)
    moves = stats.norm.pdf(grid, level + persistence * (grid[:, None] - level), shock) * width
    masses = stats.norm.pdf(grid, level, shock / np.sqrt(1 - persistence**2)) * width
    for seen in data["returns"]:
        masses = masses @ moves * stats.norm.pdf(seen, 0, np.exp(grid / 2))
    posterior = ppl.infer(stochastic_volatility, data, do=KNOWN, engine=ppl.SMC(), seed=0)
    assert (
        abs(posterior.log_evidence - np.log(masses.sum()))
        < 4 * posterior.diagnostics.log_evidence_error
        < 0.02
    )


def test_family_sizes_follow_the_catalan_numbers():
    parents, fertility = np.arange(40), np.linspace(0, 0.45, 201)[1::2, None]
    trees = special.comb(2 * parents, parents) / (parents + 1)
    joint = (trees * fertility**parents * (1 - fertility) ** (parents + 1)).mean(0)
    joint *= stats.poisson.pmf(2, 0.8 * (2 * parents + 1))
    posterior = ppl.infer(family_tree, {"traces": 2}, engine=ppl.SMC(particles=100, replicates=4), seed=0)
    assert abs(posterior.log_evidence - np.log(joint.sum())) < 4 * posterior.diagnostics.log_evidence_error
    assert posterior.marginal("members")[1] == pytest.approx(joint[0] / joint.sum(), abs=0.1)
