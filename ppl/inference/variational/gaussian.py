"""A Gaussian over a model's unconstrained coordinates."""

import math
from typing import Any, NamedTuple

import numpy as np

from ppl.inference.mcmc.metric import Metric


class Gaussian(NamedTuple):
    """The law of `mean + metric.displacement(z)`, for a standard normal `z`."""

    mean: np.ndarray
    metric: Metric

    @classmethod
    def from_factor(cls, mean: np.ndarray, factor: np.ndarray) -> "Gaussian":
        """With the covariance `factor @ factor.T`."""
        scale = np.linalg.norm(factor, axis=1)
        directions, stretches, _ = np.linalg.svd(factor / scale[:, None])
        return cls(mean, Metric(scale, directions.T, stretches))

    @property
    def factor(self) -> np.ndarray:
        return self.metric.displacement(np.eye(self.mean.size)).T

    @property
    def conditional_sd(self) -> np.ndarray:
        """Of each coordinate given the others, which is the spread of the nearest mean-field Gaussian."""
        scale, directions, stretches = self.metric
        outside = np.maximum(1 - np.square(directions).sum(0), 0)
        return scale / np.sqrt(outside + stretches**-2 @ np.square(directions))

    def draw(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A point and its log density, for each row of noise."""
        return self.mean + self.metric.displacement(z), standard_log_prob(z) - self.metric.log_volume

    def standardised(self, x: np.ndarray) -> np.ndarray:
        scale, directions, stretches = self.metric
        return Metric(np.ones_like(scale), directions, 1 / stretches).displacement((x - self.mean) / scale)

    def log_prob(self, x: np.ndarray) -> np.ndarray:
        return standard_log_prob(self.standardised(x)) - self.metric.log_volume


def standard_log_prob(z: Any) -> Any:
    """For arrays of NumPy's or JAX's."""
    return -0.5 * ((z * z).sum(-1) + z.shape[-1] * math.log(2 * math.pi))


def mirrored(z: np.ndarray) -> np.ndarray:
    """Each row followed by its negative, so that odd terms cancel."""
    return np.stack([z, -z], 1).reshape(2 * len(z), z.shape[1])
