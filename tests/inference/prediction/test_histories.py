"""Histories matched by label, and padded sequences, against closed forms."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest

import ppl
from ppl import dist

NAN = np.nan
PANEL = np.array([[0, 0], [0, 0], [0, NAN], [0, 10.0]])
NAMES = ["a", "b"]
REFUSAL = "`ppl.infer` or `update`"


def padded(y, steps=1):
    return np.concatenate([y, np.full((steps, *np.shape(y)[1:]), NAN)])


def near(expected, sd, effective=4000):
    return pytest.approx(expected, abs=4.5 * sd / np.sqrt(effective))


def second_order(y, names, drifts=False):
    def step(last, seen):
        return (ppl.observe("y", dist.Normal(drift + (last[0] + last[1]) / 2, 1), seen), last[0]), None

    with ppl.plate("unit", names):
        drift = ppl.sample("drift", dist.Normal(0, 3)) if drifts else 0
        ppl.scan("t", step, (jnp.zeros(len(names)),) * 2, y)


@pytest.fixture(scope="module")
def panel():
    return ppl.infer(second_order, {"y": PANEL, "names": NAMES}, seed=0)


@pytest.mark.parametrize("columns", [[1], [1, 0]])
def test_a_unit_keeps_its_gaps_by_label(panel, columns):
    predicted = panel.predict({"y": padded(PANEL)[:, columns], "names": [NAMES[each] for each in columns]})
    assert predicted.mean("y")[:, 0] == near([0, 0, 4, 10, 7], 1.1)  # the gap is N(4, 0.8)


def test_the_fitted_history_keeps_its_gaps_unpadded(panel):
    assert panel.predict({"y": PANEL, "names": NAMES}).mean("y")[2, 1] == near(4, 1)


def test_revising_one_unit_leaves_the_others(panel):
    y = padded(PANEL)
    y[2:4, 0] = 6, NAN
    assert panel.predict({"y": y, "names": NAMES}).mean("y")[2:] == near(
        np.array([[6, 4], [3, 10], [4.5, 7]]), 1.2
    )


@pytest.mark.parametrize(
    "column",
    [[1, 0, NAN, 10, NAN], [0, 0, NAN, 10, NAN, 3], [0, NAN, 10]],
    ids=["revised", "new gap", "short"],
)
def test_a_gap_that_the_fit_did_not_inform_is_refused_before_a_value(panel, column):
    with pytest.raises(ppl.ModelError, match=REFUSAL):
        panel.predict({"y": np.c_[column], "names": ["b"]})


def test_a_new_label_may_join_a_padded_history_with_gaps_alone():
    model = partial(second_order, drifts=True)
    posterior = ppl.infer(model, {"y": PANEL, "names": NAMES}, seed=0)
    data = {"y": np.c_[padded(PANEL), [NAN] * 5], "names": [*NAMES, "c"]}
    predicted, exact = posterior.predict(data), ppl.infer(model, data, seed=0)
    assert (abs(predicted.mean("y") - exact.mean("y")) <= 0.1 * exact.sd("y") + 1e-9).all()
    assert predicted.sd("y") == pytest.approx(exact.sd("y"), rel=0.08, abs=1e-6)
    data["y"][0, 2] = 1
    with pytest.raises(ppl.ModelError, match="depends on 'drift'"):
        posterior.predict(data)


@pytest.mark.parametrize("lagged", [False, True])
def test_a_gap_is_informed_by_another_series(lagged):
    def model(x, y):
        def step(last, seen):
            x = ppl.observe("x", dist.Normal(0, 1), seen[0])
            y = ppl.observe("y", dist.Normal(0.5 * last[1] + (last[0] if lagged else x), 1), seen[1])
            return (x, y), None

        ppl.scan("t", step, (0.0, 0.0), (x, y))

    x, y = (np.array([NAN, 0]) if lagged else np.array([0, NAN])), np.array([0, 4.0])
    posterior = ppl.infer(model, {"x": x, "y": y}, seed=0)
    assert posterior.predict({"x": padded(x), "y": padded(y)}).mean("x")[int(not lagged)] == near(2, 0.8)
    with pytest.raises(ppl.ModelError, match=REFUSAL):
        posterior.predict({"x": padded(x), "y": padded(2 * y)})


def test_a_model_that_branches_matches_histories_by_label(monkeypatch):
    def model(y, names):
        def step(last, seen):
            return ppl.observe("y", dist.Bernoulli(0.5 + (last - 0.5) * stick), seen), None

        stick = 0.8 if ppl.sample("usual", dist.Bernoulli(1.0)) else 0.0
        with ppl.plate("unit", names):
            ppl.scan("t", step, jnp.zeros(len(names), int), y)

    monkeypatch.setattr("ppl.results.cases.CHAINS", 1)
    monkeypatch.setattr("ppl.results.cases.DRAWS", 100)
    y = np.array([[0, 0], [0, NAN], [0, 1]])
    posterior = ppl.infer(model, {"y": y, "names": NAMES}, seed=0)
    assert posterior.predict({"y": padded(y)[:, 1:], "names": ["b"]}).mean("y")[1, 0] == near(0.5, 0.5, 100)
    for column in [1, NAN, 1, NAN], [1, NAN, NAN, NAN]:
        with pytest.raises(ppl.ModelError, match=REFUSAL):
            posterior.predict({"y": np.c_[column], "names": ["b"]})


START, STICKY = np.array([0.5, 0.5]), np.array([[0.9, 0.1], [0.1, 0.9]])
Y = np.array([0, 0, 1, NAN, 1])
ONE = np.eye(1)


@pytest.mark.parametrize(
    ("law", "forecast"),
    [
        (dist.MarkovChain(START, STICKY), [0.9, 0.82]),
        (dist.HiddenMarkov(START, STICKY, dist.Normal(np.array([0.0, 1]), 0.01)), [0.9, 0.82]),
        (dist.LinearGaussian(np.zeros(1), ONE, 0.8 * ONE, 0.1 * ONE, ONE, 1e-8 * ONE), [0.8, 0.64]),
    ],
    ids=["chain", "hidden", "linear"],
)
def test_a_padded_sequence_is_forecast(law, forecast):
    posterior = ppl.infer(lambda y: ppl.observe("y", law, y), {"y": Y}, seed=0)
    mean = posterior.predict({"y": padded(Y, 2)}).mean("y")
    assert mean[[0, 2, 5, 6]] == near([0, 1, *forecast], 0.5)
    for afresh in posterior.predict(), posterior.predict({"y": Y}):
        assert afresh.sd("y")[0] > 0.4


def chains(y, names=2, read=False, branches=False):
    if branches and ppl.sample("rare", dist.Bernoulli(0.0)):
        return
    with ppl.plate("unit", names):
        sticky = ppl.sample("sticky", dist.Bernoulli(0.5))
        transition = jnp.array([np.full((2, 2), 0.5), STICKY])[sticky]
        y = ppl.observe("y", dist.MarkovChain(START, transition), y)
    if read:
        ppl.deterministic("total", y.sum())


CHAINS = np.array([[1.0, 1, 1, 1], [0, 1, 0, 1]])
LONGER = padded(CHAINS.T).T
ODDS = np.array([1.8, 0.2]) ** 3
NEXT = 0.5 + 0.4 * ODDS / (1 + ODDS)


def test_padded_sequences_keep_their_units():
    posterior = ppl.infer(chains, {"y": CHAINS}, seed=0)
    assert posterior.predict({"y": LONGER}).mean("y")[:, -1] == near(NEXT, 0.5)
    posterior = ppl.infer(chains, {"y": CHAINS, "names": NAMES}, seed=0)
    predicted = posterior.predict({"y": np.array([[NAN] * 5, LONGER[0]]), "names": ["c", "a"]})
    assert predicted.mean("y")[:, -1] == near([0.5, NEXT[0]], 0.5)


def test_a_padded_sequence_is_refused_below_what_changes():
    posterior = ppl.infer(chains, {"y": CHAINS}, seed=0)
    with pytest.raises(ppl.ModelError, match=r"'sticky', drawn afresh"):
        posterior.predict({"y": LONGER[:1], "names": 1})
    with pytest.raises(ppl.ModelError, match="`do` or `given`"):
        posterior.predict({"y": LONGER}, do={"sticky": np.array([0, 0])})


@pytest.mark.parametrize("how", ["read", "branches"])
def test_a_padded_sequence_is_refused_where_it_cannot_be_imputed(how):
    posterior = ppl.infer(partial(chains, **{how: True}), {"y": CHAINS}, seed=0)
    with pytest.raises(ppl.ModelError, match=REFUSAL):
        posterior.predict({"y": LONGER})


def test_a_shared_gap_is_kept_only_while_the_panel_that_reads_it_is_unchanged():
    def model(x, y):
        def step(level, inputs):
            shared = ppl.observe("x", dist.Normal(0, 1), inputs[0])
            with ppl.plate("unit", 2):
                return ppl.observe("y", dist.Normal(shared + 0.5 * level, 1), inputs[1]), None

        ppl.scan("t", step, np.zeros(2), (x, y))

    x, y, blank = np.array([0, np.nan, 0]), np.array([[0, 0], [4, 4], [2, 2.0]]), [[np.nan] * 2]
    post = ppl.infer(model, {"x": x, "y": y}, seed=0)
    forecast = post.predict({"x": np.r_[x, np.nan], "y": np.r_[y, blank]})
    assert forecast.mean("x")[1] == pytest.approx(8 / 3, abs=4.5 * (1 / 3 / 4000) ** 0.5)
    for panel in (np.r_[-y, blank, blank], np.r_[y, [[7, 7]], blank]):
        with pytest.raises(ppl.ModelError, match="gap before a later value"):
            post.predict({"x": np.r_[x, np.nan, np.nan], "y": panel})
