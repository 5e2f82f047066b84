import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import ppl
from models import big_regression, digits_vae
from ppl import constraints, dist
from ppl.inference.asking import pose
from ppl.inference.variational import written
from ppl.inference.variational.credit import find_independence
from ppl.inference.variational.minibatches import Plates
from ppl.inference.variational.pairing import Pairing
from ppl.inference.variational.written import Elbo
from ppl.program.evaluation import stage

pytestmark = pytest.mark.usefixtures("quick_compiles")

FIVE = np.arange(1.0, 6.0)
NO_NOISE = np.zeros((1, 2), np.uint32), np.zeros((1, 0))


def normal_mean(y):
    mu = ppl.sample("mu", dist.Normal(0, 1))
    with ppl.plate("row", len(y), subsample=2) as rows:
        ppl.observe("y", dist.Normal(mu, 1), y[rows])


def normal_guide(y):
    ppl.sample("mu", dist.Normal(ppl.param("loc", 0.0), ppl.param("scale", 1.0, constraints.positive)))


def point_guide(y):
    ppl.deterministic("mu", ppl.param("loc", 0.0))


def estimator(model, guide, **data):
    pairing = Pairing(pose(model, data), guide)
    return Elbo(pairing, Plates.of(pairing.program, pairing.guide))


def slopes(elbo, start, count=4000, particles=2):
    """Independent estimates of the gradient, each on a batch of its own."""
    generator = np.random.default_rng(0)
    estimate = jax.vmap(lambda *noise: jax.grad(elbo.estimate)(start, *noise))
    return jax.jit(estimate)(*elbo.noise(generator, count, particles), *elbo.plates.epochs(generator)(count))


def assert_mean(estimates, expected):
    error = np.std(estimates, 0) / math.sqrt(len(estimates))
    assert np.all(np.abs(np.mean(estimates, 0) - expected) <= 4 * error + 1e-12)


def test_a_minibatch_is_scaled_to_its_plate():
    elbo = estimator(lambda: normal_mean(jnp.asarray(FIVE)), lambda: point_guide(None))
    joint = jax.jit(jax.value_and_grad(lambda mu, rows: elbo.estimate({"loc": mu}, *NO_NOISE, rows)))
    assert joint(0.0, np.array([0, 1])) == pytest.approx((-11.76363120, 7.5))
    batches = map(np.array, itertools.combinations(range(5), 2))
    assert np.mean([joint(0.0, rows)[1] for rows in batches]) == pytest.approx(15)


@pytest.mark.parametrize("guide", [None, normal_guide])
def test_minibatches_reach_the_optimum_of_the_whole(guide):
    posterior = ppl.infer(normal_mean, {"y": FIVE}, engine=ppl.SVI(guide), seed=0)
    assert posterior.mean("mu") == pytest.approx(2.5, abs=0.04)
    assert posterior.sd("mu") == pytest.approx(math.sqrt(1 / 6), rel=0.06)
    evidence = stats.multivariate_normal(cov=1 + np.eye(5)).logpdf(FIVE)
    assert posterior.log_evidence == pytest.approx(evidence, abs=0.01)
    assert posterior.diagnostics.elbo_history[-1] == pytest.approx(evidence, abs=0.3)


def test_draws_that_are_not_weighed_are_made_later_from_the_same_guide(monkeypatch):
    monkeypatch.setattr(written, "weighed_count", lambda count, cost: 1000)
    posterior = ppl.infer(normal_mean, {"y": FIVE}, engine=ppl.SVI(normal_guide), seed=0)
    draws, params = posterior.draws("mu"), posterior.params
    assert (posterior.diagnostics.weighed, len(np.unique(draws)), draws.shape) == (1000, 4000, (4, 1000))
    assert stats.kstest(draws[1:].ravel(), stats.norm(params["loc"], params["scale"]).cdf).pvalue > 1e-3


def test_refitting_a_written_guide_compiles_nothing(compilations):
    ppl.infer(normal_mean, {"y": FIVE}, engine=ppl.SVI(normal_guide), seed=0)
    compilations.clear()
    posterior = ppl.infer(normal_mean, {"y": FIVE + 600}, engine=ppl.SVI(normal_guide), seed=0)
    assert compilations == []
    assert posterior.params["loc"] == pytest.approx(502.5, abs=0.05)
    assert "minibatches of 2 from 5" in posterior.explain()


def test_the_gradient_has_no_noise_once_the_guide_is_exact():
    def model():
        ppl.observe("y", dist.Normal(ppl.sample("mu", dist.Normal(0, 1)), 1), 1.0)

    found = slopes(
        estimator(model, lambda: normal_guide(None)), {"loc": 0.5, "scale": -math.log(2) / 2}, 8, 1
    )
    np.testing.assert_allclose(jax.tree.leaves(found), 0, atol=1e-12)


def bits(y, batch=2):
    with ppl.plate("row", len(y), subsample=batch) as rows:
        ppl.observe("y", dist.Normal(ppl.sample("z", dist.Bernoulli(0.5)), 1), y[rows])


def bits_guide(y):
    with ppl.plate("row", len(y)):  # it shares the model's minibatch
        ppl.sample("z", dist.Bernoulli(logits=ppl.param("phi", 0.0)))


def test_the_score_gradient_on_a_minibatch_is_unbiased():
    assert_mean(slopes(estimator(bits, bits_guide, y=np.full(5, 1.5)), {"phi": 0.0})["phi"], 1.25)


def test_a_score_is_credited_with_the_terms_downstream_of_its_own_element():
    def model(y):
        ppl.factor("apart", 1e3 * ppl.sample("other", dist.Normal(0, 1)))
        with ppl.plate("row", 3):
            z = ppl.sample("z", dist.Bernoulli(0.5))
            u = ppl.sample("u", dist.Normal(z, 1))
        ppl.observe("y", dist.Normal(u[np.array([2, 0, 0, 1])], 1), y)

    def guide(y):
        ppl.sample("other", dist.Normal(0, 1))
        with ppl.plate("row", 3):
            z = ppl.sample("z", dist.Bernoulli(logits=ppl.param("phi", np.zeros(3))))
            ppl.sample("u", dist.Normal(z, 1))

    found = slopes(estimator(model, guide, y=np.array([1e3, 1.0, 2.0, -1.0])), {"phi": np.zeros(3)})["phi"]
    assert_mean(found, np.array([0.5 + 1.5, -1.5, 999.5]) / 4)
    assert np.std(found[:, :2], 0).max() < 2  # the huge terms of `apart` and of the last row are dropped


def test_an_unbounded_count_gets_a_guide_that_is_learned_by_its_score():
    def tilted():
        count = ppl.sample("count", dist.Poisson(3.0))
        ppl.factor("tilt", count * math.log(2))  # which makes it Poisson(6)
        ppl.observe("y", dist.Poisson(ppl.sample("rate", dist.Exponential(1))), 20)

    posterior = ppl.infer(tilted, engine=ppl.SVI(), seed=0)
    assert_mean(posterior.draws("count").ravel(), 6)
    assert_mean(posterior.draws("rate").ravel(), 21 / 2)
    assert posterior.log_evidence == pytest.approx(3 - 21 * math.log(2), abs=0.03)
    assert "Score-function gradients served for 'count'" in posterior.explain()


def test_a_loop_whose_particles_stop_at_different_times_can_be_staged():
    draw = jax.vmap(lambda start: jax.lax.while_loop(lambda x: x < 9, lambda x: 2 * x, start))
    np.testing.assert_array_equal(stage(draw, np.ones(3))(np.array([1.0, 5.0, 9.0])), [16, 10, 9])


def test_a_guide_whose_support_moves_keeps_its_entropy_gradient():
    def model():
        ppl.sample("x", dist.Normal(0, 1))

    def guide():
        ppl.sample("x", dist.Uniform(0, ppl.param("width", 0.5)))

    assert_mean(slopes(estimator(model, guide), {"width": 0.5})["width"], 1 / 0.5 - 0.5 / 3)


def test_rows_are_summed_over_before_they_are_scaled():
    def clusters(y, x):
        mu = ppl.sample("mu", dist.Normal(0, 1))
        with ppl.plate("row", len(y), subsample=2) as rows:
            z = ppl.sample("z", dist.Bernoulli(0.3))
            ppl.observe("y", dist.Normal(mu + z * np.sqrt(x[rows]), 1), y[rows])

    y, x = FIVE[:4], FIVE[1:]
    elbo = estimator(clusters, point_guide, y=y, x=x)
    rows = np.log(0.7 * stats.norm.pdf(y) + 0.3 * stats.norm.pdf(y - np.sqrt(x)))
    joint = jax.jit(lambda batch: elbo.estimate({"loc": 0.0}, *NO_NOISE, batch))
    for batch in ([0, 3], [2, 1]):
        assert joint(np.array(batch)) == pytest.approx(stats.norm.logpdf(0) + 2 * rows[batch].sum())


def test_a_model_that_reads_its_batch_as_a_whole_is_not_split():
    def centred(y):
        mu = ppl.sample("mu", dist.Normal(0, 1))
        with ppl.plate("row", len(y), subsample=2) as rows:
            ppl.observe("y", dist.Normal(mu, 1), y[rows] - y[rows].min())

    posterior = ppl.infer(centred, {"y": FIVE**2}, engine=ppl.SVI(normal_guide), seed=0)
    assert "no minibatch" in posterior.explain()
    assert posterior.params["loc"] == pytest.approx(50 / 6, abs=0.03)


class Shift(NamedTuple):
    by: float


def shifted(y):
    shift = ppl.param("shift", Shift(0.0))
    with ppl.plate("row", len(y), subsample=10) as rows:
        ppl.observe("y", dist.Normal(ppl.sample("z", dist.Normal(shift.by, 1)), 1), y[rows])


def test_an_amortised_guide_and_its_model_are_learned_together_and_saved(tmp_path):
    def guide(y):
        line = ppl.param("line", {"slope": 0.0, "offset": 0.0, "log scale": 0.0})
        with ppl.plate("row", len(y), subsample=10) as rows:
            ppl.sample("z", dist.Normal(line["offset"] + line["slope"] * y[rows], jnp.exp(line["log scale"])))

    y = np.random.default_rng(0).normal(2, math.sqrt(2), 50)
    engine = ppl.SVI(guide, optax.adam(optax.cosine_decay_schedule(0.05, 4000)), steps=4000)
    posterior = ppl.infer(shifted, {"y": y}, engine=engine, seed=0)
    assert posterior.diagnostics.steps == 4000
    assert posterior.params["shift"].by == pytest.approx(y.mean(), abs=0.03)
    expected = {"slope": 0.5, "offset": y.mean() / 2, "log scale": -math.log(2) / 2}
    assert posterior.params["line"] == pytest.approx(expected, abs=0.03)
    np.testing.assert_allclose(posterior.mean("z"), (y + y.mean()) / 2, atol=0.07)

    posterior.save(tmp_path / "fit.nc")
    loaded = ppl.load(tmp_path / "fit.nc", model=shifted)
    assert loaded.params["line"] == posterior.params["line"]
    fewer_than_a_batch = {"y": np.full(2, np.nan)}
    np.testing.assert_allclose(loaded.predict(fewer_than_a_batch).mean("y"), y.mean(), atol=0.12)


def test_independent_rows_are_weighed_apart():
    def guide(y):
        with ppl.plate("row", len(y)):
            ppl.sample("z", dist.Normal(y / 2 + errors, math.sqrt(0.5)))

    def model(y):
        with ppl.plate("row", len(y)):
            ppl.observe("y", dist.Normal(ppl.sample("z", dist.Normal(0, 1)), 1), y)

    data, errors = {"y": np.linspace(-2, 2, 500)}, np.full(500, 0.07)  # jointly, a few draws would count
    assert ppl.infer(model, data, engine=ppl.SVI(guide), seed=0).diagnostics.ok
    errors[7] = 0.3
    with pytest.warns(ppl.ConvergenceWarning, match="in row 7 of 'row'"):
        ppl.infer(model, data, engine=ppl.SVI(guide), seed=0)


def test_rows_that_a_term_joins_are_not_weighed_apart():
    def guide():
        with ppl.plate("row", 3):
            return ppl.sample("z", dist.Normal(0, 1))

    pairing = Pairing(pose(lambda: ppl.factor("tie", -(jnp.diff(guide()) ** 2))), guide)
    assert find_independence(pairing.guide, pairing.marginal, ["z"]) is None


def test_a_guide_fills_the_gaps_of_an_observation_and_keeps_the_rest():
    def model():
        x = ppl.observe("x", dist.Normal(0, 1), np.array([1, np.nan]))
        ppl.observe("y", dist.Normal(x, 1), np.array([1.0, 2.0]))

    def guide():
        ppl.sample("x", dist.Normal(np.array([9.0, 1.0]), math.sqrt(0.5)))

    posterior = ppl.infer(model, engine=ppl.SVI(guide), seed=0)
    np.testing.assert_allclose(posterior.mean("x"), 1, atol=0.05)
    evidence = stats.norm.logpdf([1, 0, 2], scale=[1, 1, math.sqrt(2)]).sum()
    assert posterior.log_evidence == pytest.approx(evidence)


def positive():
    ppl.observe(
        "y", dist.Normal(ppl.sample("mu", dist.Normal(0, 1)), ppl.sample("sd", dist.HalfNormal(1))), 1.0
    )


@pytest.mark.parametrize(
    ("sites", "message"),
    [
        ({"mu": dist.Normal(0, 1)}, "no site for 'sd'"),
        ({"nu": dist.Normal(0, 1)}, "no site of the model named 'nu'"),
        ({"sd": dist.Normal(0, 1)}, "allows only"),
        ({"mu": dist.Normal(np.zeros(2), 1)}, r"shape \(2,\)"),
        ({"mu": dist.Poisson(1.0)}, "not those of the model's Normal"),
        ({"mu": dist.Flat()}, "must be a plain distribution"),
    ],
)
def test_a_guide_that_does_not_fit_its_model_is_refused(sites, message):
    with pytest.raises(ppl.ModelError, match=message):
        ppl.infer(positive, engine=ppl.SVI(lambda: [ppl.sample(*pair) for pair in sites.items()]))


def test_a_param_cannot_stand_in_for_a_site_or_be_a_function():
    with pytest.raises(ppl.ModelError, match="'y' has the name of a site"):
        ppl.infer(positive, engine=ppl.SVI(lambda: ppl.param("y", 0.0)))
    with pytest.raises(ppl.ModelError, match="Call any initialiser first"):
        ppl.param("weights", jax.random.normal)


def test_a_large_regression_on_minibatches_matches_newtons_method_on_all_its_rows():
    data = big_regression.simulated(rows=20_000, features=4)
    posterior = ppl.infer(big_regression.big_regression, data, engine=ppl.SVI(), seed=0)
    design, mode = np.column_stack([np.ones(20_000), data["x"]]), np.zeros(5)
    for _ in range(8):
        p = 1 / (1 + np.exp(-design @ mode))
        covariance = np.linalg.inv(design.T * (p * (1 - p)) @ design + np.eye(5) / 25)
        mode += covariance @ (design.T @ (data["y"] - p) - mode / 25)
    sd = np.sqrt(np.diag(covariance))[1:]
    assert "minibatches of" in posterior.explain()
    assert np.all(np.abs(posterior.mean("slope") - mode[1:]) < 0.1 * sd)
    np.testing.assert_allclose(posterior.sd("slope"), sd, rtol=0.07)


def test_the_autoencoder_beats_independent_pixels():
    images = digits_vae.digits()["images"][:128]
    with pytest.warns(ppl.ConvergenceWarning):  # a Gaussian from so small an encoder is never exact
        posterior = ppl.infer(
            digits_vae.digits_vae, {"images": images}, engine=ppl.SVI(digits_vae.guide, steps=400), seed=0
        )
    independent = -stats.bernoulli(images.mean(0)).entropy().sum()
    assert posterior.diagnostics.elbo / len(images) > independent + 3
    assert posterior.mean("code").shape == (128, digits_vae.CODE)
