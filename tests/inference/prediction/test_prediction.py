import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import ppl
from ppl import dist

COUNT = 4000


def within(sd, effective=COUNT / 2):
    return 4 * np.max(sd) / np.sqrt(effective)


def line(x, y=None):
    b = ppl.sample("b", dist.Normal(0, 1))
    with ppl.plate("row", len(x)):
        ppl.observe("y", dist.Normal(ppl.deterministic("m", b * x), 1), y)


@pytest.fixture(scope="module", params=[None, ppl.NUTS()], ids=["default", "nuts"])
def fitted(request):
    return ppl.infer(line, {"x": [1.0, 2, 3], "y": [2.0, 3, 7]}, engine=request.param, seed=7)


def test_prediction_at_another_size(fitted):
    assert fitted.mean("b") == pytest.approx(29 / 15, abs=within(15**-0.5, 1000))
    predicted = fitted.predict({"x": [10.0, -5]})
    assert predicted.mean("y") == pytest.approx([58 / 3, -29 / 3], abs=within(3, 1000))
    assert predicted.sd("y") ** 2 == pytest.approx([23 / 3, 8 / 3], rel=0.15)
    assert "Kept from the posterior: 'b'" in predicted.explain()


def test_prediction_at_the_same_size_recomputes(fitted):
    predicted = fitted.predict({"x": [0.0, 0, 0]})
    assert not predicted.draws("m").any()
    assert predicted.sd("y") == pytest.approx(np.ones(3), abs=0.05)


def test_each_predictive_draw_has_its_own_noise(fitted):
    assert fitted.predict(do={"b": 0}).draws("y")[..., 0].var() == pytest.approx(1, abs=0.1)


def test_draws_are_paired_across_interventions(fitted):
    one, zero = (fitted.predict(do={"x": value}).draws("y") for value in (1, 0))
    np.testing.assert_allclose((one - zero)[..., 0], fitted.draws("b"), atol=1e-12)


def test_a_prediction_can_be_given_new_evidence(fitted):
    predicted = fitted.predict({"x": [2.0, 1]}, given={"y": [4.0, np.nan]})
    assert predicted.mean("b") == pytest.approx(37 / 19, abs=within(19**-0.5, 800))
    assert predicted.mean("y") == pytest.approx([4, 37 / 19], abs=within(1.1, 800))


def test_labels_are_matched_and_new_ones_drawn():
    def model(city, y=None):
        mu = ppl.sample("mu", dist.Normal(0, 10))
        with ppl.plate("city", city):
            a = ppl.sample("a", dist.Normal(mu, 2))
        with ppl.plate("row", len(city)):
            noise = ppl.sample("noise", dist.Normal(0, 0.5))
            ppl.observe("y", dist.Normal(a[ppl.index("city", city)] + noise, 0.5), y)

    posterior = ppl.infer(model, {"city": ["York", "Leeds", "York"], "y": [1.0, 5, 2]}, seed=0)
    predicted = posterior.predict({"city": ["Leeds", "Hull", "York"]})
    np.testing.assert_array_equal(predicted.draws("a")[..., [2, 0]], posterior.draws("a"))
    fresh = predicted.draws("a")[..., 1] - posterior.draws("mu")
    assert (fresh.mean(), fresh.std()) == pytest.approx((0, 2), abs=within(2))
    assert predicted.sd("noise") == pytest.approx([0.5] * 3, abs=within(0.5))
    assert "a[Hull]" in predicted.summary().index


def level(steps, y=None):
    def step(last, seen):
        x = ppl.sample("x", dist.Normal(last, 1))
        ppl.observe("y", dist.Normal(x, 0.5), seen)
        return x, None

    ppl.scan("time", step, 0.0, y, length=steps)


def test_a_longer_scan_keeps_its_steps_and_forecasts():
    posterior = ppl.infer(level, {"steps": 3, "y": [1.0, 2, 4]}, seed=0)
    x = posterior.predict({"steps": 5}).draws("x")
    np.testing.assert_array_equal(x[..., :3], posterior.draws("x"))
    assert (x[..., 4] - x[..., 2]).std() == pytest.approx(np.sqrt(2), abs=within(1))
    pushed = posterior.predict({"steps": 5}, do={"x": ppl.at(3, 10.0)}).draws("x")
    np.testing.assert_array_equal(pushed[..., :3], posterior.draws("x"))
    np.testing.assert_allclose(pushed[..., 4] - 10, x[..., 4] - x[..., 3], atol=1e-12)
    with pytest.raises(ppl.DataError, match=r"'x'.*\(3,\).*\(2,\)"):
        posterior.predict({"steps": 2})


def test_an_autoregression_forecasts_from_its_history():
    def model(steps, y=None):
        drift = ppl.sample("drift", dist.Laplace(0, 1e-3))
        ppl.scan(
            "time",
            lambda last, seen: (ppl.observe("y", dist.Normal(last + drift, 1), seen), None),
            0.0,
            y,
            steps,
        )

    forecast = ppl.infer(model, {"steps": 2, "y": [3.0, 7]}, seed=0).predict({"steps": 3})
    assert forecast.mean("y") == pytest.approx([3, 7, 7], abs=within(1))


def test_an_exact_posterior_predicts_under_an_intervention():
    def model(y=None):
        biased = ppl.sample("biased", dist.Bernoulli(0.5))
        push = ppl.sample("push", dist.Bernoulli(0.0))
        ppl.observe("y", dist.Bernoulli(jnp.where(biased, 0.8, 0.4) + 0.1 * push), y)

    predicted = ppl.infer(model, {"y": 1}, seed=0).predict(do={"push": 1})
    assert predicted.mean("y") == pytest.approx(2 / 3 * 0.9 + 1 / 3 * 0.5, abs=within(0.5, COUNT))


def test_simulation_redraws_what_was_observed():
    prior = ppl.simulate(line, {"x": [1.0, 2], "y": [100.0, 100]}, draws=COUNT, seed=0)
    assert prior.draws("y").shape == (1, COUNT, 2)
    assert prior.sd("y") == pytest.approx(np.sqrt([2, 5]), abs=within(2))


def test_simulation_refuses_what_it_would_get_wrong():
    with pytest.raises(ppl.ModelError, match=r"'x'.*improper"):
        ppl.simulate(lambda: ppl.sample("x", dist.Flat()))
    with pytest.raises(ppl.ModelError, match=r"'tilt'.*ppl\.infer"):
        ppl.simulate(lambda: ppl.factor("tilt", ppl.sample("x", dist.Normal(0, 1))))


def slope():
    return ppl.sample("b", dist.Normal(2, 1e-3))


def test_new_values_of_a_modelled_covariate_are_used():
    def model(x, y=None):
        with ppl.plate("row", len(x)):
            x = ppl.observe("x", dist.Normal(0, 1), x)
        ppl.observe("y", dist.Normal(slope() * x, 0.1), y)

    posterior = ppl.infer(model, {"x": [1.0, 0, -1], "y": [2.0, 0, -2]}, seed=0)
    assert posterior.predict({"x": [10.0, None], "y": [5.0, 5]}).mean("y") == pytest.approx(
        [20, 0], abs=within(2)
    )


@pytest.mark.parametrize("outcome", [lambda y: y, lambda y: None if y is None else y + 0])
def test_an_omitted_outcome_is_unseen_and_an_omitted_covariate_an_error(outcome):
    def model(x, y, offset=None):
        ppl.observe("outcome", dist.Normal(slope() * x + (0 if offset is None else offset), 0.1), outcome(y))

    posterior = ppl.infer(model, {"x": [1.0, 2], "y": [102.0, 104], "offset": [100.0, 100]}, seed=0)
    assert posterior.predict({"x": [3.0], "offset": [1.0]}).mean("outcome") == pytest.approx([7], abs=0.02)
    with pytest.raises(ppl.DataError, match="lacks 'offset'"):
        posterior.predict({"x": [3.0, 4]})


def test_a_plate_may_take_its_size_from_the_outcome():
    def model(x, y):
        b = slope()
        with ppl.plate("row", len(y)):
            ppl.observe("y", dist.Normal(b * x, 0.1), y)

    posterior = ppl.infer(model, {"x": [1.0, 2], "y": [2.0, 4]}, seed=0)
    assert posterior.predict({"x": [3.0, 4, 5]}).mean("y") == pytest.approx([6, 8, 10], abs=0.02)


def test_several_series_forecast_from_where_they_were():
    def model(steps, y=None):
        def step(last, seen):
            with ppl.plate("series", 2):
                x = ppl.sample("x", dist.Normal(last, 1))
                ppl.observe("y", dist.Normal(x, 0.01), seen)
            return x, None

        ppl.scan("time", step, 0, y, length=steps)

    forecast = ppl.infer(model, {"steps": 2, "y": [[1.0, -1], [5, -5]]}, seed=0).predict({"steps": 3})
    assert forecast.mean("x")[-1] == pytest.approx([5, -5], abs=within(1))


def test_labels_match_however_they_were_read():
    def model(group, y=None):
        with ppl.plate("group", group):
            ppl.observe("y", dist.Normal(ppl.sample("a", dist.Normal(0, 100)), 0.01), y)

    days = np.array(["2020-01-01", "2020-01-02"], "datetime64[ns]")
    for before, after in ((["1", "2"], [2.0]), (days, days[1:].astype("datetime64[D]"))):
        posterior = ppl.infer(model, {"group": before, "y": [3.0, 7]}, seed=0)
        assert posterior.predict({"group": after}).mean("y") == pytest.approx([7], abs=0.01)


def test_changing_a_frame_afterwards_changes_nothing():
    frame = pd.DataFrame({"x": [1.0, 2], "y": [2.0, 4]})
    posterior = ppl.infer(line, frame, seed=0)
    before = posterior.predict().mean("y")
    frame.loc[0, "x"] = 100
    np.testing.assert_array_equal(posterior.predict().mean("y"), before)


def test_a_subsampled_plate_is_whole_outside_minibatch_engines():
    def model(x, y):
        b = ppl.sample("b", dist.Normal(0, 1))
        with ppl.plate("row", len(x), subsample=2) as rows:
            ppl.observe("y", dist.Normal(b * x[rows], 1), y[rows])

    posterior = ppl.infer(model, {"x": [1.0, 2, 3], "y": [2.0, 3, 7]}, seed=0)
    assert posterior.mean("b") == pytest.approx(29 / 15)
    assert posterior.predict({"x": [10.0, -5]}).mean("y") == pytest.approx([58 / 3, -29 / 3], abs=within(3))


@pytest.mark.parametrize(
    ("transform", "is_refused"),
    [
        (lambda x: (x - x.mean()) / x.std(), True),
        (lambda x: x / x.max(), True),
        (lambda x: x - x.min(), True),
        (lambda x: x - 3, False),
        (np.cumsum, False),
    ],
)
def test_a_model_that_scales_by_its_own_rows_cannot_predict_new_ones(transform, is_refused):
    def model(x, y=None):
        ppl.observe("y", dist.Normal(ppl.sample("b", dist.Normal(0, 1)) * (1.0 * transform(x)), 1), y)

    posterior = ppl.infer(model, {"x": [1, 9, 4, 3], "y": [0.5, 2.0, 1.0, 1.5]}, seed=0)
    if is_refused:
        with pytest.raises(ppl.ModelError, match=r"row of 'y' depends on the other rows of 'x'"):
            posterior.predict({"x": [5, 6]})
    else:
        assert posterior.predict({"x": [5, 6]}).draws("y").shape == (4, 1000, 2)


@pytest.mark.parametrize("outcomes", [{"y": [2.0, 3, 7]}, {}])
def test_a_simulation_predicts_new_rows_from_its_own_parameters(outcomes):
    prior = ppl.simulate(line, {"x": [1.0, 2, 3], **outcomes}, draws=COUNT, seed=0)
    for x in [10.0, -5], [10.0, -5, 0]:
        noise = prior.predict({"x": x}).draws("y") - prior.draws("b")[..., None] * x
        assert noise.std((0, 1)) == pytest.approx(np.ones(len(x)), abs=within(1))


def test_scaling_is_found_among_several_columns_and_in_a_python_loop():
    def model(x, w, y):
        b = ppl.sample("b", dist.Normal(0, 1))
        for row, dose in enumerate(x + w - w.mean()):
            ppl.observe(f"y{row}", dist.Normal(b * dose, 1), y[row])

    posterior = ppl.infer(model, {"x": [1.0, 2, 3], "w": [1.0, 5, 2], "y": [2.0, 3, 7]}, seed=0)
    with pytest.raises(ppl.ModelError, match="other rows of 'w'"):
        posterior.predict({"x": [1.0], "w": [2.0]})
