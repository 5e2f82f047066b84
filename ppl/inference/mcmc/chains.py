"""A chain, and moving several of them on threads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ppl.inference.checkpoints import remember
from ppl.inference.mcmc.centring import Centring
from ppl.inference.mcmc.kernel import Averaging, Draws, Kernel
from ppl.inference.mcmc.metric import Metric
from ppl.inference.mcmc.nuts import Point
from ppl.inference.runner import Runner

_CHUNK_SECONDS = 0.25  # of estimated work, between chances to stop or to keep a checkpoint


@dataclass
class Chain:
    point: Point
    metric: Metric
    step: float
    generator: np.random.Generator
    steps_taken: int = 0
    pace: float = 1.0  # steps to a transition, of late


class _Chunk(NamedTuple):
    draws: Draws
    averaging: Averaging
    end: Point


@dataclass(frozen=True)
class Driver:
    kernel: Kernel
    centring: Centring
    runner: Runner

    def adapt(self, chain: Chain, count: int, target: float, depth: int | None = None) -> Draws:
        """Move the chain on, tuning its step towards the `target` acceptance."""
        return joined(list(self._chunks(chain, count, target, depth)))

    def adapt_all(self, chains: Sequence[Chain], count: int, target: float) -> Draws:
        return joined(self.runner.map(lambda chain: self.adapt(chain, count, target), chains))

    def draw_all(
        self, chains: Sequence[Chain], parts: Sequence[list[Draws]], transitions: range, stride: int
    ) -> None:
        """Make the numbered transitions, adding to each chain's `parts` as they come.

        Those hold no gradients, and the position of each `stride`-th transition.
        """
        self.runner.interleave(
            map(own.append, self._chunks(chain, len(transitions), 0.0, None, transitions.start, stride))
            for chain, own in zip(chains, parts, strict=True)
        )

    def _chunks(
        self, chain: Chain, count: int, target: float, depth: int | None, first: int = 0, stride: int = 0
    ) -> Iterator[Draws]:
        kernel, averaging = self.kernel, Averaging.start(chain.step, target)
        depth, done = min(depth or kernel.max_depth, kernel.max_depth), 0
        while done < count:
            affordable = 1 + int(_CHUNK_SECONDS / (chain.pace * kernel.seconds_per_step))
            rows = min(kernel.rows, count - done, affordable)
            kept = slice((-first - done - 1) % stride, None, stride) if stride else None
            inputs = kept, chain.point, chain.metric, averaging, rows, depth
            move = partial(self._chunk, *inputs, chain.generator)
            draws, averaging, chain.point = remember(
                move, inputs, kernel.arguments, generator=chain.generator
            )
            steps = int(draws.steps.sum())
            chain.steps_taken, chain.pace = chain.steps_taken + steps, max(steps / rows, 1)
            done += rows
            yield draws
            self.runner.advance(rows)
        chain.step = float(np.exp(np.clip(averaging.mean_log_step, -60, 20)))

    def _chunk(self, kept: slice | None, *arguments: Any) -> _Chunk:
        draws, averaging = self.kernel.run(*arguments)
        end = Point(draws.position[-1].copy(), draws.log_density[-1], draws.gradient[-1].copy())
        if kept:
            draws = draws._replace(position=draws.position[kept].copy(), gradient=np.empty(0))
        return _Chunk(draws, averaging, end)


def joined(parts: Sequence[Draws]) -> Draws:
    return Draws(*map(np.concatenate, zip(*parts, strict=True)))
