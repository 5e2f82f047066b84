"""Coordinates between the centred and non-centred forms, chosen for each element during warm-up.

An effect has a prior with a scale s. Were its data one Gaussian reading of precision d, its spread would be
s / sqrt(1 + d s²). The sampler moves the effect less its mean, in units of that spread (Kleppe 2019). So it
is non-centred where s is small enough for the prior to hold it, centred where the data pin it down, and has
a funnel at neither end. Warm-up finds the reading and its precision from the draws' gradients.
"""

from collections.abc import Callable
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.inference.mcmc.effects import find_effects
from ppl.inference.mcmc.target import Target
from ppl.program.compilation import BATCH_ELEMENTS, Compiled, compile_around, work
from ppl.program.evaluation import Staged, stage

_LEAST_CHANGE = 0.1  # in variance, over all the standardised coordinates of a site
_CHANCE_CHANGE = 40.0  # the same from noise alone, times the number of draws
_LEAST_SIGN, _LEAST_ODDS = 1.0, 1e-6  # of any data: in standard errors, and against the prior
_OUTLYING = 8.0  # squared scales from the location. Only a heavy tail lets it lie there, and has little hold.
_ROUNDS = 4
_FEWEST_DRAWS = 16
_MOST_ROWS = 128


class Frame(NamedTuple):
    """Some draws in the model's coordinates, and the location and scale of each effect in them."""

    position: np.ndarray
    loc: Any
    scale: Any


class _Move(NamedTuple):
    value: Any
    loc: Any
    scale: Any
    spread: Any


class _Prior(NamedTuple):
    loc: Any
    scale: Any
    is_standard: bool  # whether the site is the effect less its location, over its scale

    def mean_and_spread(self, prior: Any, data: Any, offset: Any = 0, slope: Any = 0) -> tuple[Any, Any]:
        """Of the site, where the precision of the data is `data / prior`. NumPy and JAX can both run this.

        The reading is a line in the location, since on a ridge the two move together.
        """
        root = 1 / self.scale.__array_namespace__().sqrt(prior + data * self.scale**2)
        reading = offset + slope * self.loc
        if self.is_standard:
            return data * root**2 * self.scale * (reading - self.loc), root
        return reading + prior * root**2 * (self.loc - reading), self.scale * root

    def move(self, u: Any, settings: Any) -> _Move:
        mean, spread = self.mean_and_spread(*settings)
        return _Move(mean + spread * u, self.loc, self.scale, spread)


def _entry_by_entry(loc: Any, root: Any, u: Any, settings: Any) -> _Move:
    """Each entry of a Gaussian vector is an effect, whose prior is its law given the earlier ones."""
    u, settings, moves = u.reshape(loc.shape), settings.reshape(-1, *loc.shape), []
    for entry in range(loc.shape[-1]):
        prior = _Prior(loc[..., entry], root[..., entry, entry], False)
        moves.append(prior.move(u[..., entry], settings[..., entry]))
        loc = loc + root[..., entry] * ((moves[-1].value - prior.loc) / prior.scale)[..., None]
    return _Move(*(jnp.stack(each, -1).ravel() for each in zip(*moves, strict=True)))


class Centring:
    """`settings` has a column for each element, with the arguments of `mean_and_spread`."""

    def __init__(self, target: Target, adapts: bool = True) -> None:
        self.target = target
        self.effects = find_effects(target) if adapts else []
        self.own, count = dict[str, slice](), 0
        for effect in self.effects:
            self.own[effect.node.name] = slice(count, count := count + effect.node.value.size)
        self.settings = self._as_written = np.zeros((4, count))
        for effect in self.effects:
            self.settings[0 if effect.is_standard else 1, self.own[effect.node.name]] = 1
        if self.effects:
            self._frame = target.program.memory.recall(("frame", target.key), self._staged)
            self._rows = int(np.clip(BATCH_ELEMENTS // (8 * work(self._frame.block)), 1, _MOST_ROWS))

    def _staged(self) -> Staged:
        staged = stage(self._centred, np.zeros(self.target.coordinates.dimension), self.settings)
        self.target.program.memory.keep(staged.block)
        return staged

    def _centred(self, x: Any, settings: Any) -> tuple[Frame, Any]:
        """Level by level, since a location or scale may read a site that has moved."""
        moves = []
        for _, group in groupby(self.effects, lambda each: each.level):
            level, (values, _) = list(group), self.target.coordinates.constrain(x)
            wanted = [operand.value for each in level for operand in each.operands]
            arrays = dict(zip(wanted, self.target.program.evaluate(values, wanted), strict=True))
            parts, done = [], 0
            for each in level:
                columns = self.target.coordinates.slices[each.node.name]
                own = x[columns], settings[:, self.own[each.node.name]]
                if each.is_vector:
                    moves.append(_entry_by_entry(*each.loc_and_root(arrays), *own))
                else:
                    moves.append(_Prior(*each.loc_and_scale(arrays), each.is_standard).move(*own))
                parts += [x[done : columns.start], moves[-1].value]
                done = columns.stop
            x = jnp.concatenate([*parts, x[done:]])
        _, locs, scales, spreads = zip(*moves, strict=True)
        log_jacobian = sum(jnp.log(each).sum() for each in spreads)
        return Frame(x, jnp.concatenate(locs), jnp.concatenate(scales)), log_jacobian

    def forward(self, x: Any, settings: Any) -> tuple[Any, Any]:
        """The model's coordinates and the log Jacobian."""
        frame, log_jacobian = self._frame(x, settings)
        return frame.position, log_jacobian

    @cached_property
    def _frames(self) -> Compiled:
        rows = np.zeros((self._rows, self.target.coordinates.dimension))
        return compile_around(self._frame.block, _for_rows, rows, self.settings)

    def frame(self, positions: np.ndarray) -> Frame:
        """In whole batches, so that one compilation serves for any number of rows."""
        parts = [
            self._frames.here(positions.take(rows, 0, mode="clip"), self.settings)
            for rows in np.arange(0, len(positions), self._rows)[:, None] + np.arange(self._rows)
        ]
        return Frame(*(np.concatenate(each)[: len(positions)] for each in zip(*parts, strict=True)))

    def rehearse(self) -> Compiled | None:
        """Compile what a refit will need."""
        return self._frames if self.effects else None

    def centred(self, positions: np.ndarray) -> np.ndarray:
        is_changed = self.settings is not self._as_written
        return self.frame(positions).position if is_changed and len(positions) else positions

    def refit(self, positions: np.ndarray, gradients: np.ndarray) -> np.ndarray | None:
        """Choose new settings from some draws. If they differ, gives the draws in the new coordinates."""
        if not self.effects or len(positions) < _FEWEST_DRAWS:
            return None
        frame, settings = self.frame(positions), self.settings.copy()
        with np.errstate(all="ignore"):
            for each in self.effects:
                columns, own = self.target.coordinates.slices[each.node.name], self.own[each.node.name]
                prior = _Prior(frame.loc[:, own], frame.scale[:, own], each.is_standard)
                z = frame.position[:, columns]
                settings[:, own] = _refitted(prior, settings[:, own], z, gradients[:, columns])
                mean, spread = prior.mean_and_spread(*settings[:, own])
                frame.position[:, columns] = (z - mean) / spread
        if np.array_equal(settings, self.settings):
            return None
        self.settings = settings
        return frame.position

    def explanation(self) -> list[str]:
        shares = [
            f"{name!r} ({1 - self.settings[0, own].mean():.2f})"
            for name, own in self.own.items()
            if (self.settings[:, own] != self._as_written[:, own]).any()
        ]
        text = "Warm-up chose the centring, from 0 (non-centred) to 1 (centred), with these means"
        return [f"{text}: {', '.join(shares)}."] if shares else []


def _for_rows(frame: Callable[..., Any], positions: Any, settings: Any) -> Any:
    return jax.vmap(frame, (0, None))(positions, settings)[:3]


def _refitted(prior: _Prior, old: np.ndarray, z: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """The settings of one site, which stay as they are if its coordinates would hardly change."""
    mean, spread = prior.mean_and_spread(*old)
    before, slopes, usual = (z - mean) / spread, gradients / spread, np.square(prior.scale).mean(0)
    noise, push = (z, slopes) if prior.is_standard else ((z - prior.loc) / prior.scale, slopes * prior.scale)
    odds = _data_precision(noise, push, np.square(prior.scale) / usual)
    odds *= np.square(np.maximum(np.square(noise).mean(0) / _OUTLYING, 1))
    weights = 1 / (1 + odds), odds / (1 + odds) / usual
    (mean, spread), (further, _) = (prior.mean_and_spread(*weights, offset) for offset in (0, 1))
    rest, pull = (z - mean) / spread, (further - mean) / spread
    # A Newton step takes each draw to its conditional mode, which has none of its noise.
    offset, slope = _reading(rest + slopes * spread, pull, prior.loc)
    after = rest - pull * (offset + slope * prior.loc)
    changes = (after / after.std(0) - before / before.std(0)).var(0)
    is_sound = np.isfinite(changes)
    is_worthwhile = changes[is_sound].sum() > _LEAST_CHANGE + _CHANCE_CHANGE / len(z)
    return np.where(is_sound & is_worthwhile, [*weights, offset, slope], old)


def _reading(modes: np.ndarray, pull: np.ndarray, loc: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offset and slope for which the modes are nearest to `pull * (offset + slope * loc)`."""
    usual = _coefficient(pull * loc, pull)
    slope = np.clip(_coefficient(modes, pull * (loc - usual)), 0, 1) * (np.ptp(loc, axis=0) > 0)
    return _coefficient(modes, pull) - slope * usual, slope


def _coefficient(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """By least squares, for each column. It is 0 where x is."""
    return (y * x).sum(0) / (np.square(x).sum(0) + np.finfo(x.dtype).tiny)


def _data_precision(noise: np.ndarray, slopes: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The d for which a standardised effect has a precision of 1 + d * variances, or 0 with no sign of one.

    That is the mean of its squared slope, and is its precision given all the other elements. So one that lies
    on a ridge stays centred, however wide it is, and the ridge stays straight.
    """
    excess = slopes * (slopes + noise)  # their product has a mean of -1, and cancels the prior's part
    precision = np.maximum(excess.mean(0), 0)
    for _ in range(_ROUNDS):
        weights = variances / np.square(1 + precision * variances)
        signs = weights * excess
        precision = np.maximum(signs.sum(0) / (weights * variances).sum(0), 0)
    is_shown = (signs.sum(0) > _LEAST_SIGN * np.linalg.norm(signs, axis=0)) & (precision > _LEAST_ODDS)
    return np.where(is_shown, precision, 0)
