import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl import dist
from ppl.inference.mcmc.metric import Metric, fit_metric
from ppl.inference.mcmc.nuts import Point, leapfrog
from ppl.inference.mcmc.skew import Skew, fit_skew
from ppl.results.convergence import mcse_mean


def rate(shape):
    ppl.sample("rate", dist.Gamma(shape, 1).expand((2,)))


def test_bending_is_a_change_of_variables():
    skew = Skew(np.array([-0.6, 0.0, 0.3]), np.array([1.0, 0.0, -2.0]), np.array([0.5, 1.0, 2.0]))
    v, nudges = np.random.default_rng(0).normal(size=(5, 1, 3)), 1e-6 * np.eye(3)

    def bent(v):
        x = skew.at(v)[0]
        return skew.bent(Point(x, stats.norm.logpdf(x).sum(-1), -x))

    np.testing.assert_allclose(bent(v).position, v)
    slopes = (bent(v + nudges).log_density - bent(v - nudges).log_density) / 2e-6
    np.testing.assert_allclose(bent(v).gradient[:, 0], slopes, atol=1e-6)
    x, log_density, gradient = skew.straight(bent(v))
    np.testing.assert_allclose(gradient, -x)
    np.testing.assert_allclose(log_density, stats.norm.logpdf(x).sum(-1))


def test_only_a_lopsided_coordinate_is_bent_and_towards_its_tail():
    generator = np.random.default_rng(0)
    rates, normals = generator.exponential(size=500), generator.normal(size=500)
    skew = fit_skew(np.column_stack([np.log(rates), normals]), np.column_stack([1 - rates, -normals]))
    assert skew.amount[0] < -0.2 and skew.amount[1] == 0


def test_a_stack_of_metrics_is_fitted_as_each_would_be():
    generator, unit = np.random.default_rng(0), Metric.diagonal(np.ones(4))
    roots = np.stack([np.eye(4), generator.normal(size=(4, 4))])
    z = generator.normal(size=(2, 40, 4))
    x, gradients = z @ roots, -z @ np.linalg.inv(roots).mT
    together = fit_metric(x, gradients, unit, 1e3).displacement(np.eye(4))
    for chain, matrix in enumerate(together):
        np.testing.assert_allclose(
            matrix, fit_metric(x[chain], gradients[chain], unit, 1e3).displacement(np.eye(4))
        )


@pytest.mark.parametrize("shape", [0.5, 400.0])
def test_lopsided_and_gaussian_posteriors_both_get_nearly_independent_draws(shape):
    posterior = ppl.infer(rate, {"shape": shape}, engine=ppl.NUTS(), seed=0)
    logs, size = np.log(posterior.draws("rate")), posterior.diagnostics.ess_bulk
    assert size > 2000
    assert abs(logs.mean() - special.digamma(shape)) < 4 * np.sqrt(special.polygamma(1, shape) / size)
    for level in 0.05, 0.95:
        below = (logs < np.log(stats.gamma.ppf(level, shape))).mean()
        assert abs(below - level) < 4 * np.sqrt(0.05 * 0.95 / posterior.diagnostics.ess_tail)
    warm_up = posterior.diagnostics.gradient_evaluations - posterior.moves["n_steps"].sum()
    assert (warm_up < 5000) == (shape > 1)


def test_a_step_rotates_a_standard_normal_about_any_mean():
    mean, position, momentum = np.random.default_rng(0).normal(size=(3, 5))
    end, last = leapfrog(lambda x: Point(x, 0, mean - x), position, momentum, mean - position, 1.3, 1.0)
    turned = (position - mean + 1j * momentum) * np.exp(-2j * np.arctan(0.65))
    np.testing.assert_allclose(end.position - mean + 1j * last, turned)


def test_a_ridge_is_found_from_fewer_draws_than_dimensions():
    generator, size = np.random.default_rng(0), 600
    ridge = np.arange(size) < 200
    covariance = np.diag(generator.lognormal(size=size)) + 30 * np.outer(ridge, ridge)
    x = generator.standard_normal((150, size)) @ np.linalg.cholesky(covariance).T
    metric = fit_metric(x, -x @ np.linalg.inv(covariance), Metric.diagonal(np.ones(size)), 1e4)
    root = metric.displacement(np.eye(size))
    assert len(metric.stretches) <= 8
    assert np.linalg.cond(root @ np.linalg.solve(covariance, root.T)) < 4


def test_crossed_effects_match_their_closed_form_in_few_steps():
    generator = np.random.default_rng(0)
    people, items = generator.integers(280, size=4000), generator.integers(12, size=4000)
    design = np.hstack([np.ones((4000, 1)), np.eye(280)[people], np.eye(12)[items]])
    y = design @ generator.normal(size=293) + generator.normal(size=4000)

    def model():
        person = ppl.sample("person", dist.Normal(np.zeros(280), 1))
        item = ppl.sample("item", dist.Normal(np.zeros(12), ppl.sample("spread", dist.LogNormal(0, 0.5))))
        ppl.observe("y", dist.Normal(ppl.sample("a", dist.Normal(0, 1)) + person[people] + item[items], 1), y)

    posterior = ppl.infer(model, engine=ppl.NUTS(), seed=0)
    assert posterior.diagnostics.divergences == 0 and posterior.moves["n_steps"].mean() < 12
    logs, gram, pull, heights, means = np.linspace(-1.5, 1.5, 31), design.T @ design, design.T @ y, [], []
    for log in logs:
        precision = gram + np.diag([*np.ones(281), *np.full(12, np.exp(-2 * log))])
        means.append(np.linalg.solve(precision, pull))
        heights.append(0.5 * (pull @ means[-1] - np.linalg.slogdet(precision)[1]) - 12 * log - 2 * log**2)
    draws = np.concatenate(
        [posterior.draws(name).reshape(4, 1000, -1) for name in ("a", "person", "item")], -1
    )
    assert np.all(np.abs(draws.mean((0, 1)) - special.softmax(heights) @ means) < 4.5 * mcse_mean(draws))
