"""A stack of chains, and moving it in groups, on threads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ppl.inference.checkpoints import remember
from ppl.inference.mcmc.coordinates import Coordinates
from ppl.inference.mcmc.kernel import Averaging, Draws, Kernel
from ppl.inference.mcmc.metric import Metric
from ppl.inference.mcmc.nuts import Point
from ppl.inference.mcmc.skew import Skew
from ppl.inference.runner import Runner

_CHUNK_SECONDS = 0.25  # of estimated work, between chances to stop or to keep a checkpoint
_CALL_SECONDS = 1e-3  # of estimated work, below which chains had better share a call
_FEWEST_POOLED, _MOST_POOLED_ELEMENTS = 64, 2**22


@dataclass
class Chains:
    """Each array has a row for each chain. They have one `metric`, or a stack of their own."""

    points: Point
    metric: Metric
    step: np.ndarray
    generators: np.ndarray  # a group draws from that of its first chain
    pace: np.ndarray  # steps to a transition, of late
    steps_taken: np.ndarray
    skew: Skew | None = None  # the metric is of the coordinates that this bends, but the points are not
    curvature: float = 0.0  # that of `nuts.leapfrog`: 1 once the metric is known to fit
    depth: int | None = None  # the most doublings of a trajectory, if that is less than the kernel's

    @classmethod
    def start(
        cls, points: Point, metric: Metric, step: np.ndarray, generator: np.random.Generator
    ) -> "Chains":
        count = len(step)
        return cls(points, metric, step, np.array(generator.spawn(count)), np.ones(count), np.zeros(count))

    def __len__(self) -> int:
        return len(self.step)

    def __getitem__(self, rows: slice | np.ndarray) -> "Chains":
        """Some of the chains. Those of a slice share their arrays with these, so that both move."""
        metric = self.metric if self.metric.scale.ndim == 1 else Metric(*(each[rows] for each in self.metric))
        own = {name: getattr(self, name)[rows] for name in ("step", "generators", "pace", "steps_taken")}
        return replace(self, points=Point(*(each[rows] for each in self.points)), metric=metric, **own)

    def move_to(self, points: Point) -> None:
        for own, new in zip(self.points, points, strict=True):
            own[:] = new


class _Chunk(NamedTuple):
    draws: Draws
    averaging: Averaging
    ends: Point


@dataclass(frozen=True)
class Driver:
    kernel: Kernel
    coordinates: Coordinates
    runner: Runner

    def groups(self, chains: int, steps: float) -> list[slice]:
        """The chains that go in one call, if each takes so many steps. Threads play no part in the choice."""
        size = self.kernel.lanes
        if not self.kernel.is_vectorised:
            size = int(np.clip(_CALL_SECONDS / (steps * self.kernel.seconds_per_step), 1, size))
        count = -(-chains // size)
        return [slice(chains * index // count, chains * (index + 1) // count) for index in range(count)]

    def evaluate(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log densities and gradients, with minus infinity where either is not finite."""
        parts = self.runner.map(
            lambda rows: self.kernel.evaluate(positions[rows]), self.groups(len(positions), 1)
        )
        heights, gradients = map(np.concatenate, zip(*parts, strict=True))
        return heights, gradients

    def adapt(self, group: Chains, count: int, target: float, stride: int = 1) -> Draws:
        """Move one group on, tuning each step towards the `target` acceptance."""
        return joined(list(self._chunks(group, range(count), target, stride)), axis=1)

    def adapt_all(self, chains: Chains, count: int, target: float) -> Draws:
        """In very many dimensions, only some of the positions and gradients are kept."""
        most = max(_FEWEST_POOLED, _MOST_POOLED_ELEMENTS // self.kernel.dimension)
        stride = min(-(-count * len(chains) // most), count)
        groups = self.groups(len(chains), count * chains.pace.mean())
        parts = self.runner.map(lambda rows: self.adapt(chains[rows], count, target, stride), groups)
        return joined(parts, axis=0)

    def draw_all(self, chains: Chains, into: Draws, done: np.ndarray, end: int, stride: int) -> None:
        """Go on from `done` transitions to `end`, filling in `into` and counting in `done` as they come.

        That has room for no gradients, and for each `stride`-th position, in the model's own coordinates.
        """

        def fill(rows: slice, first: int) -> Iterator[None]:
            for draws in self._chunks(chains[rows], range(first, end), 0.0, stride):
                last = first + draws.steps.shape[1]
                positions = self.coordinates.in_model(draws.position)
                into.position[rows, first // stride : last // stride] = positions
                for whole, part in zip(into[2:], draws[2:], strict=True):
                    whole[rows, first:last] = part
                done[rows] = first = last
                yield

        first = int(done[0])
        groups = self.groups(len(chains), (end - first) * chains.pace.mean())
        self.runner.interleave(fill(rows, first) for rows in groups)

    def _chunks(self, group: Chains, numbers: range, target: float, stride: int) -> Iterator[Draws]:
        kernel, generator = self.kernel, group.generators[0]
        averaging = Averaging.start(group.step, target, group.curvature)
        depth, done = min(group.depth or kernel.max_depth, kernel.max_depth), numbers.start
        while done < numbers.stop:
            pace = group.pace.max() if kernel.is_vectorised else group.pace.sum()
            affordable = 1 + int(_CHUNK_SECONDS / (pace * kernel.seconds_per_step))
            count = min(kernel.capacity(len(group)), numbers.stop - done, affordable)
            kept = slice((-done - 1) % stride, None, stride)
            inputs = kept, group.points, group.metric, averaging, count, depth, group.skew
            move = partial(self._chunk, *inputs, generator)
            draws, averaging, ends = remember(move, inputs, kernel.arguments, generator=generator)
            steps = draws.steps.sum(1)
            group.move_to(ends)
            group.pace[:] = np.maximum(steps / count, 1)
            group.steps_taken += steps
            done += count
            yield draws
            self.runner.advance(count * len(group))
        if target:
            group.step[:] = np.exp(np.clip(averaging.mean_log_step, -60, 20))

    def _chunk(self, kept: slice, points: Point, metric: Metric, start: Averaging, *others: Any) -> _Chunk:
        """Gradients are kept only while adapting."""
        draws, averaging = self.kernel.run(points, metric, start, *others)
        ends = Point(*(each[:, -1].copy() for each in (draws.position, draws.log_density, draws.gradient)))
        gradient = draws.gradient[:, kept if np.any(start.target) else slice(0)].copy()
        draws = draws._replace(position=draws.position[:, kept].copy(), gradient=gradient)
        return _Chunk(draws, averaging, ends)


def joined(parts: Sequence[Draws], axis: int) -> Draws:
    """More chains along axis 0, or more transitions along axis 1."""
    if len(parts) == 1:
        return parts[0]
    return Draws(*(np.concatenate(each, axis) for each in zip(*parts, strict=True)))
