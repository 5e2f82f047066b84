"""A learned graph, with what the data leave open."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from ppl.core.errors import ModelError
from ppl.graphs import Graph
from ppl.graphs.equivalence import Pattern
from ppl.graphs.sets import Edge, SymmetricEdges


class Found(NamedTuple):
    """What a method gives, over numbered variables."""

    pattern: Pattern
    conflicts: Iterable[tuple[int, int]] = ()
    score: float | None = None


class Confidence(NamedTuple):
    """Of a pair (a, b): the shares of resampled graphs that join them, as a -> b, and as b -> a."""

    joined: float
    forward: float
    backward: float


class LearnedGraph(Graph):
    """A graph whose undirected edges are those that the data cannot direct.

    `conflicts` are the undirected edges that PC's tests direct both ways, `score` is that of a search, and
    `confidence` holds, both ways round, every pair that some bootstrap resample joined.
    """

    conflicts: SymmetricEdges
    score: float | None
    confidence: Mapping[Edge, Confidence]
    _account: str

    def __init__(
        self, names: Sequence[str], found: Found, confidence: Mapping[Edge, Confidence], account: str
    ) -> None:
        def named(pairs: Iterable[tuple[int, int]]) -> list[Edge]:
            return [(names[a], names[b]) for a, b in pairs]

        super().__init__(
            nodes=names, directed=named(found.pattern.arcs()), undirected=named(found.pattern.lines())
        )
        conflicts = SymmetricEdges(named(sorted(found.conflicts)))
        vars(self).update(conflicts=conflicts, score=found.score, confidence=confidence, _account=account)

    def cpdag(self) -> Graph:
        """As for any graph, but if the tests of PC fit no DAG this is the graph itself."""
        with suppress(ModelError):
            return super().cpdag()
        return self

    def explain(self) -> str:
        lines = [self._account + ("" if self.score is None else f" The score is {self.score:.4f}.")]
        if unsettled := self.undirected_edges - self.conflicts:
            lines.append(f"The data cannot settle the direction of: {Graph(undirected=unsettled)}.")
        if self.conflicts:
            lines.append(
                f"The tests conflict on the direction of: {Graph(undirected=self.conflicts)}. "
                "A hidden common cause would do that, and so would too few rows."
            )
        return "\n".join(lines)
