"""Finding the posterior in which to answer a term."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

from ppl.core.errors import ModelError
from ppl.inference.ancestral import network_variables
from ppl.inference.asking import pose
from ppl.inference.editing import split_evidence
from ppl.inference.prediction.exact import has_evidence
from ppl.inference.problem import Problem, is_drawn_prediction, problem_behind
from ppl.inference.router import solve
from ppl.networks import Decision, Network
from ppl.queries.binding import Scope
from ppl.queries.clauses import conjunction, interventions, split_conditions
from ppl.queries.expectations import World
from ppl.results import Posterior, Variable
from ppl.results.posterior import Assignments
from ppl.syntax.query import Expression, Setting, Term


class Situation(NamedTuple):
    """The factual world of a term: its problem, its posterior, and the conditions that are not evidence."""

    problem: Problem
    posterior: Callable[[], Posterior]
    conditions: Sequence[Expression]
    is_fitted: bool  # whether the posterior is worth having first, since its draws may serve
    needs_draws: bool = False  # whether they alone hold what some data taught


class Source(ABC):
    """What a query is asked of, with the `given` and `do` that hold for all its terms."""

    scope: Scope

    def __init__(self, given: Assignments, do: Assignments) -> None:
        self.given, self.do = given, do
        self._posteriors: dict[Hashable, Posterior] = {}

    @abstractmethod
    def world(self, term: Term) -> World: ...

    @abstractmethod
    def situation(self, term: Term) -> Situation: ...

    @abstractmethod
    def _compute(self, given: Assignments, do: Assignments) -> Posterior: ...

    def _posterior(self, settings: Collection[Setting], evidence: Assignments) -> Posterior:
        """Terms that need the same posterior share it."""
        key = frozenset(settings), frozenset(evidence.items())
        if key not in self._posteriors:
            self._posteriors[key] = self._compute({**self.given, **evidence}, self._do(settings))
        return self._posteriors[key]

    def _do(self, settings: Collection[Setting]) -> Assignments:
        own = interventions(self.scope, settings) if settings else {}
        for name in own.keys() & self.do.keys():
            raise ModelError(f"{name!r} is set both inside the query and outside it. Drop one of the two.")
        return {**self.do, **own}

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
        if (fitted := self._learnt(term)) is not None:
            return fitted.world(term)
        evidence, rest = self._split(term)
        if self._has_decisions:
            from ppl.decisions.solving import answering_for

            leaves = (leaf for node in (*term.targets, *rest) for leaf in self.scope.target(node).leaves())
            answering_for(self._problem(term, evidence), [leaf.variable.name for leaf in leaves])
        posterior = self._posterior(term.settings, evidence)
        return World(posterior, conjunction(Scope(posterior.variables), rest))

    def situation(self, term: Term) -> Situation:
        if (fitted := self._learnt(term)) is not None:
            return fitted.situation(term)
        evidence, rest = self._split(term)
        posterior = partial(self._posterior, term.settings, evidence)
        return Situation(self._problem(term, evidence), posterior, rest, bool(self.problem.data))

    def _learnt(self, term: Term) -> Source | None:
        """The source to ask instead, if the term intervenes on a program that has data to learn from."""
        if isinstance(self.model, Network):
            return None
        for node in (*term.targets, *term.conditions):
            self.scope.target(node)  # a slip should not wait for the sampler
        return self._fitted if term.settings or self.do else None

    def _split(self, term: Term) -> tuple[dict[str, Hashable], list[Expression]]:
        settled = self._settled(term)
        if isinstance(self.model, Network):
            settled.update(self.model.evidence, self.model.interventions)
        return split_conditions(self.scope, term.conditions, settled)

    def _problem(self, term: Term, evidence: Assignments) -> Problem:
        return replace(self.problem, given={**self.given, **evidence}, do=self._do(term.settings))

    def _compute(self, given: Assignments, do: Assignments) -> Posterior:
        problem = replace(self.problem, given=given, do=do)
        if self._has_decisions:
            from ppl.decisions.solving import answering_for

            problem = answering_for(problem, ())
        return solve(problem)

    @cached_property
    def _has_decisions(self) -> bool:
        if isinstance(self.model, Network):
            return Decision in map(type, self.model.nodes.values())
        program = vars(self._plain).get("program")  # a model that branches has none
        return program is not None and any(node.site.knows is not None for node in program.nodes.values())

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

    def situation(self, term: Term) -> Situation:
        posterior = self.world(term).posterior
        scope = Scope(posterior.variables)

        def is_evidence(condition: Expression) -> bool:
            name, _ = scope.assignment(condition) or ("", None)
            return bool(name) and scope.variables[name].observed and name not in settled

        settled = {
            name for name, each in self._posterior(term.settings, {}).variables.items() if each.observed
        }
        rest = [condition for condition in term.conditions if not is_evidence(condition)]
        return Situation(
            problem_behind(posterior), lambda: posterior, rest, True, is_drawn_prediction(posterior)
        )

    def _compute(self, given: Assignments, do: Assignments) -> Posterior:
        return self.posterior.predict(given=given, do=do) if given or do else self.posterior
