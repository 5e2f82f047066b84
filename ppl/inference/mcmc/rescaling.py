"""Centring what the model has non-centred through a scan or a matrix, where the data pin it down.

With effects written as scale * z, good data hold z to a narrow curve, along which it falls as the scale
rises. So the sampler moves u, where z = u * exp(weights @ log scales). A weight of -1 gives the centred form.
The weights are those that leave the least noise in the scales' gradients, which is a linear regression.
"""

from collections.abc import Container
from typing import Any

import numpy as np

from ppl.inference.mcmc.effects import is_standard
from ppl.inference.mcmc.target import Target
from ppl.program import Node

_MOST_SCALES = 16
_FEWEST_DRAWS = 48
_DRAWS_TO_A_WEIGHT = 4  # with fewer, the elements of a site share one coefficient
_RIDGE = 0.02
_LARGEST_WEIGHT = 3.0
_LEAST_GAIN, _LEAST_FURTHER_GAIN = 2.5, 1.3  # as factors in the variance of a scale's gradient


class Rescaling:
    """`settings` holds the weights, by scale and coordinate. The `taken` sites are left alone."""

    def __init__(self, target: Target, taken: Container[str], adapts: bool) -> None:
        self.slices = target.coordinates.slices
        self.scaled = _scaled_sites(target, taken) if adapts else {}
        self.picker = np.zeros((target.coordinates.dimension, len(self.scaled)))
        self.picker[list(self.scaled), range(len(self.scaled))] = 1
        self.settings = np.zeros(self.picker.T.shape)

    def forward(self, u: Any, weights: Any) -> tuple[Any, Any]:
        """The model's coordinates and the log Jacobian. NumPy and JAX can both run this."""
        logs = u @ self.picker @ weights
        return u * u.__array_namespace__().exp(logs), logs.sum(-1)

    def refit(self, positions: np.ndarray, gradients: np.ndarray) -> bool:
        """Choose new weights from some draws, and say whether they differ."""
        if not self.scaled or len(positions) < _FEWEST_DRAWS:
            return False
        weights = self.settings.copy()
        with np.errstate(all="ignore"):
            # A unit of weight adds this to the scale's gradient. It is the same under any weights.
            effects = positions * gradients + 1
            effects -= effects.mean(0)
            precisions = (gradients * np.exp(-positions @ self.picker @ weights)).var(0)
            shares = np.clip(1 - 1 / precisions, 0, 1)  # of an element's precision that is due to the data
        if not (np.isfinite(shares).all() and np.abs(effects).max() < 1e100):
            return False
        for row, (column, names) in enumerate(self.scaled.items()):
            now = gradients[:, column] - gradients[:, column].mean()
            plain = now - effects @ weights[row]
            fitted = _regression(effects, -plain, shares, [self.slices[name] for name in names])
            left = (plain + effects @ fitted).var()
            if _LEAST_GAIN * left < plain.var() and _LEAST_FURTHER_GAIN * left < now.var():
                weights[row] = fitted
        is_new, self.settings = not np.array_equal(weights, self.settings), weights
        return is_new

    def explanation(self) -> list[str]:
        names = [repr(name) for name, own in self.slices.items() if self.settings[:, own].any()]
        return [f"Centred during warm-up, since the data pin them down: {', '.join(names)}."] if names else []


def _regression(effects: np.ndarray, aim: np.ndarray, shares: np.ndarray, sites: list[slice]) -> np.ndarray:
    """A weight for each coordinate: its share times a coefficient for its site, and if affordable its own."""
    columns = np.concatenate([np.arange(own.start, own.stop) for own in sites])
    together = np.array([(own.start <= columns) & (columns < own.stop) for own in sites], float).T
    is_small = _DRAWS_TO_A_WEIGHT * len(columns) <= len(effects)
    basis = shares[columns, None] * (np.hstack([together, np.eye(len(columns))]) if is_small else together)
    design = effects[:, columns] @ basis
    gram = design.T @ design
    ridge = np.where(np.arange(len(gram)) < len(sites), 1e-9, _RIDGE) * (gram.diagonal() + len(design))
    weights = np.zeros(len(shares))
    weights[columns] = basis @ np.linalg.solve(gram + np.diag(ridge), design.T @ aim)
    return np.clip(weights, -_LARGEST_WEIGHT, _LARGEST_WEIGHT)


def _scaled_sites(target: Target, taken: Container[str]) -> dict[int, list[str]]:
    """For the coordinates of small positive sites, the standard sites that share a parameter with each."""
    slices = target.coordinates.slices
    moving = [node for node in target.unknowns if node.observation is None and node.value.size]
    standard = [node.name for node in moving if is_standard(node) and node.name not in taken]
    scales = [node.name for node in moving if _is_positive(node) and node.value.size <= _MOST_SCALES]
    if not (standard and scales):
        return {}
    parameters = ((node, value) for node in target.nodes for value in node.parameters)
    reads = [target.latent_read(node, [value]) for node, value in parameters if value.constant is None]
    found = [
        (column, names)
        for scale in scales
        if (names := [name for name in standard if any({name, scale} <= read for read in reads)])
        for column in range(slices[scale].start, slices[scale].stop)
    ]
    return dict(found[:_MOST_SCALES])


def _is_positive(node: Node) -> bool:
    support = node.law.fixed
    return bool(support and support.bounds and not node.is_discrete and np.all(support.bounds[0] >= 0))
