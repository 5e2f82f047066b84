import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import dist

pytestmark = pytest.mark.usefixtures("quick_compiles")

NAN = np.nan
COV = np.array([[1.0, 0.6], [0.6, 2.0]])
RANDOM = np.random.default_rng(0)


def network():
    a = ppl.sample("a", dist.Normal(1, 1))
    b = ppl.sample("b", dist.Normal(2 * a, 1))
    ppl.sample("c", dist.Normal(a + 3 * b, 1))


def means(y):
    with ppl.plate("row", 3):
        ppl.observe("y", dist.Normal(ppl.sample("mu", dist.Normal(0, 1)), 1), y)


def common_mean(y):
    ppl.observe("y", dist.Normal(ppl.sample("mu", dist.Normal(0, 1)), 1), y)


def groups(g, y):
    with ppl.plate("group", 3):
        a = ppl.sample("a", dist.Normal(0, 1))
    ppl.observe("y", dist.Normal(a[g], 1), y)


def line(x, y=None):
    b = ppl.sample("b", dist.Normal(0, 1))
    with ppl.plate("row", len(x)):
        ppl.observe("y", dist.Normal(ppl.deterministic("m", b * x), 1), y)


LINE = {"x": np.array([1.0, 2, 3]), "y": np.array([2.0, 3, 7])}


def varying_lines(y):
    g, x = np.arange(len(y)) ** 2 % 19, np.linspace(-1, 2, len(y))
    centre = ppl.sample("centre", dist.MultivariateNormal(np.array([1.0, -1]), COV))
    with ppl.plate("group", 20):
        line = ppl.sample("line", dist.MultivariateNormal(centre, scale_tril=np.linalg.cholesky(COV)))
    ppl.deterministic("gain", line[:, 1] - centre[1])
    ppl.observe("y", dist.Normal(line[g, 0] + line[g, 1] * x, 0.5), y)


def partly_seen_vectors(y):
    centre = ppl.sample("centre", dist.Normal(0, 2))
    with ppl.plate("row", len(y)):
        y = ppl.observe("y", dist.MultivariateNormal(centre * np.ones(2), COV), y)
        ppl.sample("sum", dist.Normal(y.sum(-1), 1))


def interacting_rows(y):
    with ppl.plate("row", len(y)):
        shocks = ppl.sample("shocks", dist.Normal(0, 1))
    ppl.observe("y", dist.Normal(jnp.cumsum(shocks) - shocks.mean(), 1), y)


def with_gaps(array):
    return np.where(RANDOM.random(array.shape) < 0.3, NAN, array)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (varying_lines, with_gaps(RANDOM.normal(size=30))),
        (partly_seen_vectors, with_gaps(RANDOM.normal(size=(60, 2)))),
        (interacting_rows, RANDOM.normal(size=40)),
    ],
)
def test_moments_evidence_and_draws_are_those_of_dense_algebra(model, y, dense):
    posterior, expected = ppl.infer(model, {"y": y}, seed=0), dense(model, {"y": y}, y=y)
    expected.check(posterior)
    expected.check_draws({name: posterior.draws(name).reshape(4000, -1) for name in expected.shapes})


def test_an_intervention_is_answered_exactly():
    posterior = ppl.infer(network, do={"b": 2}, seed=0)
    assert [posterior.mean("c"), posterior.sd("c") ** 2, posterior.mean("a")] == pytest.approx([7, 2, 1])
    assert (posterior.draws("b") == 2).all()
    assert ppl.query(network, "E[c | do(b=2)]") == pytest.approx(7, abs=1e-12)
    assert ppl.query(network, "E[c - a | b=2]") == pytest.approx(6, abs=1e-12)
    assert ppl.query(network, "P(c > 8 | do(b=2))") == pytest.approx(stats.norm(7, 2**0.5).sf(8), abs=1e-12)


def test_quantiles_and_modes_are_exact():
    posterior = ppl.infer(network, given={"c": 3.0})
    law = stats.norm(1 + 7 * (3 - 7) / 59, (1 - 49 / 59) ** 0.5)
    np.testing.assert_allclose(posterior.quantile("a", [0.05, 0.5, 1]), law.ppf([0.05, 0.5, 1]))
    assert posterior.log_evidence == pytest.approx(stats.norm(7, 59**0.5).logpdf(3))
    mode = posterior.mode(["a"])
    assert mode.values == {"a": pytest.approx(law.mean())}
    assert mode.log_prob == pytest.approx(posterior.log_evidence + law.logpdf(law.mean()))
    assert posterior.summary().loc["a", "sd"] == pytest.approx(law.std())


def test_a_missing_entry_is_predicted():
    posterior = ppl.infer(common_mean, {"y": [1, NAN, 3]})
    assert (posterior.mean("mu"), posterior.sd("mu") ** 2) == pytest.approx((4 / 3, 1 / 3))
    np.testing.assert_allclose([posterior.mean("y"), posterior.sd("y") ** 2], [[1, 4 / 3, 3], [0, 4 / 3, 0]])


def test_faults_in_the_data_are_named():
    np.testing.assert_allclose(ppl.infer(means, {"y": [-2, 0, 4]}).mean("mu"), [-1, 0, 2], atol=1e-12)
    with pytest.raises(ppl.DataError, match=r"'y'.*\(3, 1\).*\(3,\)"):
        ppl.infer(means, {"y": [[-2], [0], [4]]})
    np.testing.assert_allclose(ppl.infer(groups, {"g": [0, 1, 2], "y": [2, 4, 6]}).mean("a"), [1, 2, 3])
    with pytest.raises(ppl.DataError, match=r"index 3.*size 3"):
        ppl.infer(groups, {"g": [1, 2, 3], "y": [2, 4, 6]})
    with pytest.raises(ppl.DataError, match=r"index 3.*size 3"):
        ppl.infer(lambda g, y: groups(jnp.asarray(g) + 1, y), {"g": [0, 1, 2], "y": [2, 4, 6]})
    with pytest.raises(ppl.DataError, match="'x' is NaN"):
        ppl.infer(line, LINE | {"x": [1, NAN, 3]})


def test_predictions_and_seeds():
    posterior = ppl.infer(line, LINE, seed=7)
    assert (posterior.mean("b"), posterior.sd("b") ** 2) == pytest.approx((29 / 15, 1 / 15))
    new = posterior.predict({"x": np.array([10.0, -5])})
    np.testing.assert_allclose(new.mean("y"), [58 / 3, -29 / 3], atol=4 * (23 / 3 / 4000) ** 0.5)
    np.testing.assert_allclose(new.sd("y") ** 2, [23 / 3, 8 / 3], rtol=4 * (2 / 4000) ** 0.5)
    assert np.array_equal(posterior.draws("b"), ppl.infer(line, LINE, seed=7).draws("b"))
    assert not np.isin(posterior.draws("b"), ppl.infer(line, LINE, seed=8).draws("b")).any()


def test_refitting_compiles_nothing_and_keeps_nothing(compilations):
    ppl.infer(common_mean, {"y": np.ones(3)}).draws("mu")
    alive = len(jax.live_arrays())
    compilations.clear()
    for k in range(2, 6):
        posterior = ppl.infer(common_mean, {"y": np.full(3, float(k))})
        assert (posterior.mean("mu"), posterior.sd("mu")) == pytest.approx((3 * k / 4, 0.5))
        assert posterior.draws("mu").mean() == pytest.approx(3 * k / 4, abs=4 * 0.5 / 4000**0.5)
    assert not compilations
    assert len(jax.live_arrays()) <= alive


def regression(x, y):
    ppl.observe("y", dist.Normal(x @ ppl.sample("beta", dist.Flat(shape=x.shape[1])), 1), y)


def test_an_ill_conditioned_regression_keeps_its_digits():
    x, beta = np.vander(np.linspace(1900, 2000, 200), 4), np.array([1e-3, -2.0, 3.0, 5e3])
    np.testing.assert_allclose(ppl.infer(regression, {"x": x, "y": x @ beta}).mean("beta"), beta, rtol=1e-5)


def test_collinear_flat_coefficients_are_an_error():
    x = np.column_stack([np.ones(5), np.arange(5.0), np.arange(5.0) / 3 + 1])
    with pytest.raises(ppl.ModelError, match=r"improper.*'beta'"):
        ppl.infer(regression, {"x": x, "y": np.arange(5.0)})


def test_a_long_plate_of_latents_makes_no_dense_matrix():
    def model(y):
        centre = ppl.sample("centre", dist.Normal(0, 1))
        with ppl.plate("row", len(y)):
            ppl.observe("y", dist.Normal(ppl.sample("mu", dist.Normal(centre, 1)), 1), y)

    y = RANDOM.normal(size=100_000)
    posterior, variance = ppl.infer(model, {"y": y}), 1 / (1 + len(y) / 2)
    np.testing.assert_allclose(posterior.mean("mu"), (y + variance * y.sum() / 2) / 2, atol=1e-10)
    np.testing.assert_allclose(posterior.sd("mu") ** 2, 0.5 + variance / 4)


def test_a_site_with_no_closed_form_is_drawn():
    def model():
        ppl.sample("count", dist.Poisson(jnp.exp(ppl.sample("x", dist.Normal(0, 0.5)))))

    posterior = ppl.infer(model, seed=0)
    assert posterior.sd("x") == pytest.approx(0.5)
    assert posterior.mean("count") == pytest.approx(np.exp(1 / 8), abs=4 * 1.23 / 4000**0.5)
    assert "draws, since they have no closed form: 'count'" in posterior.explain()


def test_a_discrete_parent_gives_a_mixture():
    def model():
        z = ppl.sample("z", dist.Categorical([0.7, 0.3], states=["off", "on"]))
        ppl.observe("y", dist.Normal(ppl.sample("mu", dist.Normal(0, 1)) + 3 * z, 1), 2.0)

    posterior, on = ppl.infer(model, seed=0), 0.4756947
    assert posterior.marginal("z") == pytest.approx({"off": 1 - on, "on": on})
    assert posterior.mean("mu") == pytest.approx(0.2864579)
    parts = stats.norm([1, -0.5], 0.5**0.5)
    assert parts.cdf(posterior.quantile("mu", 0.3)) @ [1 - on, on] == pytest.approx(0.3)
    assert ppl.query(posterior, "E[mu | z=on]") == pytest.approx(-0.5)
    is_on = posterior.draws("z") == "on"
    assert is_on.mean() == pytest.approx(on, abs=4 * 0.5 / 4000**0.5)
    assert posterior.draws("mu")[is_on].mean() == pytest.approx(-0.5, abs=4 * (0.5 / is_on.sum()) ** 0.5)
    assert posterior.mode().values == {"z": "off", "mu": pytest.approx(1)}
    assert posterior.mode("z").log_prob == pytest.approx(posterior.log_evidence + np.log(1 - on))


def test_rows_with_discrete_sites_of_their_own_are_summed_one_by_one():
    weights, centres, spreads = (
        np.array([[0.2, 0.5, 0.3], [0.25, 0.5, 0.25]]),
        np.array([-2.0, 0, 3]),
        np.array([1, 2, 0.5]),
    )

    def model(y, labels):
        source = ppl.sample("source", dist.Bernoulli(0.4))
        with ppl.plate("row", len(y)):
            z = ppl.observe("z", dist.Categorical(jnp.asarray(weights)[source]), labels)
            x = ppl.sample("x", dist.Normal(jnp.asarray(centres)[z], jnp.asarray(spreads)[z]))
            ppl.observe("y", dist.Normal(x, 1), y)

    y, labels = RANDOM.normal(size=200) * 2, np.where(np.arange(200) < 10, 1, NAN)
    posterior = ppl.infer(model, {"y": y, "labels": labels}, seed=0)
    joint = weights[:, None] * stats.norm(centres, np.hypot(spreads, 1)).pdf(y[:, None])
    joint[:, :10, [0, 2]] = 0
    sources = np.log([0.6, 0.4]) + np.log(joint.sum(-1)).sum(-1)
    chances = np.tensordot(np.exp(sources - np.logaddexp(*sources)), joint / joint.sum(-1, keepdims=True), 1)
    assert posterior.log_evidence == pytest.approx(np.logaddexp(*sources))
    np.testing.assert_allclose(np.transpose(list(posterior.marginal("z").values())), chances, atol=1e-12)
    shrunk = (centres + spreads**2 * y[:, None]) / (spreads**2 + 1)
    np.testing.assert_allclose(posterior.mean("x"), (chances * shrunk).sum(-1))
    errors = (posterior.draws("x").mean((0, 1)) - posterior.mean("x")) / posterior.sd("x")
    assert np.abs(errors).max() < 5 / 4000**0.5


def test_a_short_switching_chain_is_the_sum_over_its_paths(dense):
    def model(y):
        def step(level, y):
            level = ppl.sample("level", dist.Normal(level, 0.2 + 2 * ppl.sample("jump", dist.Bernoulli(0.2))))
            ppl.observe("y", dist.Normal(level, 1), y)
            return level, None

        ppl.scan("time", step, 0.0, y)

    y, paths = np.array([0.1, 3.0, 2.5]), np.array(list(itertools.product([0, 1], repeat=3)))
    parts = [dense(ppl.do(model, {"jump": path}), {"y": y}, y=y) for path in paths]
    joint = np.exp([part.log_evidence for part in parts]) * np.where(paths, 0.2, 0.8).prod(1)
    posterior = ppl.infer(model, {"y": y})
    assert posterior.log_evidence == pytest.approx(np.log(joint.sum()))
    np.testing.assert_allclose(posterior.marginal("jump")[1], joint @ paths / joint.sum())
    np.testing.assert_allclose(
        posterior.mean("level"), joint @ [part.mean("level") for part in parts] / joint.sum()
    )
