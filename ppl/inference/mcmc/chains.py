"""A chain, and moving several of them on threads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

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
    runner: Runner

    def advance(self, chain: Chain, count: int, target: float = 0.0, depth: int | None = None) -> Draws:
        """Move the chain on. With a `target` acceptance, its step adapts."""
        averaging, parts = Averaging.start(chain.step, target), []
        depth = min(depth or self.kernel.max_depth, self.kernel.max_depth)
        for done in range(0, count, self.kernel.rows):
            rows = min(self.kernel.rows, count - done)
            draws, averaging = self.kernel.run(
                chain.point, chain.metric, averaging, rows, depth, chain.generator
            )
            chain.point = Point(draws.position[-1], draws.log_density[-1], draws.gradient[-1])
            chain.steps_taken += int(draws.steps.sum())
            parts.append(
                draws if target else draws._replace(gradient=np.empty((rows, 0)))
            )  # only adaptation reads it
            self.runner.advance(rows)
        chain.step = float(np.exp(np.clip(averaging.mean_log_step, -60, 20)))
        return joined(parts)

    def advance_all(self, chains: Sequence[Chain], count: int, target: float = 0.0) -> list[Draws]:
        return self.runner.map(lambda chain: self.advance(chain, count, target), chains)


def joined(parts: Sequence[Draws]) -> Draws:
    return Draws(*map(np.concatenate, zip(*parts, strict=True)))
