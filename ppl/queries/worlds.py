"""Finding the posterior in which to answer a term."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from ppl.core.errors import ModelError
from ppl.inference.ancestral import network_variables
from ppl.inference.asking import pose
from ppl.inference.editing import split_evidence
from ppl.inference.exact_prediction import has_evidence
from ppl.inference.problem import Problem
from ppl.inference.router import solve
from ppl.networks import Network
from ppl.queries.binding import Scope
from ppl.queries.clauses import conjunction, interventions, split_conditions
from ppl.queries.expectations import World
from ppl.results import Posterior, Variable
from ppl.results.posterior import Assignments
from ppl.syntax.query import Setting, Term


class Source(ABC):
    """What a query is asked of, with the `given` and `do` that hold for all its terms."""

    scope: Scope

    def __init__(self, given: Assignments, do: Assignments) -> None:
        self.given, self.do = given, do
        self._posteriors: dict[Hashable, Posterior] = {}

    @abstractmethod
    def world(self, term: Term) -> World: ...

    @abstractmethod
    def _compute(self, given: Assignments, do: Assignments) -> Posterior: ...

    def _posterior(self, settings: Collection[Setting], evidence: Assignments) -> Posterior:
        """Terms that need the same posterior share it."""
        key = frozenset(settings), frozenset(evidence.items())
        if key not in self._posteriors:
            own = interventions(self.scope, settings) if settings else {}
            for name in own.keys() & self.do.keys():
                raise ModelError(
                    f"{name!r} is set both inside the query and outside it. Drop one of the two."
                )
            self._posteriors[key] = self._compute({**self.given, **evidence}, {**self.do, **own})
        return self._posteriors[key]

    def _settled(self, term: Term) -> set[str]:
        """The sites that can take no evidence."""
        return {
            *self.given,
            *self.do,
            *filter(None, (self.scope.name(each.target) for each in term.settings)),
        }


class ModelSource(Source):
    """Equalities are evidence, seen after any intervention. A program learns from its data before that."""

    def __init__(self, model: Any, data: Any, given: Assignments, do: Assignments, **options: Any) -> None:
        super().__init__(given, do)
        self.problem = pose(model, data, given, do, **options)
        self.model = self.problem.model
        self.scope = Scope(
            network_variables(self.model) if isinstance(self.model, Network) else self._sites()
        )

    def world(self, term: Term) -> World:
        settled = self._settled(term)
        if isinstance(self.model, Network):
            settled.update(self.model.evidence, self.model.interventions)
        else:
            for node in (*term.targets, *term.conditions):
                self.scope.target(node)  # a slip should not wait for the sampler
            if (term.settings or self.do) and self._fitted is not None:
                return self._fitted.world(term)
        evidence, rest = split_conditions(self.scope, term.conditions, settled)
        posterior = self._posterior(term.settings, evidence)
        return World(posterior, conjunction(Scope(posterior.variables), rest))

    def _compute(self, given: Assignments, do: Assignments) -> Posterior:
        return solve(replace(self.problem, given=given, do=do))

    @cached_property
    def _plain(self) -> Problem:
        return replace(self.problem, given={}, do={})

    def _sites(self) -> Mapping[str, Variable]:
        """A program that branches shows its sites only when solved."""
        from ppl.inference.variables import describe_all
        from ppl.program import RandomControlFlow

        try:
            return describe_all(self._plain.program)
        except RandomControlFlow:
            return solve(self._plain).variables

    @cached_property
    def _fitted(self) -> Source | None:
        """What the data teach, if they hold observations. Those of `condition` count as `given`."""
        model, given = split_evidence(self.model, self.given)
        problem = self._plain if model is self.model else replace(self._plain, model=model)
        if not has_evidence(problem, lambda: solve(problem)):
            return None
        return PosteriorSource(
            solve(problem) if given or self.do else self._posterior((), {}), given, self.do
        )


class PosteriorSource(Source):
    """`do` predicts. A condition picks outcomes, unless it can be evidence."""

    def __init__(self, posterior: Posterior, given: Assignments, do: Assignments) -> None:
        super().__init__(given, do)
        self.posterior, self.scope = posterior, Scope(posterior.variables)

    def world(self, term: Term) -> World:
        intervenes = bool(term.settings or self.do)
        posterior = self._posterior(term.settings, {})
        scope = Scope(posterior.variables)
        evidence, rest = split_conditions(scope, term.conditions, settled=())
        if evidence and World(posterior).is_exact:
            with suppress(ModelError):  # not every posterior takes more evidence, and picking is right anyway
                return World(posterior.update(given=evidence), conjunction(scope, rest))
        # No draw meets a continuous equality, so it must weigh them. That would drop a fit's observations.
        measured = {name: value for name, value in evidence.items() if not scope.variables[name].is_discrete}
        if measured and (intervenes or not any(variable.observed for variable in scope.variables.values())):
            rest = split_conditions(scope, term.conditions, evidence.keys() - measured)[1]
            return World(self._posterior(term.settings, measured), conjunction(scope, rest))
        return World(posterior, conjunction(scope, term.conditions))

    def _compute(self, given: Assignments, do: Assignments) -> Posterior:
        return self.posterior.predict(given=given, do=do) if given or do else self.posterior
