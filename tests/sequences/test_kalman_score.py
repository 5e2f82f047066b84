"""Gradients against differences of a plain Kalman filter that works in 120 digits."""

import jax
import mpmath as mp
import numpy as np
import pytest

from ppl.sequences import gram, kalman
from ppl.sequences.kalman_forward import StateSpace
from ppl.sequences.loops import Schedule

pytestmark = pytest.mark.usefixtures("quick_compiles")

STATES, OUTPUTS, STEPS = 3, 2, 8
SMALL_CHANGE = "1e-50"


def problem(start):
    """The first values are missing, so that a diffuse start lasts for several steps."""
    rng = np.random.default_rng(0)
    loading, y = rng.normal(size=(STATES, 2)), rng.normal(size=(STEPS, OUTPUTS))
    y[0], y[1:3, 0] = np.nan, np.nan
    model = StateSpace(
        rng.normal(size=STATES),
        start * (np.eye(STATES) + 0.5),
        np.linalg.qr(rng.normal(size=(STATES, STATES)))[0],
        loading @ loading.T,
        rng.normal(size=STATES),
        rng.normal(size=(OUTPUTS, STATES)),
        np.eye(OUTPUTS) + 0.3,
        rng.normal(size=OUTPUTS),
    )
    return model, y


def exact_log_likelihood(parts, y):
    mean, cov, transition, transition_cov, transition_offset, emission, emission_cov, emission_offset = parts
    total = 0
    for row in y:
        if (seen := ~np.isnan(row)).any():
            pick = mp.matrix(np.eye(OUTPUTS)[seen])
            forecast_cov = pick * (emission * cov * emission.T + emission_cov) * pick.T
            error = mp.matrix(row[seen]) - pick * (emission * mean + emission_offset)
            gain = cov * emission.T * pick.T * forecast_cov**-1
            total -= (mp.log(mp.det(forecast_cov)) + (error.T * forecast_cov**-1 * error)[0]) / 2
            mean, cov = mean + gain * error, cov - gain * forecast_cov * gain.T
        mean, cov = transition * mean + transition_offset, transition * cov * transition.T + transition_cov
    return total


def exact_slope(model, y, name, by):
    with mp.workdps(120):
        parts, step = StateSpace(*map(mp.matrix, model)), mp.mpf(SMALL_CHANGE)
        moved = parts._replace(**{name: getattr(parts, name) + step * mp.matrix(by)})
        return float((exact_log_likelihood(moved, y) - exact_log_likelihood(parts, y)) / step)


@pytest.fixture(params=["small", "large"])
def value_and_grad(request, monkeypatch):
    """In the parts that are named. A large model is tried in haste first."""
    if request.param == "large":
        monkeypatch.setattr(gram, "_FEWEST_VARIABLES", 0)
    compiled = jax.jit(
        jax.value_and_grad(lambda parts, model, y: kalman.log_likelihood(model._replace(**parts), y))
    )
    return lambda model, y, names: compiled({name: getattr(model, name) for name in names}, model, y)


@pytest.mark.parametrize("names", [StateSpace._fields, ("transition_cov", "emission_cov", "emission_offset")])
def test_gradients_keep_their_digits_after_a_diffuse_start(value_and_grad, names):
    for start, tolerance in [(1, 1e-11), (1e4, 1e-10), (1e10, 1e-9), (1e16, 1e-6)]:
        model, y = problem(start)
        for name, slope in value_and_grad(model, y, names)[1].items():
            by = np.random.default_rng(1).normal(size=slope.shape)
            by = by + by.T if name.endswith("cov") else by
            error = abs(np.vdot(slope, by) - exact_slope(model, y, name, by))
            assert error <= tolerance * np.linalg.norm(slope) * np.linalg.norm(by), (start, name)


def test_an_indefinite_covariance_has_no_likelihood_under_a_gradient_either(value_and_grad):
    model, y = problem(1)
    indefinite = model._replace(transition_cov=np.diag([1, 1, -1e-3]))
    assert np.isnan(value_and_grad(indefinite, y, ["transition_cov"])[0])


def test_a_transition_that_overflows_midway_leaves_no_partial_likelihood(value_and_grad):
    model, y = problem(1)
    transition = np.stack([model.transition] * STEPS)
    transition[4] = np.inf
    broken = model._replace(transition=transition, transition_cov=np.eye(STATES))
    assert np.isnan(value_and_grad(broken, y, ["transition_cov"])[0])
    hasty = jax.jit(lambda model: kalman.filter_runs(model, y, Schedule(STEPS, None, STEPS, True)))
    assert np.isnan(hasty(broken).log_likelihood)
