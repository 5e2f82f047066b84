"""What an element is said to read, against what changes it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl import dist
from ppl.program.elements import element_reads
from ppl.program.ir import convert
from ppl.sequences import linalg

ROWS = 4
MATRIX = np.eye(ROWS) + 0.3


def stacked(x):
    return MATRIX + x[:, None, None] * np.eye(ROWS)


APART = {
    "factor": lambda x: linalg.cholesky(stacked(x)),
    "library factor": lambda x: jnp.linalg.cholesky(stacked(x)),
    "eigenvalues": lambda x: jnp.linalg.eigvalsh(stacked(x)),
    "columns": lambda x: linalg.solve_lower(MATRIX, MATRIX * x).T,
    "library columns": lambda x: jax.scipy.linalg.solve_triangular(MATRIX, MATRIX * x).T,
    "library rows": lambda x: jax.lax.linalg.triangular_solve(MATRIX, MATRIX * x[:, None]),
    "systems": lambda x: jnp.linalg.solve(stacked(x), MATRIX[:, 0]),
    "window": lambda x: jax.lax.fori_loop(0, ROWS, lambda k, all: linalg.put(all, k, x * k, 1), MATRIX),
}
TOGETHER = {
    "one factor": lambda x: linalg.cholesky(MATRIX + jnp.diag(x)),
    "one column": lambda x: linalg.solve_lower(MATRIX, x),
    "library row": lambda x: jax.lax.linalg.triangular_solve(MATRIX, x[None]),
    "one system": lambda x: jnp.linalg.solve(MATRIX + jnp.diag(x), MATRIX),
    "neighbours": lambda x: jax.scipy.sparse.linalg.cg(lambda v: 3 * v + jnp.roll(v, 1) + jnp.roll(v, -1), x)[
        0
    ],
    "moving window": lambda x: jax.lax.fori_loop(
        0, ROWS, lambda k, all: linalg.put(all, k, all[0] + x[k]), x
    ),
}


@pytest.mark.parametrize("name", APART | TOGETHER)
def test_linear_algebra_reads_what_changes_it_and_keeps_rows_apart(name):
    function, x = (APART | TOGETHER)[name], np.linspace(1, 2, ROWS)
    block = convert(jax.make_jaxpr(function)(x), lift=False)
    ((whole, slots),) = element_reads(block, ["x"], {"x": np.arange(ROWS)})
    run = jax.jit(function)
    for row in range(ROWS):
        changed = np.abs(run(x + np.eye(ROWS)[row]) - run(x)) > 1e-9
        said = np.broadcast_to(bool(whole) or (slots == row).any(-1), changed.shape)
        assert changed.any() and np.all(said >= changed)
        assert name in TOGETHER or not np.delete(said, row, 0).any()


@pytest.mark.parametrize(("size", "is_shared"), [(2, True), (5, False), (34, False)])
def test_a_mixture_of_correlated_normals_is_summed_row_by_row(size, is_shared):
    rng = np.random.default_rng(size)
    y, locs, roots = rng.normal(size=(60, size)), rng.normal(size=(2, size)), rng.normal(size=(2, size, size))
    covs = (roots @ roots.mT / size + np.eye(size))[[0, 1 - is_shared]]

    def model():
        with ppl.plate("row", len(y)):
            z = ppl.sample("z", dist.Bernoulli(0.3))
            cov = covs[0] if is_shared else jnp.asarray(covs)[z]
            ppl.observe("y", dist.MultivariateNormal(jnp.asarray(locs)[z], cov), y)

    table = np.stack([stats.multivariate_normal(*own).logpdf(y) for own in zip(locs, covs, strict=True)], 1)
    table += np.log([0.7, 0.3])
    post = ppl.infer(model, engine=ppl.Exact())
    assert post.log_evidence == pytest.approx(special.logsumexp(table, 1).sum())
    np.testing.assert_allclose(post.mean("z"), special.softmax(table, 1)[:, 1], atol=1e-9)
