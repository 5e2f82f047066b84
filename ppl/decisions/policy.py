"""What solving a decision problem gives."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ppl.core.errors import DataError
from ppl.core.names import listing, state_position

_MOST_SHOWN = 64


class Interval(NamedTuple):
    """A state of a continuous site: the numbers from `low` up to `high`."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"[{self.low:.4g}, {self.high:.4g})"


class Known(NamedTuple):
    """Something that a decision may depend on. It is `remembered` if only an earlier decision named it."""

    name: str
    states: Sequence[Hashable]
    remembered: bool = False

    def position(self, value: Any) -> int:
        intervals = [state for state in self.states if isinstance(state, Interval)]
        if intervals and isinstance(value, int | float | np.number):
            return int(np.searchsorted([each.high for each in intervals[:-1]], value, "right"))
        return state_position(self.name, self.states, value)


class Policy(Mapping[tuple[Hashable, ...], Hashable]):
    """The best option for each possible tuple of states of `knows`.

    Index it by a tuple, a lone state or `{name: state}`, or call it with keywords. A policy that always
    takes one option equals that option, and has its truth value.
    """

    def __init__(
        self, options: Sequence[Hashable], known: Sequence[Known], optimal: Any, possible: Any
    ) -> None:
        """`possible` has an axis, perhaps of length 1, for each of `known`; `optimal` has the options too."""
        optimal = optimal | ~possible[..., None]
        for axis in reversed(range(len(known))):
            if known[axis].remembered and (agreed := optimal.all(axis)).any(-1).all():
                optimal, possible, known = agreed, possible.any(axis), [*known[:axis], *known[axis + 1 :]]
        self.options, self.knows = tuple(options), tuple(each.name for each in known)
        shape = [len(each.states) for each in known]
        self._known, self._choices = known, optimal.argmax(-1)
        self._possible = np.broadcast_to(possible, shape)
        self._taken = np.unique(self._choices[np.broadcast_to(possible, self._choices.shape)])

    def __getitem__(self, key: Any) -> Hashable:
        index = tuple(np.minimum(self._positions(key), np.array(self._choices.shape) - 1).astype(int))
        return self.options[self._choices[index]]

    def __call__(self, /, *states: Any, **named: Any) -> Hashable:
        return self[named] if named else self[states[0] if len(states) == 1 else states]

    def __contains__(self, key: object) -> bool:
        try:
            return bool(self._possible[self._positions(key)])
        except DataError:
            return False

    def __iter__(self) -> Iterator[tuple[Hashable, ...]]:
        for index in np.ndindex(self._possible.shape):
            if self._possible[index]:
                yield tuple(each.states[at] for each, at in zip(self._known, index, strict=True))

    def __len__(self) -> int:
        return int(np.count_nonzero(self._possible))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Mapping):
            keys = [key if isinstance(key, tuple) else (key,) for key in other]
            return dict(self) == dict(zip(keys, other.values(), strict=True))
        return len(self._taken) == 1 and self.options[self._taken[0]] == other

    def __hash__(self) -> int:
        return hash(self.options[self._taken[0]] if len(self._taken) == 1 else self.options)

    def __bool__(self) -> bool:
        return len(self._taken) != 1 or bool(self.options[self._taken[0]])

    def get(self, key: Any, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __str__(self) -> str:
        if len(self._taken) == 1:
            return str(self.options[self._taken[0]])
        rules = [
            f"{self[key]} if " + ", ".join(map("{}={}".format, self.knows, key))
            for key, _ in zip(self, range(_MOST_SHOWN), strict=False)
        ]
        return "\n".join(rules + ["..."] * (len(self) > _MOST_SHOWN))

    def __repr__(self) -> str:
        return f"<Policy: {'; '.join(str(self).splitlines())}>"

    def _positions(self, key: Any) -> tuple[int, ...]:
        if isinstance(key, Mapping):
            key = tuple(key[name] for name in self.knows if name in key)
        states = key if type(key) is tuple else (key,)
        if len(states) != len(self.knows):
            raise DataError(
                f"This policy depends on {listing(self.knows) or 'nothing'}, but was given {key!r}. "
                "Give one state for each, in that order."
            )
        return tuple(each.position(state) for each, state in zip(self._known, states, strict=True))


@dataclass(frozen=True)
class Solution:
    """The highest expected utility, and the policy of each decision in order.

    If the first decision knows nothing, `alternatives` has the expected utility of each of its options.
    `stderr` is the Monte Carlo error, and 0 where the answer is exact.
    """

    expected_utility: float
    policy: Mapping[str, Policy]
    alternatives: Mapping[Hashable, float] = field(default_factory=dict)
    stderr: float = 0.0
    explanation: tuple[str, ...] = ()

    def explain(self) -> str:
        """In words, how it was found."""
        return "\n".join(self.explanation)

    def __str__(self) -> str:
        lines = [f"expected utility: {self.expected_utility:.12g}"]
        if self.stderr:
            lines = [f"expected utility: {self.expected_utility:.6g} ± {self.stderr:.2g}"]
        for name, policy in self.policy.items():
            first, *rest = str(policy).splitlines() or [""]
            lines += [f"{name}: {first}", *(" " * (len(name) + 2) + rule for rule in rest)]
        return "\n".join(lines)


def best_options(values: np.ndarray) -> np.ndarray:
    """Which options, along the last axis, are the best but for rounding."""
    return values >= values.max(-1, keepdims=True) - 1e-13 * np.abs(values).max(-1, keepdims=True)
