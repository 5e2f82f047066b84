"""A table together with the graph that is said to describe it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ppl.causal.columns import Columns
from ppl.causal.identification.asking import structure
from ppl.core.names import require_known
from ppl.core.tables import read_columns
from ppl.graphs import Graph
from ppl.graphs.diagram import Names


class Observations(NamedTuple):
    """The columns that are nodes. `labels` are the columns of numbers that stand for categories."""

    graph: Graph
    columns: Columns
    labels: Names
    drop: bool

    @property
    def hidden(self) -> Names:
        return frozenset(self.graph.nodes) - self.columns.keys()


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
    declared = {str(name) for name, values in series if str(getattr(values, "dtype", "")) == "category"}
    return Observations(graph, columns, graph.named(categorical) | declared, missing == "drop")
