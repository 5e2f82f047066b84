"""Gaps in an observed sequence: summed out of its likelihood, and drawn given what was seen."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import dist

NAN = np.nan
INITIAL, MOVES = np.array([0.6, 0.4]), np.array([[0.9, 0.1], [0.2, 0.8]])
PATH = np.array([1, NAN, 1, NAN, NAN, 0])
DRAWS = 4000


def chain(stay=0.9):
    return dist.MarkovChain(INITIAL, jnp.array([[stay, 1 - stay], MOVES[1]]))


def completions(path, stay=0.9):
    """Every path that agrees with what was seen, and its probability."""
    paths = np.array(
        list(itertools.product(*([0, 1] if np.isnan(state) else [int(state)] for state in path)))
    )
    moves = np.array([[stay, 1 - stay], MOVES[1]])
    return paths, INITIAL[paths[:, 0]] * moves[paths[:, :-1], paths[:, 1:]].prod(1)


def assert_mean_near(draws, expected, count=DRAWS):
    assert np.all(np.abs(draws.mean(0) - expected) <= 4.5 * draws.std(0) / count**0.5 + 1e-9)


def imputed(law, y):
    return np.asarray(
        jax.jit(jax.vmap(lambda key: law.impute(key, y)))(jax.random.split(jax.random.key(0), DRAWS))
    )


@pytest.mark.parametrize("hidden", [False, True])
def test_a_gap_in_a_discrete_sequence_is_not_scored_as_zero(hidden):
    law = dist.HiddenMarkov(INITIAL, MOVES, dist.Categorical(np.eye(2))) if hidden else chain()
    paths, chances = completions(PATH)
    post = ppl.infer(lambda: ppl.observe("x", law, PATH), seed=0)
    assert post.log_evidence == pytest.approx(np.log(chances.sum()))
    draws = post.draws("x").reshape(DRAWS, -1)
    assert draws.dtype.kind == "i"
    assert_mean_near(draws, chances @ paths / chances.sum())


def test_sequences_with_gaps_in_a_scan_inform_a_sampled_parameter():
    rows = np.array([PATH, PATH[::-1], [0, 0, 0, 0, 1, 1]])

    def model():
        stay = ppl.sample("stay", dist.Uniform(0, 1))
        ppl.scan("t", lambda _, row: (None, ppl.observe("x", chain(stay), row)), None, rows)

    grid = np.linspace(0.0005, 0.9995, 1000)
    chances = np.array([[completions(row, stay)[1].sum() for row in rows] for stay in grid])
    weights = chances.prod(1) / chances.prod(1).sum()
    first = np.array(
        [np.average(*completions(PATH, stay)[:1], 0, completions(PATH, stay)[1]) for stay in grid]
    )
    post = ppl.infer(model, seed=0)
    stays = post.draws("stay")
    assert_mean_near(stays.ravel(), weights @ grid, DRAWS / 4)
    assert_mean_near(post.draws("x").reshape(DRAWS, *rows.shape)[:, 0], weights @ first, DRAWS / 4)
    terms = post.pointwise(np.inf, False).log_likelihood["x"][0, 0]
    np.testing.assert_allclose(terms, [np.log(completions(row, stays[0, 0])[1].sum()) for row in rows])


def test_gaps_that_another_site_reads_are_latent():
    y = np.array([2.0, 1.7, 2.2, 0.1, 1.4, -0.3])

    def model():
        states = ppl.observe("x", chain(), PATH)
        ppl.observe("y", dist.Normal(jnp.array([0.0, 2.0])[states], 1.0), y)

    paths, chances = completions(PATH)
    chances = chances * stats.norm.pdf(y, 2 * paths).prod(1)
    post = ppl.infer(model)
    assert post.log_evidence == pytest.approx(np.log(chances.sum()))
    np.testing.assert_allclose(post.mean("x"), chances @ paths / chances.sum())


def conditioned(cov, y):
    seen = ~np.isnan(y)
    gain = np.linalg.solve(cov[np.ix_(seen, seen)], cov[seen]).T
    return gain @ y[seen], cov - gain @ cov[seen]


@pytest.mark.parametrize("correlation", [0.7, 1.0])
def test_a_linear_gaussian_imputes_from_the_joint_normal(correlation):
    noise, y = np.array([[1, correlation], [correlation, 1]]), np.array([[1, NAN], [NAN, NAN], [NAN, -2]])
    loading, steps = np.array([[1.0], [-0.5]]), np.arange(3)
    cov = np.kron(1 + np.minimum.outer(steps, steps), loading @ loading.T) + np.kron(np.eye(3), noise)
    mean, cov = conditioned(cov, y.ravel())
    draws = imputed(dist.LinearGaussian(0.0, 1.0, 1.0, 1.0, loading, noise), y).reshape(DRAWS, -1)
    assert_mean_near(draws, mean)
    assert_mean_near((draws - mean)[:, :, None] * (draws - mean)[:, None], cov)


def test_a_partly_seen_emission_is_imputed_in_each_state_of_each_sequence():
    locs, cov = np.array([[0.0, 0], [2, -3]]), np.array([[1, 0.8], [0.8, 1]])
    law = dist.HiddenMarkov(INITIAL, MOVES, dist.MultivariateNormal(locs, cov))
    y = np.array([[[first, NAN], [NAN, NAN]] for first in (1.2, 0.3, 4)])
    shares = INITIAL * stats.norm.pdf(y[:, 0, :1], locs[:, 0])
    shares /= shares.sum(1, keepdims=True)
    draws = imputed(law, y)
    assert_mean_near(draws[:, :, 0, 1], (shares * (locs[:, 1] + 0.8 * (y[:, 0, :1] - locs[:, 0]))).sum(1))
    assert_mean_near(draws[:, :, 1], shares @ MOVES @ locs)


@pytest.mark.parametrize("engine", [ppl.Enumerate(), ppl.SMC(), ppl.Importance()])
def test_a_model_that_branches_reads_the_completed_sequence(engine):
    def model():
        states = ppl.observe("x", chain(0.9 if ppl.sample("calm", dist.Bernoulli(0.5)) else 0.3), PATH)
        ppl.deterministic("ones", jnp.array([0, 1])[states].sum())

    (paths, calm), (_, rough) = completions(PATH), completions(PATH, 0.3)
    post = ppl.infer(model, engine=engine, seed=0)
    ones = post.draws("ones").ravel()
    assert_mean_near(ones, np.average(paths.sum(1), weights=calm + rough), len(ones) / 8)
    if isinstance(engine, ppl.Enumerate):
        expected = np.log(np.where(post.draws("calm"), calm.sum(), rough.sum()))
        np.testing.assert_allclose(post.pointwise(np.inf, False).log_likelihood["x"], expected)


def test_pointwise_terms_score_only_what_was_seen():
    vectors, cov = np.array([[0.5, NAN], [1, 2], [NAN, -1]]), np.array([[1, 0.5], [0.5, 2]])

    def model():
        shift = ppl.sample("shift", dist.Bernoulli(0.5))
        ppl.deterministic("ones", ppl.observe("x", chain(0.3 + 0.6 * shift), PATH).sum())
        ppl.observe("joint", dist.MultivariateNormal(shift * jnp.ones(2), cov), vectors)
        with ppl.handlers.scale(2.0):
            ppl.observe("apart", dist.Normal(shift * jnp.ones(2), 1).to_event(1), vectors)

    post = ppl.infer(model, engine=ppl.NUTS(), seed=0)
    shift, terms = post.draws("shift")[0, 0], post.pointwise(np.inf, False).log_likelihood
    assert terms["x"][0, 0] == pytest.approx(np.log(completions(PATH, 0.3 + 0.6 * shift)[1].sum()))
    for row, joint, apart in zip(vectors - shift, terms["joint"][0, 0], terms["apart"][0, 0], strict=True):
        seen = ~np.isnan(row)
        assert joint == pytest.approx(
            stats.multivariate_normal.logpdf(row[seen], cov=cov[np.ix_(seen, seen)])
        )
        assert apart == pytest.approx(2 * stats.norm.logpdf(row[seen]).sum())


def test_compare_refuses_partly_seen_vectors_that_it_cannot_score():
    def model():
        loc = ppl.sample("loc", dist.Normal(0, 1)) * jnp.ones(2)
        ppl.observe("y", dist.MultivariateStudentT(30.0, loc, np.eye(2)), np.array([[0.5, NAN], [1, 2]]))

    post = ppl.infer(model, seed=0)
    with pytest.raises(ppl.ModelError, match="partly missing"):
        ppl.compare({"one": post, "other": post})
