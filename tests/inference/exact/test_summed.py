"""Wholly discrete programs, eliminated element by element and site by site, against running every case."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import dist
from ppl.inference.exact import programs
from ppl.inference.exact.summed import SummedPosterior

NAN = np.nan


def table(seed, *shape):
    return jnp.asarray(np.random.default_rng([seed, *shape]).dirichlet(np.ones(shape[-1]), shape[:-1]))


def rows(seed):
    kind = ppl.sample("kind", dist.Categorical(table(seed, 2), states=["a", "b"]))
    with ppl.plate("row", 3):
        z = ppl.sample("z", dist.Categorical(table(seed, 2, 3)[kind]))
        ppl.observe("y", dist.Categorical(table(seed, 3, 2)[z]), np.array([1, NAN, 0]))
        ppl.deterministic("same", z == kind)


def steps(seed):
    def step(before, y):
        z = ppl.sample("z", dist.Categorical(table(seed, 2, 2, 2)[before[0], before[1]]))
        ppl.observe("y", dist.Categorical(table(seed, 2, 3)[z]), y)
        return (z, before[0]), None

    (last, _), _ = ppl.scan("time", step, (0, 1), np.array([2, 0, NAN, 1]))
    ppl.deterministic("twice", 2 * last)


def ranges(seed):
    n = ppl.sample("n", dist.DiscreteUniform(1, 3))
    with ppl.plate("row", 2):
        z = ppl.sample("z", dist.Binomial(n, table(seed, 2)[0]))
        ppl.observe("y", dist.Poisson(z + 0.5), np.array([2, 0]))


def ring(seed):
    with ppl.plate("cell", 4):
        z = ppl.sample("z", dist.Bernoulli(table(seed, 4)))
    ppl.factor("agree", 0.8 * (z == jnp.roll(z, 1)).sum())


QUESTIONS = [
    (steps, {}),
    (rows, {}),
    (rows, {"given": {"kind": ppl.Likelihood({"a": 0.2, "b": 0.7})}, "do": {"z": ppl.at(2, 1)}}),
    (steps, {"do": {"z": ppl.at(1, 0)}}),
    (steps, {"given": {"z": np.array([NAN, NAN, 1, NAN])}}),
    (ranges, {}),
    (ring, {}),
]


def assert_same(found, expected):
    for state in found.keys() | expected.keys():
        np.testing.assert_allclose(found.get(state, 0), expected.get(state, 0), atol=1e-12)


@pytest.mark.parametrize("by_sites", [False, True])
@pytest.mark.parametrize(("seed", "question"), list(enumerate(QUESTIONS)))
def test_answers_match_enumeration(seed, question, by_sites, monkeypatch):
    if by_sites:
        monkeypatch.setattr(programs, "_MANY_ELEMENTS", 0)
        monkeypatch.setattr(programs, "_LONG_SITE", 0)
    model, edits = question
    found = ppl.infer(model, {"seed": seed}, seed=0, **edits)
    expected = ppl.infer(model, {"seed": seed}, engine=ppl.Enumerate(), **edits)
    assert isinstance(found.exact, SummedPosterior) == by_sites
    assert found.log_evidence == pytest.approx(expected.log_evidence)
    for name in {"z", "same", "twice", "n"} & found.variables.keys():
        assert_same(found.marginal(name), expected.marginal(name))
    if seed < 2:
        assert_same(found.marginal("z", "y"), expected.marginal("z", "y"))
        assert found.mode().log_prob == pytest.approx(expected.mode(found.mode().values).log_prob)
        assert (found.mode("z").values["z"] == expected.mode("z").values["z"]).all()
        far_apart = "P(z[0] = z[2])"
        assert ppl.query(found, far_apart) == pytest.approx(ppl.query(expected, far_apart))
        np.testing.assert_allclose(found.draws("z").mean((0, 1)), expected.mean("z"), atol=4 / np.sqrt(4000))


START, MOVES, MEANS = np.array([0.6, 0.4]), np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([0.0, 1.5])
CHAIN = dist.HiddenMarkov(START, MOVES, dist.Normal(MEANS, 1))


def hidden_markov(y):
    def step(probs, y_t):
        z = ppl.sample("z", dist.Categorical(probs, states=["calm", "wild"]))
        ppl.observe("y", dist.Normal(jnp.asarray(MEANS)[z], 1), y_t)
        return jnp.asarray(MOVES)[z], None

    ppl.scan("time", step, START, y)


def test_a_long_scan_matches_the_hidden_markov_distribution():
    y = np.random.default_rng(0).normal(0.5, 1.3, 1500)
    y[::7] = NAN
    found = ppl.infer(hidden_markov, {"y": y})
    assert found.log_evidence == pytest.approx(float(CHAIN.log_prob(y)))
    np.testing.assert_allclose(found.marginal("z")["wild"], CHAIN.smooth(y).probs[:, 1])
    np.testing.assert_allclose(found.filtered("z")["wild"], CHAIN.filter(y).probs[:, 1])


def test_impossible_evidence_in_a_long_plate_is_named():
    def model(y):
        with ppl.plate("row", len(y)):
            ppl.observe("y", dist.Binomial(ppl.sample("z", dist.Bernoulli(0.5)), 0.5), y)

    with pytest.raises(ppl.ImpossibleEvidence, match="'y'"):
        ppl.infer(model, {"y": np.append(np.zeros(2000), 2)})


def switching(y, x):
    """A shared parent, a lag of two, a plate in the scan, a covariate, and a term that reads the past."""
    kind = ppl.sample("kind", dist.Bernoulli(0.3))

    def step(before, inputs):
        z = ppl.sample("z", dist.Bernoulli(logits=before[0] - 2.0 * before[1] + kind))
        with ppl.plate("unit", 2):
            on = ppl.sample("on", dist.Bernoulli(logits=z - 0.5))
            ppl.observe("y", dist.Normal(jnp.array([0.5, 2.0])[inputs[1]] * on + before[0], 1), inputs[0])
        return (z, before[0]), None

    ppl.scan("time", step, (0, 1), (y, x))


Y = np.array([[0.1, 1.2], [2.0, NAN], [1.4, 3.0], [NAN, NAN], [-0.3, 0.8], [2.2, 0.4]])
X = np.array([0, 1, 1, 0, 1, 0])


def first(count):
    return ppl.infer(switching, {"y": Y[:count], "x": X[:count]})


def test_a_filter_is_the_last_marginal_of_a_shorter_series():
    whole, shorter = first(6), first(3)
    for name in ("z", "on"):
        assert whole.filtered(name)[1][2] == pytest.approx(shorter.marginal(name)[1][-1])
    with pytest.raises(ppl.ModelError, match="in no scan"):
        whole.filtered("kind")


def test_updates_agree_with_solving_afresh_and_leave_the_old_posterior_alone():
    start, whole = first(3), first(6)
    middle = start.update({"y": Y[3:4], "x": X[3:4]})
    middle.update({"y": Y[:1], "x": X[:1]})
    end = middle.update({"y": Y[4:], "x": X[4:]})
    assert "resuming" in end.explain()
    assert end.log_evidence == pytest.approx(whole.log_evidence)
    for name in ("z", "on"):
        assert_same(end.filtered(name), whole.filtered(name))
    assert_same(end.marginal("z"), whole.marginal("z"))
    assert len(middle.filtered("z")[0]) == 4
    with pytest.raises(ppl.Error, match="index"):
        end.update({"y": Y[:1], "x": np.array([2])})


def test_single_steps_compile_nothing_after_the_first(monkeypatch):
    y = np.random.default_rng(1).normal(size=30)
    y[20] = NAN
    found = ppl.infer(hidden_markov, {"y": y[:2]}).update({"y": y[2:3]})
    with monkeypatch.context() as patched:
        patched.setattr("jax.stages.Lowered.compile", None)
        for at in range(3, len(y)):
            found = found.update({"y": y[at : at + 1]})
    expected = CHAIN.filter(y)
    np.testing.assert_allclose(found.filtered("z")["calm"], expected.probs[:, 0])
    assert found.log_evidence == pytest.approx(float(expected.log_likelihood))


def test_a_state_computed_in_the_carry_is_refused_with_a_remedy_that_works():
    y = np.random.default_rng(0).normal(2.0 * (np.arange(120) // 30 % 2), 0.3)

    def model(advance):
        def step(on, y):
            on = advance(on)
            ppl.observe("y", dist.Normal(2.0 * on, 0.6), y)
            return on, None

        return lambda: ppl.scan("time", step, 0, y)

    def computed(on):
        return ppl.deterministic("on", jnp.where(ppl.sample("flip", dist.Bernoulli(0.03)), 1 - on, on))

    def sampled(on):
        return ppl.sample("on", dist.Bernoulli(jnp.where(on, 0.97, 0.03)))

    with pytest.raises(ppl.TooLarge, match="sample the state itself") as refusal:
        ppl.infer(model(computed), engine=ppl.Exact())
    assert "ppl.deterministic" not in str(refusal.value)
    forward = np.array([1.0, 0])
    for seen in y:
        forward = forward @ [[0.97, 0.03], [0.03, 0.97]] * stats.norm.pdf(seen, [0, 2], 0.6)
    assert ppl.infer(model(sampled), engine=ppl.Exact()).log_evidence == pytest.approx(np.log(forward.sum()))
