"""Forecasts of the fitted units and from a padded history, against closed forms."""

from contextlib import ExitStack
from functools import partial
from itertools import product

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import dist

Y = np.array([1.0, 2, 3, 9])
PANEL = np.c_[Y, -Y]


def padded(y, steps=2):
    return np.concatenate([y, np.full((steps, *np.shape(y)[1:]), np.nan)])


def assert_agrees(predicted, name, mean, sd, effective=4000):
    assert predicted.mean(name) == pytest.approx(mean, abs=4.5 * np.max(sd) / np.sqrt(effective))
    assert predicted.sd(name) == pytest.approx(sd, abs=4.5 * np.max(sd) / np.sqrt(effective))


def plates(shape):
    stack = ExitStack()
    for number, size in enumerate(shape):
        stack.enter_context(ppl.plate(f"unit{number}", size, dim=number - len(shape)))
    return stack


def drifting(y=None, steps=None, shape=(2,), inside=False):
    def step(last, seen):
        with plates(shape if inside else ()):
            x = ppl.sample("x", dist.Normal(last + drift, 0.5))
            ppl.observe("y", dist.Normal(x, 0.5), seen)
        return x, None

    with plates(shape):
        drift = ppl.sample("drift", dist.Normal(0, 3))
    with plates(() if inside else shape):
        ppl.scan("t", step, jnp.zeros(shape), y, length=steps)


def drifting_forecast(y):
    """The mean and sd of `x` over six steps, by conditioning its joint normal on the first four of `y`."""
    t = np.arange(1, 7)
    prior = 9 * np.outer(t, t) + 0.25 * np.minimum.outer(t, t)
    gain = prior[:, :4] @ np.linalg.inv(prior[:4, :4] + 0.25 * np.eye(4))
    sd = np.sqrt(np.diag(prior - gain @ prior[:4]))
    return np.tensordot(gain, y, 1), np.multiply.outer(sd, np.ones(y.shape[1:]))


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("y", [PANEL, PANEL[..., None] * [1, 2, 3]], ids=["one plate", "nested"])
def test_a_longer_scan_forecasts_the_same_units(y, inside):
    posterior = ppl.infer(partial(drifting, shape=y.shape[1:], inside=inside), {"y": y}, seed=0)
    for data in {"y": padded(y)}, {"y": None, "steps": 6}:
        predicted = posterior.predict(data)
        np.testing.assert_array_equal(predicted.draws("drift"), posterior.draws("drift"))
        assert_agrees(predicted, "x", *drifting_forecast(y))


def test_a_sampled_posterior_forecasts_the_same_units():
    posterior = ppl.infer(drifting, {"y": PANEL}, engine=ppl.NUTS(), seed=0)
    assert_agrees(posterior.predict({"y": padded(PANEL)}), "x", *drifting_forecast(PANEL), effective=1000)


@pytest.mark.parametrize(("steps", "units"), [(4, 2), (3, 2), (6, 3)])
def test_units_are_new_unless_only_the_scan_has_grown(steps, units):
    def model(steps, units, y=None):
        drifting(y, steps, (units,))

    posterior = ppl.infer(model, {"steps": 4, "units": 2, "y": PANEL}, seed=0)
    assert_agrees(posterior.predict({"steps": steps, "units": units}), "drift", np.zeros(units), [3] * units)


def kinds(y, w=None, branches=False):
    """No latent is in the scan. The covariate `w`, if there is one, is modelled."""
    scale = 2.0 if not branches or ppl.sample("usual", dist.Bernoulli(1.0)) else 1.0
    with ppl.plate("unit", 2):
        chance = 0.5 if w is None else 0.25 + 0.5 * ppl.observe("w", dist.Bernoulli(0.5), w)
        high = ppl.sample("high", dist.Bernoulli(chance))
        ppl.scan("t", lambda _, y: (0, ppl.observe("y", dist.Normal(high * 2.0, scale), y)), 0, y)


@pytest.fixture
def count(monkeypatch, branches):
    """The number of draws: few if the model is run once on each."""
    if not branches:
        return 4000
    monkeypatch.setattr("ppl.results.cases.CHAINS", 1)
    monkeypatch.setattr("ppl.results.cases.DRAWS", 100)
    return 100


@pytest.mark.parametrize("branches", [False, True])
@pytest.mark.parametrize("w", [None, np.array([0, 1])], ids=["plain", "covariate"])
def test_a_forecast_keeps_discrete_latents_of_its_units(w, branches, count):
    posterior = ppl.infer(partial(kinds, branches=branches), {"y": PANEL, "w": w}, seed=0)
    predicted = posterior.predict({"y": padded(PANEL), "w": w})
    np.testing.assert_array_equal(predicted.draws("high"), posterior.draws("high"))
    odds = np.exp((PANEL - 1).sum(0) / 2) * (1 if w is None else 3.0 ** (2 * w - 1))
    assert predicted.mean("y")[-1] == pytest.approx(2 * odds / (1 + odds), abs=9 / np.sqrt(count))
    if w is not None:  # other covariates describe other units
        other = posterior.predict({"y": padded(PANEL), "w": 1 - w})
        assert other.mean("high") == pytest.approx([0.75, 0.25], abs=2 / np.sqrt(count))


def levelled(y, units=()):
    def step(carry, seen):
        level, last, older = carry
        level = ppl.sample("z", dist.Normal(level, 0.5))
        return (level, ppl.observe("y", dist.Normal(0.3 * last + 0.6 * older + level, 1), seen), last), None

    with plates(units):
        ppl.scan("t", step, (jnp.zeros(units),) * 3, y)


def levelled_forecast(y):
    """The mean and sd of the series, from its joint normal."""
    t, seen = np.arange(1, len(y) + 1), ~np.isnan(y)
    solved = np.linalg.inv(np.eye(len(y)) - 0.3 * np.eye(len(y), k=-1) - 0.6 * np.eye(len(y), k=-2))
    prior = solved @ (0.25 * np.minimum.outer(t, t) + np.eye(len(y))) @ solved.T
    gain = prior[:, seen] @ np.linalg.inv(prior[seen][:, seen])
    return gain @ y[seen], np.sqrt(np.abs(np.diag(prior - gain @ prior[seen])))


@pytest.mark.parametrize("y", [Y, np.array([1, 2, np.nan, 9])], ids=["whole", "gap"])
def test_a_padded_history_may_feed_the_carry_beside_a_latent_state(y):
    predicted = ppl.infer(levelled, {"y": y}, seed=0).predict({"y": padded(y)})
    assert_agrees(predicted, "y", *levelled_forecast(padded(y)), effective=1000)


def test_a_padded_panel_keeps_each_history():
    posterior = ppl.infer(partial(levelled, units=(2,)), {"y": PANEL}, seed=0)
    mean, sd = levelled_forecast(padded(Y))
    assert_agrees(posterior.predict({"y": padded(PANEL)}), "y", np.c_[mean, -mean], np.c_[sd, sd], 1000)
    with pytest.raises(ppl.ModelError, match="gives 'y', which depends on 'z'"):
        posterior.predict({"y": padded(PANEL[:2])})  # not a forecast, so the units are new


def switching(y, branches=False):
    def step(carry, seen):
        z = ppl.sample("z", dist.Bernoulli(0.1 + 0.8 * carry[0]))
        shift = (4.0 if z else 0.0) if branches else 4.0 * z
        return (z, ppl.observe("y", dist.Normal(0.5 * carry[1] + shift, 1), seen)), None

    ppl.scan("t", step, (0, 0.0), y)


@pytest.mark.parametrize("branches", [False, True])
def test_a_switching_autoregression_forecasts_but_takes_no_new_value(branches, count):
    paths = np.array([*product([0, 1], repeat=4)])
    weights = np.where(np.diff(paths, prepend=0), 0.1, 0.9).prod(1)
    weights *= stats.norm(0.5 * np.r_[0, Y[:-1]] + 4 * paths).pdf(Y).prod(1)
    on = 0.1 + 0.8 * np.average(paths[:, -1], weights=weights)
    first = 0.5 * Y[-1] + 4 * on
    posterior = ppl.infer(partial(switching, branches=branches), {"y": Y}, seed=0)
    assert posterior.predict({"y": padded(Y)}).mean("y") == pytest.approx(
        [*Y, first, 0.5 * first + 4 * (0.1 + 0.8 * on)], abs=4 * 2.5 / np.sqrt(count)
    )
    for later in [5, np.nan], [np.nan, 5]:
        with pytest.raises(ppl.ModelError, match="gives 'y', which depends on 'z'"):
            posterior.predict({"y": np.r_[Y, later]})
