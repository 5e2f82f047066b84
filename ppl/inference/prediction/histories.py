"""Comparing what new data gives a site with what was seen of it, unit by unit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppl.core.errors import ModelError
from ppl.handlers.values import label_text
from ppl.inference.variables import axes
from ppl.program import Node
from ppl.results import Axis


class History:
    """A site's `new` observation beside its fitted one. A unit is one element of the site's plates."""

    def __init__(self, old: np.ndarray, was: Sequence[Axis], new: np.ndarray, now: Sequence[Axis]) -> None:
        self.gaps = np.isnan(new)
        self.fitted = np.full(new.shape, old.ndim == new.ndim)  # neither a new label nor a new step
        self._within = tuple(place for place, axis in enumerate(now) if axis.is_time or not axis.name)
        times = [axis.size if axis.is_time else 1 for axis in now]
        self._steps = np.arange(np.prod(times, dtype=int)).reshape(times)
        for position, (earlier, axis) in enumerate(zip(was, now, strict=False)):
            sources = _places(earlier, axis)
            old = old.take(sources, position)
            np.moveaxis(self.fitted, position, 0)[sources < 0] = False
        old = np.where(self.fitted, old if old.ndim == new.ndim else np.nan, np.nan)
        differs = self.fitted & (old != new) & ~(self.gaps & np.isnan(old))
        self.unchanged = self.fitted & ~differs.any(self._within, keepdims=True)

    @classmethod
    def of(cls, earlier: Node, node: Node) -> "History":
        old, new = (
            np.full(each.shape, np.nan) if each.observation is None else each.observation
            for each in (earlier, node)
        )
        return cls(old, timed_axes(earlier), new, timed_axes(node))

    @property
    def repeats(self) -> bool:
        """Whether the fitted units that it has are given just what was seen of them, gaps included."""
        return bool(self.fitted.any() and self.unchanged[self.fitted].all())

    @property
    def is_padded(self) -> bool:
        """Whether its new steps and labels are gaps alone, which no draw for them can confound."""
        return bool(self.fitted.any() and self.gaps[~self.fitted].all())

    @property
    def asks_for_gaps(self) -> bool:
        """Whether it has both values and gaps, and is not just the fitted data again."""
        return bool(self.gaps.any() and not self.gaps.all() and not self.unchanged.all())

    def require_informed(self, name: str, kept: np.ndarray, reader: "History", lag: int = 1) -> None:
        """A gap that a value of `reader` follows must keep a draw which the fit informed by such a value."""
        is_aligned = reader.gaps.shape == self.gaps.shape  # or else any of the reader's units may read a gap

        def before(chosen: np.ndarray) -> np.ndarray:
            last = np.where(chosen, reader._steps, -1)
            return self._steps + lag <= (last.max(self._within, keepdims=True) if is_aligned else last.max())

        informed = kept & before(reader.unchanged & ~reader.gaps & (is_aligned or reader.repeats))
        if (self.gaps & before(~reader.gaps) & ~informed).any():
            raise unfilled(name, "a new or changed history with a gap before a later value")


def timed_axes(node: Node) -> list[Axis]:
    """The site's axes, with the steps of a sequence marked as time."""
    found = [*axes(node.shape, node.axes)]
    if node.is_sequence:
        found[-node.law.event_dim] = replace(found[-node.law.event_dim], is_time=True)
    return found


def _places(was: Axis, now: Axis) -> np.ndarray:
    if was.labels is not None and now.labels is not None:
        return label_places(was, now)
    places = np.arange(now.size)
    is_same = was.size == now.size or (now.is_time and now.size > was.size)
    return np.where(is_same & (places < was.size), places, -1)


def label_places(was: Axis, now: Axis) -> np.ndarray:
    """Where each label used to be, or -1 for a new one."""
    places = {label_text(label): place for place, label in enumerate(was.labels or ())}
    return np.array([places.get(label_text(label), -1) for label in now.labels or ()], int)


def unfilled(name: str, what: str) -> ModelError:
    return ModelError(
        f"The new data gives {name!r} {what}, so `predict` cannot draw its gaps given its values. "
        "Pass that data to `ppl.infer` or `update` instead."
    )
