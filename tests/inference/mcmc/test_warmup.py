import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl import dist
from ppl.inference.mcmc.metric import Metric, fit_metric
from ppl.inference.mcmc.nuts import Point
from ppl.inference.mcmc.skew import Skew, fit_skew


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
