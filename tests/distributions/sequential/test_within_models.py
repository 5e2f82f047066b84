import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import ppl
from ppl import dist


def test_fit_maximises_the_likelihood_of_a_hidden_markov_and_a_linear_gaussian_that_share_a_param():
    counts, levels = np.array([1, 0, 6, 4]), np.array([2.5, np.nan, 4.0, 5.5, 4.5])
    initial, transition = np.array([0.6, 0.4]), np.array([[0.8, 0.2], [0.3, 0.7]])

    def model():
        level = ppl.param("level", 1.0)
        emission = dist.Poisson(jnp.stack([1.0, jnp.exp(level / 2)]))
        ppl.observe("counts", dist.HiddenMarkov(initial, transition, emission), counts)
        ppl.observe("levels", dist.LinearGaussian(level, 1.0, 1.0, 0.5, 1.0, 0.25), levels)

    def log_likelihood(level):
        paths = np.array(list(np.ndindex((2,) * len(counts))))
        moves = np.log(initial[paths[:, 0]] * transition[paths[:, :-1], paths[:, 1:]].prod(1))
        emitted = stats.poisson.logpmf(counts, np.where(paths, np.exp(level / 2), 1)).sum(1)
        seen = np.flatnonzero(~np.isnan(levels))
        cov = 1 + 0.5 * np.minimum.outer(seen, seen) + 0.25 * np.eye(len(seen))
        walk = stats.multivariate_normal.logpdf(levels[seen] - level, cov=cov)
        return special.logsumexp(moves + emitted) + walk

    best = optimize.minimize_scalar(lambda level: -log_likelihood(level), bounds=(0, 6))
    fitted = ppl.fit(model)
    assert fitted.params["level"] == pytest.approx(best.x, abs=1e-3)
    assert fitted.log_likelihood == pytest.approx(-best.fun)
