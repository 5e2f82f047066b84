"""Noisy-OR and noisy-MAX tables, kept as a chain of small ones."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from ppl.core.errors import ModelError, TooLarge
from ppl.core.names import listing, state_position
from ppl.networks.checks import NodeError, States, as_names, as_states, check_shape, frozen, normalised
from ppl.networks.table import Table

MOST_EXPANDED_ENTRIES = 2**25


class NoisyMax(Table):
    """See `Table.noisy_max`. `effects[i][s]` is the level that parent i causes alone in its state s."""

    def __init__(
        self,
        states: Iterable[Hashable],
        parents: Iterable[str],
        effects: Sequence[Any],
        leak: Any = None,
        absent: Hashable = None,
    ) -> None:
        self._states, self._parents = as_states(states), as_names(parents)
        self.is_falling = _is_falling(self._states, absent)
        self._nothing = np.eye(1, len(self._states), (len(self._states) - 1) * self.is_falling)[0]
        self.leak = frozen(self._nothing if leak is None else leak)
        self.effects: tuple[Any, ...] = tuple(
            dict(effect) if isinstance(effect, Mapping) else frozen(effect) for effect in effects
        )
        if len(self.effects) != len(self._parents):
            raise ModelError(
                f"A noisy table has the parents {listing(self._parents)}, but probabilities for "
                f"{len(self.effects)}. Give one entry for each parent."
            )

    @property
    def absent(self) -> Hashable:
        return self._states[-1 if self.is_falling else 0]

    @property
    def size(self) -> int:
        """The number of entries of the full table."""
        return len(self._states) * math.prod(map(len, self.effects))

    @property
    def has_idle_states(self) -> bool:
        """Whether each parent has a state in which it causes nothing, as the usual definition requires."""
        return all((effect == self._nothing).all(1).any() for effect in self.effects)

    @cached_property
    def steps(self) -> tuple[np.ndarray, ...]:
        """For each parent, P(highest level with it | its state, highest level before it), from the leak on.

        Nothing is subtracted, so that tiny probabilities keep their digits.
        """
        rising = slice(None, None, -1 if self.is_falling else 1)
        steps = []
        for effect in self.effects:
            if isinstance(effect, Mapping):
                raise ModelError("This table names its parents' states, so put it in a Network first.")
            rows, levels = effect[:, None, rising], len(self._states)
            step = rows * np.tri(levels, k=-1).T + rows.cumsum(-1) * np.eye(levels)
            steps.append(frozen(step[:, rising, rising]))
        return tuple(steps)

    @cached_property
    def probs(self) -> np.ndarray:  # type: ignore[override]
        if self.size > MOST_EXPANDED_ENTRIES or len(self._parents) > 62:
            raise TooLarge(
                f"The full table of a noisy node with the parents {listing(self._parents, 4)} has about "
                f"2**{self.size.bit_length() - 1} entries, and the limit is {MOST_EXPANDED_ENTRIES:,}. "
                "Queries do not need it, and an .xdsl file holds the node without it."
            )
        probs = self.leak
        for step in self.steps:
            probs = np.tensordot(probs, step, (-1, 1))
        return frozen(probs)

    def checked(self, name: str, parents: Sequence[tuple[str, States]]) -> Table:
        effects = []
        for effect, (parent, states) in zip(self.effects, parents, strict=True):
            rows = self._rows(name, effect, parent, states)
            check_shape(name, rows, [(parent, states), (name, self._states)])
            effects.append(_normalised(name, rows, [(parent, states)]))
        check_shape(name, self.leak, [(name, self._states)])
        return NoisyMax(self._states, self._parents, effects, _normalised(name, self.leak, []), self.absent)

    def _rows(self, name: str, effect: Any, parent: str, states: States) -> np.ndarray:
        if not isinstance(effect, Mapping):
            return effect
        placed = {state_position(parent, states, state): row for state, row in effect.items()}
        return frozen([placed.get(position, self._nothing) for position in range(len(states))])


class _NoisyOr(NoisyMax):
    def _rows(self, name: str, effect: Any, parent: str, states: States) -> np.ndarray:
        if not isinstance(effect, Mapping) and (len(states) != 2 or str(states[1]) == str(self.absent)):
            raise NodeError(
                f"A bare probability in the noisy-OR {name!r} needs a parent whose states are (off, on), but "
                f"{parent!r} has {listing(states)}. Name the causes, as in {{{states[0]!r}: 0.8}}.",
                name,
            )
        return super()._rows(name, effect, parent, states)


def noisy_or(
    states: Iterable[Hashable], parents: Iterable[str], probs: Sequence[Any], leak: float, absent: Hashable
) -> NoisyMax:
    states = as_states(states)
    if len(states) != 2:
        raise ModelError(f"A noisy-OR has two states, not {listing(states)}. Use `Table.noisy_max`.")
    is_falling = _is_falling(states, absent)

    def row(chance: Any) -> list[float]:
        if not isinstance(chance, Real):
            raise ModelError(
                f"A noisy-OR was given {chance!r}. Give a number, or {{parent's state: number}}."
            )
        return [1 - float(chance), float(chance)][:: -1 if is_falling else 1]

    effects = [
        {state: row(p) for state, p in entry.items()} if isinstance(entry, Mapping) else [row(0), row(entry)]
        for entry in probs
    ]
    return _NoisyOr(states, parents, effects, row(leak), absent)


def _is_falling(states: States, absent: Hashable) -> bool:
    position = 0 if absent is None else state_position("the noisy table", states, absent)
    if 0 < position < len(states) - 1:
        raise ModelError(f"The absent state {absent!r} must be the first or the last of {listing(states)}.")
    return position > 0


def _normalised(name: str, rows: np.ndarray, parents: Sequence[tuple[str, States]]) -> np.ndarray:
    try:
        return normalised(name, rows, parents)
    except NodeError as error:  # its row is not one of the full table
        part = "the noisy table" if parents else "the leak"
        raise NodeError(f"In {part} of {name!r}: {error}", name) from None
