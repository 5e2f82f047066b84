import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ppl
from models import tracker
from ppl import dist
from ppl.inference.asking import pose
from ppl.inference.router import solve
from ppl.inference.streaming import History

pytestmark = pytest.mark.usefixtures("quick_compiles")

NAN = np.nan
Y = np.array([0.3, 1.2, NAN, 2.5, 1.9, 2.2, NAN, 3.0])


def seasonal(y):
    def step(carry, row):
        (level, count), (y, time) = carry, row
        level = ppl.sample("level", dist.Normal(level + jnp.sin(time), 0.7))
        ppl.observe("y", dist.Normal(level + jnp.array([0.0, 1, -1])[count], 1.3), y)
        return (level, (count + 1) % 3), None

    ppl.scan("time", step, (ppl.sample("start", dist.Normal(1, 2)), 0), (y, np.arange(len(y))))


def pendulum(y):
    def step(x, y):
        x = ppl.sample("x", dist.Normal(x + jnp.sin(x) / 2, 0.2))
        ppl.observe("y", dist.Normal(x**2, 0.5), y)
        return x, None

    ppl.scan("time", step, ppl.sample("start", dist.Normal(0.5, 0.3)), y)


def by_hand(y, line):
    """A scalar filter for `pendulum`. `line` gives a function's mean, slope and variance under a belief."""
    mean, variance, log_evidence, rows = 0.5, 0.09, 0, []
    for value in y:
        mean, _, variance = line(lambda x, noise: x + np.sin(x) / 2 + 0.2 * noise, mean, variance)
        if not np.isnan(value):
            forecast, slope, spread = line(lambda x, noise: x**2 + 0.5 * noise, mean, variance)
            log_evidence += stats.norm(forecast, spread**0.5).logpdf(value)
            gain = variance * slope / spread
            mean, variance = mean + gain * (value - forecast), variance - gain**2 * spread
        rows.append((mean, variance**0.5))
    return np.transpose(rows), log_evidence


def tangent(function, mean, variance):
    slope, noise = function(mean + 1e-20j, 0).imag * 1e20, function(mean, 1e-20j).imag * 1e20
    return function(mean, 0), slope, slope**2 * variance + noise**2


def sigma_points(function, mean, variance):
    weights, units = np.array([2, 1, 1, 1, 1]) / 6, 3**0.5 * np.array([[0, 1, -1, 0, 0], [0, 0, 0, 1, -1]])
    values = function(mean + variance**0.5 * units[0], units[1])
    centre = weights @ values
    return centre, weights @ (values * units[0]) / variance**0.5, weights @ (values - centre) ** 2


@pytest.mark.parametrize(("method", "line"), [("extended", tangent), ("unscented", sigma_points)])
def test_a_nonlinear_filter_is_the_textbook_one_also_when_resumed(method, line):
    moments, log_evidence = by_hand(Y, line)
    start = ppl.infer(pendulum, {"y": Y[:5]}, engine=ppl.Kalman(method))
    assert start.log_evidence == pytest.approx(by_hand(Y[:5], line)[1])
    assert start.mean("x")[-1] == pytest.approx(moments[0, 4])
    assert start.diagnostics.is_approximate and "approximate" in start.explain()
    posterior = start.update({"y": Y[5:]})
    np.testing.assert_allclose(posterior.filtered("x")[:2], moments)
    assert posterior.log_evidence == pytest.approx(log_evidence)


def test_a_filter_that_loses_track_warns_at_the_users_line():
    with pytest.warns(ppl.ConvergenceWarning, match="lost track") as caught:
        posterior = ppl.infer(pendulum, {"y": -10 * Y[:5]}, engine=ppl.Kalman())
    assert not posterior.diagnostics.ok
    assert [warning.filename for warning in caught] == [__file__]


def test_a_filter_names_the_site_that_it_cannot_take():
    def model(y):
        ppl.sample("rate", dist.Gamma(1, 1))
        ppl.observe("count", dist.Poisson(ppl.sample("scale", dist.HalfNormal(1))), 2)
        pendulum(y)

    with pytest.raises(ppl.ModelError, match=r"'scale'.*HalfNormal.*NUTS"):
        ppl.infer(model, {"y": Y}, engine=ppl.Kalman())
    with pytest.raises(ppl.ModelError, match="'unscented'"):
        ppl.Kalman("unsented")


def test_the_tracker_keeps_its_target_within_its_own_error():
    data, positions = tracker.simulate()
    posterior = ppl.infer(tracker.tracker, data, engine=ppl.Kalman("unscented"))
    now = posterior.filtered("position")
    errors = np.linalg.solve(np.linalg.cholesky(now.cov), (now.mean - positions)[..., None])
    assert np.abs(errors).max() < 4
    assert (np.abs(posterior.mean("position") - positions) < 4 * posterior.sd("position")).all()
    assert (posterior.sd("position")[:-1] < now.sd[:-1]).all() and now.sd.max() < 1.5


def test_updates_resume_the_filter_and_compile_nothing(dense, compilations):
    posterior = first = ppl.infer(seasonal, {"y": Y[:3]}).update({"y": Y[3:4]})
    compilations.clear()
    for value in Y[4:]:
        posterior = posterior.update({"y": [value]})
    other = first.update({"y": [100.0]})
    filtered, log_evidence = posterior.filtered("level"), posterior.log_evidence
    assert not compilations
    parts = [dense(seasonal, {"y": Y[:stop]}, y=Y[:stop]) for stop in range(1, 9)]
    np.testing.assert_allclose(filtered.mean, [part.mean("level")[-1] for part in parts])
    np.testing.assert_allclose(filtered.sd**2, [part.variance("level")[-1] for part in parts])
    assert log_evidence == pytest.approx(parts[-1].log_evidence)
    assert other.filtered("level").mean[-1] > 20
    parts[-1].check(posterior)
    with pytest.raises(ppl.DataError, match=r"'y'.*inf"):
        posterior.update({"y": [np.inf]})


def test_new_steps_that_change_the_old_ones_are_inferred_afresh(dense):
    def centred(y):
        seasonal(y - np.nanmean(y))

    posterior = ppl.infer(centred, {"y": Y[:3]}).update({"y": Y[3:]})
    dense(centred, {"y": Y - np.nanmean(Y)}, y=Y).check(posterior)


def test_a_longer_scan_is_a_forecast(dense):
    longer = np.append(Y, [NAN, NAN])
    forecast = ppl.infer(seasonal, {"y": Y}, seed=0).predict({"y": longer})
    expected = dense(seasonal, {"y": longer}, y=longer)
    expected.check_draws({"level": forecast.draws("level").reshape(4000, -1)})
    assert forecast.sd("y")[-1] ** 2 == pytest.approx(expected.variance("y")[-1], rel=4 * (2 / 4000) ** 0.5)


def test_a_posterior_with_no_filter_takes_more_rows():
    def model(y, count, scale):
        mu = ppl.sample("mu", dist.Normal(0, scale))
        with ppl.plate("row", count):
            ppl.observe("y", dist.Normal(mu, 1), y)

    posterior = ppl.infer(model, {"y": [1.0, 2], "count": 2, "scale": 1.0})
    assert posterior.update({"y": [5.0], "count": 1}).mean("mu") == pytest.approx(2)
    with pytest.raises(ppl.ModelError, match="'scale'"):
        posterior.update({"y": [5.0], "count": 1, "scale": 2.0})
    with pytest.raises(ppl.DataError, match="length one"):
        posterior.update({"y": 5.0})


def test_histories_that_branch_do_not_disturb_each_other():
    trunk = History(np.arange(2)).grown(np.array([2]))
    left, right = trunk.grown(np.array([3])), trunk.grown(np.array([4]))
    assert np.shares_memory(trunk.array, left.array)
    assert [each.array.tolist() for each in (trunk, left, right)] == [[0, 1, 2], [0, 1, 2, 3], [0, 1, 2, 4]]


def test_a_carry_that_would_drift_is_not_run_again():
    def model(y):
        def step(angle, y):
            angle = angle - 0.3 * jnp.sin(angle) + ppl.sample("kick", dist.Normal(0, 0.5))
            ppl.observe("y", dist.Normal(ppl.deterministic("angle", angle), 0.3), y)
            return angle, None

        ppl.deterministic("last", ppl.scan("time", step, 0.5, y)[0])

    posterior = ppl.infer(model, {"y": Y[:4]}, engine=ppl.Kalman(), seed=0)
    later = posterior.update({"y": [NAN]})
    for question in (posterior.predict, later.predict, lambda: posterior.mean("last")):
        with pytest.raises(ppl.ModelError, match="would drift"):
            question()
    last = posterior.mean("angle")[-1]
    assert later.filtered("angle").mean[-1] == pytest.approx(last - 0.3 * np.sin(last))
    assert posterior.draws("angle")[..., -1].mean() == pytest.approx(last, abs=4 * 0.3 / 4000**0.5)


def test_a_carry_that_is_affine_in_the_sites_is_predicted_where_it_was_smoothed():
    posterior = ppl.infer(tracker.tracker, tracker.simulate(8)[0], engine=ppl.Kalman(), seed=0)
    np.testing.assert_allclose(posterior.predict().draws("position"), posterior.draws("position"), atol=1e-5)


def test_an_update_is_checked_as_the_first_data_was():
    def model(x, y):
        ppl.observe("y", dist.Normal(ppl.sample("mu", dist.Normal(0, 1)) * (x > 0), 1), y)

    problem = pose(model, {"x": np.ones(2000), "y": None}, given={"y": np.zeros(2000)})
    with pytest.raises(ppl.DataError, match="'x' is missing at position 2000"):
        solve(problem.extended({"x": [NAN]}, {"y": [1.0]}))
    with pytest.raises(ppl.ModelError, match="evidence on 'y' already"):
        problem.extended(None, {"y": np.eye(1, 2000, 1000)[0]})
