"""Independent repetition, and the positions of labels along it."""

import operator
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.core.errors import DataError, ModelError
from ppl.core.names import choices, listing
from ppl.handlers.primitives import new_site
from ppl.handlers.repetition import Repetition, require_free_name
from ppl.handlers.site import Frame, Site, is_traced
from ppl.handlers.stack import Forward, Handler, active, send
from ppl.handlers.values import TextAtStep, as_array, is_gap, label_text, map_cells


class plate(Repetition):
    """Repeat the sites inside independently, and yield the indices.

    `size` is a number or a column of labels, of which the distinct ones are taken in order of appearance.
    `dim` is the batch axis, counted from the right; by default the rightmost that is free. `subsample` is a
    minibatch's size or its indices. Engines that use no minibatches take every element unless given indices.
    """

    def __init__(self, name: str, size: Any, dim: int | None = None, subsample: Any = None) -> None:
        self.dim = dim
        labels = _distinct(name, size) if np.ndim(size) or isinstance(size, dict | set) else None
        size = _size(name, size) if labels is None else len(labels)
        self.frame = Frame(name, size, labels=labels)
        engine = next((handler for handler in active() if isinstance(handler, Minibatch)), None)
        self.scales = not (engine and engine.covers(name, subsample))
        if engine and not self.scales:
            self.frame = replace(self.frame, subsample=engine.indices[name])
        elif subsample is not None:
            self.frame = replace(self.frame, subsample=_minibatch(self.frame, subsample))
        if subsample is not None and not np.ndim(subsample):
            self.frame = replace(self.frame, batch_size=subsample)
        if active():
            _declare(self.frame)

    def __enter__(self) -> Any:
        frame = self.frame
        require_free_name(frame.name)
        taken = {handler.frame.dim for handler in active() if isinstance(handler, Repetition)}
        free = next(dim for dim in range(-1, -len(taken) - 2, -1) if dim not in taken)
        if self.dim is not None and (self.dim >= 0 or self.dim in taken):
            raise ModelError(
                f"The plate {frame.name!r} cannot have dim={self.dim}. Axes count from the right, and nested "
                f"plates each need their own: dim={free} is free."
            )
        self.frame = replace(frame, dim=self.dim or free)
        super().__enter__()
        _declare(frame)
        return np.arange(frame.size) if frame.subsample is None else frame.subsample

    def process(self, site: Site, forward: Forward) -> Site:
        if self.scales and self.frame.subsample is not None and site.kind in ("sample", "factor"):
            site = site.weighted(self.frame.size / self.frame.extent)
        return forward(site)


class Minibatch(Handler):
    """Gives `indices` to the plates that ask for a minibatch, and to those in `shared` though they do not.

    Their terms are left unscaled, since an engine must sum discrete sites out before it scales.
    """

    def __init__(self, indices: Mapping[str, np.ndarray], shared: Collection[str]) -> None:
        self.indices, self.shared = indices, shared

    def covers(self, name: str, subsample: Any) -> bool:
        return name in self.shared if subsample is None else name in self.indices and not np.ndim(subsample)


def index(plate_name: str, column: Any) -> Any:
    """The position of each label of `column` in the plate, which must have been declared already."""
    plates = active()[0].plates if active() else {}
    if plate_name not in plates:
        raise ModelError(
            f"`index` found no plate named {plate_name!r}: declare it first. {choices(plate_name, plates)}"
        )
    frame = plates[plate_name]
    if isinstance(column, TextAtStep):
        return column.decoded(lambda labels: index(plate_name, labels))
    if is_traced(column):
        raise ModelError(f"`index` needs the labels of {plate_name!r} as data: call it before the scan.")
    labels = range(frame.size) if frame.labels is None else frame.labels
    positions = {label_text(label): position for position, label in enumerate(labels)}
    cells = as_array(column)

    def position(label: Any) -> int:
        if label_text(label) not in positions:
            row = next(row for row, cell in enumerate(cells.ravel().tolist()) if repr(cell) == repr(label))
            raise DataError(
                f"The plate {plate_name!r} has no label {label!r} (position {row}). {choices(label, labels)}"
            )
        return positions[label_text(label)]

    return map_cells(cells, position).astype(int)


def _declare(frame: Frame) -> None:
    """Let `index` find the plate for the rest of the run. Reopening it by size keeps its labels."""
    plates = active()[0].plates
    if frame.labels is not None or frame.name not in plates or plates[frame.name].size != frame.size:
        plates[frame.name] = frame


def _distinct(name: str, column: Any) -> tuple[Hashable, ...]:
    cells = as_array(
        sorted(column) if isinstance(column, set) else [*column] if isinstance(column, dict) else column
    )
    if cells.ndim != 1:
        raise DataError(f"The labels of the plate {name!r} have shape {cells.shape}. Give a flat column.")
    labels = tuple({label_text(label): label for label in dict.fromkeys(cells.tolist())}.values())
    if any(map(is_gap, labels)):
        row = next(row for row, cell in enumerate(cells.tolist()) if is_gap(cell))
        raise DataError(f"The plate {name!r} has no label at position {row}. Fill it in, or drop that row.")
    return labels


def _size(name: str, size: Any) -> int:
    if is_traced(size) or (np.asarray(size).dtype.kind in "iu" and size >= 0):
        return operator.index(size)
    raise ModelError(
        f"The size of the plate {name!r} is {listing([size])}. Give a whole number or a column of labels."
    )


def _minibatch(frame: Frame, subsample: Any) -> Any:
    if np.ndim(subsample):
        indices = as_array(subsample)
    elif np.asarray(subsample).dtype.kind not in "iu" or subsample < 1:
        raise ModelError(
            f"The subsample of the plate {frame.name!r} is {listing([subsample])}. Give a positive whole "
            "number, or the indices."
        )
    elif subsample > frame.size:  # as in a prediction for a few new rows
        return None
    else:
        request = replace(new_site(frame.name, "subsample"), frames=(), init=(frame.size, subsample))
        indices = send(request).value
    if indices is None or is_traced(indices):
        return indices
    indices = np.asarray(indices)
    if indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= frame.size:
        raise DataError(f"The subsample of the plate {frame.name!r} must be integers in [0, {frame.size}).")
    return indices
