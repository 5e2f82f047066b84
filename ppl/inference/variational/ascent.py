"""Stochastic gradient ascent in compiled chunks, with averaged iterates and a test of convergence."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from ppl.core.errors import ModelError
from ppl.core.runtime import ONE_KERNEL, WHOLE_SUMS
from ppl.inference.checkpoints import Slot, require_same
from ppl.inference.checkpoints.fingerprints import block_description
from ppl.inference.parameters import Parameters
from ppl.inference.runner import Runner
from ppl.inference.variational.engine import SVI
from ppl.program.compilation import compile_around, work
from ppl.program.evaluation import stage
from ppl.program.plain import plain_forms

Arrays = Mapping[str, Any]
Noise = Callable[[int], Sequence[np.ndarray]]  # the random inputs of that many steps

_ADAM = optax.scale_by_adam(b2=0.99)  # a short memory, since gradients shrink quickly
_MOST_ROWS = 256
_MOST_CHUNK_ELEMENTS = 2**20
_MOST_CHUNK_WORK = 2**28
_SMALL_WORK = 2**17  # of a step, below which calling libraries costs more than it saves
_WORTH_A_THREAD = 2**22
_STEP_RANGE = 3000, 300_000
_MOST_WORK = 2**35
_PARTICLE_WORK = 2**13
_FIRST_WINDOW = 100
_CALM_WINDOWS = 2
_BLOCKS = 8  # of a comparison, whose means give its standard error


class Objective(NamedTuple):
    """`estimate(arrays, *noise)` is unbiased for the ELBO, and so is its gradient for the ELBO's."""

    estimate: Callable[..., Array]
    start: Arrays
    step_sizes: Mapping[str, float]  # that suit Adam at first
    noise: Callable[[np.random.Generator], Noise]
    epoch: int  # steps in which the minibatches cover the data
    dimension: int  # of the latent sites, which says what rise is negligible
    cost: int  # roughly, of one estimate


class State(NamedTuple):
    position: Any  # all the arrays, as one vector
    optimizer: Any
    total: Any  # of the positions in this window


class Progress(NamedTuple):
    """All that one window of steps hands to the next."""

    state: State
    average: np.ndarray
    sizes: np.ndarray  # of each coordinate's steps
    boost: np.ndarray
    window: float
    steps: int = 0
    calm: int = 0  # windows in a row that changed the ELBO negligibly
    is_rising: bool = True
    history: tuple[float, ...] = ()  # each window's mean estimate of the ELBO


class Ascent(NamedTuple):
    arrays: Arrays
    steps: int
    converged: bool
    history: tuple[float, ...]


def param_step_sizes(parameters: Parameters) -> dict[str, float]:
    """Short steps for a network's weights, which come as a pytree or a matrix, and long ones for the rest."""
    return {
        name: 0.1 if name in parameters.sites and start.ndim < 2 else 0.08 / math.sqrt(max((1, *start.shape)))
        for name, start in parameters.starts.items()
    }


def default_particles(cost: int, least: int) -> int:
    """Draws cost little beside a step's fixed work if the density, of this cost, is small."""
    return max(least, 2 * min(_PARTICLE_WORK // (2 * cost + 1), 4))


def paired_normals(generator: np.random.Generator, steps: int, particles: int, size: int) -> np.ndarray:
    """Noise in opposite pairs. They share a minibatch, whose error then cancels from a scale's gradient."""
    z = generator.standard_normal((steps, -(-particles // 2), size), jnp.result_type(float))
    return np.concatenate([z, -z[:, : particles // 2]], 1)


class _Stepper:
    """The compiled steps. Their length is an argument, so steps of no length serve to measure the ELBO."""

    def __init__(self, objective: Objective, optimizer: Any, runner: Runner) -> None:
        self.objective, self.optimizer, self.runner = objective, optimizer, runner
        position = self.packed(objective.start, np).astype(jnp.result_type(float))
        if optimizer is None:
            moments = jax.eval_shape(_ADAM.init, position)
            fresh = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), moments)
        else:
            fresh = jax.tree.map(np.asarray, optimizer.init(self.unpacked(position)))
        self.start = State(position, fresh, np.zeros_like(position))
        leaves = jax.tree.leaves(self.start)
        self.layout: Any = jax.tree.structure(self.start)
        example = [rows[0] for rows in objective.noise(np.random.default_rng(0))(1)]
        with plain_forms(is_plain := objective.cost < _SMALL_WORK):
            block = stage(self._step, *leaves, position, *example).block
        require_same("guide or optimizer", lambda: (block_description(block), position))
        self.cost, self.slot = work(block), Slot("steps")
        most = _MOST_CHUNK_ELEMENTS // (1 + sum(row.size for row in example))
        self.rows = max(1, min(_MOST_ROWS, most, _MOST_CHUNK_WORK // self.cost))
        self.padding = [np.zeros((self.rows, *row.shape), row.dtype) for row in example]
        options = WHOLE_SUMS if self.cost < _WORTH_A_THREAD else None  # threads can share a tree of sums
        options = ONE_KERNEL if is_plain and self.cost < _SMALL_WORK else options
        with plain_forms(is_plain):
            self.compiled = compile_around(
                block, _chunk, leaves, position, np.uint32(0), self.padding, options=options
            )

    def packed(self, arrays: Arrays, xp: Any = jnp) -> Any:
        return xp.concatenate([xp.ravel(arrays[name]) for name in self.objective.start])

    def unpacked(self, vector: Any) -> dict[str, Any]:
        arrays, start = {}, 0
        for name, like in self.objective.start.items():
            arrays[name] = vector[start : (start := start + np.size(like))].reshape(np.shape(like))
        return arrays

    def run(
        self, state: State, sizes: np.ndarray, count: int, noise: Noise, first: int | None = None
    ) -> tuple[State, np.ndarray]:
        """The state after `count` steps, and the estimate of the ELBO before each.

        Given the number of the `first`, the steps are kept in any checkpoint.
        """
        leaves, elbos = jax.tree.leaves(state), list[Any]()
        if first is not None and (saved := self.slot.load(list[Any]()))[:1] == [first]:
            _, leaves, elbos = saved
        for chunk, done in enumerate(range(0, count, self.rows)):
            rows = min(self.rows, count - done)
            inputs = [
                np.concatenate([drawn, blank[rows:]], dtype=blank.dtype)
                for drawn, blank in zip(noise(rows), self.padding, strict=True)
            ]
            if chunk < len(elbos):  # it was run before, and only its noise had to be drawn again
                continue
            if elbos:
                elbos[-1] = np.asarray(elbos[-1])  # the noise was drawn while that chunk ran
            leaves, found = self.compiled(leaves, sizes.astype(leaves[0].dtype), np.uint32(rows), inputs)
            elbos.append(found)
            if first is not None:
                self.slot.save([first, leaves, elbos[:]])
            self.runner.advance(rows if sizes.any() else 0)
        return self.layout.unflatten(map(np.asarray, leaves)), np.concatenate(elbos)[:count]

    def measure(self, position: np.ndarray, count: int, seed: int) -> np.ndarray:
        noise = self.objective.noise(np.random.default_rng(seed))
        return self.run(self.start._replace(position=position), np.zeros(position.size), count, noise)[1]

    def _step(self, *inputs: Array) -> list[Array]:
        count = self.layout.num_leaves
        (position, before, total), (sizes, *noise) = self.layout.unflatten(inputs[:count]), inputs[count:]
        elbo, slopes = jax.value_and_grad(self.objective.estimate)(self.unpacked(position), *noise)
        slope = self.packed(slopes)
        is_finite = jnp.isfinite(elbo + slope @ slope)
        slope = jnp.where(is_finite, slope, 0)
        if self.optimizer is None:
            move, after = _ADAM.update(slope, before)
        else:
            moves, after = self.optimizer.update(self.unpacked(-slope), before, self.unpacked(position))
            move = self.packed(moves)
        position = position + sizes * move
        return [
            *jax.tree.leaves(State(position, after, total + position)),
            jnp.where(is_finite, elbo, jnp.nan),
        ]


def _chunk(step: Callable[..., list[Array]], leaves: Any, sizes: Array, count: Array, noise: Any) -> Any:
    def advance(row: Array, carry: Any) -> Any:
        *leaves, elbo = step(*carry[0], sizes, *(rows[row] for rows in noise))
        return leaves, carry[1].at[row].set(elbo)

    return lax.fori_loop(np.uint32(0), count, advance, (leaves, jnp.zeros(len(noise[0]))))


def ascend(objective: Objective, settings: SVI, generator: np.random.Generator, runner: Runner) -> Ascent:
    """Step in windows. When a window's average is no better than the last one's, shorten the steps."""
    stepper, seed = _Stepper(objective, settings.optimizer, runner), int(generator.integers(2**63))
    most = settings.steps or int(np.clip(_MOST_WORK // stepper.cost, *_STEP_RANGE))
    is_prescribed = settings.optimizer is not None and settings.steps is not None
    sizes = ones = np.ones(stepper.start.position.size)
    if settings.optimizer is None:
        first = {
            name: np.full(np.shape(like), objective.step_sizes[name])
            for name, like in objective.start.items()
        }
        sizes = stepper.packed(first, np)
    window = most / 8 if is_prescribed else min(_FIRST_WINDOW, most / 4)
    slot, progress = Slot("windows"), Progress(stepper.start, stepper.start.position, sizes, ones, window)
    if saved := slot.load(list[Any]()):
        progress = Progress(stepper.layout.unflatten(saved[0]), *saved[1:])
    runner.begin("optimising", settings.steps)
    while progress.steps < most and (progress.calm < _CALM_WINDOWS or is_prescribed):
        after = _window(stepper, progress, most, seed, is_prescribed)
        progress = after._replace(sizes=sizes, window=window) if is_prescribed else after
        slot.save([jax.tree.leaves(progress.state), *progress[1:]])
    converged = progress.calm >= _CALM_WINDOWS or (settings.steps is not None and not progress.is_rising)
    return Ascent(stepper.unpacked(progress.average), progress.steps, converged, progress.history)


def _window(stepper: _Stepper, before: Progress, most_steps: int, seed: int, is_prescribed: bool) -> Progress:
    state, _, sizes, boost, window, steps, calm, was_rising, history = before
    generator, is_ours = np.random.default_rng([seed, steps]), stepper.optimizer is None
    count = math.ceil(window) if most_steps - steps > 1.5 * window + 1 else most_steps - steps
    # Our Adam starts afresh, since it would long remember the huge gradients of a poor start.
    state = State(state.position, (stepper.start if is_ours else state).optimizer, stepper.start.total)
    state, elbos = stepper.run(state, sizes * boost, count, stepper.objective.noise(generator), steps)
    if np.isnan(elbos).all():
        raise ModelError(
            f"The ELBO or its gradient is not finite at any of the steps {steps + 1} to {steps + count}. "
            "Check that the guide draws only values that the model allows and that each param has the "
            "constraint it needs, or take shorter steps."
        )
    average, tolerance = state.total / count, 0.002 + 0.0005 * stepper.objective.dimension
    # The steps' own estimates cost nothing, and are precise enough while there is much to gain.
    rise, error = _trend(elbos)
    is_evident = was_rising and rise > tolerance + 4 * error
    if steps + count == most_steps or not (is_evident or is_prescribed):
        rise, error = _compare(stepper, before.average, average, count, int(generator.integers(2**63)))
    if not (is_rising := rise > tolerance + 2 * error):
        sizes, window = 0.45 * sizes, 1.5 * window
    elif is_ours:  # what moved one way throughout has far to go
        is_far = np.abs(state.position - before.state.position) > 0.5 * count * sizes * boost
        boost, window = np.where(is_far, 3 * boost, np.maximum(boost / 2, 1)), 1.1 * window
    calm = calm + 1 if abs(rise) + error < tolerance else 0
    history = (*history, float(np.nanmean(elbos)))
    return Progress(state, average, sizes, boost, window, steps + count, calm, is_rising, history)


def _trend(elbos: np.ndarray) -> tuple[float, float]:
    """The rise from the first half of some estimates to the second, and its standard error."""
    if len(elbos) < _BLOCKS:
        return 0.0, np.inf
    halves = np.array([block.mean() for block in np.array_split(elbos, _BLOCKS)]).reshape(2, -1)
    return float(np.diff(halves.mean(1))[0]), math.sqrt(halves.var(1, ddof=1).sum() / halves.shape[1])


def _compare(
    stepper: _Stepper, old: np.ndarray, new: np.ndarray, steps: int, seed: int
) -> tuple[float, float]:
    """The ELBO's rise and its standard error. Both positions meet the same noise, so most of it cancels."""
    epoch = stepper.objective.epoch if 2 * _BLOCKS * stepper.objective.epoch <= steps else 1
    count = _BLOCKS * epoch * max(2 // epoch, 1, steps // (8 * _BLOCKS * epoch))
    each: Any = stepper.runner.map if count * stepper.cost > _WORTH_A_THREAD else map
    after, before = each(lambda position: stepper.measure(position, count, seed), (new, old))
    means = np.nan_to_num(after - before).reshape(_BLOCKS, -1).mean(1)
    return float(means.mean()), float(means.std(ddof=1)) / math.sqrt(_BLOCKS)
