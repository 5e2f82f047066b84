"""What the network formats hold, as plain records, and the bookkeeping that their readers share."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Literal

import numpy as np

from ppl.core.names import choices, listing
from ppl.syntax.spans import Span

MOST_ENTRIES = 100_000_000
MOST_PARENTS = 60

Kind = Literal["chance", "noisy_max", "decision", "utility"]


def is_undecoded(text: str) -> bool:
    """Whether it holds the stand-ins for bytes that were not UTF-8."""
    return not text.isascii() and bool(re.search("[\ud800-\udfff]", text))


@dataclass(eq=False, repr=False)
class Node:
    """A node of a directed network.

    `values` has an axis for each parent and, unless it is a utility, a last one for its own states. A
    noisy-MAX instead has a row for each state of each parent in turn, then one for the leak, and its states
    rise from absent unless `is_falling`. `place` and `place_of_row` say where a reader found them.
    """

    name: str
    kind: Kind
    states: tuple[str, ...]
    parents: tuple[str, ...] = ()
    values: np.ndarray = field(default_factory=lambda: np.empty(0))
    is_falling: bool = False
    place: Span = Span("")  # noqa: RUF009
    place_of_row: Callable[[int], Span] | None = None

    def parts(self, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """The rows of a noisy-MAX for each parent, whose `sizes` are given, and then the leak's row."""
        return np.split(self.values, list(accumulate(sizes[parent] for parent in self.parents)))


class Catalogue:
    """The nodes of a file, which declares each one's states and then defines its parents and numbers."""

    def __init__(self) -> None:
        self._nodes: dict[str, Node] = {}
        self._defined: set[str] = set()
        self._entries = 0

    def declare(self, name: str, kind: Kind, states: Sequence[str], place: Span) -> None:
        if name in self._nodes:
            raise place.error(f"{name!r} was already declared on line {self[name].place.position[0]}.")
        if is_undecoded(name + "".join(states)):
            raise place.error(f"The name or a state of {name!r} is not UTF-8 text. Save the file as UTF-8.")
        if kind == "utility":
            states = ()
        elif not states:
            raise place.error(f"Expected at least one state for {name!r}.")
        elif len(set(states)) < len(states):
            raise place.error(f"{name!r} repeats a state among {listing(states)}. Give each its own name.")
        self._nodes[name] = Node(name, kind, tuple(states), place=place)

    def __getitem__(self, name: str) -> Node:
        return self._nodes[name]

    def define(self, name: str, parents: Sequence[str], place: Span) -> Node:
        for other in (name, *parents):
            if other not in self._nodes:
                raise place.error(f"{other!r} is not declared. {choices(other, self._nodes)}")
        if name in self._defined:
            raise place.error(f"{name!r} was already defined on line {self[name].place.position[0]}.")
        for parent in parents:
            if self._nodes[parent].kind == "utility":
                raise place.error(f"{name!r} depends on the utility {parent!r}, which is not supported.")
        self._defined.add(name)
        node = self._nodes[name]
        node.parents, node.place = tuple(parents), place
        return node

    def shape(self, node: Node) -> tuple[int, ...]:
        """The shape of the node's full table, which is counted against the file's limit."""
        shape = [len(self._nodes[parent].states) for parent in node.parents[: MOST_PARENTS + 1]]
        shape += [len(node.states)] * (node.kind != "utility")
        self._entries += math.prod(shape)
        if self._entries > MOST_ENTRIES or len(node.parents) > MOST_PARENTS:
            raise node.place.error(
                f"The table of {node.name!r} is too large: the limits are {MOST_PARENTS} parents for a table "
                f"and {MOST_ENTRIES:,} entries for a file. Use fewer parents, or a noisy-MAX node."
            )
        return tuple(shape)

    def fill(self, node: Node, listed: Span) -> None:
        """Give `node` the numbers `listed`, among which its own state varies fastest."""
        shape = self.shape(node)
        node.values = listed.numbers(math.prod(shape), repr(node.name)).reshape(shape)
        node.place_of_row = lambda row: listed.word(row * len(node.states))

    def finish(self) -> list[Node]:
        if not self._nodes:
            raise Span("").error("Expected a network, but the file declares no variables.")
        for name, node in self._nodes.items():
            if name not in self._defined and node.kind != "decision":
                raise node.place.error(f"{name!r} is declared, but the file has no table for it.")
        return list(self._nodes.values())


def identifiers(names: Iterable[str], valid: str = r"[A-Za-z]\w*") -> dict[str, str]:
    """A distinct identifier for each name, which is the name itself wherever that is `valid`."""
    names = list(names)
    found = {name: name for name in names if re.fullmatch(valid, name, re.ASCII)}
    taken = set(found)
    for position, name in enumerate(names):
        if name not in found:
            word = re.sub(r"\W", "_", name, flags=re.ASCII)
            word = word if re.fullmatch(valid, word, re.ASCII) else f"x{word}"
            while word in taken:
                word += f"_{position}"
            found[name] = word
            taken.add(word)
    return found


def renamed(nodes: list[Node], names: Mapping[str, str]) -> list[Node]:
    """The nodes under the `names` that their identifiers stand for."""
    # A node that was copied in another program brings its original's name along.
    final = {node.name: names.get(node.name, node.name) for node in nodes}
    if not names or len(set(final.values())) < len(final):
        return nodes
    return [
        replace(node, name=final[node.name], parents=tuple(final[p] for p in node.parents)) for node in nodes
    ]
