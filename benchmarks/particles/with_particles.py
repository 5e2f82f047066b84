"""The problems in `particles`: waste-free tempering, and its bootstrap filter, plain and quasi-random."""

from functools import partial
from multiprocessing import get_context

import numpy as np
import particles
from particles import distributions, smc_samplers, state_space_models

from benchmarks.particles.problems import Logistic, Volatility

POOL = get_context("fork").Pool


class Regression(smc_samplers.StaticModel):
    def loglik(self, theta, t=None):
        return -np.logaddexp(0, -theta["slopes"] @ self.data.T).sum(1)


class Returns(state_space_models.StateSpaceModel):
    def PX0(self):
        return distributions.Normal(self.level, np.hypot(self.persistence, self.shock))

    def PX(self, t, xp):
        return distributions.Normal(self.level + self.persistence * (xp - self.level), self.shock)

    def PY(self, t, xp, x):
        return distributions.Normal(0, np.exp(x / 2))


class Beacons(state_space_models.StateSpaceModel):
    def PX0(self):
        return distributions.MvNormal(np.zeros(2), np.hypot(1, self.drift))

    def PX(self, t, xp):
        return distributions.MvNormal(xp, self.drift, np.eye(2))

    def PY(self, t, xp, x):
        distances = np.linalg.norm(x[:, None] - self.beacons, axis=-1)
        return distributions.MvNormal(distances, self.noise, np.eye(len(self.beacons)))


def estimate(problem, is_quasi, seed):
    np.random.seed(seed)
    if isinstance(problem, Logistic):
        x, y, scale = problem
        prior = distributions.StructDist({"slopes": distributions.MvNormal(np.zeros(x.shape[1]), scale)})
        model = Regression((2 * y - 1)[:, None] * x, prior)
        run = particles.SMC(smc_samplers.AdaptiveTempering(model, len_chain=10 * x.shape[1]), N=50)
    else:
        model = (Returns if isinstance(problem, Volatility) else Beacons)(**problem._asdict())
        run = particles.SMC(
            state_space_models.Bootstrap(model, problem.y), N=2048, qmc=is_quasi, collect="off"
        )
    run.run()
    return float(run.logLt)


def estimators(problem):
    variants = {"": False} if isinstance(problem, Logistic) else {"": False, " SQMC": True}
    return {name: partial(estimate, problem, is_quasi) for name, is_quasi in variants.items()}
