"""Each function makes a model for a number of rows. Its data are drawn from the model itself."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

import ppl
from benchmarks.width.designs import features, groups, squared_distances
from ppl import dist

Model = Callable[..., Any]
Maker = Callable[[int], Model]


def normals(name: str, *shape: int, scale: Any = 1.0) -> Any:
    return ppl.sample(name, dist.Normal(np.zeros(shape), scale))


def spread(name: str) -> Any:
    return ppl.sample(name, dist.LogNormal(-0.5, 0.5))


def linear(rows: int) -> Model:
    x = features(rows, 1)
    return lambda y=None: ppl.observe(
        "y", dist.Normal(normals("a") + x @ normals("b", 1), spread("sigma")), y
    )


def logistic(rows: int) -> Model:
    x = features(rows, 10)
    return lambda y=None: ppl.observe("y", dist.Bernoulli(logits=normals("a") + x @ normals("b", 10)), y)


def poisson(rows: int) -> Model:
    x = features(rows, 10)
    return lambda y=None: ppl.observe("y", dist.Poisson(jnp.exp(normals("a") + x @ normals("b", 10))), y)


def negative_binomial(rows: int) -> Model:
    x = features(rows, 5)

    def model(y: Any = None) -> None:
        ppl.observe("y", dist.NegativeBinomial2(jnp.exp(1 + x @ normals("b", 5)), 5 * spread("size")), y)

    return model


def ordinal(rows: int) -> Model:
    x = features(rows, 5)

    def model(y: Any = None) -> None:
        cuts = jnp.cumsum(ppl.sample("gaps", dist.LogNormal(np.zeros(4), 0.3))) - 2.5
        ppl.observe("y", dist.OrderedLogistic(x @ normals("b", 5), cuts), y)

    return model


def crossed(rows: int) -> Model:
    people, items = groups(rows, rows // 20), groups(rows, 30, seed=1)

    def model(y: Any = None) -> None:
        person = normals("person", rows // 20, scale=spread("person_sd"))
        item = normals("item", 30, scale=spread("item_sd"))
        ppl.observe("y", dist.Normal(normals("a") + person[people] + item[items], spread("sigma")), y)

    return model


def slopes(rows: int) -> Model:
    group, x = groups(rows, rows // 10), features(rows, 1)[:, 0]

    def model(y: Any = None) -> None:
        scales = ppl.sample("scales", dist.LogNormal(np.full(2, -1.0), 0.5))
        root = scales[:, None] * ppl.sample("correlation", dist.LKJCholesky(2, 2.0))
        mean = normals("mean", 2)
        with ppl.plate("group", rows // 10):
            lines = ppl.sample("lines", dist.MultivariateNormal(mean, scale_tril=root))
        ppl.observe("y", dist.Normal(lines[group, 0] + lines[group, 1] * x, spread("sigma")), y)

    return model


def horseshoe(rows: int) -> Model:
    x = features(rows, rows // 10)

    def model(y: Any = None) -> None:
        scales = spread("overall") * ppl.sample("local", dist.HalfCauchy(np.ones(rows // 10)))
        ppl.observe("y", dist.Normal(x @ (scales * normals("z", rows // 10)), spread("sigma")), y)

    return model


def survival(rows: int) -> Model:
    x = features(rows, 5)

    def model(y: Any = None) -> None:
        times = dist.Weibull(jnp.exp(x @ normals("b", 5)), 2 * spread("shape"))
        ppl.observe("y", dist.Censored(times, high=1.5), y)

    return model


def gaussian_process(rows: int) -> Model:
    distances = squared_distances(rows)

    def model(y: Any = None) -> None:
        kernel = spread("height") ** 2 * jnp.exp(-0.5 * distances / spread("length") ** 2)
        ppl.observe(
            "y", dist.MultivariateNormal(np.zeros(rows), kernel + spread("noise") ** 2 * np.eye(rows)), y
        )

    return model


def volatility(rows: int) -> Model:
    def model(y: Any = None) -> None:
        memory, jump = ppl.sample("memory", dist.Beta(20, 1.5)), 0.4 * spread("jump")

        def step(level: Any, seen: Any) -> tuple[Any, None]:
            level = memory * level + jump * normals("shock")
            ppl.observe("y", dist.Normal(0, jnp.exp(level / 2)), seen)
            return level, None

        ppl.scan("day", step, 0.0, y, length=rows)

    return model


def factorisation(rows: int) -> Model:
    def model(y: Any = None) -> None:
        ppl.observe("y", dist.Normal(normals("left", rows, 2) @ normals("right", 2, 20), spread("sigma")), y)

    return model


def network(rows: int) -> Model:
    x = features(rows, 3)

    def model(y: Any = None) -> None:
        hidden = jnp.tanh(x @ normals("first", 3, 5) + normals("bias", 5))
        ppl.observe("y", dist.Normal(hidden @ normals("second", 5), spread("sigma")), y)

    return model


def overdispersed(rows: int) -> Model:
    def model(y: Any = None) -> None:
        effects = normals("effect", rows, scale=spread("effect_sd"))
        ppl.observe("y", dist.Poisson(20 * jnp.exp(effects)), y)

    return model


# The usual number of rows, and the site to judge: one that no rotation or relabelling leaves unidentified.
CASES = {
    linear: (100_000, "sigma"),
    logistic: (5000, "a"),
    poisson: (5000, "a"),
    negative_binomial: (1000, "size"),
    ordinal: (1000, "gaps"),
    crossed: (2000, "person_sd"),
    slopes: (400, "scales"),
    horseshoe: (200, "overall"),
    survival: (1000, "shape"),
    gaussian_process: (30, "noise"),
    volatility: (300, "jump"),
    factorisation: (30, "sigma"),
    network: (100, "sigma"),
    overdispersed: (10_000, "effect_sd"),
}
