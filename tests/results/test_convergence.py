import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

from ppl.results.convergence import e_bfmi, mcse_mean, mixing, split_r_hat

AXES = {"chain_axis": 0, "draw_axis": 1}


@pytest.mark.parametrize("shape", [(4, 1000), (2, 101), (3, 30)])
@pytest.mark.parametrize("correlation", [-0.6, 0.0, 0.7, 0.99])
@pytest.mark.parametrize("rounded", [False, True], ids=["continuous", "with ties"])
def test_the_statistics_are_those_of_arviz(shape, correlation, rounded):
    noise = np.random.default_rng(0).standard_t(4, size=(*shape, 5))
    draws = lfilter([1], [1, -correlation], noise, axis=1)
    draws = draws.round() if rounded else draws
    found = mixing(draws)
    np.testing.assert_allclose(found.r_hat, array_stats.rhat(draws, **AXES))
    np.testing.assert_allclose(found.ess_bulk, array_stats.ess(draws, method="bulk", **AXES))
    np.testing.assert_allclose(mcse_mean(draws), array_stats.mcse(draws, method="mean", **AXES))
    np.testing.assert_allclose(
        e_bfmi(draws[..., 0]), array_stats.bfmi(draws[..., 0], **AXES), rtol=1.01 / (shape[1] - 1)
    )
    if not rounded:
        tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **AXES)
        np.testing.assert_allclose(found.ess_tail, tail)


def test_constant_stuck_and_broken_chains_never_look_healthy():
    assert np.isnan(mixing(np.full((4, 100), 1.5))).all()
    assert not mixing(np.arange(1.0, 5)[:, None] + np.zeros(100)).r_hat < 10
    broken = np.random.default_rng(0).normal(size=(4, 100))
    broken[2, 50] = np.nan
    assert np.isnan(mixing(broken)).all()


def test_plain_split_r_hat():
    assert split_r_hat(np.arange(1.0, 9).reshape(2, 4)) == pytest.approx(np.sqrt(83 / 6))
