"""The twin of a network: one network for all the worlds, which share whatever has the same causes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from math import prod

import numpy as np

from ppl.causal.counterfactuals.couplings import Couplings, Family, highest_mean
from ppl.causal.counterfactuals.worlds import FACTUAL, Copy, World
from ppl.core.errors import TooLarge
from ppl.core.names import listing, require_known, state_position
from ppl.core.records import Bounds, Likelihood
from ppl.graphs.sets import closure
from ppl.inference.exact.networks import infer_network
from ppl.networks import Network, Table

_MOST_CASES = 2**21
_MOST_STRATA = 1024

# From a column of codes for each variable, a value in each case and whether the case meets the condition.
Measure = Callable[[Mapping[str, np.ndarray]], tuple[np.ndarray, np.ndarray]]


class TwinNetwork:
    """`place` adds copies. Those of a table that is not a function are drawn independently in `model`."""

    def __init__(self, network: Network) -> None:
        self.factual, self.tables = network, {name: network.table(name) for name in network.variables}
        self.fixed: dict[str, Hashable] = network.interventions
        self.asked: set[str] = set()
        self._copies: dict[tuple[str, Hashable], str] = {}  # by site, and by its parents or its state
        self._drawn: dict[str, str] = {}  # the site of each copy whose table is not a function

    def place(self, copy: Copy) -> str:
        """The variable of the twin that is this copy."""
        self.asked.add(name := self._place(copy))
        return name

    @property
    def model(self) -> Network:
        return self._network({}, self.factual.evidence)

    @property
    def needed(self) -> set[str]:
        return self._upstream([*self.asked, *self.factual.evidence])

    @property
    def states_mechanism(self) -> bool:
        return self.needed.isdisjoint(self._drawn)

    @property
    def is_identified(self) -> bool:
        """Whether each table without a mechanism matters in one world alone."""
        return not self._families(self.needed)

    def bounds(self, measures: Sequence[Measure], is_conditional: bool) -> list[Bounds]:
        infer_network(self.factual)  # raises if the evidence is impossible
        try:
            return self._by_linear_program(measures)
        except TooLarge:
            if is_conditional or self._families(self._upstream(self.asked)):
                raise
        return self._by_marginals(measures)

    def _place(self, copy: Copy) -> str:
        world, tables = copy.world, self.tables
        if world is FACTUAL:
            return copy.name
        require_known(world.changes, self.factual.variables, "variable")
        if not self.factual.is_normalised:  # raises above a table that is no distribution
            plain = Network(self.factual.nodes)
            plain.do({name: plain.states(name)[0] for name in world.changes})
        needed = closure([copy.name], lambda name: () if name in world.changes else tables[name].parents)
        names: dict[str, str] = {}
        for name in filter(needed.__contains__, self.factual.order):
            table = tables[name]
            if name in world.constants:
                state = table.states[state_position(name, table.states, world.constants[name])]
                names[name] = self._add(name, world, state, self._function(name, (), [state]))
                self.fixed[names[name]] = state
            elif name in world.links:
                names[name] = source = self._place(world.links[name])
                if world.links[name].name != name:
                    table = self._function(name, [source], tables[source].states)
                    names[name] = self._add(name, world, ("=", source, None), table)
            elif (parents := tuple(map(names.__getitem__, table.parents))) == table.parents:
                names[name] = name
            else:
                names[name] = self._add(name, world, (parents,), Table(table.states, parents, table.probs))
                if not np.isin(table.probs, (0, 1)).all():
                    self._drawn[names[name]] = name
        return names[copy.name]

    def _function(self, name: str, parents: Sequence[str], results: Sequence[Hashable]) -> Table:
        states = self.tables[name].states
        probs = np.eye(len(states))[[state_position(name, states, result) for result in results]]
        return Table(states, parents, probs if parents else probs[0])

    def _add(self, name: str, world: World, cause: Hashable, table: Table) -> str:
        if (name, cause) not in self._copies:
            label = Copy(name, world).label
            while label in self.tables:
                label += "'"
            self._copies[name, cause], self.tables[label] = label, table
        return self._copies[name, cause]

    def _upstream(self, names: Collection[str]) -> set[str]:
        return closure(names, lambda name: self.tables[name].parents)

    def _families(self, needed: set[str]) -> list[list[str]]:
        """The copies of each site without a mechanism, causes first, where there are several."""
        copies = defaultdict(list)
        for label, name in self._drawn.items():
            copies[name].append(label)
        families = ([each for each in (name, *copies[name]) if each in needed] for name in self.factual.order)
        return [family for family in families if len(family) > 1]

    def _network(self, changes: Mapping[str, Table], evidence: Mapping[str, object]) -> Network:
        return Network(self.tables | dict(changes)).do(self.fixed).condition(evidence)

    def _cases(self, network: Network, names: Collection[str]) -> tuple[dict[str, np.ndarray], np.ndarray]:
        free = set(names) - network.evidence.keys() - self.fixed.keys()
        if prod(len(network.states(name)) for name in free) > _MOST_CASES:
            raise TooLarge(
                f"The bounds need the joint of {listing(sorted(free))}, which is too large. Ask about one "
                "world at a time, or write mechanisms as tables of 0 and 1 whose parents include the noise."
            )
        columns, weights, _ = infer_network(network).outcomes([(name, 0) for name in names])
        return dict(zip(names, columns, strict=True)), weights

    def _by_linear_program(self, measures: Sequence[Measure]) -> list[Bounds]:
        families = self._families(self.needed)
        tables = {name: self.tables[name] for family in families for name in family}
        names = sorted({*self.asked, *tables, *(each for table in tables.values() for each in table.parents)})
        uniform = {
            name: Table(table.states, (), np.full(len(table.states), 1 / len(table.states)))
            for name, table in tables.items()
        }
        codes, weights = self._cases(self._network(uniform, self.factual.evidence), names)

        def described(family: list[str]) -> Family:
            probs = tables[family[0]].probs
            causes = ([codes[parent] for parent in tables[name].parents] for name in family)
            rows = np.column_stack([np.ravel_multi_index(each, probs.shape[:-1]) for each in causes])
            return Family(
                probs.reshape(-1, probs.shape[-1]), rows, np.column_stack([codes[n] for n in family])
            )

        couplings = Couplings(list(map(described, families)), weights)
        return [couplings.range(*measure(codes)) for measure in measures]

    def _by_marginals(self, measures: Sequence[Measure]) -> list[Bounds]:
        """Given what both worlds share, seen or not, each is identified alone, which bounds their joint."""
        shared: dict[str, object] = {}
        for name, value in self.factual.evidence.items():
            if not self._families(self._upstream([*self.asked, *shared, name])):
                shared[name] = value
        network, strata = self._network({}, shared), self._strata(shared)
        log_rest = infer_network(self.factual).log_evidence - infer_network(network).log_evidence
        for name, value in self.factual.evidence.items():
            if name not in shared and isinstance(value, Likelihood):
                log_rest -= np.log(value.over(name, network.states(name)).max())

        def places(codes: Mapping[str, np.ndarray], names: Sequence[str]) -> np.ndarray:
            shape = [len(network.states(name)) for name in names]
            return np.atleast_1d(np.ravel_multi_index([codes[name] for name in names], shape))

        codes, weights = self._cases(network, sorted({*self.asked, *strata}))
        seen, chances = self._cases(self.factual, strata) if strata else ({}, np.ones(1))
        cells = np.unique(places(codes, sorted(self.asked)), return_inverse=True)[1], places(codes, strata)
        caps, values = np.zeros((2, cells[0].max() + 1, prod(len(network.states(name)) for name in strata)))
        caps[cells] = np.exp(np.minimum(np.log(weights) - log_rest, 0))
        columns, chances = places(seen, strata)[chances > 0], chances[chances > 0]

        def highest(each: np.ndarray) -> float:
            values[cells] = each
            return float(highest_mean(values[:, columns], caps[:, columns] / chances) @ chances)

        return [Bounds(0.0 - highest(-each), highest(each)) for each, _ in (m(codes) for m in measures)]

    def _strata(self, shared: Collection[str]) -> list[str]:
        """Unseen causes that the worlds have in common, those nearest to the question first."""
        copies, strata = self._upstream(self.asked) - set(self.factual.variables), list[str]()
        room = min(_MOST_STRATA, _MOST_CASES // prod(len(self.tables[name].states) for name in self.asked))
        latest = filter(copies.__contains__, reversed(self.tables))
        for name in (parent for copy in latest for parent in self.tables[copy].parents):
            size = len(self.tables[name].states)
            if name in (*copies, *strata, *self.factual.evidence, *self.fixed) or size > room:
                continue
            if not self._families(self._upstream([*self.asked, *shared, *strata, name])):
                strata.append(name)
                room //= size
        return strata
