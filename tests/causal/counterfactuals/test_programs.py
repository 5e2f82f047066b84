import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl import dist


def explicit():
    x = ppl.deterministic("x", ppl.sample("u1", dist.Normal(0, 1)))
    ppl.deterministic("y", 2 * x + ppl.sample("u2", dist.Normal(0, 1)))


def mediated():
    x = ppl.sample("x", dist.Normal(0, 1))
    m = ppl.sample("m", dist.Normal(3 * x, 1))
    ppl.sample("y", dist.Normal(2 * x + 0.5 * m, 1))


def test_explicit_noise_is_abduced():
    assert ppl.query(explicit, "E[y[x=0] | x=1, y=3]") == 1
    assert ppl.query(explicit, "E[y[x=0] | y=3]") == pytest.approx(3 / 5)


def test_a_location_scale_site_keeps_its_noise():
    assert ppl.query(mediated, "E[y[x=1, m=m[x=0]] | x=2, m=7, y=8]") == pytest.approx(2 + 0.5 * 1 + 0.5)
    assert ppl.query(mediated, "P(y[x=1] > 3 | x=0, m=0)") == pytest.approx(stats.norm.sf(-0.5))


def test_a_multivariate_normal_keeps_its_noise_unless_its_covariance_changes():
    def model(x, spread, y):
        ppl.observe("y", dist.MultivariateNormal(x * np.array([1, 2]), spread * (1 + np.eye(2))), y)

    data = {"x": 1.0, "spread": 1.0, "y": [3.0, 3.0]}
    assert ppl.query(model, "E[y[x=0]]", data) == pytest.approx([2, 1])
    with pytest.raises(ppl.NotIdentifiable):
        ppl.query(model, "E[y[spread=2]]", data)


def coins(branches):
    x = ppl.sample("x", dist.Bernoulli(0.5))
    ppl.sample("y", dist.Bernoulli((0.6 if x else 0.3) if branches else jnp.where(x, 0.6, 0.3)))


def monotone(branches):
    x, u = ppl.sample("x", dist.Bernoulli(0.5)), ppl.sample("u", dist.Categorical([0.3, 0.3, 0.4]))
    if branches == "to a site" and x:
        ppl.sample("extra", dist.Bernoulli(0.5))
    ppl.deterministic("y", (u < 2 if x else u < 1) if branches else u < 1 + x)


@pytest.mark.parametrize("data", [{"branches": False}, {"branches": True}])
def test_a_discrete_sample_gives_bounds(data):
    assert ppl.query(coins, "P(y[x=1]=1 | x=0, y=0)", data) == pytest.approx((3 / 7, 6 / 7))
    assert ppl.query(coins, "P(y[x=1]=1)", data) == pytest.approx((0.6, 0.6))


@pytest.mark.parametrize("branches", [False, True, "to a site"])
def test_a_discrete_mechanism_gives_one_number(branches):
    assert ppl.query(monotone, "P(y[x=1]=1 | x=0, y=0)", {"branches": branches}) == pytest.approx(3 / 7)


def test_a_threshold_on_uniform_noise():
    def model():
        x, u = ppl.sample("x", dist.Bernoulli(0.5)), ppl.sample("u", dist.Uniform(0, 1))
        ppl.deterministic("y", u < jnp.where(x, 0.6, 0.3))

    assert ppl.query(model, "P(y[x=1]=1 | x=0, y=0)") == pytest.approx(3 / 7, abs=4 * 0.5 / np.sqrt(4000))


@pytest.mark.parametrize("law", [lambda x: dist.Gamma(1 + x, 1), lambda x: dist.StudentT(3 + x, 0, 1)])
def test_other_continuous_sites_need_their_noise(law):
    def model():
        ppl.sample("y", law(ppl.sample("x", dist.Bernoulli(0.5))))

    with pytest.raises(ppl.NotIdentifiable, match=r"'y'.*ppl.deterministic"):
        ppl.query(model, "E[y[x=1] | x=0, y=1]")


def test_a_scan_keeps_the_noise_of_each_step():
    def model(y):
        def step(last, seen):
            return ppl.observe("y", dist.StudentT(4, 0.5 * last, 1), seen), None

        ppl.scan("t", step, 0.0, y)

    assert ppl.query(model, "E[y[y[1]=10]]", {"y": [1.0, 2, 3, 4]}) == pytest.approx([1, 10, 7, 6])


def test_counts_are_bounded_by_their_tails():
    def model(dose, count):
        ppl.observe("count", dist.Poisson(1 + dose), count)

    chance, masses = stats.poisson(1).pmf(0), stats.poisson(2).pmf(np.arange(40))
    ends = [
        np.diff(np.minimum(masses[::way].cumsum(), chance), prepend=0) @ np.arange(40)[::way]
        for way in (1, -1)
    ]
    assert ppl.query(model, "E[count[dose=1]]", {"dose": 0.0, "count": 0}) == pytest.approx(ends / chance)


def test_bounds_by_draws_pass_through_a_chain():
    def model(x, m, y):
        m = ppl.observe("m", dist.Bernoulli(0.2 + 0.5 * x), m)
        ppl.observe("y", dist.Bernoulli(0.4 + 0.5 * m), y)

    found = ppl.query(model, "P(y[x=1]=1)", {"x": 0, "m": 0, "y": 0})
    assert found == pytest.approx((0.5 / 0.8 * 0.5 / 0.6, 0.7 / 0.8))


def trial(dose, size=None, cured=None):
    slope, sd = ppl.sample("slope", dist.Normal(0, 2)), ppl.sample("sd", dist.HalfNormal(1))
    with ppl.plate("patient", len(dose)):
        ppl.observe("size", dist.Normal(slope * dose, sd), size)
        ppl.observe("cured", dist.Bernoulli(logits=slope * dose - 1), cured)


DATA = {"dose": np.array([0.0, 0, 1, 1, 2]), "size": [0.3, -0.5, 1.2, 0.4, 2.5], "cured": [0, 1, 1, 0, 1]}


@pytest.fixture(scope="module")
def fit():
    return ppl.infer(trial, DATA, seed=0)


def test_each_row_of_a_fit_keeps_its_residual(fit):
    slope = fit.mean("slope")
    assert ppl.query(fit, "E[size[dose=3]]") == pytest.approx(DATA["size"] + slope * (3 - DATA["dose"]))
    assert ppl.query(fit, "P(size[dose=1][0] > 1)") == pytest.approx((fit.draws("slope") > 0.7).mean())


def test_each_row_of_a_fit_has_its_bounds(fit):
    slopes, cured = fit.draws("slope").reshape(-1, 1), np.array(DATA["cured"])
    seen, forced = special.expit(slopes * DATA["dose"] - 1), special.expit(slopes - 1)
    seen = np.where(cured, seen, 1 - seen)
    ends = np.maximum(0, seen + forced - 1) / seen, np.minimum(seen, forced) / seen
    ends = np.array([np.where(DATA["dose"] == 1, cured, end.mean(0)) for end in ends])
    assert np.array(ppl.query(fit, "P(cured[dose=1]=1)")) == pytest.approx(ends)
    assert ppl.query(fit, "E[mean(cured[dose=1] - cured)]") == pytest.approx((ends - cured).mean(1))
    with pytest.raises(ppl.NotIdentifiable, match="several elements"):
        ppl.query(fit, "P(sum(cured[dose=1]) > 2)")


def test_an_effect_carries_the_uncertainty_of_the_fit(fit):
    effect = fit.predict(do={"dose": 1}).draws("size") - fit.predict(do={"dose": 0}).draws("size")
    assert effect[..., 0] == pytest.approx(fit.draws("slope"))
    assert ppl.query(fit, "E[size | do(dose=1)] - E[size | do(dose=0)]") == pytest.approx(fit.mean("slope"))
    explanation = fit.predict(do={"dose": 3}).explain()
    assert "The effect of 'dose' on 'size' is identified by the data" in explanation
    assert "3 is an extrapolation" in explanation


@pytest.mark.parametrize(
    ("x", "confounding", "verdict"), [([0.0, 1], 1, "not identified"), ([1.0, 1], 0, "never varies")]
)
def test_an_effect_that_rests_on_the_prior_says_so(x, confounding, verdict):
    def model(x, y):
        effect = ppl.sample("effect", dist.Normal(0, 1))
        with ppl.plate("row", len(x)):
            u = ppl.sample("u", dist.Normal(0, 1)) if confounding else 0.0
            x = ppl.observe("x", dist.Normal(u, 1), x)
            ppl.observe("y", dist.Normal(effect * x + u, 1), y)

    assert verdict in ppl.infer(model, {"x": x, "y": [0.5, 2]}).predict(do={"x": 1.0}).explain()
