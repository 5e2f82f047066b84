"""A repeated trace shares the work of the first, and a changed one never does."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ppl
from ppl import constraints, dist
from ppl.inference.mcmc.target import Target
from ppl.program import likeness, memory, read_program
from ppl.program.compilation import keep_code, release_code
from ppl.program.ir import Block

ROWS = 200  # enough to be folded
PRIOR_MEAN = 0.0


def read(model, **data):
    return read_program(partial(model, **data), data)


def is_shared(model):
    return read(model).nodes is read(model).nodes


def fitted_mean(model, data=None):
    """Laplace's method is exact for a Gaussian, and its evidence shows any change in the density."""
    posterior = ppl.infer(model, data, engine=ppl.Laplace(), seed=0)
    return pytest.approx(float(posterior.mean("mu")), abs=0.01)


def location(y, prior=0.0, scale=1.0):
    mu = ppl.sample("mu", dist.Normal(prior + PRIOR_MEAN, 0.1))
    with ppl.plate("row", len(y)):
        ppl.observe("y", dist.Normal(mu, scale), y)


def exact_mean(y, prior=0.0, scale=1.0):
    return (100 * prior + y.sum() / scale**2) / (100 + len(y) / scale**2)


@pytest.fixture
def y():
    return np.random.default_rng(0).normal(3, 1, ROWS)


def test_a_repeated_call_stages_nothing_and_gives_the_same_draws(y, monkeypatch):
    first = ppl.infer(location, {"y": y}, engine=ppl.SVI(), seed=0)
    monkeypatch.setattr(Target, "log_density", None)
    second = ppl.infer(location, {"y": y.copy()}, engine=ppl.SVI(), seed=0)
    np.testing.assert_array_equal(first.draws("mu"), second.draws("mu"))


def test_data_that_was_changed_in_place_gives_the_new_answer(y):
    assert exact_mean(y) == fitted_mean(location, {"y": y})
    y[7] += 90
    assert exact_mean(y) == fitted_mean(location, {"y": y})


def test_a_changed_closure_or_global_gives_the_new_answer(y, monkeypatch):
    settings = {"scale": 1.0}

    def model():
        location(y, scale=settings["scale"])

    assert exact_mean(y) == fitted_mean(model)
    y -= 1
    assert exact_mean(y) == fitted_mean(model)
    settings["scale"] = 2.0
    assert exact_mean(y, scale=2) == fitted_mean(model)
    monkeypatch.setitem(globals(), "PRIOR_MEAN", -4.0)
    assert exact_mean(y, -4, 2) == fitted_mean(model)


@pytest.mark.parametrize("wrap", [lambda law: law, lambda law: law.expand((1,)).to_event(1)])
def test_so_does_one_that_a_users_own_family_reads(wrap):
    class Shifted(dist.Normal):
        def log_prob(self, value):
            return super().log_prob(value - shift)

    for shift in (0.0, 5.0):
        target = Target(read(lambda: ppl.sample("x", wrap(Shifted(0.0, 1.0)))))
        assert target.log_density(np.ones(1)) == pytest.approx(dist.Normal(shift, 1).log_prob(1.0))


def test_its_quantiles_and_moments_follow_too():
    class Shifted(dist.Poisson):
        def log_prob(self, value):
            return super().log_prob(value - shift)

        def log_tails(self, value):
            return super().log_tails(value - shift)

    for shift in (0, 5):
        assert Shifted(3.0).icdf(0.5) == 3 + shift
        assert dist.Truncated(Shifted(3.0), high=60).mean == pytest.approx(3 + shift)


def test_and_so_do_the_runs_of_a_model_that_branches():
    class Coin(dist.Bernoulli):
        def log_prob(self, value):
            return dist.Bernoulli(chance).log_prob(value)

        def sample(self, key, sample_shape=()):
            return dist.Bernoulli(chance).sample(key, sample_shape)

    def model():
        if ppl.sample("first", Coin(0.5)):
            ppl.sample("second", dist.Bernoulli(0.5))

    for chance in (0.1, 0.9):
        assert ppl.infer(model, engine=ppl.Enumerate()).mean("first") == pytest.approx(chance)
        assert ppl.simulate(model, seed=0).mean("first") == pytest.approx(chance, abs=0.04)


def test_what_is_kept_does_not_follow_the_arrays_it_came_from(y):
    original = y.copy()
    read(location, y=y)
    y[:] = -5
    assert exact_mean(original) == fitted_mean(location, {"y": original})


@pytest.mark.parametrize("moves", [False, True])
def test_nor_do_the_bounds_of_a_support(moves):
    def model(high):
        low = ppl.sample("low", dist.Uniform(0, 1)) if moves else 0.0
        ppl.sample("x", dist.Uniform(low, high))

    def middle(high):
        target = Target(read(model, high=high))
        return target.sites(np.zeros((1, target.coordinates.dimension)))["x"][0]

    high, expected = np.array([2.0, 4.0]), np.array([1, 2]) + moves / 4
    np.testing.assert_allclose(middle(high), expected)
    high *= 10
    np.testing.assert_allclose(middle(np.array([2.0, 4.0])), expected)
    np.testing.assert_allclose(middle(high), np.array([10, 20]) + moves / 4)


def test_an_array_inside_a_jitted_function_is_read_each_time():
    table = np.arange(3.0)
    inner = jax.jit(lambda x: x * table)
    outer = jax.jit(lambda x: inner(x) + 1)

    def model():
        ppl.deterministic("d", outer(ppl.sample("x", dist.Normal(0, 1))))

    def at_one():
        program = read(model)
        return program.evaluate({"x": 1.0}, [program.nodes["d"].value])[0]

    at_one()
    table += 1
    remembered = at_one()
    memory.forget()
    np.testing.assert_array_equal(remembered, at_one())


def _site(name="x", law=dist.Normal, labels="ab", support=None, power=2, seen=None):
    with ppl.plate("p", list(labels)):
        x = ppl.sample(name, dist.Flat(support) if support else law(0.0, 1.0))
    ppl.observe("z", dist.Normal(jnp.sum(x**power), 1.0), seen)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {"name": "w"}),
        ({}, {"law": dist.Cauchy}),
        ({}, {"labels": "ac"}),
        ({"labels": (0, 1)}, {"labels": (False, True)}),
        ({"labels": range(300)}, {"labels": range(1, 301)}),
        ({}, {"power": 3}),
        ({}, {"seen": 0.0}),
        ({"seen": 0.0}, {"seen": -0.0}),
        ({"support": constraints.positive}, {"support": constraints.nonnegative}),
        ({"support": constraints.interval(0, 1)}, {"support": constraints.interval(0, 2)}),
    ],
)
def test_any_difference_parts_two_traces(one, other):
    assert is_shared(partial(_site, **one)) and is_shared(partial(_site, **other))
    assert read(_site, **one).nodes is not read(_site, **other).nodes


def test_what_cannot_be_compared_is_not_kept():
    class Own(dist.Normal):
        pass

    ruled = jax.custom_jvp(lambda x: x)
    ruled.defjvp(lambda primals, tangents: (primals[0], tangents[0]))

    def through(function):
        return lambda: ppl.factor("f", function(ppl.sample("x", dist.Normal(0, 1))))

    assert is_shared(through(jax.nn.softplus))
    assert not is_shared(lambda: ppl.sample("x", Own(0, 1)))
    assert not is_shared(through(ruled))
    assert not is_shared(through(lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct((), float), x)))


def test_a_fault_is_raised_every_time():
    for _ in range(2):
        with pytest.raises(ppl.ModelError, match="scale"):
            read(location, y=np.zeros(3), scale=-1.0)


def test_memory_is_bounded(y):
    assert not is_shared(partial(location, np.zeros(likeness.MOST_BYTES // 8 + 1)))
    program = read(location, y=y)
    block = weakref.ref(program.memory.block("own", partial(program.block, [], [])))
    del program
    for shift in range(memory.MOST_TRACES):
        gc.collect(0)
        assert block() is not None
        read(location, y=y + shift + 1)
    gc.collect()
    assert block() is None


def test_what_is_kept_holds_neither_the_model_nor_its_arguments(y):
    def model():
        location(own)

    own = y.copy()
    ppl.infer(model, engine=ppl.Laplace(), seed=0)
    references = weakref.ref(model), weakref.ref(own)
    model = own = None
    gc.collect()
    assert [each() for each in references] == [None, None]


def test_one_thread_may_release_code_while_another_keeps_some():
    blocks = [Block([], [], []) for _ in range(100_000)]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(list, map(keep_code, blocks))
        for _ in range(100):
            release_code()


def test_findings_are_not_sent_to_another_process(y):
    assert not pickle.loads(pickle.dumps(read(location, y=y).memory)).is_kept
