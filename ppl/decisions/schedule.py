"""The order of the decisions, and what is known at each."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ppl.core.errors import DataError, ModelError
from ppl.core.names import listing, require_known
from ppl.graphs.sets import closure
from ppl.networks.checks import topological_order

Parents = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Tip:
    """Extra information: the sites `names` are seen `before` a decision, by default the first.

    With an `accuracy`, a report of them is seen instead.
    """

    names: Sequence[str] = ()
    before: str | None = None
    accuracy: Any = None

    def confusion(self, name: str, count: int) -> np.ndarray:
        """The probability of each report, in a row for each true state."""
        table = np.asarray(self.accuracy, float)
        if not table.ndim:
            table = np.where(np.eye(count), table, (1 - table) / max(count - 1, 1))
        if table.shape[:-1] != (count,) or not (table.min() >= 0 and np.allclose(table.sum(1), 1)):
            raise DataError(
                f"`accuracy` is {self.accuracy!r}. Give the probability of a true report, or for each of the "
                f"{count} states of {name!r} a row of the probabilities of the reports."
            )
        return table


NO_TIP = Tip()


class Stage(NamedTuple):
    """A decision, the sites that it names, and those of the tip that it is given."""

    decision: str
    knows: tuple[str, ...]
    tipped: tuple[str, ...]


def schedule(parents: Parents, knows: Parents, undecided: Collection[str], tip: Tip) -> list[Stage]:
    """The `undecided` decisions, causes first and otherwise as written. `knows` has the fixed ones too."""
    require_known([*tip.names, *(name for names in knows.values() for name in names)], parents)
    arcs = {name: [*causes, *knows.get(name, ())] for name, causes in parents.items()}
    order = [name for name in topological_order(arcs) if name in knows]
    before = tip.before or next((name for name in order if name in undecided), "")
    if tip.names:
        require_known([before], [name for name in order if name in undecided], "open decision")
        for earlier, later in pairwise(order):
            arcs[later].append(earlier)
        if late := [name for name in tip.names if before in upstream(arcs, [name])]:
            raise ModelError(
                f"{listing(late)} cannot be seen before {before!r}, since it comes about only after that "
                "decision. Name one of its causes, or a later decision."
            )
    stages: list[Stage] = []
    known: tuple[str, ...] = ()
    for name in order:
        known = (*knows[name], *known)  # what a fixed decision knew is not forgotten either
        if name in undecided:
            stages.append(
                Stage(name, tuple(dict.fromkeys(known)), tuple(tip.names) if name == before else ())
            )
            known = ()
    return stages


def mentioned(stages: Iterable[Stage]) -> list[str]:
    return [name for stage in stages for name in (*stage.knows, *stage.tipped, stage.decision)]


def upstream(parents: Parents, names: Iterable[str]) -> set[str]:
    """The names themselves, and their ancestors."""
    return closure(names, parents.__getitem__)


def require_settled(parents: Parents, names: Iterable[str], undecided: Collection[str], what: str) -> None:
    """Raise if any of `names` follows from a decision that has not been made."""
    if not upstream(parents, names := list(names)).isdisjoint(undecided):
        name = next(name for name in names if not upstream(parents, [name]).isdisjoint(undecided))
        causes = [each for each in undecided if each in upstream(parents, [name])]
        subject = "The question" if name in undecided else f"{what} {name!r}"
        raise ModelError(
            f"{subject} depends on the decisions {listing(causes)}, which have no probabilities. "
            f"Fix them with do, as in do={{{causes[0]!r}: ...}}."
        )
