"""The same models in NumPyro. Each takes its outcomes, and gives their distribution."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions as dist

from benchmarks.width.designs import features, groups, squared_distances


def normals(name: str, *shape: int, scale: Any = 1.0) -> Any:
    return numpyro.sample(name, dist.Normal(np.zeros(shape), scale))


def spread(name: str) -> Any:
    return numpyro.sample(name, dist.LogNormal(-0.5, 0.5))


def linear(y: np.ndarray) -> Any:
    return dist.Normal(normals("a") + features(len(y), 1) @ normals("b", 1), spread("sigma"))


def logistic(y: np.ndarray) -> Any:
    return dist.Bernoulli(logits=normals("a") + features(len(y), 10) @ normals("b", 10))


def poisson(y: np.ndarray) -> Any:
    return dist.Poisson(jnp.exp(normals("a") + features(len(y), 10) @ normals("b", 10)))


def negative_binomial(y: np.ndarray) -> Any:
    return dist.NegativeBinomial2(jnp.exp(1 + features(len(y), 5) @ normals("b", 5)), 5 * spread("size"))


def ordinal(y: np.ndarray) -> Any:
    cuts = jnp.cumsum(numpyro.sample("gaps", dist.LogNormal(np.zeros(4), 0.3))) - 2.5
    return dist.OrderedLogistic(features(len(y), 5) @ normals("b", 5), cuts)


def crossed(y: np.ndarray) -> Any:
    person = normals("person", len(y) // 20, scale=spread("person_sd"))[groups(len(y), len(y) // 20)]
    item = normals("item", 30, scale=spread("item_sd"))[groups(len(y), 30, seed=1)]
    return dist.Normal(normals("a") + person + item, spread("sigma"))


def slopes(y: np.ndarray) -> Any:
    """Non-centred, as a competent user would write it."""
    scales = numpyro.sample("scales", dist.LogNormal(np.full(2, -1.0), 0.5))
    root = scales[:, None] * numpyro.sample("correlation", dist.LKJCholesky(2, 2.0))
    lines = (normals("mean", 2) + normals("lines", len(y) // 10, 2) @ root.T)[groups(len(y), len(y) // 10)]
    return dist.Normal(lines[:, 0] + lines[:, 1] * features(len(y), 1)[:, 0], spread("sigma"))


def horseshoe(y: np.ndarray) -> Any:
    scales = spread("overall") * numpyro.sample("local", dist.HalfCauchy(np.ones(len(y) // 10)))
    return dist.Normal(
        features(len(y), len(y) // 10) @ (scales * normals("z", len(y) // 10)), spread("sigma")
    )


def survival(y: np.ndarray) -> Any:
    times = dist.Weibull(jnp.exp(features(len(y), 5) @ normals("b", 5)), 2 * spread("shape"))
    return dist.RightCensoredDistribution(times, y >= 1.5)


def gaussian_process(y: np.ndarray) -> Any:
    kernel = spread("height") ** 2 * jnp.exp(-0.5 * squared_distances(len(y)) / spread("length") ** 2)
    return dist.MultivariateNormal(np.zeros(len(y)), kernel + spread("noise") ** 2 * np.eye(len(y)))


def volatility(y: np.ndarray) -> Any:
    memory, jump = numpyro.sample("memory", dist.Beta(20, 1.5)), 0.4 * spread("jump")
    _, levels = jax.lax.scan(
        lambda last, shock: (memory * last + shock,) * 2, 0.0, jump * normals("shock", len(y))
    )
    return dist.Normal(0, jnp.exp(levels / 2))


def factorisation(y: np.ndarray) -> Any:
    return dist.Normal(normals("left", len(y), 2) @ normals("right", 2, 20), spread("sigma"))


def network(y: np.ndarray) -> Any:
    hidden = jnp.tanh(features(len(y), 3) @ normals("first", 3, 5) + normals("bias", 5))
    return dist.Normal(hidden @ normals("second", 5), spread("sigma"))


def overdispersed(y: np.ndarray) -> Any:
    return dist.Poisson(20 * jnp.exp(normals("effect", len(y), scale=spread("effect_sd"))))
