"""Learned networks. Each is a model like any other, and has a `report` of how it was found."""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ppl.core.names import listing
from ppl.graphs import Graph
from ppl.graphs.sets import Edge
from ppl.learning.parameters.layout import Layout
from ppl.networks import Network, Table

_SHOWN = 5


class Report(NamedTuple):
    """`oriented` holds the direction that each undirected edge was given. `history` is EM's objective."""

    rows: float
    estimator: str
    log_likelihood: float
    oriented: tuple[Edge, ...]
    hidden: tuple[str, ...]
    history: tuple[float, ...]
    converged: bool

    def lines(self) -> Iterator[str]:
        yield f"{self.estimator}, from {self.rows:.10g} rows. Log likelihood: {self.log_likelihood:.4f}."
        if self.history:
            ending = "converged" if self.converged else "had not converged"
            yield f"EM dealt with what was not seen, and {ending} after {len(self.history) - 1} iterations."
        if self.hidden:
            yield f"Hidden, for want of any value in the table: {listing(self.hidden)}."
        if self.oriented:
            chosen = Graph(directed=self.oriented)
            yield f"Undirected edges were given these directions, which have no causal meaning: {chosen}."


class Tallies(NamedTuple):
    """What the data and the prior gave the tables of `names`, end to end."""

    names: tuple[str, ...]
    layout: Layout
    counts: np.ndarray
    prior: np.ndarray


class LearnedNetwork(Network):
    """A network that remembers what its tables rest on. They are sound as learning builds them."""

    def __init__(self, dag: Graph, tables: Mapping[str, Table], tallies: Tallies, report: Report) -> None:
        nodes = {name: tables[name] for name in dag.nodes}
        self._hold(nodes, {name: table.states for name, table in nodes.items()}, dag.topological_order)
        self._tallies, self.report = tallies, report

    @cached_property
    def counts(self) -> dict[str, np.ndarray]:
        """What the data gave each table."""
        return self._by_name(self._tallies.counts)

    @cached_property
    def concentration(self) -> dict[str, np.ndarray]:
        """The counts plus the prior. Each row holds the parameters of that row's Dirichlet posterior."""
        return self._by_name(self._tallies.counts + self._tallies.prior)

    @property
    def log_likelihood(self) -> float:
        return self.report.log_likelihood

    @cached_property
    def empty_rows(self) -> dict[str, list[dict[str, Hashable]]]:
        """For each variable that has any, the states of its parents that no row of the data had."""
        empty = {}
        for name, counts in self.counts.items():
            parents = self.table(name).parents
            if rows := np.argwhere(~counts.any(axis=-1)).tolist():
                empty[name] = [
                    {p: self.states(p)[code] for p, code in zip(parents, row, strict=True)} for row in rows
                ]
        return empty

    def update(self, table: Any, **options: Any) -> "LearnedNetwork":
        """The posterior after more rows. It takes the options of `learn_parameters`."""
        from ppl.learning.parameters.learning import learn_parameters

        weights = {name: each.sum(axis=-1) for name, each in self.concentration.items()}
        return learn_parameters(self, table, prior_weight=weights, **options)

    def explain(self) -> str:
        lines = list(self.report.lines())
        for name, rows in self.empty_rows.items():
            shown = [", ".join(f"{parent}={state}" for parent, state in row.items()) for row in rows]
            lines.append(
                f"No data for {name!r} given {listing(shown, _SHOWN)}: the prior stands, or else is uniform."
            )
        return "\n".join(lines)

    def _by_name(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        tables = dict(zip(self._tallies.names, self._tallies.layout.split(flat.copy()), strict=True))
        return {name: tables[name] for name in self.variables}

    def _with(self, *changes: Any) -> Network:
        """With other tables it is no longer what was learned."""
        network = super()._with(*changes)
        network.__class__ = Network
        return network
