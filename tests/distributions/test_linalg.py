import jax
import numpy as np

from ppl import dist


def test_a_large_gaussian_has_its_closed_form_gradient_in_the_covariance():
    generator = np.random.default_rng(0)
    root, y = generator.normal(size=(259, 20)), generator.normal(size=259)
    covariance = root @ root.T + np.eye(259)
    found = jax.jit(jax.grad(lambda matrix: dist.MultivariateNormal(0.0, matrix).log_prob(y)))(covariance)
    precision = np.linalg.inv(covariance)
    np.testing.assert_allclose(found, (np.outer(precision @ y, precision @ y) - precision) / 2, atol=1e-10)
