"""A log density and its gradient at many points, by one compiled loop that serves every search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.core.runtime import ONE_KERNEL
from ppl.inference.mcmc.starting import Evaluate
from ppl.inference.runner import Runner
from ppl.program.compilation import compile_around, work
from ppl.program.ir import Block

_MOST_ROWS = 512
_MOST_CHUNK_ELEMENTS = 2**16
_MOST_CHUNK_WORK = 2**27
_WORTH_A_THREAD = 2**20  # the work of one chunk
_STEEPEST = 1e100  # a gradient beyond this would overflow when it is squared
_ROWS_TO_A_BATCH = 32


class Density(Protocol):
    """What the searches need. A point at which anything is not finite has a log density of minus infinity."""

    @property
    def cost(self) -> int:
        """Of one point, in elements computed."""

    def fixed(self, generator: np.random.Generator) -> Evaluate:
        """One function of the points, which is cheap and may be rough."""

    def local(self, generator: np.random.Generator) -> Evaluate:
        """One function of a cloud of points, which is accurate near the cloud's centre."""


class Compiled:
    """`block` maps a position, and any minibatches' indices, to the log density and its gradient."""

    def __init__(self, block: Block, runner: Runner) -> None:
        position, *batches = block.inputs
        self.runner, self.cost, self.dtype = runner, work(block), position.dtype
        self.rows = max(
            1, min(_MOST_ROWS, _MOST_CHUNK_ELEMENTS // position.size, _MOST_CHUNK_WORK // self.cost)
        )
        examples = [np.zeros(value.shape, value.dtype) for value in batches]
        points = np.zeros((self.rows, position.size), self.dtype)
        self.run = compile_around(block, _each_row, points, np.uint32(0), *examples, options=ONE_KERNEL)

    def __call__(self, points: np.ndarray, *indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shared = min(self.rows, -(-len(points) // 2))
        is_heavy = shared * self.cost > _WORTH_A_THREAD
        size = shared if is_heavy else self.rows

        def chunk(start: int) -> np.ndarray:
            rows = points[start : start + size]
            padded = np.zeros((self.rows, rows.shape[1]), self.dtype)
            padded[: len(rows)] = rows
            self.runner.advance(0)
            return np.asarray(self.run(padded, np.uint32(len(rows)), *indices))[: len(rows)]

        starts = range(0, len(points), size)
        parts = self.runner.map(chunk, starts) if is_heavy else [chunk(start) for start in starts]
        results = np.concatenate(parts, dtype=float)
        if not np.abs(results).max() < _STEEPEST:
            results[~(np.abs(results).max(1) < _STEEPEST)] = [-np.inf] + [0] * points.shape[1]
        return results[:, 0], results[:, 1:]


def _each_row(density: Callable[..., list[Array]], points: Array, count: Array, *indices: Array) -> Array:
    def fill(row: Array, results: Array) -> Array:
        height, gradient = density(points[row], *indices)
        return results.at[row].set(jnp.concatenate([height[None], gradient]))

    return lax.fori_loop(np.uint32(0), count, fill, jnp.zeros((len(points), 1 + points.shape[1])))


@dataclass(frozen=True)
class Pinned:
    """A density as a function of the coordinates `moving`. The others stay as in `anchor`."""

    compiled: Compiled
    anchor: np.ndarray
    moving: np.ndarray

    @property
    def cost(self) -> int:
        return self.compiled.cost

    def __call__(self, points: np.ndarray, *indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        heights, gradients = self.compiled(self.filled(points), *indices)
        return heights, gradients if gradients.shape == points.shape else gradients[:, self.moving]

    def filled(self, points: np.ndarray) -> np.ndarray:
        if points.shape[1] == len(self.anchor):
            return points
        rows = np.tile(self.anchor, (len(points), 1))
        rows[:, self.moving] = points
        return rows

    def fixed(self, generator: np.random.Generator) -> Evaluate:
        return self

    local = fixed


@dataclass(frozen=True)
class Subsampled:
    """A density from minibatches, which `choose` picks.

    Their noise would swamp a sharp posterior. So near a centre they give only the curvature, and the height
    and slope come from one pass over all the data.
    """

    whole: Pinned
    batched: Pinned
    choose: Callable[[np.random.Generator], Sequence[Any]]

    @property
    def cost(self) -> int:
        return self.batched.cost

    def fixed(self, generator: np.random.Generator) -> Evaluate:
        indices = self.choose(generator)
        return lambda points: self.batched(points, *indices)

    def local(self, generator: np.random.Generator) -> Evaluate:
        seed = generator.integers(2**63)

        def evaluate(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            stream, centre = np.random.default_rng(seed), points.mean(0, keepdims=True)
            height, slope = self.whole(centre)
            heights, gradients = [], []
            for start in range(0, len(points), _ROWS_TO_A_BATCH):
                group = points[start : start + _ROWS_TO_A_BATCH]
                rough, slopes = self.batched(np.vstack([centre, group]), *self.choose(stream))
                error = slopes[0] - slope[0]
                heights.append(rough[1:] - (rough[0] - height) - (group - centre) @ error)
                gradients.append(slopes[1:] - error)
            return np.nan_to_num(np.concatenate(heights), nan=-np.inf, neginf=-np.inf), np.vstack(gradients)

        return evaluate
