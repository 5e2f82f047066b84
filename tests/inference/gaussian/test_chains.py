import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ppl
from ppl import dist
from ppl.inference.problem import Problem
from ppl.inference.rewrites.gaussian import integrate_chains, integrate_static
from ppl.program.compilation import run_batched
from ppl.program.evaluation import stage

pytestmark = pytest.mark.usefixtures("quick_compiles")

NAN = np.nan
Y = np.array([0.3, 1.2, NAN, 2.5, 1.9])
PAIRS = np.array([[0.1, 1.0], [NAN, 0.4], [NAN, NAN], [1.5, -0.3]])
SERIES = np.random.default_rng(0).normal(size=(3, 5))
NOISE = np.array([[1.0, 0.4], [0.4, 0.5]])


def local_level(y):
    def step(level, y):
        level = ppl.sample("level", dist.Normal(level, 0.7))
        ppl.observe("y", dist.Normal(level, 1.3), y)
        return level, None

    ppl.scan("time", step, ppl.sample("start", dist.Normal(1, 2)), y)


def observed_before_moving(y):
    def step(level, y):
        ppl.observe("y", dist.Normal(2 * level, 1), y)
        return ppl.sample("level", dist.Normal(0.5 * level + 1, 1)), None

    last, _ = ppl.scan("time", step, ppl.sample("start", dist.Normal(0, 1)), y)
    ppl.sample("next", dist.Normal(last, 2))


def with_controls(y):
    drift = ppl.sample("drift", dist.Normal(0, 0.5))

    def step(carry, row):
        (position, velocity, count), (y, push) = carry, row
        velocity = ppl.sample("velocity", dist.Normal(velocity + push + 2 * drift, 0.3 + push**2))
        position = ppl.deterministic("position", position + velocity * count)
        ppl.observe("y", dist.Normal(position, 1), y)
        return (position, velocity, count + 1), None

    ppl.scan("time", step, (0.0, 1.0, 1), (y, np.linspace(-1, 1, len(y))))


def second_order_with_gaps(y):
    def step(past, y):
        return (ppl.observe("y", dist.Normal(0.6 * past[0] - 0.3 * past[1], 1), y), past[0]), None

    ppl.scan("time", step, (0.0, 0.0), y)


def vectors(y):
    def step(state, row):
        y, angle = row
        turn = jnp.array([[jnp.cos(angle), -jnp.sin(angle)], [jnp.sin(angle), jnp.cos(angle)]])
        state = ppl.sample("state", dist.MultivariateNormal(turn @ state, NOISE))
        ppl.observe("y", dist.MultivariateNormal(state * np.array([1, -2]), precision_matrix=NOISE), y)
        return state, None

    first = ppl.sample("start", dist.Normal(0, 1).expand([2]).to_event(1))
    ppl.scan("time", step, first, (y, np.arange(len(y)) / 3))


def independent_series(y):
    sensors = ppl.plate("sensor", y.shape[1])

    def step(level, y):
        with sensors:
            level = level * np.linspace(0.5, 1, len(y)) + 0.5 * ppl.sample("shock", dist.Normal(0, 1))
            ppl.observe("y", dist.Normal(level, 1), y)
        return level, None

    with sensors:
        first = ppl.sample("start", dist.Normal(0, 1))
    ppl.scan("time", step, first, y)


def coupled_series(y):
    def step(level, y):
        with ppl.plate("sensor", len(y)):
            level = ppl.sample("level", dist.Normal(jnp.roll(level, 1), 1))
            ppl.observe("y", dist.Normal(level, 1), y)
        return level, None

    ppl.scan("time", step, jnp.zeros(y.shape[1]), y)


def observed_afterwards(y):
    def step(level, _):
        level = ppl.sample("level", dist.Normal(level, 1))
        return level, level

    first = ppl.sample("start", dist.Normal(0, 1))
    _, levels = ppl.scan("time", step, first, length=len(y) - 1)
    ppl.observe("y", dist.Normal(jnp.concatenate([first[None], levels]), 0.5), y)


CHAINS = [
    (local_level, Y[:1]),
    (observed_before_moving, Y),
    (with_controls, Y),
    (second_order_with_gaps, Y),
    (vectors, PAIRS),
    (independent_series, SERIES),
    (coupled_series, SERIES),
    (observed_afterwards, Y),
]


def program_of(model, **data):
    return Problem(model, data, {}, {}).program


@pytest.mark.parametrize(("model", "y"), CHAINS, ids=lambda each: getattr(each, "__name__", ""))
def test_a_chain_has_the_moments_and_evidence_of_dense_algebra(model, y, dense):
    posterior = ppl.infer(model, {"y": y}, seed=0)
    assert "Kalman filter" in posterior.explain()
    assert "draws" not in posterior.explain()
    dense(model, {"y": y}, y=y).check(posterior)


@pytest.mark.parametrize(("model", "y"), [CHAINS[i] for i in (3, 5)])
def test_a_removal_gives_the_integral_and_recovers_what_it_removed(model, y, dense):
    program, expected = program_of(model, y=y), dense(model, {"y": y}, y=y)
    (removal,) = integrate_chains(program, program.relevant, keep=())
    keys = np.random.default_rng(0).integers(2**32, size=(2000, 2), dtype=np.uint32)
    staged = stage(
        lambda key: (removal.log_marginal({}), removal.recover({}, jax.random.wrap_key_data(key))), keys[0]
    )
    log_marginals, draws = staged.layout.unflatten(run_batched(staged.block, [keys], len(keys)))
    assert log_marginals[0] == pytest.approx(expected.log_evidence)
    expected.check_draws(draws)


def test_a_site_that_is_kept_is_taken_as_given(dense):
    program = program_of(with_controls, y=Y)
    (removal,) = integrate_chains(program, program.relevant)
    assert removal.removed == ("velocity",)
    expected = dense(ppl.do(with_controls, {"drift": 0.4}), {"y": Y}, y=Y).log_evidence
    assert jax.jit(removal.log_marginal)({"drift": 0.4}) == pytest.approx(expected)
    (static,) = integrate_static(program, program.relevant, keep=["drift"])
    assert jax.jit(static.log_marginal)({"drift": 0.4}) == pytest.approx(expected)


@pytest.mark.parametrize(
    "emission",
    [
        lambda level, sigma: dist.Normal(jnp.abs(level), sigma),
        lambda level, sigma: dist.Normal(0, sigma * jnp.exp(level)),
        lambda level, sigma: dist.StudentT(3, level, sigma),
        lambda level, sigma: dist.Normal(jnp.where(level > 0, level, 2 * level), sigma),
    ],
)
def test_nothing_is_removed_without_proof(emission):
    def model(y):
        sigma = ppl.sample("sigma", dist.HalfNormal(1))

        def step(level, y):
            level = ppl.sample("level", dist.Normal(level, 1))
            ppl.observe("y", emission(level, sigma), y)
            return level, None

        ppl.scan("time", step, 0.0, y)

    program = program_of(model, y=Y)
    assert integrate_chains(program, program.relevant) == []


def test_many_independent_series_are_filtered_one_by_one(dense):
    y = np.random.default_rng(1).normal(size=(4, 500))
    posterior = ppl.infer(independent_series, {"y": y})
    assert "one of 500 series" in posterior.explain()
    ends = dense(independent_series, {"y": y[:, [0, -1]]}, y=y[:, [0, -1]])
    np.testing.assert_allclose(posterior.mean("shock")[:, [0, -1]].ravel(), ends.mean("shock"))


def test_matrices_that_change_with_time():
    def model():
        def step(x, row):
            y, slope, variance, noise = row
            x = ppl.sample("x", dist.Normal(slope * x, jnp.sqrt(variance)))
            ppl.observe("y", dist.Normal(x, jnp.sqrt(noise)), y)
            return x, None

        ppl.scan("time", step, 0.0, ([1, 4, 2], [0, 2, -1], [1, 1, 4], [1, 2, 3]))

    posterior = ppl.infer(model)
    np.testing.assert_allclose(posterior.mean("x"), [71 / 82, 86 / 41, 10 / 41])
    np.testing.assert_allclose(posterior.sd("x") ** 2, [23 / 82, 42 / 41, 78 / 41])
    assert posterior.log_evidence == pytest.approx(-7.515053272)
    mode = posterior.mode()
    np.testing.assert_allclose(mode.values["x"], posterior.mean("x"))
    errors = np.array([71 / 82, 30 / 82, 96 / 41, 11 / 82, 78 / 41, 72 / 41])
    variances = np.array([1, 1, 4, 1, 2, 3])
    assert mode.log_prob == pytest.approx(-(errors**2 / variances + np.log(2 * np.pi * variances)).sum() / 2)


@pytest.mark.parametrize("prior", [dist.Flat(), dist.Normal(0, 1e7)], ids=["flat", "wide"])
def test_the_nile_has_its_reference_levels_and_likelihood(shared_data, prior):
    flow = np.loadtxt(shared_data / "tables" / "nile.csv", delimiter=",", skiprows=1)[:, 1]
    reference = json.loads((shared_data / "tables" / "nile.ref.json").read_text())["local_level_fixed"]

    def nile(flow):
        def step(level, flow):
            level = ppl.sample("level", dist.Normal(level, reference["level_variance"] ** 0.5))
            ppl.observe("flow", dist.Normal(level, reference["observation_variance"] ** 0.5), flow)
            return level, None

        ppl.scan("year", step, ppl.sample("start", prior), flow)

    posterior = ppl.infer(nile, {"flow": flow}, seed=0)
    np.testing.assert_allclose(posterior.mean("level"), reference["smoothed_mean"], rtol=1e-8)
    np.testing.assert_allclose(posterior.sd("level") ** 2, reference["smoothed_variance"], rtol=1e-8)
    filtered = posterior.filtered("level")
    assert filtered.mean[[0, -1]] == pytest.approx([flow[0], reference["last_filtered_mean"]])
    assert filtered.sd[-1] ** 2 == pytest.approx(reference["last_filtered_variance"])
    assert posterior.draws("start").std() == pytest.approx(posterior.sd("start"), rel=4 / 8000**0.5)
    if prior.is_proper:
        likelihood = posterior.log_evidence + np.log(2 * np.pi * 1e14) / 2
    else:
        with pytest.raises(ppl.ModelError, match="'start' is improper"):
            _ = posterior.log_evidence
        program = program_of(nile, flow=flow)
        likelihood = jax.jit(integrate_chains(program, program.relevant, keep=())[0].log_marginal)({})
    assert likelihood == pytest.approx(reference["log_likelihood_given_first"], abs=1e-6)


def test_a_flat_start_is_unknown_until_the_evidence_settles_it():
    def trend(y):
        def step(carry, y):
            slope = ppl.sample("slope", dist.Normal(carry[1], 0.1))
            level = ppl.sample("level", dist.Normal(carry[0] + slope, 0.1))
            ppl.observe("y", dist.Normal(level, 1), y)
            return (level, slope), None

        ppl.scan("time", step, tuple(ppl.sample("start", dist.Flat(shape=2))), y)

    posterior = ppl.infer(trend, {"y": [1.0, 3.0, 4.0]})
    level, slope = posterior.filtered("level"), posterior.filtered("slope")
    assert (level.mean[:2], level.sd[:2]) == (pytest.approx([1, 3]), pytest.approx([1, 1]))
    assert np.isnan(slope.mean[0]) and slope.sd[0] == np.inf and slope.mean[1] == pytest.approx(2)
    with pytest.raises(ppl.ModelError, match=r"improper.*'start'"):
        ppl.infer(trend, {"y": [1.0, NAN, NAN]})
