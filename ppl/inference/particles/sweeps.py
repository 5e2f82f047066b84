"""The compiled loops of a particle filter, each over one chunk of steps.

`function` is one particle's start or step.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.inference.particles import noise
from ppl.inference.particles.labels import Arrays, Draw, Step
from ppl.inference.particles.resampling import multinomial, systematic, take
from ppl.inference.particles.stepping import Start
from ppl.sequences.linalg import pick, put

_CHOOSING, _RETRACING = -1, -2  # purposes of noise. Those from 0 are the sites'


class Scheme(NamedTuple):
    """How ancestors are chosen and noise is spread."""

    size: int
    threshold: float  # resample below this share of effective particles
    state: tuple[int, ...] = ()  # the carries to sort by at every step, for noise on a lattice
    is_conditional: bool = False  # whether particle 0 follows a given path


class Particles(NamedTuple):
    carries: list[Any]
    weights: Any


class Chunk(NamedTuple):
    """Steps `first` and on. The arrays may be padded past `count`."""

    first: Any
    count: Any  # type: ignore[assignment]
    rows: list[Any]
    reference: Arrays


class History(NamedTuple):
    """A row for each step."""

    before: Particles
    ancestors: Any
    values: Arrays
    log_weights: Arrays  # what each site added
    weights: Any


def _stream(key: Array, position: Any) -> noise.Stream:
    return noise.branch((key[0], key[1]), position)


def _levels(stream: noise.Stream, purpose: int, shape: tuple[int, ...]) -> Array:
    return jax.random.uniform(noise.key_of(noise.for_purpose(stream, purpose)), shape)


def _draw(scheme: Scheme, stream: noise.Stream, index: Array, reference: Arrays) -> Draw:
    pinned = index == 0 if scheme.is_conditional else np.False_
    if not scheme.state:
        return Draw(noise.for_particle(stream, index), np.uint32(0), pinned, reference)
    return Draw(stream, index, pinned, reference)


def begin(
    function: Callable[..., Any],
    scheme: Scheme,
    key: Array,
    parameters: Arrays,
    reference: Arrays,
) -> Start:
    def one(index: Array) -> Start:
        return function(_draw(scheme, _stream(key, -1), index, reference), parameters)

    every = jax.vmap(one)(lax.iota(np.uint32, scheme.size))
    return one(jnp.uint32(0))._replace(carries=every.carries, values=every.values)


def advance(
    function: Callable[..., Any],
    scheme: Scheme,
    length: int,
    remembers: bool,
    key: Array,
    particles: Particles,
    shared: list[Any],
    chunk: Chunk,
) -> tuple[Particles, Array, History | None]:
    """Also each step's log mean weight and effective size. Weights that fail start again as even."""

    def step(particles: Particles, row: Array) -> tuple[Particles, Any]:
        rows, reference = jax.tree.map(lambda array: pick(array, row), (chunk.rows, chunk.reference))
        stream = _stream(key, chunk.first + row)
        ancestors, weights = _ancestors(scheme, particles, stream)

        def one(index: Array, carries: list[Any]) -> Step:
            return function(_draw(scheme, stream, index, reference), carries, rows, shared)

        carries = [take(carry, ancestors) for carry in particles.carries]
        moved = jax.vmap(one)(lax.iota(np.uint32, scheme.size), carries)
        gains = jnp.where(weights > 0, sum(moved.log_weights.values()), -jnp.inf)
        largest = gains.max()
        weights = weights * jnp.exp(gains - jnp.where(largest == -jnp.inf, 0, largest))
        total = weights.sum()
        weights = jnp.where(total > 0, weights * (1 / total), 1 / scheme.size)
        statistics = jnp.stack([largest + jnp.log(total), 1 / (weights @ weights)])
        history = History(particles, ancestors, moved.values, moved.log_weights, weights)
        return Particles(moved.carries, weights), (statistics, history if remembers else None)

    last, (statistics, history) = repeat(step, particles, chunk.count, length)
    return last, statistics, history


def _ancestors(scheme: Scheme, particles: Particles, stream: noise.Stream) -> tuple[Array, Array]:
    weights = particles.weights
    even = jnp.full_like(weights, 1 / scheme.size)
    if scheme.is_conditional:
        return multinomial(weights, _levels(stream, _CHOOSING, weights.shape)).at[0].set(0), even
    offset = _levels(stream, _CHOOSING, ())
    if scheme.state:
        carries = (particles.carries[place].reshape(scheme.size, -1).astype(float) for place in scheme.state)
        return systematic(weights, offset, [column for carry in carries for column in carry.T]), even
    return lax.cond(
        scheme.threshold * scheme.size * (weights @ weights) > 1,
        lambda: (systematic(weights, offset), even),
        lambda: (lax.iota(np.int32, scheme.size), weights),
    )


def retrace(
    function: Callable[..., Any],
    tries: int,
    key: Array,
    chosen: Array,
    shared: list[Any],
    chunk: Chunk,
    history: History,
) -> tuple[Array, Arrays]:
    """The particles from which the `chosen` ones came, and their paths from the last step to the first.

    Each path `tries` to swap its ancestor by Metropolis-Hastings (Bunch and Godsill 2013), so that paths do
    not merge. A swap is open only if the step would hand on the same carry, so the model need not be Markov.
    """

    def step(chosen: Array, back: Array) -> tuple[Array, Arrays]:
        row = chunk.count - 1 - back
        rows, past = jax.tree.map(lambda array: pick(array, row), (chunk.rows, history))
        values = {name: take(past.values[name], chosen) for name in chunk.reference}
        if not tries:
            return take(past.ancestors, chosen), values
        stream = _stream(key, chunk.first + row)
        levels = _levels(stream, _RETRACING, (2, tries, len(chosen)))
        others = multinomial(past.before.weights, levels[0])
        options = jnp.vstack([take(past.ancestors, chosen), others])

        def score(ancestor: Array, values: Arrays) -> Step:
            carries = [take(carry, ancestor) for carry in past.before.carries]
            return function(Draw(stream, np.uint32(0), np.True_, values), carries, rows, shared)

        scored = jax.vmap(jax.vmap(score), (0, None))(options, values)
        scores = scored.log_density
        for carry in scored.carries:
            scores = jnp.where((carry == carry[0]).reshape(*options.shape, -1).all(-1), scores, -jnp.inf)
        best, level = options[0], scores[0]
        for turn in range(1, tries + 1):
            swaps = levels[1, turn - 1] < jnp.exp(scores[turn] - level)
            best, level = jnp.where(swaps, options[turn], best), jnp.where(swaps, scores[turn], level)
        return best, values

    return repeat(step, chosen, chunk.count, len(history.ancestors))


def repeat(step: Callable[[Any, Array], tuple[Any, Any]], state: Any, count: Array, most: int) -> Any:
    """`lax.scan` over `count` steps, which need not be known when it is compiled."""
    step = jax.jit(step)  # so that it is traced once

    def turn(row: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        state, outputs = step(carry[0], row)
        return state, jax.tree.map(lambda rows, new: put(rows, row, new), carry[1], outputs)

    shapes = jax.eval_shape(step, state, count)[1]
    empty = jax.tree.map(lambda each: jnp.zeros((most, *each.shape), each.dtype), shapes)
    return lax.fori_loop(jnp.zeros_like(count), count, turn, (state, empty))
