"""A table made ready for learning: its columns as codes or as numbers, with weights and interventions."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.core.coded import Coded, has_fractions, recoded
from ppl.core.counting import Sample
from ppl.core.errors import DataError, ModelError
from ppl.core.names import listing, require_known
from ppl.core.tables import read_coded, read_columns
from ppl.learning.spelling import Wanted, check_spellings

if TYPE_CHECKING:
    from ppl.networks.checks import States

KINDS = ("discrete", "gaussian")

_FEW_LEVELS = 20  # so many distinct numbers may well be states
_MANY_LEVELS = 100  # more distinct whole numbers than this are measurements
_MOST_STATES = 1000


class Dataset:
    """`values` has shape (variable, row), and the variables are sorted by name.

    With `states` it holds codes, the number of states standing for an empty cell. Without, it holds numbers
    and NaN. `forced` marks, for some variables, the rows in which they were set by intervention.
    """

    def __init__(
        self,
        names: tuple[str, ...],
        states: tuple[States, ...] | None,
        values: np.ndarray,
        weights: np.ndarray | None,
        forced: Mapping[int, np.ndarray],
    ) -> None:
        self.names, self.states, self.values = names, states, values
        self.weights, self.forced = weights, forced

    def holding(self, values: np.ndarray, weights: np.ndarray | None) -> Dataset:
        """The same rows with other cells or weights."""
        return Dataset(self.names, self.states, values, weights, self.forced)

    @cached_property
    def sizes(self) -> list[int]:
        return [len(states) for states in self.states or ()]

    @cached_property
    def total(self) -> float:
        return float(self.values.shape[1] if self.weights is None else self.weights.sum())

    @cached_property
    def row_weights(self) -> np.ndarray:
        return np.ones(self.values.shape[1]) if self.weights is None else self.weights

    @cached_property
    def empty(self) -> np.ndarray:
        if self.states is None:
            return np.isnan(self.values)
        return self.values == np.array(self.sizes, self.values.dtype)[:, None]

    @cached_property
    def gappy(self) -> list[int]:
        """The variables that have empty cells."""
        peaks = self.values.max(axis=1, initial=0)
        return (np.isnan(peaks) if self.states is None else peaks == self.sizes).nonzero()[0].tolist()

    @cached_property
    def hidden(self) -> list[int]:
        """The variables that have only empty cells."""
        return [variable for variable in self.gappy if self.empty[variable].all()]

    @cached_property
    def seen_together(self) -> np.ndarray:
        """For each two variables, the share of the cases that hold both."""
        if not self.gappy:
            return np.ones((len(self.names),) * 2)
        return (~self.empty * self.row_weights) @ ~self.empty.T / self.total

    def sample(self) -> Sample:
        """For counting. An empty cell is one more state of its variable."""
        gappy = set(self.gappy)
        return Sample(self.values, [size + (v in gappy) for v, size in enumerate(self.sizes)], self.weights)

    def take(self, rows: Any) -> Dataset:
        """Some rows, by number or by mask."""
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        weights = None if self.weights is None else self.weights[rows]
        forced = {variable: mask[rows] for variable, mask in self.forced.items()}
        return Dataset(self.names, self.states, self.values.take(rows, axis=1), weights, forced)

    def natural(self, variable: int) -> Dataset:
        """The rows in which `variable` followed its own mechanism."""
        return self.take(~self.forced[variable]) if variable in self.forced else self


def read_dataset(
    table: Any,
    nodes: Collection[str] | None = None,
    *,
    states: Mapping[str, Any] | None = None,
    kind: str | None = None,
    weights: Any = None,
    interventions: Any = None,
) -> Dataset:
    """The columns `nodes`, by default all. A node that has no column is hidden: all its cells are empty."""
    require_known([kind] if kind else [], KINDS, "kind of network")
    declared = {name: _declared(name, listed) for name, listed in (states or {}).items()}
    roles = [name for name in (weights, interventions) if isinstance(name, str)]
    if clash := set(roles).intersection(nodes or ()):
        raise ModelError(f"{listing(clash)} holds weights or interventions. Take it out of the graph.")
    wanted = None if nodes is None else Wanted([*nodes, *roles])
    columns = read_coded(table, declared, wanted)
    if wanted is not None:
        wanted.check_spelling(columns, declared)
    require_known(roles, wanted.offered if wanted else columns, "column", DataError)
    weights, interventions = (
        columns.pop(by) if isinstance(by, str) else by for by in (weights, interventions)
    )
    if not columns:
        raise DataError(
            f"The table has no column to learn from. It needs some of {listing(nodes or ())}, "
            f"and has {listing(wanted.offered if wanted else ()) or 'none'}."
        )
    names, rows = tuple(sorted(columns if nodes is None else nodes)), len(next(iter(columns.values())).codes)
    if not rows and not declared.keys() >= set(names):
        raise DataError("The table has no rows to learn from.")
    require_known(declared, names, "variable")
    if kind == "gaussian" or (kind is None and _is_measured(columns, declared)):
        all_states, values = None, np.full((len(names), rows), np.nan)
        for variable, name in enumerate(names):
            if name in columns:
                values[variable] = _numbers(name, columns[name])
    else:
        all_states, values = _encoded(names, columns, declared, rows)
    return _informative(
        Dataset(names, all_states, values, _weights(weights, rows), _forced(interventions, names, rows))
    )


def _declared(name: str, listed: Any) -> States:
    from ppl.networks.checks import as_states, check_states

    states = as_states(range(listed) if isinstance(listed, int) else listed)
    check_states(name, states)
    return states


def _encoded(
    names: Sequence[str], columns: Mapping[str, Coded], declared: Mapping[str, States], rows: int
) -> tuple[tuple[States, ...], np.ndarray]:
    """The states of each variable, and their codes."""
    hidden = {
        name: Coded(np.array([None]), np.zeros(rows, np.uint8)) for name in names if name not in columns
    }
    columns = {**columns, **hidden}
    met: dict[Any, tuple[States, list[Any]]] = {}  # many columns have the same values, as yes and no
    found, scales = {}, []
    for name in names:
        column, states = columns[name], declared.get(name)
        if (key := (repr(column.values.tolist()), column.declared, repr(states))) not in met:
            if states is None:
                states = _found_states(name, column)
                found[name] = () if column.declared else states
            met[key] = states, column.places(states)
        states, places = met[key]
        scales.append((states, column.checked(name, states, places)))
    check_spellings(found)
    all_states, lookups = zip(*scales, strict=True)
    return all_states, recoded([columns[name].codes for name in names], lookups, max(map(len, all_states)))


def _found_states(name: str, column: Coded) -> States:
    if len(states := column.states()) > _MOST_STATES:
        raise DataError(
            f"The column {name!r} has {len(states)} distinct values, and the limit is {_MOST_STATES}. "
            "Drop it if it labels the rows, or else group its values."
        )
    return states or (0, 1)


def _is_measured(columns: Mapping[str, Coded], declared: Collection[str]) -> bool:
    """Whether the columns are measurements rather than states."""
    numeric = {
        name: column.values
        for name, column in columns.items()
        if column.values.dtype.kind in "iuf" and not (column.declared or name in declared)
    }
    others = [name for name, column in columns.items() if name not in numeric and column.values.dtype != bool]
    if not (others or declared):
        levels = [len(values) for values in numeric.values()] or [0]
        _check_row_labels(
            {name: columns[name] for name in numeric if len(numeric[name]) > _FEW_LEVELS}, columns
        )
        return (
            max(levels) > _MANY_LEVELS
            or min(levels) > _FEW_LEVELS
            or any(map(has_fractions, numeric.values()))
        )
    for name, values in numeric.items():
        most = _FEW_LEVELS if has_fractions(values) else _MANY_LEVELS
        if len(values) > most and len(np.unique(values)) > most:
            raise DataError(
                f"The column {name!r} holds measurements, but {listing(others or declared, 3)} holds states. "
                "Cut the measurements into intervals, or code the states as numbers."
            )
    return False


def _check_row_labels(varied: Mapping[str, Coded], columns: Collection[str]) -> None:
    """A column of row numbers must not turn a table of codes into one of measurements."""
    if len(varied) == 1 < len(columns):
        ((name, (values, codes, _)),) = varied.items()
        if _MANY_LEVELS < len(values) == len(codes) and (np.diff(values) == 1).all():
            raise DataError(
                f"The column {name!r} numbers the rows, and the others look like states. "
                "Drop it, or give kind='gaussian' if they are all measurements."
            )


def _numbers(name: str, column: Coded) -> np.ndarray:
    if column.values.dtype.kind not in "biuf":
        raise DataError(f"The column {name!r} holds {listing(column.states(), 3)}, but must hold numbers.")
    numbers = column.cells().astype(float, copy=False)
    if np.isinf(column.values).any():
        raise DataError(
            f"{name!r} is infinite in row {np.isinf(numbers).argmax()}, counting from 0. Empty that cell."
        )
    return numbers


def _per_row(what: str, given: Any, rows: int) -> np.ndarray:
    column = given.cells() if isinstance(given, Coded) else read_columns({what: given})[what]
    if len(column) != rows:
        raise DataError(f"There are {len(column)} {what} for {rows} rows. Give one for each row.")
    return column


def _weights(given: Any, rows: int) -> np.ndarray | None:
    if given is None:
        return None
    weights = _per_row("weights", given, rows)
    if weights.dtype.kind not in "biuf":
        raise DataError(f"The weights are {listing(weights[:3])} and so on. Give numbers.")
    if len(wrong := np.flatnonzero(~((weights >= 0) & np.isfinite(weights)))):
        raise DataError(
            f"Row {wrong[0]}, counting from 0, has the weight {weights[wrong[0]]}. Give a number from 0 up."
        )
    return weights.astype(float)


def _forced(given: Any, names: tuple[str, ...], rows: int) -> dict[int, np.ndarray]:
    if given is None:
        return {}
    if isinstance(given, Mapping):
        masks = {name: _per_row("marks", mask, rows) for name, mask in given.items()}
        if odd := [name for name, mask in masks.items() if not np.isin(mask, (0, 1)).all()]:
            raise DataError(f"The interventions on {listing(odd)} must be true or false in each row.")
    else:
        targets = _per_row("interventions", given, rows)
        masks = {
            name: targets == name
            for name in dict.fromkeys(targets.tolist())
            if name == name and name is not None
        }
    require_known(masks, names, "variable to intervene on", DataError)
    return {names.index(name): mask.astype(bool) for name, mask in masks.items() if mask.any()}


def _informative(data: Dataset) -> Dataset:
    """Without the rows that have no weight or no values."""
    for variable in set(data.forced).intersection(data.gappy):
        if (unset := data.forced[variable] & data.empty[variable]).any():
            raise DataError(
                f"{data.names[variable]!r} was set in row {unset.argmax()}, counting from 0, but its cell is "
                "empty. Fill in the value that it was set to."
            )
    if len(data.gappy) == len(data.names) and (blank := data.empty.all(axis=0)).any():
        data = data.take(~blank)
    return data if data.weights is None or data.weights.all() else data.take(data.weights > 0)
