"""What an element is said to read, against what changes it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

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
    "column set": lambda x: jnp.zeros((ROWS, 3)).at[:, 2].set(x),
    "own entry": lambda x: jax.vmap(lambda v: jnp.zeros(5).at[v.astype(int)].add(1.0))(x),
    "sorted rows": lambda x: jnp.argsort(MATRIX - x[:, None] ** 3 * np.eye(ROWS) / 2) + x[:, None],
    "window": lambda x: jax.lax.fori_loop(0, ROWS, lambda k, all: linalg.put(all, k, x * k, 1), MATRIX),
}
TOGETHER = {
    "totals": lambda x: jnp.zeros((3, 2)).at[np.array([0, 2, 0, 1])].add(x[:, None]),
    "counts": lambda x: jnp.zeros(5).at[x.astype(int)].add(1.0),
    "shifted part": lambda x: jnp.zeros((ROWS + 1, 2)).at[1:, 0].set(x),
    "sorted": lambda x: jnp.sort(-x),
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
def test_an_operation_reads_what_changes_it_and_keeps_rows_apart(name):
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


@pytest.mark.parametrize("form", ["covariance_matrix", "precision_matrix", "scale_tril"])
def test_a_matrix_for_each_component_is_fitted_as_in_the_summed_mixture(form):
    rng = np.random.default_rng(0)
    y, locs = rng.normal(size=(50, 3)), rng.normal(size=(2, 3))
    matrices = np.stack([np.eye(3), np.tri(3) if form == "scale_tril" else np.eye(3) + 0.4])

    def components(log_scale):
        return jnp.asarray(locs), jnp.exp(log_scale) * matrices

    def model():
        loc, matrix = components(ppl.param("log_scale", 0.0))
        with ppl.plate("row", len(y)):
            z = ppl.sample("z", dist.Bernoulli(0.5))
            ppl.observe("y", dist.MultivariateNormal(loc[z], **{form: matrix[z]}), y)

    def loss(log_scale):
        loc, matrix = components(log_scale)
        table = dist.MultivariateNormal(loc, **{form: matrix}).log_prob(y[:, None])
        return -special.logsumexp(table, 1, 0.5).sum()

    best, fitted = optimize.minimize_scalar(loss, bounds=(-3, 3)), ppl.fit(model)
    assert fitted.params["log_scale"] == pytest.approx(best.x, abs=1e-3)
    assert fitted.log_likelihood == pytest.approx(-best.fun)


def test_a_stack_of_matrices_in_a_scan_keeps_its_steps_apart_from_a_plate():
    y, widths = np.random.default_rng(0).normal(size=(3, 3, 32, 2)), np.array([0.5, 1, 3])
    covs = np.stack([np.eye(2), np.eye(2) + 0.8])

    def model():
        ppl.observe("anchor", dist.Normal(ppl.param("unused", 0.0), 1), 0.0)
        with ppl.plate("row", 32):
            cov = jnp.asarray(covs)[ppl.sample("z", dist.Bernoulli(0.5))]

            def step(_, inputs):
                with ppl.plate("replicate", 3):
                    return None, ppl.observe("y", dist.MultivariateNormal(0.0, inputs[0] * cov), inputs[1])

            ppl.scan("t", step, None, (widths, y))

    table = [
        sum(stats.multivariate_normal.logpdf(y[t], cov=widths[t] * cov).sum(0) for t in range(3))
        for cov in covs
    ]
    expected = special.logsumexp(table, 0, 0.5).sum() + stats.norm.logpdf(0)
    assert ppl.fit(model).log_likelihood == pytest.approx(expected)
