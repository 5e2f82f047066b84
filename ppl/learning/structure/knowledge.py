"""What is known of the graph before the search: required and forbidden edges, and interventions."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import listing, require_known
from ppl.graphs import Graph
from ppl.graphs.equivalence import Pattern
from ppl.graphs.sets import Edge
from ppl.learning.dataset import Dataset
from ppl.syntax.graph import parse_graph


class Knowledge:
    """`required` and `allowed` are matrices of arcs, indexed [head, tail]."""

    def __init__(self, data: Dataset, required: Any, forbidden: Any, max_parents: int | None) -> None:
        size = len(data.names)
        needed, banned = _edges("required", required), _edges("forbidden", forbidden)
        require_known([end for edge in (*needed, *banned) for end in edge], data.names, "column")
        Graph(directed=needed)  # refuses a cycle
        if both := sorted(set(needed) & set(banned)):
            raise ModelError(
                f"The edges {listing(both)} are both required and forbidden. Keep one of the two."
            )
        numbers = {name: number for number, name in enumerate(data.names)}
        self.required, self.allowed = np.zeros((size, size), bool), ~np.eye(size, dtype=bool)
        for tail, head in needed:
            self.required[numbers[head], numbers[tail]] = True
        for tail, head in banned:
            self.allowed[numbers[head], numbers[tail]] = False
        self.max_parents = size if max_parents is None else max_parents
        if (crowded := self.required.sum(axis=1) > self.max_parents).any():
            name = data.names[crowded.argmax()]
            raise ModelError(f"More parents of {name!r} are required than the limit of {max_parents}.")
        self.is_symmetric = not (needed or data.forced) and bool((self.allowed == self.allowed.T).all())
        regimes: dict[bytes, int] = {}
        regime = np.full(size, -1)
        for variable, mask in data.forced.items():
            regime[variable] = regimes.setdefault(np.packbits(mask).tobytes(), len(regimes))
        # An intervention on just one end of an edge shows its direction.
        self._settled = (self.required | ~self.allowed.T | (regime[:, None] != regime)).tolist()

    def start(self) -> list[frozenset[int]]:
        return [frozenset(row.nonzero()[0].tolist()) for row in self.required]

    def pattern(self, parents: Sequence[Collection[int]]) -> Pattern:
        """What the DAGs agree on that neither the data nor this knowledge can tell from the given one."""
        return Pattern.of_dag(parents, lambda tail, head: self._settled[head][tail])


def _edges(option: str, given: Any) -> list[Edge]:
    """From pairs, a `Graph` or a graph's text. An undirected edge stands for both directions."""
    if not isinstance(given, str | Graph):
        edges = list(given or ())
        if odd := [edge for edge in edges if not isinstance(edge, tuple | list) or len(edge) != 2]:
            raise ModelError(
                f"{option} holds {odd[0]!r}. Give pairs such as [('a', 'b')], or text such as 'a -> b'."
            )
        return [(str(tail), str(head)) for tail, head in edges]
    links = parse_graph(str(given))[1] if str(given) else []
    if option == "required" and any(link.arrow != "->" for link in links):
        raise ModelError(f"The required edges {str(given)!r} must all have a direction, as in 'a -> b'.")
    return [(a, b) for a, _, b in links] + [(b, a) for a, arrow, b in links if arrow != "->"]
