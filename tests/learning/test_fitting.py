import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import ppl
from ppl import constraints, dist


def test_least_squares_with_a_pytree_and_badly_scaled_data():
    rng = np.random.default_rng(0)
    x = 2000 + np.arange(60.0)
    y = 3 + 0.02 * x + rng.normal(size=60)

    def model(x, y=None):
        line = ppl.param("line", {"intercept": 0.0, "slope": 0.0})
        ppl.observe(
            "y",
            dist.Normal(line["intercept"] + line["slope"] * x, ppl.param("sd", 1.0, constraints.positive)),
            y,
        )

    fitted = ppl.fit(model, {"x": x, "y": y})
    slope, intercept = np.polyfit(x, y, 1)
    residuals = y - intercept - slope * x
    assert fitted.params["line"] == pytest.approx({"intercept": intercept, "slope": slope}, rel=1e-5)
    assert fitted.log_likelihood == pytest.approx(stats.norm.logpdf(residuals, 0, residuals.std()).sum())
    predicted = ppl.infer(fitted.model, {"x": x[:1]}, seed=0)
    assert predicted.mean("y") == pytest.approx(intercept + slope * x[:1], abs=0.07)


def test_the_labels_of_a_mixture_are_summed_out():
    rng = np.random.default_rng(0)
    y = rng.normal(np.where(rng.random(300) < 0.3, 3, 0))

    def model():
        weight, means = (
            ppl.param("weight", 0.5, constraints.unit_interval),
            ppl.param("means", np.array([-1.0, 1])),
        )
        with ppl.plate("row", len(y)):
            ppl.observe("y", dist.Normal(means[ppl.sample("z", dist.Bernoulli(weight))], 1), y)

    def loss(v):
        return -special.logsumexp(stats.norm.logpdf(y[:, None], v[1:]), 1, [1 - v[0], v[0]]).sum()

    expected = optimize.minimize(loss, [0.3, 0, 3], method="Nelder-Mead", tol=1e-9)
    fitted = ppl.fit(model)
    assert [fitted.params["weight"], *fitted.params["means"]] == pytest.approx(expected.x, abs=1e-5)
    assert fitted.log_likelihood == pytest.approx(-expected.fun)


def test_random_effects_are_integrated_out():
    y = np.random.default_rng(0).normal(0, 3, 20)

    def model():
        with ppl.plate("row", len(y)):
            effect = ppl.sample("effect", dist.Normal(0, ppl.param("spread", 1.0, constraints.positive)))
            ppl.observe("y", dist.Normal(effect, 1), y)

    assert ppl.fit(model).params["spread"] == pytest.approx(np.sqrt(np.mean(y**2) - 1), rel=1e-5)


def test_the_nile_gives_its_variances(shared_data):
    flow = pd.read_csv(shared_data / "tables/nile.csv").iloc[:, -1].to_numpy(float)

    def model():
        drift, noise = (
            jnp.sqrt(ppl.param(name, 1000.0, constraints.positive)) for name in ("level", "observation")
        )

        def step(level, seen):
            ppl.observe("flow", dist.Normal(level, noise), seen)
            return ppl.sample("next", dist.Normal(level, drift)), None

        ppl.scan("year", step, ppl.sample("first", dist.Flat()), flow)

    fitted = ppl.fit(model)
    assert fitted.params == pytest.approx({"observation": 15098.5, "level": 1469.2}, rel=1e-3)
    assert fitted.log_likelihood == pytest.approx(-632.545625, abs=1e-4)


def test_factors_are_normalised():
    def model():
        coupling = ppl.param("coupling", 0.0)
        with ppl.plate("row", 4):
            a, b = (
                ppl.observe(name, dist.Flat(states=[0, 1]), seen)
                for name, seen in {"a": [0, 1, 1, 0], "b": [0, 1, 1, 1]}.items()
            )
            ppl.factor("agree", coupling * (a == b))

    assert ppl.fit(model).params["coupling"] == pytest.approx(np.log(3), abs=1e-6)


def test_what_cannot_be_fitted_is_named():
    def heavy():
        ppl.observe("y", dist.Normal(ppl.sample("x", dist.Cauchy(ppl.param("loc", 0.0), 1)), 1), 1.0)

    def unbounded():
        ppl.observe("y", dist.Normal(1.0, ppl.param("sd", 1.0, constraints.positive)), 1.0)

    with pytest.raises(ppl.ModelError, match=r"'x'.*ppl\.infer"):
        ppl.fit(heavy)
    with pytest.raises(ppl.ModelError, match=r"ppl\.param"):
        ppl.fit(lambda: ppl.sample("x", dist.Normal(0, 1)))
    with pytest.warns(ppl.ConvergenceWarning, match="'sd'"):
        assert not ppl.fit(unbounded).diagnostics.ok
