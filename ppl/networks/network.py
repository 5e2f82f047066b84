"""Bayesian networks, influence diagrams and Markov networks over discrete variables."""

from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from itertools import combinations
from os import PathLike
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from ppl.core.errors import ModelError
from ppl.core.factors import FactorGraph
from ppl.core.names import listing, require_known, state_position
from ppl.core.records import Likelihood
from ppl.networks.assembly import Node, all_checked, axes, checked
from ppl.networks.checks import States, as_states, check_states, topological_order
from ppl.networks.factorise import factorise
from ppl.networks.nodes import Decision, Potential, Utility
from ppl.networks.table import Table, Weights

if TYPE_CHECKING:
    from ppl.graphs import Graph


class Network:
    """An immutable model given by its tables: `Network({name: Table(states, parents, probs)})`, in any order.

    `Decision` and `Utility` nodes make it an influence diagram; `from_factors` builds a Markov network.
    Engines may keep in `cache` whatever depends on the tables but not on the evidence.
    """

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        states: dict[str, States] = {}
        for name, node in nodes.items():
            if not isinstance(node, Node):
                raise ModelError(f"{name!r} is given as {node!r}. Give a Table(states, parents, probs).")
            if not isinstance(node, Utility):
                check_states(name, node.states)
                states[name] = node.states
        self._hold(all_checked(nodes, states), states)

    def _hold(
        self, nodes: Mapping[str, Node], states: dict[str, States], order: tuple[str, ...] = ()
    ) -> None:
        """Start with nodes that are known to be sound, and perhaps an `order` that is too."""
        self._nodes, self._states = dict(nodes), states
        self._potentials: tuple[Potential, ...] = ()
        self._evidence: dict[str, Any] = {}
        self._interventions: dict[str, Hashable] = {}
        self._shared: dict[str, Any] = {}  # worked out once, for all conditioned copies
        self.cache: dict[Any, Any] = {}
        self._order = order
        if not order:
            self._sort()

    @classmethod
    def from_factors(
        cls, states: Mapping[str, Iterable[Hashable]], factors: Iterable[tuple[Iterable[str], Any]]
    ) -> "Network":
        """A Markov network or factor graph: a product of `(names, weights)`, with an axis for each name."""
        network = cls({})
        for name, listed in states.items():
            network._states[name] = as_states(listed)
            check_states(name, network._states[name])
        potentials = []
        for position, (scope, weights) in enumerate(
            factors.items() if isinstance(factors, Mapping) else factors
        ):
            name, potential = f"factor {position}", Potential(scope, weights)
            potentials.append(potential.checked(name, axes(name, potential.scope, network._states)))
        network._potentials = tuple(potentials)
        return network

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The names of the chance variables and decisions, in the order given."""
        return tuple(self._states)

    @property
    def order(self) -> tuple[str, ...]:
        """The variables, with parents before their children."""
        return self._order or self.variables

    @property
    def nodes(self) -> Mapping[str, Node]:
        """Every table, decision and utility. A Markov network has `factors` instead."""
        return MappingProxyType(self._nodes)

    @property
    def factors(self) -> tuple[Potential, ...]:
        return self._potentials

    @property
    def decisions(self) -> dict[str, Decision]:
        return {name: node for name, node in self._nodes.items() if isinstance(node, Decision)}

    @property
    def utilities(self) -> dict[str, Utility]:
        return {name: node for name, node in self._nodes.items() if isinstance(node, Utility)}

    @property
    def evidence(self) -> dict[str, Any]:
        """The state or `Likelihood` that `condition` gave to each variable."""
        return dict(self._evidence)

    @property
    def interventions(self) -> dict[str, Hashable]:
        """The states that `do` has fixed."""
        return dict(self._interventions)

    @property
    def is_markov(self) -> bool:
        """Whether it is a product of `factors`, with no arcs."""
        return not self._nodes and bool(self._states or self._potentials)

    @property
    def is_normalised(self) -> bool:
        """Whether every table is a conditional distribution, so that the partition function is 1."""
        if "is_normalised" not in self._shared:
            is_weighted = Weights in map(type, self._nodes.values())
            self._shared["is_normalised"] = not (self.is_markov or is_weighted)
        return self._shared["is_normalised"]

    @property
    def factor_graph(self) -> FactorGraph:
        """The tables without the evidence. Variable i is `variables[i]`; auxiliary variables follow them."""
        if "factor_graph" not in self._shared:
            self._shared["factor_graph"] = factorise(self._states, self._tables(), self._potentials)
        return self._shared["factor_graph"]

    @cached_property
    def graph(self) -> "Graph":
        """The arcs into every node, or for a Markov network an edge between variables that share a factor."""
        from ppl.graphs import Graph

        return Graph(
            nodes=list(self._nodes or self._states),
            directed=[(parent, name) for name, node in self._nodes.items() for parent in node.parents],
            undirected=[pair for factor in self._potentials for pair in combinations(factor.scope, 2)],
        )

    def states(self, name: str) -> States:
        if name not in self._states:
            require_known([name], self._states, "variable")
        return self._states[name]

    def table(self, name: str) -> Table:
        self.states(name)
        node = self._nodes.get(name)
        if not isinstance(node, Table):
            kind, place = ("a decision", "decisions") if node else ("in a Markov network", "factors")
            raise ModelError(f"{name!r} is {kind}, so it has no table of its own. See `network.{place}`.")
        return node

    def replace(self, name: str, table: Node) -> "Network":
        """A copy in which `name` has another table."""
        if self.is_markov:
            raise ModelError("A Markov network has no tables to replace. Use `Network.from_factors`.")
        require_known([name], self._nodes, "variable")
        if isinstance(table, Table | Decision) and table.states == self._states.get(name):
            return self._with({name: table}, {})
        network = Network({**self._nodes, name: table})
        network._interventions = {key: state for key, state in self._interventions.items() if key != name}
        return network.condition(self._evidence)

    def do(self, assignments: Mapping[str, Any]) -> "Network":
        """The network after an intervention.

        A value is a state; a `Table`, `{state: probability}` or finite distribution that replaces the
        mechanism; or a function from the state that the variable would have had to the one that it gets.
        """
        from ppl.networks.mechanisms import mechanism

        require_known(assignments, self._states, "variable")
        tables, constants = {}, {}
        for name, value in assignments.items():
            self._check_causal(name)
            tables[name], is_constant = mechanism(name, self._nodes[name], value)  # type: ignore[arg-type]
            if is_constant:
                constants[name] = self._state(name, value)
        return self._with(tables, constants) if tables else self

    def condition(self, assignments: Mapping[str, Any]) -> "Network":
        """The network with this evidence added: a state or a `Likelihood` for each name."""
        evidence = dict(self._evidence)
        for name, value in assignments.items():
            states = self.states(name)
            if value is None and None not in states:
                continue
            if name in self._interventions:
                raise ModelError(
                    f"{name!r} is fixed by do, so it cannot also be observed. Drop one of the two."
                )
            if isinstance(value, Likelihood):
                seen: Any = Likelihood(tuple(value.over(name, states).tolist()))
            else:
                seen = self._state(name, value)
            if evidence.setdefault(name, seen) != seen:
                raise ModelError(
                    f"The evidence on {name!r} conflicts: {evidence[name]!r} and {seen!r}. Give it once."
                )
        return self._copy(_evidence=evidence)

    def write(self, path: str | PathLike[str]) -> None:
        """Save it in the format of the suffix: .bif, .xmlbif, .net, .xdsl or .uai, and perhaps .gz."""
        from ppl.networks.files import write

        write(self, path)

    def read_evidence(self, path: str | PathLike[str]) -> dict[str, Hashable]:
        """The `{name: state}` of a UAI evidence file, which counts variables and states from 0."""
        from ppl.networks.files import read_evidence

        return read_evidence(self, path)

    def __call__(self) -> dict[str, Any]:
        """Run it as a model, with a site for each variable, and give their values."""
        from ppl.networks.model import run

        return run(self, self._tables())

    def _repr_svg_(self) -> str | None:
        return self.graph._repr_svg_()

    def __repr__(self) -> str:
        return f"<Network of {len(self._states)} variables: {listing(self._states, 6)}>"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "cache": {}, "_shared": {}}

    def _state(self, name: str, value: object) -> Hashable:
        return self._states[name][state_position(name, self._states[name], value)]

    def _sort(self) -> None:
        self._order = topological_order({name: self._nodes[name].parents for name in self._states})

    def _tables(self) -> dict[str, Table]:
        tables = {name: node for name, node in self._nodes.items() if isinstance(node, Table)}
        if len(tables) < len(self._nodes) and (decisions := self.decisions):
            name, first = next(iter(decisions.items()))
            raise ModelError(
                f"The decisions {listing(decisions)} have no probabilities. "
                f"Fix them with do, as in do={{{name!r}: {first.states[0]!r}}}."
            )
        return tables

    def _copy(self, **changes: Any) -> "Network":
        network = object.__new__(type(self))
        vars(network).update(vars(self), **changes)
        return network

    def _with(self, nodes: Mapping[str, Node], constants: Mapping[str, Hashable]) -> "Network":
        """A copy with other nodes of the same states, which shares the rest unchecked."""
        kept = {name: state for name, state in self._interventions.items() if name not in nodes}
        sound = {name: checked(name, node, self._states) for name, node in nodes.items()}
        network = self._copy(
            _nodes=self._nodes | sound, _interventions={**kept, **constants}, _shared={}, cache={}
        )
        vars(network).pop("graph", None)
        if any(set(node.parents) - set(self._nodes[name].parents) for name, node in nodes.items()):
            network._sort()
        return network

    def _check_causal(self, name: str) -> None:
        if name in self._evidence:
            raise ModelError(f"{name!r} is observed, so do cannot also set it. Drop one of the two.")
        if self.is_markov:
            raise ModelError(
                f"do({name!r}) has no causal meaning in a Markov network. Condition on it instead."
            )
        reached = {name}
        for other in () if self.is_normalised else self._order:
            node = self._nodes[other]
            if other == name or reached.intersection(node.parents):
                reached.add(other)
                if isinstance(node, Weights) and not node.is_rounded:
                    raise ModelError(
                        f"do({name!r}) has no causal meaning upstream of the table of {other!r}, "
                        "whose rows do not sum to 1. Condition on it instead."
                    )
