"""One compiled chunk of transitions, which serves warm-up and sampling alike."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.core.runtime import ONE_KERNEL
from ppl.inference.mcmc import nuts
from ppl.inference.mcmc.metric import MOST_DIRECTIONS, Metric
from ppl.inference.mcmc.nuts import Move, Point
from ppl.program.compilation import compile_around, work
from ppl.program.ir import Block

Transition = Callable[..., tuple[Point, Move]]  # hashable, with the arguments of `nuts.transition`

_MOST_ROWS = 128
_MOST_CHUNK_ELEMENTS = 2**20
_MOST_DENSE_DIMENSION = 80
_GROUP = 8  # directions applied at a time
_ANYTHING_IS_BETTER = -1e30


class Averaging(NamedTuple):
    """The state of dual averaging (Hoffman and Gelman 2014). With a `target` of 0, the step stays fixed."""

    target: Any
    count: Any
    shortfall: Any
    log_step: Any
    mean_log_step: Any
    centre: Any

    @classmethod
    def start(cls, step: float, target: float = 0.0) -> "Averaging":
        return cls(target, 0.0, 0.0, np.log(step), np.log(step), np.log(step) + 1)

    def updated(self, acceptance: Array) -> "Averaging":
        count = self.count + 1
        shortfall = self.shortfall + (self.target - acceptance - self.shortfall) / (count + 10)
        root = jnp.sqrt(count)
        log_step = jnp.where(self.target > 0, self.centre - root * 20 * shortfall, self.log_step)
        mean = self.mean_log_step + (log_step - self.mean_log_step) / (root * jnp.sqrt(root))
        return Averaging(self.target, count, shortfall, log_step, mean, self.centre)


class Draws(NamedTuple):
    """Some transitions of one chain, a row for each."""

    position: np.ndarray
    gradient: np.ndarray
    log_density: np.ndarray
    acceptance: np.ndarray
    steps: np.ndarray
    diverged: np.ndarray
    energy: np.ndarray


class Kernel:
    """`block` maps a position, and any further `arguments`, to the log density and its gradient."""

    def __init__(self, block: Block, max_depth: int, transition: Transition = nuts.transition) -> None:
        position, *further = block.inputs
        self.arguments = tuple(np.zeros(value.shape) for value in further)
        self.dimension, self.dtype = position.size, position.dtype
        self.gradient_cost = work(block)
        self.rows = max(
            1, min(_MOST_ROWS, _MOST_CHUNK_ELEMENTS // self.dimension, 2**28 // self.gradient_cost)
        )
        self.max_depth = max_depth
        # An estimate, since a measured time would make the draws depend on the machine.
        self.seconds_per_step = 3e-7 + 1e-8 * self.dimension + 3e-10 * self.gradient_cost
        origin = np.zeros(self.dimension)
        example = self._arguments(
            Point(origin, 0.0, origin), Metric.diagonal(origin + 1), Averaging.start(1), 1, 1
        )
        noise = np.zeros((self.rows, self.dimension), self.dtype), np.zeros(self.rows, np.uint32)
        self.compiled = compile_around(
            block, _chunk, *example, *noise, static=(transition, max_depth), options=ONE_KERNEL
        )

    def run(
        self,
        point: Point,
        metric: Metric,
        averaging: Averaging,
        count: int,
        depth: int,
        generator: np.random.Generator,
    ) -> tuple[Draws, Averaging]:
        """Up to `rows` transitions from `point`."""
        momenta = np.zeros((self.rows, self.dimension), self.dtype)
        generator.standard_normal(dtype=self.dtype, out=momenta[:count])
        seeds = generator.integers(2**32, size=self.rows, dtype=np.uint32)
        tuned, rows = self.compiled(*self._arguments(point, metric, averaging, count, depth), momenta, seeds)
        z, gradient, statistics = np.split(
            np.asarray(rows)[:count], [self.dimension, 2 * self.dimension], axis=1
        )
        position = point.position + metric.displacement(z)
        return Draws(position, metric.restore_gradient(gradient), *statistics.T.copy()), Averaging(
            *np.asarray(tuned)
        )

    def evaluate(self, position: np.ndarray) -> Point | None:
        """The point, if its density and gradient are finite. A step of no length needs no other code."""
        start = Point(position, _ANYTHING_IS_BETTER, np.zeros_like(position))
        still = Averaging.start(1.0)._replace(log_step=-np.inf)
        draws, _ = self.run(
            start, Metric.diagonal(np.ones_like(position)), still, 1, 1, np.random.default_rng(0)
        )
        found = draws.log_density[0] > 0.5 * _ANYTHING_IS_BETTER
        return Point(position, draws.log_density[0], draws.gradient[0]) if found else None

    def _arguments(
        self, point: Point, metric: Metric, averaging: Averaging, count: int, depth: int
    ) -> tuple[Any, ...]:
        size, rank = self.dimension, len(metric.stretches)
        if size <= _MOST_DENSE_DIMENSION:
            shape: Any = metric.displacement(np.eye(size))
        else:
            directions, stretches = np.zeros((MOST_DIRECTIONS, size)), np.zeros(MOST_DIRECTIONS)
            directions[:rank], stretches[:rank] = metric.directions, metric.stretches - 1
            shape = metric.scale, directions.reshape(-1, _GROUP, size), stretches.reshape(-1, _GROUP)
        start = (
            point.position,
            Point(np.zeros(size), point.log_density, metric.whiten_gradient(point.gradient)),
        )
        floats = jax.tree.map(
            lambda array: np.asarray(array, self.dtype), (self.arguments, start, shape, np.array(averaging))
        )
        return *floats, np.array([count, depth, -(-rank // _GROUP)], np.int32)


def _chunk(
    density: Callable[..., list[Array]],
    transition: Transition,
    levels: int,
    arguments: tuple[Array, ...],
    start: Any,
    shape: Any,
    averaging: Array,
    counts: Array,
    momenta: Array,
    seeds: Array,
) -> tuple[Array, Array]:
    """Small arrays are unpacked inside the loop, where that costs no kernels of their own."""
    origin, first = start

    def evaluate(z: Array) -> Point:
        if isinstance(shape, tuple):
            scale, stretch = shape[0], partial(_stretched, shape[1], shape[2], counts[2])
            log_density, gradient = density(origin + scale * stretch(z), *arguments)
            return Point(z, log_density, stretch(scale * gradient))
        log_density, gradient = density(origin + z @ shape, *arguments)
        return Point(z, log_density, shape @ gradient)

    def advance(state: tuple[Any, Point, Array, Array]) -> tuple[Any, Point, Array, Array]:
        row, point, averaging, rows = state
        tuning = Averaging(*averaging)
        step = jnp.exp(tuning.log_step)
        point, move = transition(evaluate, point, momenta[row], step, seeds[row], counts[1], levels)
        record = jnp.concatenate(
            [point.position, point.gradient, jnp.array([point.log_density, *move], float)]
        )
        return row + 1, point, jnp.stack(tuning.updated(move.acceptance)), rows.at[row].set(record)

    rows = jnp.zeros((len(momenta), 2 * origin.size + 1 + len(Move._fields)))
    return lax.while_loop(
        lambda state: state[0] < counts[0], advance, (np.uint32(0), first, averaging, rows)
    )[2:]


def _stretched(directions: Array, excess: Array, groups: Array, vector: Array) -> Array:
    def add(group: Array, result: Array) -> Array:
        return result + (excess[group] * (directions[group] @ vector)) @ directions[group]

    return lax.fori_loop(0, groups, add, vector)
