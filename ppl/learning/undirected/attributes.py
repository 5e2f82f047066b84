"""Sequences of items with named attributes, as one sparse matrix with a row for each item."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, count, repeat
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ppl.core.errors import DataError

Item = Iterable[str] | Mapping[str, Any]
Sequences = Iterable[Iterable[Item]]


class Items(NamedTuple):
    matrix: sparse.csr_array
    lengths: np.ndarray  # of the sequences
    columns: Mapping[Hashable, int]

    @property
    def is_last(self) -> np.ndarray:
        """Whether each item ends its sequence."""
        return np.bincount(self.lengths.cumsum(), minlength=1)[1:] > 0


def read_items(sequences: Sequences, columns: Mapping[Hashable, int] | None = None) -> Items:
    """Attributes that `columns` lacks are dropped. With none given, each gets a column in turn."""
    listed = [_listed(sequence, "a sequence of items") for sequence in sequences]
    items: list[Any] = list(chain.from_iterable(listed))
    weights = None
    if not set(map(type, items)) <= {list, tuple}:
        pairs = [list(_weighted(item)) for item in items]
        items = [[name for name, _ in own] for own in pairs]
        weights = np.array([weight for own in pairs for _, weight in own], float)
    ends, names = np.fromiter(chain([0], map(len, items)), int).cumsum(), chain.from_iterable(items)
    try:
        if columns is None:
            growing: dict[Hashable, int] = defaultdict(count().__next__)
            indices = np.fromiter(map(growing.__getitem__, names), np.int32, ends[-1])
            columns = dict(growing)
        else:
            indices = np.fromiter(map(columns.get, names, repeat(-1)), np.int32, ends[-1])
    except TypeError:
        raise DataError("An item must list the names of its attributes, or map them to values.") from None
    weights = np.ones(len(indices)) if weights is None else weights
    if not np.isfinite(weights).all():
        name = list(chain.from_iterable(items))[np.isfinite(weights).argmin()]
        raise DataError(
            f"The attribute {name!r} has a value that is not finite. Leave it out where it is unknown."
        )
    is_known = indices >= 0
    ends -= np.flatnonzero(~is_known).searchsorted(ends)
    matrix = sparse.csr_array((weights[is_known], indices[is_known], ends), (len(items), len(columns)))
    return Items(matrix, np.array(list(map(len, listed)), int), columns)


def read_labels(labels: Iterable[Iterable[Hashable]], lengths: np.ndarray) -> list[Hashable]:
    """All the labels end to end, after a check that there is one for each item."""
    listed = [_listed(own, "a sequence of labels") for own in labels]
    if len(listed) != len(lengths):
        raise DataError(
            f"There are {len(lengths)} sequences, and labels for {len(listed)}. Give labels for each."
        )
    for number, (own, length) in enumerate(zip(listed, lengths, strict=True)):
        if len(own) != length or any(label is None or label != label for label in own):
            raise DataError(
                f"Sequence {number} has {length} items, and the labels {own!r:.80}. Label each item once."
            )
    return list(chain.from_iterable(listed))


def _listed(entries: Any, what: str) -> Sequence[Any]:
    if type(entries) is list:
        return entries
    if isinstance(entries, str | Mapping) or not isinstance(entries, Iterable):
        raise DataError(f"Expected {what}, but found {entries!r:.80}. Give a list, even of one.")
    return entries.tolist() if isinstance(entries, np.ndarray) else list(entries)


def _weighted(item: Any, prefix: str = "") -> Iterator[tuple[Hashable, Any]]:
    """A number weighs its attribute. Any other value is named after its key, as "key:value"."""
    if not isinstance(item, Mapping):
        yield from (
            (f"{prefix}{name}" if prefix else name, 1) for name in _listed(item, "an item's attributes")
        )
        return
    for key, value in item.items():
        if isinstance(value, str):
            yield f"{prefix}{key}:{value}", 1
        elif isinstance(value, Real | np.bool):
            yield f"{prefix}{key}", value
        elif value is not None:
            yield from _weighted(value, f"{prefix}{key}:")
