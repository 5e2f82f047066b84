"""Which method and which variables the graph allows. A choice that it does not allow is an error."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from ppl.causal.identification.evaluation import variables
from ppl.core.errors import ModelError, NotIdentifiable
from ppl.core.names import listing, require_known
from ppl.graphs.criteria import Criteria
from ppl.graphs.diagram import NOBODY, Names
from ppl.graphs.identification.algorithm import Hedge, derive

BACK_DOOR = "regression", "ipw", "doubly_robust"
NATURAL = "direct", "indirect"
METHODS = *BACK_DOOR, "front_door", "instrument", *NATURAL, "formula"


class Plan(NamedTuple):
    """`method` is "back_door" while the choice among its three estimators is open."""

    method: str
    adjust: Names = NOBODY
    instruments: Names = NOBODY
    mediators: Names = NOBODY


@dataclass(frozen=True)
class Planner:
    """The user's choices of variables, each None if it is left to the graph."""

    criteria: Criteria
    discrete: Names
    adjust: Names | None
    instruments: Names | None
    mediators: Names | None

    def plan(self, method: str | None) -> Plan | None:
        """None if nothing was chosen, and no method applies."""
        if method is None and (self.instruments or self.mediators or self.adjust is not None):
            method = "instrument" if self.instruments else "front_door" if self.mediators else "back_door"
        elif method is not None:
            require_known([method], METHODS, "method")
        if method is None:
            return self._back_door() or self._front_door() or self._formula() or self._instrument()
        self._require_used(method)
        if method in NATURAL:
            return self._natural(method)
        search, wanted = {
            "front_door": (self._front_door, "a front-door set"),
            "instrument": (self._instrument, "an instrument"),
            "formula": (self._formula, "a formula in discrete variables"),
        }.get(method, (self._back_door, "a set that closes every back door"))
        if plan := search():
            return plan._replace(method=method) if method in BACK_DOOR else plan
        other = replace(self, adjust=None).plan(None)
        raise NotIdentifiable(
            f"The method {method!r} needs {wanted} for {self._effect}, and the columns hold none. "
            + (
                f"Leave out `method` to use the {other.method.replace('_', ' ')}."
                if other
                else "No other method applies."
            )
        )

    @property
    def _effect(self) -> str:
        return f"the effect of {listing(self.criteria.x)} on {listing(self.criteria.y)}"

    def _listing(self, nodes: Names) -> str:
        return listing(self.criteria.diagram.ordered(nodes)) or "nothing"

    def _require_used(self, method: str) -> None:
        choices = {
            "instrument": self.instruments and method != "instrument",
            "mediator": self.mediators and method not in ("front_door", *NATURAL),
            "adjust": self.adjust and method == "formula",
        }
        for option in filter(choices.__getitem__, choices):
            raise ModelError(f"The method {method!r} takes no `{option}`. Leave out one of the two.")
        chosen = [self.criteria.x, self.criteria.y, self.adjust, self.instruments, self.mediators]
        names = [name for nodes in chosen for name in nodes or ()]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ModelError(f"{listing(repeated)} is given two parts in {self._effect}. Choose one.")

    def _back_door(self) -> Plan | None:
        criteria, chosen = self.criteria, self.adjust
        best = criteria.adjustments().around_b()
        if chosen is None or criteria.adjusts(chosen):
            return None if (nodes := best if chosen is None else chosen) is None else Plan("back_door", nodes)
        remedy = "No set of these columns will do; leave out `adjust`."
        if best is not None:
            remedy = f"Adjust for {self._listing(best)}, or leave out `adjust`."
        fault = self._fault(chosen)
        raise ModelError(f"Adjusting for {self._listing(chosen)} biases {self._effect}: {fault}. {remedy}")

    def _fault(self, chosen: Names) -> str:
        criteria = self.criteria
        if mediators := chosen & criteria.causal:
            return f"{self._listing(mediators)} is a mediator, which carries part of the effect"
        if later := chosen & criteria.forbidden:
            return f"{self._listing(later)} is a descendant of the outcome or of a mediator"
        if (valid := replace(criteria, usable=chosen).adjustments().nearest_b()) is not None:
            colliders = chosen - criteria.diagram.ancestors(criteria.x | criteria.y | valid)
            return f"{self._listing(colliders)} opens a back-door path, as a collider or a descendant of one"
        x, y, reach = criteria.x, criteria.y, criteria.back_doors.reach
        on_path = frozenset(reach(x, chosen | y) & reach(y, chosen | x)) - chosen - x - y
        return "a back-door path stays open" + (f", through {self._listing(on_path)}" if on_path else "")

    def _covariates(self) -> Names:
        """The chosen covariates of a method for which the treatment must affect none."""
        if later := (self.adjust or NOBODY) - self.criteria.covariates:
            raise ModelError(
                f"{self._listing(later)} is affected by the treatment, so conditioning on it would bias "
                f"{self._effect}. Take it out of `adjust`."
            )
        return self.adjust or NOBODY

    def _front_door(self) -> Plan | None:
        criteria, chosen = self.criteria, self.mediators
        options = [self._covariates()]
        if self.adjust is None:
            options.append(criteria.covariates & criteria.diagram.ancestors(criteria.y) - (chosen or NOBODY))

        def mediators(given: Names) -> Names | None:
            if chosen:
                return chosen if criteria.largest_front_door(chosen, given) == chosen else None
            return criteria.front_door(given)

        for given in options:
            if found := mediators(given):
                for node in criteria.diagram.ordered(given) if self.adjust is None else ():
                    if criteria.largest_front_door(found, given - {node}) == found:
                        given -= {node}
                return Plan("front_door", given, mediators=found)
        if not chosen:
            return None
        fault = "it is confounded with the treatment or the outcome"
        if not criteria.intercepts(chosen):
            fault = 'some of the effect goes around it (for the part that does not, use method="indirect")'
        raise ModelError(f"{self._listing(chosen)} is no front door for {self._effect}: {fault}.")

    def _instrument(self) -> Plan | None:
        criteria, chosen, given = self.criteria, self.instruments, self._covariates()
        if not chosen:
            if self.adjust is None:
                candidates = criteria.instruments()
                given = next(iter(candidates.values()), NOBODY)
            nodes = (frozenset([node]) for node in criteria.covariates - given)
            valid = NOBODY.union(
                *(z for z in nodes if criteria.excluded(z, given) and criteria.relevant(z, given))
            )
            return Plan("instrument", given, valid) if valid else None
        if self.adjust is None:
            given = criteria.instrument_conditions(chosen) or NOBODY
        for node in criteria.diagram.ordered(chosen):
            if node not in criteria.covariates:
                fault = "the treatment affects it"
            elif not criteria.excluded(frozenset([node]), given):
                fault = "it is related to the outcome other than by way of the treatment"
            elif not criteria.relevant(frozenset([node]), given):
                fault = "it is independent of the treatment"
            else:
                continue
            others, conditions = criteria.instruments(), f" given {self._listing(given)}" * bool(given)
            raise ModelError(
                f"{node!r} is no instrument for {self._effect}{conditions}: {fault}. "
                + (f"The graph allows {listing(others)}." if others else "The graph has none.")
            )
        return Plan("instrument", given, chosen)

    def _natural(self, method: str) -> Plan:
        criteria = self.criteria
        mediators = self.mediators or (criteria.causal - criteria.y) & criteria.usable
        if not mediators or not mediators <= criteria.causal:
            strays = self._listing(mediators - criteria.causal) if mediators else "no column"
            raise ModelError(
                f"The {method} effect needs mediators on the directed paths of {self._effect}, but "
                f"{strays} is {'not ' * bool(mediators)}on one. Name others with `mediator=`."
            )
        parts = criteria.mediation_criteria(mediators)
        options = [self._covariates()]
        if self.adjust is None:
            efficient = NOBODY.union(*(part.adjustments().around_b() or () for part in parts))
            options = [efficient, parts[0].usable & criteria.diagram.ancestors(criteria.y)]
        for given in options:
            if all(part.adjusts(given) for part in parts):
                return Plan(method, given, mediators=mediators)
        raise NotIdentifiable(
            f"The natural {method} effect by way of {self._listing(mediators)} is not identified given "
            f"{self._listing(given)}: treatment, mediator and outcome have another common cause, which is "
            "hidden, left out, or itself affected by the treatment. Adjust for it, or count it as a mediator."
        )

    def _formula(self) -> Plan | None:
        criteria = self.criteria
        if not criteria.causal:
            return Plan("no_effect")
        if not criteria.x <= self.discrete:
            return None
        try:
            diagram = criteria.diagram.projected(criteria.diagram.nodes - self.discrete - criteria.y)
            used = frozenset(variables(derive(diagram, criteria.y, criteria.x, NOBODY).formula))
        except Hedge:
            return None
        return Plan("formula", used - criteria.x - criteria.y)
