import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import dist
from ppl.inference.asking import pose
from ppl.inference.mcmc.coordinates import Coordinates
from ppl.inference.mcmc.effects import find_effects
from ppl.inference.mcmc.target import Target
from ppl.program.compilation import run_once
from ppl.results.convergence import mcse_mean


def schools(y, error):
    mu, tau = ppl.sample("mu", dist.Normal(0, 5)), ppl.sample("tau", dist.HalfCauchy(5))
    with ppl.plate("school", len(y)):
        ppl.observe("y", dist.Normal(ppl.sample("theta", dist.Normal(mu, tau)), error), y)


@pytest.mark.parametrize(
    "error", [[15.0, 10, 16, 11, 9, 11, 10, 18], [0.1, 0.1, 0.1, 0.1, 90, 90, 90, 90]], ids=["weak", "mixed"]
)
def test_a_centred_hierarchy_is_right_as_written(error):
    y, tau = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.exp(np.linspace(-8, 6, 300))
    likelihood = [
        stats.multivariate_normal(cov=25 + np.diag(np.square(error) + each**2)).pdf(y) for each in tau
    ]
    expected = np.average(np.log(tau), weights=likelihood * stats.halfcauchy(scale=5).pdf(tau) * tau)
    posterior = ppl.infer(schools, {"y": y, "error": error}, seed=0)
    draws = np.log(posterior.draws("tau"))
    assert abs(draws.mean() - expected) < 4 * mcse_mean(draws)
    assert "chose the centring" in posterior.explain() and posterior.moves["n_steps"].mean() < 10


@pytest.mark.parametrize("is_centred", [True, False])
def test_a_horseshoe_has_a_funnel_at_neither_end(is_centred):
    def horseshoe(y):
        with ppl.plate("effect", len(y)):
            local = ppl.sample("local", dist.HalfCauchy(1))
            if is_centred:
                effect = ppl.sample("beta", dist.Normal(0, 0.1 * local))
            else:
                effect = ppl.sample("z", dist.Normal(0, 1)) * local / 10
            ppl.observe("y", dist.Normal(effect, 0.1), y)

    y, logs = np.array([0.0, 0.1, -0.3, 0.4, 5.0]), np.linspace(-15, 15, 3000)[:, None]
    weights = stats.norm.pdf(y, 0, 0.1 * np.hypot(np.exp(logs), 1)) / np.cosh(logs)
    posterior = ppl.infer(horseshoe, {"y": y}, engine=ppl.NUTS(), seed=0)
    draws = np.log(posterior.draws("local"))
    assert (abs(draws.mean((0, 1)) - (logs * weights).sum(0) / weights.sum(0)) < 4 * mcse_mean(draws)).all()
    assert posterior.diagnostics.divergences == 0


def test_a_ridge_between_the_locations_of_crossed_effects_stays_straight():
    generator = np.random.default_rng(0)
    y = generator.normal(0, 0.3, 8) + generator.normal(0, 0.2, (5, 8))

    def effects(name, shape):
        mean, scale = (
            ppl.sample(f"{name} mean", dist.Normal(0, 10)),
            ppl.sample(f"{name} sd", dist.HalfNormal(1)),
        )
        return ppl.sample(name, dist.Normal(mean + np.zeros(shape), scale))

    def crossed():
        mean = effects("row", (5, 1)) + effects("column", 8)
        ppl.observe("y", dist.Normal(mean, ppl.sample("noise", dist.HalfNormal(1))), y)

    posterior = ppl.infer(crossed, engine=ppl.NUTS(), seed=0)
    gap = posterior.draws("row mean") - posterior.draws("column mean")  # of which the data say nothing
    assert abs((gap**2).mean() - 200) < 4 * mcse_mean(gap**2)
    assert posterior.moves["n_steps"].mean() < 16


@pytest.mark.parametrize("form", ["covariance_matrix", "precision_matrix", "scale_tril"])
def test_correlated_effects_are_right_as_written(form):
    shape, errors = np.array([[1, 0.8, 0.3], [0.8, 1, 0], [0.3, 0, 2]]), np.array([1, 2, 0.5])
    y = np.random.default_rng(0).normal(size=(4, 3)) * errors
    matrix, power = {
        "covariance_matrix": (shape, 2),
        "precision_matrix": (np.linalg.inv(shape), -2),
        "scale_tril": (np.linalg.cholesky(shape), 1),
    }[form]

    def model():
        tau = ppl.sample("tau", dist.HalfNormal(2))
        with ppl.plate("group", 4):
            effects = ppl.sample("effects", dist.MultivariateNormal(**{form: matrix * tau**power}))
        ppl.observe("y", dist.Normal(effects, errors), y)

    taus = np.exp(np.linspace(-12, 3, 300))
    likelihood = [
        stats.multivariate_normal(cov=shape * t**2 + np.diag(errors**2)).pdf(y).prod() for t in taus
    ]
    expected = np.average(np.log(taus), weights=likelihood * stats.halfnorm.pdf(taus, scale=2) * taus)
    posterior = ppl.infer(model, engine=ppl.NUTS(), seed=0)
    draws = np.log(posterior.draws("tau"))
    assert abs(draws.mean() - expected) < 4 * mcse_mean(draws)
    assert posterior.moves["n_steps"].mean() < 10


def test_only_what_scales_a_standard_site_element_by_element_is_its_scale():
    def model():
        tau, mu = ppl.sample("tau", dist.HalfNormal(1)), ppl.sample("mu", dist.Normal(0, 5))
        plain, picked, twice, left, right, shifted = (
            ppl.sample(name, dist.Normal(np.zeros(3), 1))
            for name in ("plain", "picked", "twice", "left", "right", "shifted")
        )
        parts = [
            mu + 2 * plain / tau,
            tau * picked[::-1],
            tau * twice + twice,
            left * right,
            (mu + shifted) * tau,
        ]
        ppl.observe("y", dist.StudentT(4, jnp.stack(parts), 1), np.zeros((5, 3)))

    (effect,) = find_effects(Target(pose(model).program))
    assert effect.node.name == "plain"
    assert [each.operation for each in effect.operands] == ["mul", "div", "add"]


def test_a_site_whose_bounds_move_with_an_effect_is_not_its_scale():
    """The change would then depend on the coordinate that it moves, and its Jacobian would be wrong."""

    def model():
        z = ppl.sample("z", dist.Normal(0, 1))
        ppl.observe("y", dist.Normal(z * ppl.sample("c", dist.Uniform(z, 8)), 0.3), 4.0)

    assert not find_effects(Target(pose(model).program))


def test_an_effect_may_be_shifted_to_minus_infinity():
    def choices():
        tau, z = ppl.sample("tau", dist.HalfNormal(1)), ppl.sample("z", dist.Normal(np.zeros(3), 1))
        ppl.observe("y", dist.Categorical(logits=tau * z + np.array([0, -np.inf, 0])), np.zeros(8, int))

    generator = np.random.default_rng(0)
    tau, gap = abs(generator.normal(size=10**6)), generator.normal(0, 2**0.5, 10**6)
    expected = np.average(tau, weights=stats.logistic.cdf(tau * gap) ** 8)
    draws = ppl.infer(choices, seed=0).draws("tau")
    assert abs(draws.mean() - expected) < 4 * mcse_mean(draws)


def test_the_new_density_is_the_old_one_times_the_jacobian():
    def nested():
        v = ppl.sample("v", dist.Normal(0, 3))
        a = ppl.sample("a", dist.LogNormal(v, jnp.exp(v / 2)))
        with ppl.plate("inner", 2):
            b = ppl.sample("b", dist.StudentT(4, a, a))
        z = ppl.sample("z", dist.Normal(0, 1))
        w = ppl.sample("w", dist.Normal(0, 1))
        low = b[0] + a * z + (v - 1) * w
        ppl.sample("c", dist.Uniform(low, low + a))

    target = Target(pose(nested).program)
    coordinates, generator = Coordinates(target), np.random.default_rng(0)
    coordinates.arguments = 0.7 * np.eye(7)[[4]], generator.random((4, 4))
    x = 0.3 * generator.normal(size=7)
    moved = coordinates.in_model(x + 1e-6 * np.vstack([np.zeros(7), np.eye(7)]))
    log_jacobian = np.linalg.slogdet((moved[1:] - moved[0]) / 1e-6)[1]
    new = run_once(coordinates.block, [x, *coordinates.arguments])[0]
    assert new == pytest.approx(run_once(target.block, [moved[0]])[0] + log_jacobian, abs=1e-4)


@pytest.mark.parametrize("mixing", [lambda z: z, lambda z: z[::-1]], ids=["by element", "through a map"])
def test_a_non_centred_hierarchy_with_good_data_is_centred_again(mixing):
    def effects(y):
        tau = ppl.sample("tau", dist.HalfNormal(5))
        with ppl.plate("group", len(y)):
            ppl.observe("y", dist.Normal(tau * mixing(ppl.sample("z", dist.Normal(0, 1))), 0.02), y)

    y, logs = np.random.default_rng(0).normal(0, 2, 10), np.linspace(-3, 4, 2000)
    spreads = np.hypot(np.exp(logs), 0.02)[:, None]
    weights = stats.halfnorm.pdf(np.exp(logs), scale=5) * np.exp(logs) * stats.norm.pdf(y, 0, spreads).prod(1)
    posterior = ppl.infer(effects, {"y": y}, engine=ppl.NUTS(), seed=0)
    draws = np.log(posterior.draws("tau"))
    assert abs(draws.mean() - np.average(logs, weights=weights)) < 4 * mcse_mean(draws)
    assert "centred" in posterior.explain().lower() and posterior.moves["n_steps"].mean() < 10
