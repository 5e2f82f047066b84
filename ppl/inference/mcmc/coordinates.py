"""The coordinates in which chains move: the model's own, under the changes that warm-up chooses.

The choices are arguments of the sampler, so no change compiles.
"""

from functools import partial
from typing import Any

import numpy as np

from ppl.inference.mcmc.centring import Centring
from ppl.inference.mcmc.rescaling import Rescaling
from ppl.inference.mcmc.target import Target
from ppl.program.gradients import stage_gradient


class Coordinates:
    """`block` maps a position and the `arguments` to the log density and its gradient."""

    def __init__(self, target: Target, adapts: bool = True) -> None:
        self.target = target
        self.centring = Centring(target, adapts)
        self.rescaling = Rescaling(target, self.centring.own, adapts)
        self.changes = [each for each in (self.rescaling, self.centring) if each.settings.size]
        find = partial(
            stage_gradient, self.log_density, np.zeros(target.coordinates.dimension), *self.arguments
        )
        self.block = (
            target.program.memory.block(("changed", target.key), find) if self.changes else target.block
        )

    @property
    def arguments(self) -> tuple[np.ndarray, ...]:
        return tuple(change.settings for change in self.changes)

    @arguments.setter
    def arguments(self, arguments: tuple[np.ndarray, ...]) -> None:
        for change, settings in zip(self.changes, arguments, strict=True):
            change.settings = settings

    def log_density(self, x: Any, *arguments: Any) -> Any:
        total = 0.0
        for change, settings in zip(self.changes, arguments, strict=True):
            x, log_jacobian = change.forward(x, settings)
            total += log_jacobian
        return self.target.log_density(x) + total

    def in_model(self, positions: np.ndarray) -> np.ndarray:
        rows = self._rescaled(positions.reshape(-1, positions.shape[-1]), self.rescaling.settings)
        return self.centring.centred(rows).reshape(positions.shape)

    def refit(self, positions: np.ndarray, gradients: np.ndarray) -> np.ndarray | None:
        """Choose new arguments from some draws. If they differ, gives the draws in the new coordinates."""
        plain = self._rescaled(positions, self.rescaling.settings)
        moved = self.centring.refit(plain, gradients)
        if not self.rescaling.refit(positions, gradients) and moved is None:
            return None
        return self._rescaled(plain if moved is None else moved, -self.rescaling.settings)

    def _rescaled(self, positions: np.ndarray, weights: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.rescaling.forward(positions, weights)[0] if weights.any() else positions

    def explanation(self) -> list[str]:
        return [line for change in self.changes for line in change.explanation()]
