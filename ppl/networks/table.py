"""The conditional distribution of one variable given its parents."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.networks.checks import States, as_names, as_states, check_shape, faulty_rows, frozen, normalised


class Table:
    """`probs[i, j, ..., k]` is the probability of state k when the parents are in their states i, j, ...

    A table is checked when it joins a `Network`, which knows its name and its parents' states.
    """

    def __init__(self, states: Iterable[Hashable], parents: Iterable[str], probs: Any) -> None:
        self._states, self._parents, self._probs = as_states(states), as_names(parents), frozen(probs)

    @classmethod
    def of_frozen(cls, states: States, parents: tuple[str, ...], probs: np.ndarray) -> "Table":
        """From parts that are already as `__init__` would make them, and that nothing can change."""
        table = object.__new__(cls)
        table._states, table._parents, table._probs = states, parents, probs
        return table

    @property
    def states(self) -> States:
        return self._states

    @property
    def parents(self) -> tuple[str, ...]:
        return self._parents

    @property
    def probs(self) -> np.ndarray:
        """A read-only array with an axis for each parent and then one for the variable itself."""
        return self._probs

    @staticmethod
    def noisy_or(
        states: Iterable[Hashable],
        parents: Iterable[str],
        probs: Sequence[float | Mapping[Any, float]],
        leak: float = 0.0,
        *,
        absent: Hashable = None,
    ) -> "Table":
        """An effect that any parent, or the `leak`, may bring about independently of the others.

        `states` is (absent, present), unless `absent` names the second. `probs` has, for each parent, the
        probability that it alone causes the effect: a number if its states are (off, on), and otherwise
        `{state: probability}`, in which states that are left out cause nothing.
        """
        from ppl.networks.noisy import noisy_or

        return noisy_or(states, parents, probs, leak, absent)

    @staticmethod
    def noisy_max(
        states: Iterable[Hashable],
        parents: Iterable[str],
        probs: Sequence[Any],
        leak: Sequence[float] | None = None,
        *,
        absent: Hashable = None,
    ) -> "Table":
        """The highest of the levels that each parent, and the `leak`, bring about independently.

        `states` rise from absent to the most severe, or fall if `absent` names the last. `probs` has, for
        each parent, the distribution of the level that it alone causes: a row for each of its states, or
        `{state: row}`, in which states that are left out cause nothing.
        """
        from ppl.networks.noisy import NoisyMax

        return NoisyMax(states, parents, probs, leak, absent)

    def checked(self, name: str, parents: Sequence[tuple[str, States]]) -> "Table":
        """This table as that of `name`, whose parents have those states, with its rounding removed."""
        check_shape(name, self._probs, [*parents, (name, self._states)])
        probs = normalised(name, self._probs, parents)
        return self if probs is self._probs else Table(self._states, self._parents, probs)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {list(self._states)} given {list(self._parents)}>"


class Weights(Table):
    """A table of a UAI file whose rows do not sum to one. It is used as written."""

    @property
    def is_rounded(self) -> bool:
        """Whether rounding accounts for the difference."""
        with np.errstate(all="ignore"):
            return not faulty_rows(self._probs.reshape(-1, len(self._states))).any()

    def checked(self, name: str, parents: Sequence[tuple[str, States]]) -> Table:
        check_shape(name, self._probs, [*parents, (name, self._states)])
        return self
