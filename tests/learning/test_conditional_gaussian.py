"""`fit` on models that are linear-Gaussian given their finite sites."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import ppl
from ppl import constraints, dist
from ppl.inference.gaussian import conditional


def assert_maximises(fitted, log_likelihood, names):
    """`log_likelihood` takes the params in the order of `names`."""
    found = np.array([fitted.params[name] for name in names])
    best = optimize.minimize(lambda v: -log_likelihood(*v), found * 1.05, method="Nelder-Mead", tol=1e-9)
    assert fitted.diagnostics.ok
    assert fitted.log_likelihood == pytest.approx(-best.fun, abs=1e-6)
    assert found == pytest.approx(best.x, abs=1e-4)


def test_one_switch():
    def model():
        x = ppl.sample("x", dist.Normal(ppl.param("mu", 0.0) + ppl.sample("z", dist.Bernoulli(0.3)), 1))
        ppl.observe("y", dist.Normal(x, 1), 2.0)

    def expected(mu):
        return np.log(stats.norm.pdf(2, [mu, mu + 1], 2**0.5) @ [0.7, 0.3])

    assert_maximises(ppl.fit(model), expected, ["mu"])


@pytest.mark.parametrize("rows", [8, 3000])
def test_rows_take_their_cases_alone_with_gaps_and_known_labels(rows):
    rng = np.random.default_rng(0)
    z = (np.arange(rows) % 3 == 0) * 1.0
    y = rng.normal(6 * z, 2)
    y[1], z[4:] = np.nan, np.nan

    def model():
        weight, mu = ppl.param("weight", 0.5, constraints.unit_interval), ppl.param("mu", 3.0)
        spread = ppl.param("spread", 1.0, constraints.positive)
        with ppl.plate("row", rows):
            x = ppl.sample("x", dist.Normal(mu * ppl.observe("z", dist.Bernoulli(weight), z), spread))
            ppl.observe("y", dist.Normal(x, 0.5), y)

    def expected(weight, mu, spread):
        density = np.nan_to_num(stats.norm.pdf(y[:, None], [0, mu], np.hypot(spread, 0.5)), nan=1)
        return np.log((density * (z[:, None] != [1, 0])) @ [1 - weight, weight]).sum()

    assert_maximises(ppl.fit(model), expected, ["weight", "mu", "spread"])


def test_parts_that_share_only_params_are_solved_apart():
    rng = np.random.default_rng(1)
    first, second, third, fourth = (rng.normal(2, 2, size) for size in (30, 40, 50, 20))

    def model():
        mu = ppl.param("mu", 1.0)
        shift = ppl.sample("shift", dist.Bernoulli(0.2))
        with ppl.plate("a", 30):
            x = ppl.sample("x", dist.Normal(mu * ppl.sample("z", dist.Bernoulli(0.6)) + shift, 1))
            ppl.observe("first", dist.Normal(ppl.deterministic("twice", 2 * x), 1), first)
        with ppl.plate("b", 40):
            u = ppl.sample("u", dist.Normal(mu * ppl.sample("k", dist.Binomial(2, 0.5)), 1))
            ppl.observe("second", dist.Normal(u, 1), second)
        with ppl.plate("c", 50):
            ppl.observe("third", dist.Normal(mu * ppl.sample("c", dist.Bernoulli(0.5)), 2), third)
        ppl.observe("fourth", dist.Normal(ppl.sample("v", dist.Normal(mu, 1)) + np.zeros(20), 1), fourth)

    def mixture(y, means, variance, weights):
        return np.log(stats.norm.pdf(y[:, None], means, variance**0.5) @ weights).sum()

    def expected(mu):
        shifted = [mixture(first, 2 * (np.array([0, mu]) + shift), 5, [0.4, 0.6]) for shift in (0, 1)]
        return (
            special.logsumexp(shifted, b=[0.8, 0.2])
            + mixture(second, mu * np.arange(3), 2, [0.25, 0.5, 0.25])
            + mixture(third, [0, mu], 4, [0.5, 0.5])
            + stats.multivariate_normal.logpdf(fourth, np.full(20, mu), 1 + np.eye(20))
        )

    assert_maximises(ppl.fit(model), expected, ["mu"])


def shared_centre(y):
    centre = ppl.sample("centre", dist.Normal(ppl.param("mu", 0.0), 1))
    with ppl.plate("row", len(y)):
        ppl.observe("y", dist.Normal(centre + 3 * ppl.sample("z", dist.Bernoulli(0.3)), 1), y)


@pytest.mark.parametrize("most_held", [2**26, 2**10])
def test_rows_that_share_a_gaussian_site_take_their_joint_cases(monkeypatch, most_held):
    monkeypatch.setattr(conditional, "_MOST_HELD", most_held)
    y, cases = np.array([0.5, 1.2, 4.4, 0.9]), np.array(list(itertools.product([0, 1], repeat=4)))

    def expected(mu):
        density = stats.multivariate_normal.pdf(y - mu - 3 * cases, cov=1 + np.eye(4))
        return np.log(density @ stats.bernoulli.pmf(cases, 0.3).prod(1))

    assert_maximises(ppl.fit(shared_centre, {"y": y}), expected, ["mu"])


def switching(y):
    drift = ppl.param("drift", 1.0, constraints.positive)

    def step(level, y):
        level = ppl.sample("level", dist.Normal(level, drift))
        ppl.observe("y", dist.Normal(level, jnp.where(ppl.sample("z", dist.Bernoulli(0.1)), 3, 0.3)), y)
        return level, None

    ppl.scan("time", step, 0.0, y)


@pytest.mark.parametrize("most_held", [2**26, 1])
def test_a_switching_scan(monkeypatch, most_held):
    monkeypatch.setattr(conditional, "_MOST_HELD", most_held)
    y = np.array([0.6, 1.5, np.nan, 7.0, 2.4])
    seen, times = y[~np.isnan(y)], np.flatnonzero(~np.isnan(y)) + 1

    def expected(drift):
        walk = drift**2 * np.minimum.outer(times, times)
        terms = [
            stats.bernoulli.pmf(z, 0.1).prod()
            * stats.multivariate_normal.pdf(seen, cov=walk + np.diag(np.where(z, 9, 0.09)))
            for z in itertools.product([0, 1], repeat=4)
        ]
        return np.log(sum(terms))

    assert_maximises(ppl.fit(switching, {"y": y}), expected, ["drift"])


def test_a_gap_that_a_later_step_reads_is_integrated_out():
    y = np.array([0.6, np.nan, 2.5, 3.0])

    def model():
        push = ppl.param("mu", 0.5) * (1 + ppl.sample("z", dist.Bernoulli(0.4)))
        ppl.scan("time", lambda last, y: (ppl.observe("y", dist.Normal(last + push, 1), y), None), 0.0, y)

    def expected(mu):
        lags = np.array([1, 2, 1])
        density = [stats.norm.pdf([0.6, 1.9, 0.5], lags * push, lags**0.5).prod() for push in (mu, 2 * mu)]
        return np.log(np.dot(density, [0.6, 0.4]))

    assert_maximises(ppl.fit(model), expected, ["mu"])


def test_factors_on_the_switches_are_normalised():
    y = np.array([0.1, 3.2, 2.6, -0.8, 3.9])

    def model():
        odds = ppl.param("odds", 0.0)
        with ppl.plate("row", len(y)):
            z = ppl.sample("z", dist.Flat(states=[0, 1]))
            ppl.factor("bias", odds * z)
            ppl.observe("y", dist.Normal(ppl.sample("x", dist.Normal(3 * z, 1)), 1), y)

    def expected(odds):
        return np.log(stats.norm.pdf(y[:, None], [0, 3], 2**0.5) @ special.softmax([0, odds])).sum()

    assert_maximises(ppl.fit(model), expected, ["odds"])


def one_switch(prior=dist.Normal, link=lambda x: x, means=(0.0, 1.0, 2.0)):
    z = ppl.sample("z", dist.Categorical(np.full(3, 1 / 3)))
    x = ppl.sample("x", prior(ppl.param("mu", 0.0) + jnp.asarray(means)[z], 1))
    ppl.observe("y", dist.Normal(link(x), 1), 1.0)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda: switching(np.zeros(12)), r"'level', because .*'z'.* limit of 1,024 cases\. "),
        (lambda: shared_centre(np.zeros(12)), "1,024 cases, and .* share a continuous one"),
        (lambda: one_switch(prior=dist.Cauchy), "'x'.* is Cauchy"),
        (lambda: one_switch(link=jnp.sin), "the mean of 'y'.* is not affine"),
        (lambda: one_switch(means=(0.0, 1.0)), "'x'.*index"),
    ],
)
def test_a_refusal_gives_its_reason(model, reason):
    with pytest.raises(ppl.Error, match=reason):
        ppl.fit(model)
