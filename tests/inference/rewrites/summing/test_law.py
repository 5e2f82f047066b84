"""The summed density is the old one added over every case, and recovery is the exact conditional."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ppl
from ppl import dist, handlers
from ppl.inference.rewrites.summing import steps, sum_out
from ppl.program import read_program

NAN = np.nan


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def bit(name, logits):
    return ppl.sample(name, dist.Bernoulli(logits=logits))


def see(name, mean, seed=0):
    ppl.observe(name, dist.Normal(mean, 1.0), noise(seed, *jnp.shape(mean)))


def scalars(w):
    a = bit("a", w)
    b = ppl.sample("b", dist.Categorical(logits=w * a * np.arange(3)))
    c = ppl.sample("c", dist.DiscreteUniform(-1, 2))
    see("y", a * c + w * b)


def mixture_with_a_shared_parent(w):
    s = bit("s", 0.3)
    with ppl.plate("row", 4):
        z = ppl.sample("z", dist.Categorical(logits=(w + s) * np.arange(3)))
        see("y", (w * jnp.arange(3))[z] - s)


def nested_plates(w):
    with ppl.plate("group", 2):
        g = bit("g", w)
        with ppl.plate("row", 3):
            see("y", w * bit("z", g - w) + g)


def rows_that_index_groups(w):
    with ppl.plate("group", 4):
        g = bit("g", w)
    with ppl.plate("row", 5):
        see("y", w * bit("z", g[np.array([2, 0, 0, 2, 3])] * 2.0))


def crossed_groups(w):
    with ppl.plate("left", 3):
        a = bit("a", w)
    with ppl.plate("right", 3):
        b = ppl.sample("b", dist.Categorical(np.array([0.2, 0.3, 0.5])))
    see("y", w * a[np.array([0, 1, 2, 0, 1])] * b[np.array([0, 1, 1, 2, 2])])


def chain_with_zeros_and_gaps(w):
    stay = jax.nn.sigmoid(w)
    moves = jnp.array([[stay, 1 - stay, 0], [0, stay, 1 - stay], [0, 0, 1]])

    def step(before, y):
        z = ppl.sample("z", dist.Categorical(moves[before]))
        ppl.observe("y", dist.Normal(w * z, 1), y)
        return z, None

    ppl.scan("time", step, 0, np.array([0.1, NAN, 1.0, 0.4, NAN]))


def two_state_variables_and_a_shared_parent(w):
    s = bit("s", w)

    def step(before, y):
        a = bit("a", w * before[0] - before[1] + s)
        b = ppl.sample("b", dist.Categorical(logits=(a - before[1] * w) * np.arange(3)))
        ppl.observe("y", dist.Normal(a + w * b, 1), y)
        return (a, b), None

    ppl.scan("time", step, (bit("first", 0.4), 0), noise(1, 3))


def second_order_chain(w):
    def step(before, y):
        z = bit("z", w * before[0] - 2.0 * before[1])
        ppl.observe("y", dist.Normal(z + before[0], 1), y)
        return (z, before[0]), None

    ppl.scan("time", step, (0, 1), noise(2, 7))


def plate_inside_a_scan(w):
    def step(before, y):
        regime = bit("regime", w * before)
        with ppl.plate("unit", 2):
            ppl.observe("y", dist.Normal(w * bit("z", regime - 0.5), 1), y)
        return regime, None

    ppl.scan("time", step, 1, noise(3, 3, 2))


def plate_around_a_scan(w):
    def step(before, y):
        z = bit("z", w * before + kind)
        ppl.observe("y", dist.Normal(z * w, 1), y)
        return z, None

    with ppl.plate("subject", 2):
        kind = bit("kind", -w)
        ppl.scan("time", step, np.zeros(2, int), noise(4, 3, 2))


def nested_scans(w):
    def inner(before, y):
        z = bit("z", w * before)
        ppl.observe("y", dist.Normal(z * w, 1), y)
        return z, None

    last, _ = ppl.scan("day", lambda before, y: ppl.scan("hour", inner, before, y), 0, noise(5, 2, 3))
    see("end", w * last)


def partly_seen_chain(w):
    def step(before, inputs):
        z = ppl.observe("z", dist.Bernoulli(logits=w * before - 0.3), inputs[0])
        ppl.observe("y", dist.Normal(z * w, 1), inputs[1])
        return z, None

    ppl.scan("time", step, 0, (np.array([NAN, NAN, 1, NAN, 0, 1, NAN, NAN]), noise(6, 8)))


def missing_covariates(w):
    seen = np.array([[1, NAN, 0], [NAN, NAN, NAN], [0, 0, 1], [NAN, 1, NAN]])
    x = ppl.observe("x", dist.Bernoulli(logits=w), seen)
    see("y", x @ (w * np.array([1.0, -2.0, 0.5])))


def a_total_of_all_elements(w):
    with ppl.plate("row", 5):
        z = bit("z", w * np.arange(5))
    see("y", w * z.sum())


def a_grid_with_one_factor(w):
    z = bit("z", noise(7, 3, 3))
    ppl.factor("agree", w * ((z[1:] == z[:-1]).sum() - (z[:, 1:] != z[:, :-1]).sum()) + w)


def a_ring(w):
    z = bit("z", noise(8, 9))
    see("y", w * z * jnp.roll(z, 1))


def weighted_sites(w):
    with ppl.plate("row", 3):
        with handlers.mask(np.array([True, False, True])):
            z = ppl.sample("z", dist.Binomial(np.array([1, 2, 3]), jax.nn.sigmoid(w)))
        with handlers.scale(2.5), handlers.mask(np.array([False, True, True])):
            see("y", w * z)


def a_range_that_depends_on_a_site(w):
    with ppl.plate("pond", 2):
        n = ppl.sample("n", dist.DiscreteUniform(1, 3))
        see("y", ppl.sample("k", dist.Binomial(n, jax.nn.sigmoid(w))) * 1.0)


def a_logarithm_of_zero(w):
    z = ppl.sample("z", dist.DiscreteUniform(0, 2))
    ppl.factor("weight", jnp.log(z * w**2))


def a_vector_site(w):
    z = ppl.sample("z", dist.Bernoulli(logits=w * np.arange(4)).to_event(1))
    see("y", w * z)


def random_pairs(seed):
    generator = np.random.default_rng(seed)

    def model(w):
        a = bit("a", noise(seed, 5))
        b = ppl.sample("b", dist.Categorical(logits=noise(seed, 3, 3)))
        for number, (left, right) in enumerate([(a, a), (a, b), (b, b)]):
            one, other = (side[np.random.default_rng([seed, number, i]).integers(len(side), size=count)]
                          for i, side in enumerate((left, right)))  # fmt: skip
            see(f"y{number}", w * one * other - one, seed)

    count = generator.integers(2, 8)
    model.__name__ = f"random_pairs_{seed}"
    return model


MODELS = [
    scalars,
    mixture_with_a_shared_parent,
    nested_plates,
    rows_that_index_groups,
    crossed_groups,
    chain_with_zeros_and_gaps,
    two_state_variables_and_a_shared_parent,
    second_order_chain,
    plate_inside_a_scan,
    plate_around_a_scan,
    nested_scans,
    partly_seen_chain,
    missing_covariates,
    a_total_of_all_elements,
    a_grid_with_one_factor,
    a_ring,
    weighted_sites,
    a_range_that_depends_on_a_site,
    a_logarithm_of_zero,
    a_vector_site,
    *map(random_pairs, range(2)),
]
RANGES = {"c": range(-1, 3), "n": range(1, 4), "k": range(4)}
QUICK = {"xla_backend_optimization_level": 0}


def every_case(node):
    """All the values of a site, found without the code under test."""
    unseen = np.ones(node.shape, bool) if node.missing is None else node.missing
    if node.name in RANGES:
        ranges = [RANGES[node.name]] * unseen.sum()
    else:
        ranges = [range(high + 1) for high in np.broadcast_to(node.law.fixed.bounds[1], node.shape)[unseen]]
    cases = np.array(list(itertools.product(*ranges)))
    values = np.tile(node.known_value.ravel(), (len(cases), 1))
    values[:, unseen.ravel()] = cases
    return values.reshape(-1, *node.shape)


@pytest.mark.parametrize("body", MODELS, ids=lambda body: body.__name__)
def test_density_gradient_and_draws_match_brute_force(body, monkeypatch):
    if body is chain_with_zeros_and_gaps:  # this one takes the kernels meant for long chains
        monkeypatch.setattr(steps, "_LONG", 0)
    program = read_program(lambda: body(ppl.sample("w", dist.Normal(0, 1))), {})
    (removal,) = sum_out(program, program.relevant)
    each = [every_case(program.nodes[name]) for name in removal.removed]
    grid = np.indices([len(values) for values in each]).reshape(len(each), -1)
    cases = {name: values[rows] for name, values, rows in zip(removal.removed, each, grid, strict=True)}
    count = 5000

    def log_joint(w):
        terms = jax.vmap(lambda case: program.log_terms({"w": w, **case}, removal.absorbed))(cases)
        return sum(term.reshape(len(term), -1).sum(1) for term in terms.values())

    def both(w):
        keys = jax.random.split(jax.random.key(0), count)
        draws = jax.vmap(lambda key: removal.recover({"w": w}, key))(keys)
        summed = jax.value_and_grad(lambda w: removal.log_marginal({"w": w}))(w)
        return jax.vmap(log_joint)(w + np.array([-1e-5, 0, 1e-5])), summed, draws

    joints, (value, slope), draws = jax.jit(both, compiler_options=QUICK)(0.7)
    below, total, above = np.logaddexp.reduce(np.asarray(joints), axis=1)
    assert value == pytest.approx(total, abs=1e-10)
    assert slope == pytest.approx((above - below) / 2e-5, abs=1e-6)

    def flat(sites):
        return np.hstack([np.reshape(sites[name], (len(sites[name]), -1)) for name in removal.removed])

    probs, position = np.exp(joints[1] - total), {row.tobytes(): i for i, row in enumerate(flat(cases))}
    seen = np.bincount([position[row.tobytes()] for row in flat(draws)], minlength=len(probs))
    assert not seen[probs == 0].any()
    common = probs * count >= 10
    expected = np.append(probs[common], probs[~common].sum()) * count
    squares = (np.append(seen[common], seen[~common].sum()) - expected) ** 2 / np.maximum(expected, 1)
    assert squares.sum() < len(expected) + 5 * np.sqrt(2 * len(expected))
