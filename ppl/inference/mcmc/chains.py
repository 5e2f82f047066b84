"""A chain, and moving several of them on threads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ppl.inference.mcmc.centring import Centring
from ppl.inference.mcmc.kernel import Averaging, Draws, Kernel
from ppl.inference.mcmc.metric import Metric
from ppl.inference.mcmc.nuts import Point
from ppl.inference.runner import Runner


@dataclass
class Chain:
    point: Point
    metric: Metric
    step: float
    generator: np.random.Generator
    steps_taken: int = 0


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

    def draw_all(self, chains: Sequence[Chain], transitions: range, stride: int) -> list[Draws]:
        """Make the numbered transitions, keeping no gradients and the position of each `stride`-th."""

        def draw(chain: Chain) -> Draws:
            parts, done = [], transitions.start
            for draws in self._chunks(chain, len(transitions), 0.0, None):
                kept = draws.position[(-done - 1) % stride :: stride].copy()
                parts.append(draws._replace(position=kept, gradient=np.empty(0)))
                done += len(draws.position)
            return joined(parts)

        return self.runner.map(draw, chains)

    def _chunks(self, chain: Chain, count: int, target: float, depth: int | None) -> Iterator[Draws]:
        kernel, averaging = self.kernel, Averaging.start(chain.step, target)
        depth = min(depth or kernel.max_depth, kernel.max_depth)
        for done in range(0, count, kernel.rows):
            rows = min(kernel.rows, count - done)
            draws, averaging = kernel.run(chain.point, chain.metric, averaging, rows, depth, chain.generator)
            chain.point = Point(draws.position[-1], draws.log_density[-1], draws.gradient[-1])
            chain.steps_taken += int(draws.steps.sum())
            self.runner.advance(rows)
            yield draws
        chain.step = float(np.exp(np.clip(averaging.mean_log_step, -60, 20)))


def joined(parts: Sequence[Draws]) -> Draws:
    return Draws(*map(np.concatenate, zip(*parts, strict=True)))
