"""A table together with the graph that is said to describe it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ppl.causal.columns import Columns, States, is_discrete
from ppl.causal.identification.asking import structure
from ppl.core.names import require_known
from ppl.core.tables import read_columns
from ppl.graphs import Graph
from ppl.graphs.diagram import Names


class Observations(NamedTuple):
    """The columns that are nodes. `labels` has those that stand for categories, with any declared order."""

    graph: Graph
    columns: Columns
    labels: Mapping[str, States]
    drop: bool

    @property
    def hidden(self) -> Names:
        return frozenset(self.graph.nodes) - self.columns.keys()

    @property
    def discrete(self) -> Names:
        return frozenset(
            name for name, column in self.columns.items() if name in self.labels or is_discrete(column)
        )


def observations(table: Any, source: Any, categorical: str | Iterable[str], missing: str) -> Observations:
    """A program's graph is that of one row, with its arguments filled from the table."""
    require_known([missing], ["error", "drop"], "way to treat missing cells")
    data = None
    if callable(source):
        from ppl.inference.arguments import parameters

        data = read_columns(table, only=parameters(source)) if parameters(source) else None
    found = structure(source, data)
    columns = read_columns(table, only=set(found.graph.nodes))
    graph = found.hiding(frozenset(found.graph.nodes) - columns.keys())
    series = table.items() if hasattr(table, "items") else ()
    labels: dict[str, States] = dict.fromkeys(graph.named(categorical), ())
    labels |= {
        str(name): tuple(values.dtype.categories)
        for name, values in series
        if hasattr(getattr(values, "dtype", None), "categories")
    }
    return Observations(graph, columns, labels, missing == "drop")
