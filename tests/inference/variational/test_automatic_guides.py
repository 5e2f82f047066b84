import math

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats

import ppl
from benchmarks.posteriors import references
from ppl import constraints, dist
from ppl.inference.variational.checks import Run, judge

pytestmark = pytest.mark.usefixtures("quick_compiles")

X = np.column_stack([np.ones(40), np.linspace(2000, 2039, 40)])
Y = X @ [-50.0, 0.03] + np.random.default_rng(0).normal(size=40)


def trend(x, y=None):
    """The two coefficients differ two thousandfold in scale, and are correlated at -0.99998."""
    b = ppl.sample("b", dist.Normal(0, 100).expand([2]))
    with ppl.plate("row", len(x)):
        ppl.observe("y", dist.Normal(x @ b, 1), y)


def exact(y):
    precision = X.T @ X + np.eye(2) / 1e4
    mean = np.linalg.solve(precision, X.T @ y)
    quadratic = np.sum((y - X @ mean) ** 2) + mean @ mean / 1e4
    log_evidence = -(quadratic + np.linalg.slogdet(1e4 * precision)[1] + len(y) * math.log(2 * math.pi)) / 2
    return mean, precision, log_evidence


def assert_close(posterior, name, mean, sd, slack=0.0):
    """Within four standard errors of 4000 independent draws."""
    assert np.all(np.abs(posterior.mean(name) - mean) < (4 / math.sqrt(4000) + slack) * np.asarray(sd))
    np.testing.assert_allclose(posterior.sd(name), sd, rtol=4 / math.sqrt(8000) + slack)


@pytest.mark.parametrize(
    "engine",
    [ppl.SVI(), ppl.SVI("low_rank"), ppl.SVI(optimizer=optax.adam(0.01)), ppl.Laplace(), ppl.Pathfinder()],
    ids=["default", "low rank", "adam", "laplace", "pathfinder"],
)
def test_a_badly_scaled_gaussian_is_found_with_its_evidence(engine):
    posterior = ppl.infer(trend, {"x": X, "y": Y}, engine=engine, seed=1)
    mean, precision, log_evidence = exact(Y)
    assert_close(posterior, "b", mean, np.sqrt(np.diag(np.linalg.inv(precision))), slack=0.02)
    assert posterior.log_evidence == pytest.approx(log_evidence, abs=0.02)
    assert posterior.diagnostics.log_evidence_is in posterior.explain()


def test_the_mean_field_has_the_conditional_spreads_and_says_that_they_are_too_small():
    with pytest.warns(ppl.ConvergenceWarning, match="approximation is poor"):
        posterior = ppl.infer(trend, {"x": X, "y": Y}, engine=ppl.SVI("Mean-Field"), seed=1)
    mean, precision, log_evidence = exact(Y)
    assert_close(posterior, "b", mean, np.diag(precision) ** -0.5)
    gap = (np.log(np.diag(precision)).sum() - np.linalg.slogdet(precision)[1]) / 2
    report = posterior.diagnostics
    assert report.converged and not report.ok
    assert report.elbo_history[-1] == pytest.approx(report.elbo, abs=0.3)
    assert report.elbo == pytest.approx(log_evidence - gap, abs=4 * report.elbo_error)


def test_new_data_compiles_nothing_and_seeds_repeat(compilations):
    first = ppl.infer(trend, {"x": X, "y": Y}, engine=ppl.SVI(), seed=1)
    compilations.clear()
    moved, again, other = (
        ppl.infer(trend, {"x": X, "y": y}, engine=ppl.SVI(), seed=seed)
        for y, seed in ((3 * Y, 1), (Y, 1), (Y, 2))
    )
    assert compilations == []
    assert_close(moved, "b", exact(3 * Y)[0], first.sd("b"))
    assert np.array_equal(first.draws("b"), again.draws("b"))
    assert not np.array_equal(first.draws("b"), other.draws("b"))


def test_too_few_steps_are_reported():
    with pytest.warns(ppl.ConvergenceWarning, match="had not settled after 1 steps"):
        assert not ppl.infer(trend, {"x": X, "y": Y}, engine=ppl.SVI(steps=1), seed=1).diagnostics.converged


def test_a_coin_has_its_conjugate_posterior_and_a_bound_on_its_evidence():
    def coin():
        ppl.observe("heads", dist.Binomial(10, ppl.sample("theta", dist.Beta(2, 2))), 7)

    posterior = ppl.infer(coin, engine=ppl.SVI(), seed=0)
    assert_close(posterior, "theta", 9 / 14, stats.beta(9, 5).std(), slack=0.03)
    assert math.log(16 / 143) - 0.02 < posterior.log_evidence < math.log(16 / 143)


def test_finite_sites_are_summed_out_and_drawn_back():
    def switched():
        z, mu = ppl.sample("z", dist.Bernoulli(0.3)), ppl.sample("mu", dist.Normal(0, 1))
        ppl.observe("y", dist.Normal(mu + z, 1), 2.0)

    posterior = ppl.infer(switched, engine=ppl.SVI(), seed=0)
    share = 1 / (1 + 0.7 / 0.3 * math.exp(-0.75))
    assert posterior.marginal("z")[1] == pytest.approx(share, abs=0.035)
    assert posterior.mean("mu") == pytest.approx(1 - share / 2, abs=0.05)


def test_a_model_with_nothing_continuous_is_answered_exactly():
    from models.sprinkler import sprinkler

    posterior = ppl.infer(sprinkler, given={"wet": 1}, engine=ppl.SVI())
    assert posterior.marginal("rain")[1] == pytest.approx(0.7079276773)


def test_an_intervention_cuts_the_evidence_off_from_what_is_upstream():
    def chain():
        a = ppl.sample("a", dist.Normal(1, 1))
        b = ppl.sample("b", dist.Normal(2 * a, 1))
        ppl.sample("c", dist.Normal(a + 3 * b, 1))

    posterior = ppl.infer(chain, do={"b": 2.0}, given={"c": 9.0}, engine=ppl.SVI(), seed=0)
    assert_close(posterior, "a", 2, math.sqrt(0.5))
    assert np.all(posterior.draws("b") == 2)


def test_params_maximise_the_evidence_and_later_draws_use_them():
    def groups(y):
        centre, spread = ppl.param("centre", 0.0), ppl.param("spread", 1.0, constraints.positive)
        with ppl.plate("group", len(y)):
            ppl.observe("y", dist.Normal(ppl.sample("level", dist.Normal(centre, spread)), 1), y)
        ppl.sample("next", dist.Normal(centre, 0.001))

    y = np.array([27.0, 29.0, 30.0, 34.0])
    posterior = ppl.infer(groups, {"y": y}, engine=ppl.SVI(), seed=0)
    assert posterior.params["centre"] == pytest.approx(y.mean(), abs=0.1)
    assert posterior.params["spread"] == pytest.approx(math.sqrt(y.var() - 1), abs=0.1)
    assert posterior.log_evidence == pytest.approx(stats.norm(y.mean(), y.std()).logpdf(y).sum(), abs=0.02)
    assert posterior.mean("next") == pytest.approx(y.mean(), abs=0.1)


def test_a_flow_follows_a_curve_that_no_gaussian_can():
    def banana():
        a = ppl.sample("a", dist.Normal(0, 1))
        ppl.sample("b", dist.Normal(a**2 / 2, 0.5))

    posterior = ppl.infer(banana, engine=ppl.SVI("flow"), seed=0)
    assert -0.03 < posterior.log_evidence < 0.005  # the density is normalised
    assert_close(posterior, "b", 0.5, math.sqrt(0.75), slack=0.1)


def two_modes():
    x = ppl.sample("x", dist.Normal(0, 3))
    ppl.observe("y", dist.Normal(jnp.square(x), 0.5), 4.0)


def test_a_mode_that_was_left_out_is_reported():
    for engine in (ppl.SVI(), ppl.Laplace()):
        with pytest.warns(ppl.ConvergenceWarning, match="mass at other values of 'x'"):
            ppl.infer(two_modes, engine=engine, seed=0)


def test_pathfinder_gives_each_mode_its_mass():
    assert (ppl.infer(two_modes, engine=ppl.Pathfinder(), seed=0).draws("x") > 0).mean() == pytest.approx(
        0.5, abs=0.04
    )


def test_a_funnel_has_no_peak_for_laplace_but_svi_stays_out_of_its_neck():
    def centred(y):
        scale = ppl.sample("scale", dist.HalfNormal(2))
        with ppl.plate("group", len(y)):
            ppl.observe("y", dist.Normal(ppl.sample("level", dist.Normal(0, scale)), 1), y)

    data = {"y": np.array([0.5, -1, 1.2, 0.3, -0.4, 0.9, -1.5, 0.1])}
    with pytest.raises(ppl.ModelError, match="no smooth peak"):
        ppl.infer(centred, data, engine=ppl.Laplace(), seed=0)
    with pytest.warns(ppl.ConvergenceWarning, match="approximation is poor"):
        assert 0.3 < ppl.infer(centred, data, engine=ppl.SVI(), seed=0).mean("scale") < 1


def test_an_improper_posterior_is_reported():
    def unidentified():
        ppl.sample("free", dist.Flat())
        ppl.observe("y", dist.Normal(ppl.sample("mu", dist.Normal(0, 1)), 1), 1.0)

    with pytest.warns(ppl.ConvergenceWarning, match="posterior is proper"):
        ppl.infer(unidentified, engine=ppl.SVI(), seed=0)


def test_many_dimensions_find_the_direction_that_they_share():
    def equicorrelated():
        z = ppl.sample("z", dist.Flat(shape=(402,)))
        ppl.factor("prior", -(z @ z - z.sum() ** 2 / 403))  # unit variances, and correlations of a half

    posterior = ppl.infer(equicorrelated, engine=ppl.SVI(), seed=0)
    assert "low-rank" in posterior.explain()
    np.testing.assert_allclose(posterior.sd("z"), 1, rtol=0.07)
    assert posterior.draws("z").mean(-1).std() == pytest.approx(math.sqrt(0.5), rel=0.06)


@pytest.mark.parametrize("draws", [1000, 4000])
def test_weights_betray_a_narrow_direction_that_no_single_element_shows(draws):
    generator, run = np.random.default_rng(0), Run(1, True, "")
    z = generator.standard_normal((draws, 50))
    for direction in np.linalg.qr(generator.standard_normal((50, 40)))[0].T:
        log_weights = (1 - 1 / 30) * (z @ direction) ** 2 / 2  # the spreads are a fifth too small
        assert not judge(log_weights, {"z": z}, run).ok


@pytest.mark.parametrize("name", ["kidiq_interaction", "diamonds", "kilpisjarvi", "arK"])
def test_the_default_matches_the_reference(name, shared_data):
    posterior = ppl.infer(references.load_model(name), references.load_data(name), engine=ppl.SVI(), seed=1)
    for parameter, reference in references.load_reference(name).items():
        assert np.all(np.abs(posterior.mean(parameter) - reference.mean) < 0.25 * reference.sd)
        np.testing.assert_allclose(posterior.sd(parameter), reference.sd, rtol=0.2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"guide": "meanfeild"}, "Did you mean 'mean_field'"),
        ({"steps": 0}, "steps must be a whole number"),
        ({"optimizer": "adam"}, "optax.adam"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ppl.ModelError, match=message):
        ppl.SVI(**settings)
