from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ppl
from ppl import dist
from ppl.inference.asking import pose
from ppl.inference.rewrites.marginal import Marginal
from ppl.program.compilation import run_once
from ppl.program.evaluation import stage
from ppl.program.structure import Structure

ROWS = 403
generator = np.random.default_rng(0)
X = generator.normal(size=(ROWS, 3))
G, H = generator.integers(5, size=ROWS), generator.integers(3, size=ROWS)
REAL, BITS, COUNTS = generator.normal(size=ROWS), generator.integers(2, size=ROWS), generator.poisson(2, ROWS)
GAPS = np.where(generator.random(ROWS) < 0.2, np.nan, 1)
PEOPLE = generator.integers(54, size=ROWS)
SHAPES = {"a": (), "s": (), "b": (3,), "u": (6,), "m": (6, 3)}

# The likelihood from those sites, its data, and a word of what is done to it.
CASES = {
    "dense": (
        lambda a, s, b, **_: dist.Normal(ppl.deterministic("mu", a + X @ b - 3), s),
        REAL,
        "folded into 5",
    ),
    "collinear": (
        lambda a, s, b, **_: dist.Normal(a + b[0] * (1e6 + X[:, 0]) - 1e6 * b[0], s),
        REAL,
        "folded",
    ),
    "gaps and known errors": (
        lambda s, b, **_: dist.Normal(b @ (X > 0).T / 2, s * (1 + H)),
        REAL * GAPS,
        "folded",
    ),
    "chosen by an observed site": (
        lambda a, s, **_: dist.LogNormal(jnp.where(ppl.observe("t", dist.Poisson(s), BITS), a, 1), 2),
        np.exp(REAL),
        "folded into 2",
    ),
    "slopes by group": (
        lambda s, u, m, **_: dist.Normal(jnp.append(s * u, np.nan)[G] + (m[G] * X).sum(-1), s),
        REAL,
        "folded",
    ),
    "crossed": (lambda a, s, b, u, **_: dist.Normal(u[G] - b[H] * u[4 - G] + a * X[:, 0], s), REAL, "folded"),
    "crossed, with few rows to a pair": (
        lambda a, s, b, u, m, **_: dist.Normal(
            jnp.outer(m[0], m).ravel()[PEOPLE] + b[PEOPLE % 3] + s * u[G] * X[:, 1] + m[G, H] + a * X[:, 0], s
        ),
        REAL * GAPS,
        "folded",
    ),
    "a matrix": (
        lambda s, m, **_: dist.Normal(X @ m.T, s).to_event(1),
        np.outer(REAL, np.arange(6)),
        "folded",
    ),
    "scale by group": (lambda a, b, u, **_: dist.Normal(u[G] + a * X[:, 0], b[H]), REAL, "folded"),
    "repeated counts": (lambda b, **_: dist.Geometric(b[H]), COUNTS * GAPS, "distinct"),
    "logistic": (lambda a, b, **_: dist.Bernoulli(logits=a + 30 * X @ b), BITS * GAPS, ""),
    "logistic by group": (lambda a, u, **_: dist.Bernoulli(jax.nn.sigmoid(u[G] + a * X[:, 0])), BITS, ""),
    "pooled trials": (
        lambda b, u, **_: dist.Binomial(COUNTS + G, 1 / (1 + jnp.exp(9 * u[G] - b[H]))),
        COUNTS * GAPS,
        "as 15 distinct",
    ),
    "certain answers": (
        lambda a, b, **_: dist.Bernoulli(
            logits=b * (a - 900 * X[:, :1]) + np.where(BITS, 0, -np.inf)[:, None]
        ),
        np.outer(BITS, [0, 1, 1]),
        "",
    ),
    "poisson": (lambda a, b, **_: dist.Poisson(ppl.deterministic("rate", jnp.exp(a + X @ b))), COUNTS, ""),
    "pooled exposures": (
        lambda b, **_: dist.Poisson(X[:, 0] ** 2 * jnp.exp(b[H]) / 7),
        COUNTS,
        "as 3 distinct",
    ),
    "overdispersed": (
        lambda s, b, **_: dist.NegativeBinomial2(jnp.exp(3 * X @ b) * (1 + G), 1e5 * s),
        COUNTS * GAPS,
        "",
    ),
    "ranks": (lambda b, u, **_: dist.OrderedLogistic(300 * X @ b, jnp.cumsum(u)), G + 2 * BITS, ""),
    "no exposure": (lambda a, **_: dist.Poisson(BITS * jnp.exp(a * X[:, 0])), COUNTS * BITS, None),
    "not quite a sigmoid": (lambda a, **_: dist.Bernoulli(1 / (2 + jnp.exp(a * X[:, 0]))), BITS, None),
    "a curved mean": (lambda a, s, b, **_: dist.Normal(a + jnp.tanh(X @ b), s), REAL, None),
    "a square": (lambda a, s, **_: dist.Normal((a - X[:, 0]) * (a - X[:, 0]), s), REAL, None),
    "a running total": (lambda a, s, **_: dist.Normal(jnp.cumsum(a * X[:, 0]), s), REAL, None),
    "a long recurrence": (lambda a, **_: dist.Normal(reduce(jnp.add, [a] * 600, a * X[:, 0]), 1), REAL, None),
    "no columns": (lambda b, **_: dist.Normal(X[:, :0] @ b[:0], 1), REAL, None),
    "NaN beside gaps": (lambda a, **_: dist.Normal(a * GAPS, 1), REAL * GAPS, None),
    "categories": (lambda m, **_: dist.Categorical(logits=m[G]), H, None),
}


def marginal_of(likelihood, seen):
    def model():
        sites = {name: ppl.sample(name, dist.LogNormal(np.zeros(shape), 1)) for name, shape in SHAPES.items()}
        ppl.observe("y", likelihood(**sites), seen)

    program = pose(model).program
    return Marginal(program, program.nodes)


def staged(function):
    point = [np.random.default_rng(1).uniform(0.3, 1, shape) for shape in SHAPES.values()]
    both = jax.value_and_grad(
        lambda *arrays: function(dict(zip(SHAPES, arrays, strict=True))), range(len(point))
    )
    return stage(both, *point).block, point


@pytest.mark.parametrize("case", CASES)
def test_a_cheaper_total_has_the_value_and_gradient_of_the_terms(case):
    likelihood, seen, word = CASES[case]
    marginal = marginal_of(likelihood, seen)
    if word is None:
        assert not marginal.totals
        return
    assert word in marginal.totals["y"].explanation

    def difference(values):
        terms = marginal.program.log_terms(values, marginal.terms)
        return marginal.log_density(values) - sum(term.sum() for term in terms.values())

    for part in run_once(*staged(difference)):
        np.testing.assert_allclose(part, 0, atol=1e-4 if case == "collinear" else 1e-8)


def test_new_data_of_the_same_shape_has_the_same_structure():
    def key(groups, seen):
        marginal = marginal_of(lambda a, s, u, **_: dist.Normal(u[groups] + a * seen[::-1], s), seen)
        return Structure(staged(marginal.log_density)[0]).key

    assert key(G, REAL) == key(H, X[:, 0])
