import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import ppl
from ppl.distributions.sequential import LinearGaussian

pytestmark = pytest.mark.usefixtures("quick_compiles")

VARYING = LinearGaussian(0, 1, [2, -1], [1, 4], 1, [1, 2, 3])


def level(transition_cov=1.0, emission_cov=1.0, initial_cov=1.0, **options):
    return LinearGaussian(0.0, initial_cov, 1.0, transition_cov, 1.0, emission_cov, **options)


def tracker(**changes):
    parts = {"initial_mean": [0, 0], "initial_cov": 1e6 * np.eye(2), "transition": [[1, 1], [0, 1]]}
    parts |= {"transition_cov": np.zeros((2, 2)), "emission": [1, 0], "emission_cov": 1e-6}
    return LinearGaussian(**parts | changes)


def test_one_observation_halves_the_variance():
    result = level().filter([1.0])
    assert_allclose([result.mean[0, 0], result.cov[0, 0, 0]], 0.5)
    assert type(result.mean) is type(result.cov) is np.ndarray
    assert_allclose(level().log_prob([[1.0]]), stats.norm.logpdf(1, scale=2**0.5))


def test_covariances_stay_positive_across_twelve_orders_of_magnitude():
    y = [1.0, 2, 3]
    filtered, smoothed = tracker().filter(y), tracker().smooth(y)
    assert_allclose(filtered.mean[-1], [3, 1])
    assert_allclose(filtered.cov[-1], 1e-6 * np.array([[5 / 6, 1 / 2], [1 / 2, 1 / 2]]))
    assert_allclose(smoothed.cov[0], 1e-6 * np.array([[5 / 6, -1 / 2], [-1 / 2, 1 / 2]]))
    for cov in (*filtered.cov, *smoothed.cov):
        assert np.array_equal(cov, cov.T)
        assert np.all(np.diag(np.linalg.cholesky(cov)) > 0)
    draws = tracker().sample_states(jax.random.key(0), y, (4000,))
    assert_allclose(draws.var(0), np.diagonal(smoothed.cov, axis1=1, axis2=2), rtol=4 * (2 / 4000) ** 0.5)


def test_matrices_that_change_with_time():
    result = VARYING.smooth([1, 4, 2])
    assert_allclose(result.mean[:, 0], [71 / 82, 86 / 41, 10 / 41])
    assert_allclose(result.cov[:, 0, 0], [23 / 82, 42 / 41, 78 / 41])
    assert_allclose(result.log_likelihood, -7.515053272)
    assert_allclose(jax.jit(VARYING.log_prob)(np.array([1.0, 4, 2])), -7.515053272)


def test_draws_with_controls_have_the_joint_normal_law():
    model = level(0.5, 2.0, transition_offset=[1.0, -3], emission_offset=10.0, num_steps=3)
    mean, cov = [10, 11, 8], 1 + 0.5 * np.minimum.outer(range(3), range(3)) + 2 * np.eye(3)
    draws = np.asarray(model.sample(jax.random.key(0), (20_000,)))[..., 0]
    assert_allclose(draws.mean(0), mean, atol=4 * 2 / 20_000**0.5)
    assert_allclose(np.cov(draws.T), cov, atol=4 * 4 / 10_000**0.5)
    assert_allclose([model.mean[:, 0], model.variance[:, 0]], [mean, np.diag(cov)])
    assert_allclose(model.log_prob(draws[:4]), stats.multivariate_normal(mean, cov).logpdf(draws[:4]))


def test_an_observed_value_gives_the_shape():
    assert [level().for_value(shape).shape for shape in [(7,), (7, 1), (3, 7)]] == [(7,), (7, 1), (3, 7)]
    batched = level(np.array([1.0, 5]).reshape(2, 1, 1, 1))
    y = np.array([[1.0, np.nan, 3], [0, 2, 1]])
    assert batched.for_value(y.shape).batch_shape == (2,)
    assert_allclose(batched.filter(y).cov[1], level(5.0).filter(y[1]).cov)


def test_a_filter_that_never_settles_outgrows_its_first_table():
    assert_allclose(level(0.0).filter(np.zeros(250)).cov[:, 0, 0], 1 / np.arange(2, 252))


def test_a_constant_model_computes_few_distinct_covariances():
    assert level().smooth(np.zeros(2000)).distinct_covs.rows.max() < 100


def test_a_fit_that_never_settles_reports_the_likelihood_of_the_model_it_gives():
    y = np.random.default_rng(0).normal(3, 2, 300)
    start = LinearGaussian(0.0, 1.0, 1.0, 0.0, 1.0, 1.0)
    fitted = start.fit(y, fixed=["transition", "transition_cov"], max_iterations=20, tolerance=None)
    cov = fitted.emission.item() ** 2 + fitted.emission_cov.item() * np.eye(len(y))
    errors = y - fitted.emission.item() * fitted.initial_mean.item()
    expected = -(np.linalg.slogdet(2 * np.pi * cov)[1] + errors @ np.linalg.solve(cov, errors)) / 2
    assert fitted.report.iterations == 20
    assert fitted.report.log_likelihood == pytest.approx(expected, rel=1e-10)


def test_the_nile_has_its_reference_likelihood_levels_and_variances(shared_data):
    y = np.loadtxt(shared_data / "tables" / "nile.csv", delimiter=",", skiprows=1)[:, 1]
    reference = json.loads((shared_data / "tables" / "nile.ref.json").read_text())
    known, best = reference["local_level_fixed"], reference["local_level_mle"]
    model = level(known["level_variance"], known["observation_variance"], 1e14)
    smoothed = model.smooth(y)
    assert_allclose(model.log_prob(y) - model.log_prob(y[:1]), known["log_likelihood_given_first"])
    assert_allclose(smoothed.mean[:, 0], known["smoothed_mean"])
    assert_allclose(smoothed.cov[:, 0, 0], known["smoothed_variance"])

    fitted = level(1000.0, 1000.0, 1e14).fit(y, fixed=["transition", "emission"], tolerance=1e-11)
    found = [fitted.transition_cov.item(), fitted.emission_cov.item()]
    assert_allclose(found, [best["level_variance"], best["observation_variance"]], rtol=1e-3)
    assert fitted.report.converged


def test_em_climbs_to_a_stationary_point_over_unequal_sequences_with_gaps():
    rng = np.random.default_rng(0)
    padded = np.full((4, 100, 2), np.nan)
    for row, steps in zip(padded, (100, 1, 60, 80), strict=True):
        state = 3 * rng.normal()
        for t in range(steps):
            row[t], state = state * np.array([1, -2]) + 3 + 3 * rng.normal(size=2), 0.8 * state + rng.normal()
    padded[0, ::5, 0] = padded[0, 11] = np.nan
    sequences = [row[:steps] for row, steps in zip(padded, (100, 1, 60, 80), strict=True)]
    fixed = ["transition_cov", "initial_mean", "initial_cov"]
    start = LinearGaussian(0.0, 1.0, 0.5, 1.0, [[1], [-1]], np.eye(2), emission_offset=[2, 2])
    fitted = start.fit(sequences, fixed=fixed, tolerance=1e-11)
    assert np.diff(fitted.report.log_likelihoods).min() > -1e-9
    assert fitted.transition_cov == 1
    assert fitted.transition_offset is None
    value, slope = jax.jit(jax.value_and_grad(lambda model: model.log_prob(padded).sum()))(fitted)
    assert_allclose(value, fitted.report.log_likelihood)
    assert all(np.abs(part).max() < 1e-2 for name, part, _ in slope.arguments() if name not in fixed)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: tracker(transition_cov=[[1, 2], [2, 1]]), "transition_cov .* positive semidefinite"),
        (lambda: tracker(initial_cov=[[1, 0.5], [0, 1]]), "initial_cov .* symmetric"),
        (lambda: tracker(transition=np.eye(3)), r"transition has shape \(3, 3\)"),
        (lambda: tracker(transition=[[1, np.nan], [0, 1]]), "transition must"),
        (lambda: level(emission_cov=-1), "emission_cov"),
        (lambda: tracker(emission=np.eye(2), emission_cov=np.eye(2)).filter([1, 2, 3]), r"takes \(time, 2\)"),
        (lambda: VARYING.smooth([1, 2, 3, 4]), "transition has 2 entries in time"),
        (lambda: VARYING.fit([1, 2, 3]), "cannot fit emission while emission_cov varies"),
        (lambda: level().filter([1, np.inf]), r"y\[1\] is infinite"),
        (lambda: level(0.0, 0.0).filter([1.0, 2]), "contradicts"),
        (lambda: level().filter(["a"]), "y must be a number"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ppl.Error, match=message):
        mistake()


def test_the_smoother_that_subtracts_is_used_only_where_it_keeps_its_digits(monkeypatch):
    y, mild = [1.0, np.nan, 3, 2], tracker(initial_cov=np.eye(2), transition_cov=np.eye(2), emission_cov=1.0)
    monkeypatch.setattr(LinearGaussian, "_may_hasten", lambda _: False)
    rotated = [model.smooth(y) for model in (mild, tracker())]
    monkeypatch.setattr(LinearGaussian, "_may_hasten", lambda _: True)
    for model, expected in zip((mild, tracker()), rotated, strict=True):
        assert_allclose(model.smooth(y).mean, expected.mean, rtol=1e-12)
        assert_allclose(model.smooth(y).cov, expected.cov, rtol=1e-12)


@pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")
def test_a_fit_is_never_worse_than_its_start_though_rounding_spoils_a_step():
    for seed in range(12):
        rng, unit = np.random.default_rng(seed), np.eye(2)
        root = np.linalg.qr(rng.normal(size=(2, 2)))[0] * [1e3, 1e-3]
        y = rng.normal(size=(40, 2)) @ root.T
        start = LinearGaussian(np.zeros(2), 1e-10 * unit, 0.9 * unit, 1e-10 * unit, unit, root @ root.T)
        assert start.fit(y, max_iterations=1).log_prob(y) > start.log_prob(y) - 1e-3
