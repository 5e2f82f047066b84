"""Graphical criteria for a causal effect: adjustment, the front door, instruments and do-calculus."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.graphs.diagram import NOBODY, Diagram, Names
from ppl.graphs.separation import Separators, Span


@dataclass(frozen=True)
class Criteria:
    """What the diagram says about the effect of `x` on `y`, when only the `usable` nodes can be measured."""

    diagram: Diagram
    x: Names
    y: Names
    usable: Names

    def __post_init__(self) -> None:
        if not (self.x and self.y):
            raise ModelError("An effect needs a treatment and an outcome. Name at least one node for each.")
        if both := self.x & self.y:
            raise ModelError(f"{listing(sorted(both))} is both treatment and outcome. Choose two nodes.")

    @cached_property
    def causal(self) -> Names:
        """The nodes after `x` on its directed paths to `y`."""
        upstream = self.diagram.ancestors(self.y, self.diagram.nodes - self.x)
        return self.diagram.descendants(self.x, upstream) - self.x

    @cached_property
    def forbidden(self) -> Names:
        """`x`, the nodes that carry its effect, and their descendants."""
        return self.x | self.diagram.descendants(self.causal, self.diagram.nodes - self.x)

    @cached_property
    def back_doors(self) -> Diagram:
        """The diagram less the first edge of each causal path, so only spurious paths join `x` to `y`."""
        children = self.diagram.children
        return self.diagram.without((a, b) for a in self.x for b in children[a] if b in self.causal)

    @cached_property
    def covariates(self) -> Names:
        """The usable nodes that `x` does not affect."""
        return self.usable - self.y - self.diagram.descendants(self.x)

    def adjustments(self, given: Names = NOBODY) -> Separators:
        """The valid adjustment sets, by the complete criterion of Shpitser, VanderWeele and Robins (2010)."""
        allowed = self.usable - self.forbidden - self.y - given
        return Separators(self.back_doors, self.x, self.y, allowed, given)

    def adjusts(self, nodes: Names) -> bool:
        return nodes.isdisjoint(self.forbidden) and self.back_doors.separated(self.x, self.y, nodes)

    def largest_front_door(self, among: Names, given: Names = NOBODY) -> Names | None:
        """The union of the front-door sets `among` some nodes (Jeong, Tian and Bareinboim, 2022), or None."""
        nodes = among - self.x - self.y - given - self.diagram.without_effects(self.x).reach(self.x, given)
        while self.intercepts(nodes):
            confounded = nodes & self.diagram.without_effects(nodes).reach(self.y, self.x | given)
            if not confounded:
                return nodes
            nodes -= confounded
        return None

    def front_door(self, given: Names = NOBODY) -> Names | None:
        """A minimal front-door set, or None."""
        nodes = self.largest_front_door(self.usable & self.diagram.ancestors(self.y), given)
        for node in self.diagram.ordered(nodes or ())[::-1]:
            if nodes and node in nodes:
                nodes = self.largest_front_door(nodes - {node}, given) or nodes
        return nodes

    def front_doors(self) -> Iterator[Span]:
        """Every front-door set among the ancestors of `y`."""
        waiting = [Span(NOBODY, self.usable & self.diagram.ancestors(self.y))]
        while waiting:
            kept, among = waiting.pop()
            nodes = self.largest_front_door(among)
            if nodes is not None and kept <= nodes:
                yield Span(nodes, nodes)
                for node in self.diagram.ordered(nodes - kept):
                    waiting.append(Span(kept, nodes - {node}))
                    kept |= {node}

    def intercepts(self, nodes: Names) -> bool:
        """Whether every directed path from `x` to `y` passes through `nodes`."""
        return self.diagram.descendants(self.x, self.causal - nodes).isdisjoint(self.y)

    def excluded(self, instruments: Names, given: Names) -> bool:
        """Whether `instruments` are related to `y` only by way of the effect of `x`."""
        return self.back_doors.separated(instruments, self.y, given)

    def relevant(self, instruments: Names, given: Names) -> bool:
        return not self.diagram.separated(instruments, self.x, given)

    def instrument_conditions(self, instruments: Names) -> Names | None:
        """A minimal set given which these are instruments, or None (van der Zander and others, 2015)."""
        given = Separators(self.back_doors, instruments, self.y, self.covariates - instruments).nearest_b()
        return given if given is not None and self.relevant(instruments, given) else None

    def instruments(self) -> dict[str, Names]:
        """Each instrument with its conditions. Those that need fewest come first, then those nearest `x`."""
        nodes = self.diagram.ordered(self.covariates)[::-1]
        found = ((node, self.instrument_conditions(frozenset([node]))) for node in nodes)
        valid = [(node, given) for node, given in found if given is not None]
        return dict(sorted(valid, key=lambda pair: len(pair[1])))

    def mediation_criteria(self, mediators: Names) -> tuple["Criteria", "Criteria"]:
        """A set that adjusts for both identifies natural effects (Shpitser and VanderWeele, 2011)."""
        usable = self.covariates - mediators
        return replace(self, y=mediators, usable=usable), replace(self, x=self.x | mediators, usable=usable)


def rule_applies(diagram: Diagram, rule: int, y: Names, z: Names, do: Names, given: Names) -> bool:
    """Whether a rule of do-calculus drops z (1), turns do(z) into z (2) or drops do(z) (3)."""
    if rule not in (1, 2, 3):
        raise ModelError(f"Do-calculus has the rules 1, 2 and 3, not {rule!r}.")
    cut = diagram.without_causes(do)
    if rule == 2:
        cut = cut.without_effects(z)
    elif rule == 3:
        cut = cut.without_causes(z - cut.ancestors(given))
    return cut.separated(y, z, do | given)
