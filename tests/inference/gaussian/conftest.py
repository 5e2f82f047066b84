from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from ppl.handlers import Handler
from ppl.inference.simulation import without_observations


class FromNoise(Handler):
    """Runs a Gaussian model step by step in Python, with all of its noise zero but for entry `unit`."""

    reexecutes = True

    def __init__(self, unit):
        self.unit, self.used, self.values = unit, 0, {}

    def process(self, site, forward):
        if site.kind == "sample":
            size, law = int(np.prod(site.shape)), site.family
            noise = 1.0 * (self.used + np.arange(size) == self.unit).reshape(site.shape)
            self.used += size
            spread = law.scale * noise if hasattr(law, "scale") else noise @ np.asarray(law.scale_tril).T
            site = replace(site, value=np.asarray(law.loc) + spread)
        self.values.setdefault(site.name, []).append(np.asarray(site.value, float))
        return site


class Dense:
    """A linear-Gaussian model's posterior, from the joint covariance of all of its sites."""

    def __init__(self, model, seen, **data):
        def run(unit):
            with FromNoise(unit) as handler:
                without_observations(model)(**data)
            self.shapes = {name: np.shape(each) for name, each in handler.values.items()}
            return np.concatenate([np.ravel(each) for each in handler.values.values()]), handler.used

        mean, count = run(-1)
        root = np.stack([run(unit)[0] - mean for unit in range(count)], axis=1)
        ends = np.cumsum([0, *(np.prod(shape, dtype=int) for shape in self.shapes.values())])
        self.slices = {name: slice(*pair) for name, *pair in zip(self.shapes, ends, ends[1:], strict=False)}
        value = np.full(len(mean), np.nan)
        for name, array in seen.items():
            value[self.slices[name]] = np.ravel(array)
        known, cov = ~np.isnan(value), root @ root.T
        gain = np.linalg.solve(cov[known][:, known], cov[known]).T
        self.means, self.cov = mean + gain @ (value - mean)[known], cov - gain @ cov[known]
        self.log_evidence = known.any() and multivariate_normal(mean[known], cov[known][:, known]).logpdf(
            value[known]
        )

    def mean(self, name):
        return self.means[self.slices[name]]

    def variance(self, name):
        return np.diagonal(self.cov)[self.slices[name]]

    def check(self, posterior):
        assert posterior.log_evidence == pytest.approx(self.log_evidence, abs=1e-8)
        for name in self.shapes:
            np.testing.assert_allclose(
                np.ravel(posterior.mean(name)), self.mean(name), atol=1e-8, err_msg=name
            )
            np.testing.assert_allclose(
                np.ravel(posterior.sd(name) ** 2), self.variance(name), atol=1e-8, err_msg=name
            )

    def check_draws(self, draws):
        """Means and covariances of draws, with a row each, within 5 standard errors."""
        table = np.hstack([rows.reshape(len(rows), -1) for rows in draws.values()])
        chosen = np.concatenate([np.arange(len(self.means))[self.slices[name]] for name in draws])
        cov = self.cov[chosen][:, chosen]
        sd = np.sqrt(np.abs(np.diagonal(cov)))
        assert (np.abs(table.mean(0) - self.means[chosen]) <= 5 * sd / len(table) ** 0.5 + 1e-7).all()
        assert (np.abs(np.cov(table.T) - cov) <= 5 * np.outer(sd, sd) * (2 / len(table)) ** 0.5 + 1e-7).all()


@pytest.fixture
def dense():
    return Dense
