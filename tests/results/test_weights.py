import numpy as np
import pytest
from arviz_stats.base import array_stats

import ppl
from ppl.results.weights import effective_size, log_mean, normalise, pareto_smooth, require_usable


def test_tiny_and_zero_weights_are_normalised():
    log_weights = np.array([-1000, -1001, -np.inf])
    np.testing.assert_allclose(normalise(log_weights), [0.73105858, 0.26894142, 0])
    assert effective_size(log_weights) == pytest.approx(1.64805427)
    assert log_mean(log_weights) == pytest.approx(-1000.785351, abs=1e-6)
    assert log_mean(np.full(3, -np.inf)) == -np.inf


def test_each_column_is_a_set_of_its_own():
    log_weights = np.log([[1, 10], [1, 30]])
    np.testing.assert_allclose(normalise(log_weights), [[0.5, 0.25], [0.5, 0.75]])
    np.testing.assert_allclose(effective_size(log_weights), [2, 1.6])


def test_unusable_weights_are_errors_that_say_where():
    with pytest.raises(ppl.ModelError, match="NaN at step 3"):
        require_usable([0, np.nan, 0], " at step 3")
    with pytest.raises(ppl.ImpossibleEvidence, match="Every weight is zero"):
        normalise([-np.inf, -np.inf])


@pytest.mark.parametrize(("count", "efficiency"), [(100, 1), (4000, 1), (4000, 0.3)])
def test_smoothing_is_that_of_arviz(count, efficiency):
    log_weights = np.random.default_rng(0).normal(size=(count, 2, 3)) * [0.1, 1, 4]
    smoothed, k = pareto_smooth(log_weights, efficiency)
    # ArviZ takes log likelihoods, whose negatives are the weights.
    expected, expected_k = array_stats.psislw(-log_weights, r_eff=efficiency, axis=0)
    np.testing.assert_allclose(k, expected_k)
    np.testing.assert_allclose(smoothed, np.moveaxis(expected, -1, 0))


@pytest.mark.parametrize(
    ("log_weights", "expected"),
    [
        (np.linspace(0, 1e-13, 1000), -np.inf),
        (np.repeat([0.0, 1.0], [990, 10]), np.nan),
        (np.linspace(0, 1e6, 1000), np.inf),
        (np.r_[np.full(997, -np.inf), 0, 1, 2], np.inf),
        (np.arange(10.0), np.inf),
    ],
    ids=["equal", "tied", "one dominates", "mostly zero", "too few"],
)
def test_weights_without_a_tail_stay_as_they_are(log_weights, expected):
    smoothed, k = pareto_smooth(log_weights)
    np.testing.assert_equal(k, expected)
    np.testing.assert_allclose(np.exp(smoothed), normalise(log_weights))
