"""Coordinates between the centred and non-centred forms, chosen for each element during warm-up.

An element z with a location and scale moves as u, where z = offset + weight * loc + scale ** weight * u.
Weight 0 suits an element that its data pin down. Weight 1 suits one that its prior holds, and removes its
funnel (Gorinova, Moore and Hoffman 2020).
"""

from itertools import groupby
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ppl.distributions import LogNormal
from ppl.distributions.continuous.location_scale import LocationScale
from ppl.distributions.wrappers.reshaped import unwrapped
from ppl.inference.mcmc.target import Target
from ppl.program import Node
from ppl.program.compilation import BATCH_ELEMENTS, run_batched, work
from ppl.program.evaluation import stage
from ppl.program.ir import Value

_WEIGHTS = np.array([0.0, 0.25, 0.5, 0.75, 1.0])
_LEAST_SPREAD = 0.15  # of the log scale, below which there is no funnel to remove
_MEDIAN_SQUARE = 0.455  # of a standard normal
_MOST_EXCESS = 3.0
_FEWEST_DRAWS = 16
_MOST_ROWS = 256
_MOST_LEVELS = 8


class _Element(NamedTuple):
    """A site, where its coordinates lie, and where it lies among all the elements that have a weight."""

    node: Node
    level: int  # how many such sites lie above it
    loc: Value
    scale: Value
    coordinates: slice
    own: slice


class Frame(NamedTuple):
    """Some draws in centred coordinates, and the location and log scale of each weighted element in them."""

    position: np.ndarray
    loc: Any
    log_scale: Any


class Centring:
    """`settings` holds the weights and the offsets."""

    def __init__(self, target: Target, adapts: bool = True) -> None:
        self.target = target
        self.elements = _candidates(target) if adapts else []
        spans = [np.arange(each.coordinates.start, each.coordinates.stop) for each in self.elements]
        self.columns = np.concatenate([np.zeros(0, int), *spans])
        self.settings = np.zeros((2, len(self.columns)))
        if self.elements:
            self._frame = stage(self._centred, np.zeros(target.coordinates.dimension), self.settings)
            self._rows = int(np.clip(BATCH_ELEMENTS // (8 * work(self._frame.block)), 1, _MOST_ROWS))

    def _centred(self, x: Any, settings: Any) -> Frame:
        """Level by level, since a location or scale may read a site that has moved."""
        locs, log_scales = [], []
        for _, group in groupby(self.elements, lambda each: each.level):
            level, (values, _) = list(group), self.target.coordinates.constrain(x)
            wanted = [value for each in level for value in (each.loc, each.scale)]
            arrays = [jnp.asarray(each, float) for each in self.target.program.evaluate(values, wanted)]
            parts, done = [], 0
            for each, loc, scale in zip(level, arrays[::2], arrays[1::2], strict=True):
                locs.append(jnp.broadcast_to(loc, each.node.shape).ravel())
                log_scales.append(jnp.broadcast_to(jnp.log(scale), each.node.shape).ravel())
                weight, offset = settings[:, each.own]
                moved = offset + weight * locs[-1] + jnp.exp(weight * log_scales[-1]) * x[each.coordinates]
                parts += [x[done : each.coordinates.start], moved]
                done = each.coordinates.stop
            x = jnp.concatenate([*parts, x[done:]])
        return Frame(x, jnp.concatenate(locs), jnp.concatenate(log_scales))

    def forward(self, x: Any, settings: Any) -> tuple[Any, Any]:
        """The centred coordinates and the log Jacobian."""
        position, _, log_scale = self._frame(x, settings)
        return position, (settings[0] * log_scale).sum()

    def frame(self, positions: np.ndarray) -> Frame:
        """In whole batches, so that one compilation serves for any number of rows."""
        settings = np.broadcast_to(self.settings, (self._rows, *self.settings.shape))
        parts = [
            run_batched(self._frame.block, [positions.take(rows, 0, mode="clip"), settings], self._rows)
            for rows in np.arange(0, len(positions), self._rows)[:, None] + np.arange(self._rows)
        ]
        return Frame(*(np.concatenate(each)[: len(positions)] for each in zip(*parts, strict=True)))

    def rehearse(self) -> None:
        """Compile what a refit will need."""
        if self.elements:
            self.frame(np.zeros((1, self.target.coordinates.dimension)))

    def centred(self, positions: np.ndarray) -> np.ndarray:
        return self.frame(positions).position if self.settings.any() and len(positions) else positions

    def refit(self, positions: np.ndarray, gradients: np.ndarray) -> np.ndarray | None:
        """Choose new settings from some draws. If they differ, gives the draws in the new coordinates."""
        if not self.elements or len(positions) < _FEWEST_DRAWS:
            return None
        frame, old = self.frame(positions), self.settings[0]
        z, is_funnel = frame.position[:, self.columns], frame.log_scale.std(0) > _LEAST_SPREAD
        slope = gradients[:, self.columns] * np.exp(-old * frame.log_scale)
        weights = np.where(is_funnel | (old > 0), _best_weights(z, slope, frame), old)
        if np.array_equal(weights, old):
            return None
        offsets = (1 - weights) * z.mean(0)
        self.settings = np.stack([weights, offsets])
        frame.position[:, self.columns] = (z - offsets - weights * frame.loc) * np.exp(
            -weights * frame.log_scale
        )
        return frame.position

    def explanation(self) -> list[str]:
        shares = [
            f"{each.node.name!r} ({weights.mean():.2f})"
            for each in self.elements
            if (weights := self.settings[0, each.own]).any()
        ]
        return [f"Non-centred during warm-up, by these mean weights: {', '.join(shares)}."] if shares else []


def _best_weights(z: np.ndarray, slope: np.ndarray, frame: Frame) -> np.ndarray:
    """The spread of u times that of its gradient is least, and one, where u is Gaussian and independent.

    An element on a ridge is wide, though its data pin it down given the others. Any weight would bend that
    ridge, so none may far exceed the prior's share in the element's conditional precision.
    """
    deviation, losses = z - z.mean(0), []
    with np.errstate(all="ignore"):
        precision = np.median(np.square(slope * np.exp(frame.log_scale)), 0) / _MEDIAN_SQUARE
        for weight in _WEIGHTS:
            stretch = np.exp(weight * (frame.log_scale - frame.log_scale.mean(0)))
            u = ((1 - weight) * deviation + weight * (z - frame.loc)) / stretch
            loss = u.std(0) * (slope * stretch).std(0)
            losses.append(np.where(weight * precision > _MOST_EXCESS, np.inf, loss))
    return _WEIGHTS[np.nan_to_num(losses, nan=np.inf).argmin(0)]


def _candidates(target: Target) -> list[_Element]:
    """The location-scale sites outside scans whose scale is unknown, and that read no removed site.

    Each level costs a pass over all the sites, so the far end of a long chain of them stays centred.
    """
    program, moving = target.program, {node.name for node in target.unknowns}
    found, levels = [], dict[str, int]()
    for name, node in program.nodes.items():
        levels[name] = level = max((levels.get(parent, 0) for parent in node.parents), default=0)
        is_plain = name in moving and not node.site.time_shape and node.observation is None
        if not (is_plain and node.value.size and level < _MOST_LEVELS):
            continue
        family = unwrapped(node.layout.unflatten(node.parameters))
        if not isinstance(family, LocationScale | LogNormal):
            continue
        loc, scale = family.loc, family.scale
        if target.latent_read(node, [scale]) and target.latent_read(node, [loc, scale]) <= moving:
            found.append((level, node, loc, scale))
            levels[name] += 1
    elements, count = [], 0
    for level, node, loc, scale in sorted(found, key=lambda each: each[0]):
        own = slice(count, count := count + node.value.size)
        elements.append(_Element(node, level, loc, scale, target.coordinates.slices[node.name], own))
    return elements
