"""Predictions of models that branch in Python, against closed forms."""

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import dist

COUNT = 100


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr("ppl.results.cases.CHAINS", 1)
    monkeypatch.setattr("ppl.results.cases.DRAWS", COUNT)


def near(value, sd=0.5):
    return pytest.approx(value, abs=4 * sd / np.sqrt(COUNT))


def clinic(sick=None):
    frail = int(ppl.sample("frail", dist.Bernoulli(0.5)))
    treated = ppl.sample("treated", dist.Bernoulli(0.02))
    immune = ppl.sample("immune", dist.Bernoulli(0.9 if treated else 0.1))
    lucky = int(ppl.sample("lucky", dist.Bernoulli(0.5)))
    ppl.observe("sick", dist.Bernoulli(0 if immune else 0.1 + 0.5 * frail + 0.3 * (1 - lucky)), sick)


def test_descendants_of_an_intervention_are_redrawn_and_the_rest_kept():
    posterior = ppl.infer(clinic, {"sick": 1}, seed=0)
    treated, untreated = (posterior.predict(do={"treated": value}) for value in (1, 0))
    for name in "frail", "lucky":
        np.testing.assert_array_equal(treated.draws(name), posterior.draws(name))
    again = (0.1**2 + 0.4**2 + 0.6**2 + 0.9**2) / 2
    assert treated.mean("sick") == near(0.1 * again) and untreated.mean("sick") == near(0.9 * again)
    assert untreated.mean("immune") == near(0.1, 0.3) and untreated.draws("immune").any()
    assert (treated.draws("sick") <= untreated.draws("sick")).all()  # paired
    assert "Drawn afresh: 'immune', 'sick'" in treated.explain()


def test_what_is_given_reweights_the_draws():
    posterior = ppl.infer(clinic, {"sick": 1}, seed=0)
    assert posterior.predict(given={"sick": 1}).mean("frail") == near((0.6**2 + 0.9**2) / 1.34)
    with pytest.raises(ppl.ModelError, match="keeps the draws of 'frail'"):
        posterior.predict(given={"frail": 1})


def towns(town, x, y=None, centres=False):
    slope = 2.0 if ppl.sample("steep", dist.Bernoulli(0.5)) else 0.0
    with ppl.plate("town", town):
        high = ppl.sample("high", dist.Bernoulli(0.5))
    with ppl.plate("row", len(x)):
        level = 10 * high[ppl.index("town", town)] + slope * (x - centres * x.mean())
        ppl.observe("y", dist.Normal(level, 0.5), y)


def test_new_rows_and_labels():
    data = {"town": ["York", "Leeds"], "x": [1.0, 3], "y": [12.0, 6.5]}
    posterior = ppl.infer(towns, data, seed=0)
    predicted = posterior.predict({"town": ["Hull", "Leeds", "York"], "x": [0.0, 5, 2]})
    assert predicted.mean("y")[0] == near(5, 5) and predicted.mean("y")[1:] == near([10, 14])
    terms = posterior.to_arviz().log_likelihood["y"][0, 0]
    np.testing.assert_allclose(terms, stats.norm([12, 6], 0.5).logpdf(data["y"]))
    with pytest.raises(ppl.ModelError, match="other rows of 'x'"):
        ppl.infer(towns, data | {"y": [8.0, 2], "centres": True}).predict({"town": ["York"], "x": [5.0]})


def test_a_forecast_starts_from_the_history():
    def model(steps, y=None):
        drift = 1.0 if ppl.sample("rises", dist.Bernoulli(0.5)) else -1.0
        step = lambda last, y: (ppl.observe("y", dist.Normal(last + drift, 0.1), y), None)  # noqa: E731
        ppl.scan("time", step, 0.0, y, steps)

    forecast = ppl.infer(model, {"steps": 2, "y": [1.0, 2.2]}, seed=0).predict({"steps": 3})
    assert forecast.mean("y") == near([1, 2.2, 3.2], 0.1)
