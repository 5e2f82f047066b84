"""Exact inference on a traced program."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ppl.core.errors import ModelError, TooLarge
from ppl.core.factors import FactorGraph
from ppl.core.names import as_names, listing
from ppl.core.records import Mode
from ppl.inference.exact.posterior import DiscreteSite, ExactPosterior, exact_posterior
from ppl.inference.exact.resuming import Belief, Stepper, resumed
from ppl.inference.exact.summed import SummedPosterior, summed_posterior
from ppl.inference.exact.tabulation import Tabulation
from ppl.inference.forward import completed
from ppl.inference.gaussian import infer_gaussian
from ppl.inference.gaussian.suitability import prior_plan
from ppl.inference.problem import Problem
from ppl.inference.streaming import Stream
from ppl.inference.variables import describe_all
from ppl.program import Program
from ppl.results import Posterior
from ppl.results.cases import SampledPosterior
from ppl.results.delegation import Delegating
from ppl.results.posterior import CHAINS, DRAWS, Assignments, Marginal

_MANY_ELEMENTS = 1000
_LONG_SITE = 50  # elements


@dataclass(eq=False, repr=False, kw_only=True)
class ProgramPosterior(Delegating):
    """Exact for the tabulated sites. The others are constants, or are drawn given exact draws of those."""

    exact: ExactPosterior | SummedPosterior
    problem: Problem
    max_bytes: int | None = None

    plans_each_question = True

    @cached_property
    def sampled(self) -> SampledPosterior:
        nodes = self.problem.program.nodes
        known = {
            name: self.exact.values(name).reshape(CHAINS * DRAWS, *nodes[name].shape)
            for name in self.exact.sites
            if nodes[name].is_random
        }
        arrays = completed(self.problem, known, (CHAINS, DRAWS))
        return SampledPosterior(variables=self.variables, arrays=arrays)

    def _knower(self, *names: str) -> Posterior:
        for name in names:
            self.variable(name)
        return self.exact if all(name in self.exact.sites for name in names) else self.sampled

    def marginals(self, names: Iterable[str] | None = None) -> dict[str, Marginal]:
        if names is None:
            names = [name for name in self._reported(None) if self.variables[name].is_discrete]
        names = as_names(names)
        found = self.exact.marginals([name for name in names if name in self.exact.sites])
        return {name: found[name] if name in found else self.marginal(name) for name in names}

    def mode(self, names: Iterable[str] | None = None) -> Mode:
        chosen = self._reported(names)
        if names is None:
            chosen = [name for name in chosen if name in self.exact.sites or self._is_latent(name)]
        if drawn := [name for name in chosen if self._knower(name) is not self.exact]:
            raise ModelError(
                f"There is no table of {listing(drawn)}. Ask for the mode of the other sites by name."
            )
        if isinstance(self.exact, SummedPosterior) and self.exact.total.variables.numbers.keys() - chosen:
            return _by_elements(self.problem, self.max_bytes).mode(
                chosen
            )  # it can sum some and maximise others
        return self.exact.mode(chosen)

    def filtered(self, name: str) -> Marginal:
        """`{state: probability at each step}`, given the evidence up to that step."""
        self.variable(name)
        if not self.problem.program.nodes[name].site.time_shape:
            raise ModelError(f"{name!r} is in no scan, so it has no filter. Ask for `marginal({name!r})`.")
        if name not in self._summed.total.variables.numbers:
            raise ModelError(
                f"Filters follow the unseen, finite sites that a scan samples, and {name!r} is not one. "
                "Filter the sites that it depends on."
            )
        return self._summed.filtered(name)

    def update(self, data: Any = None, *, given: Assignments | None = None) -> Posterior:
        """The posterior after more evidence. In a scan, `data` holds the new steps alone."""
        if data is None or given or self._filter is None:
            return super().update(data, given=given)
        stepper, belief, stream = self._filter
        return resumed(self, stepper, belief, *stream.extended(data, None))

    @property
    def log_evidence(self) -> float:
        return self.exact.log_evidence

    @cached_property
    def _summed(self) -> SummedPosterior:
        if isinstance(self.exact, SummedPosterior):
            return self.exact
        return summed_posterior(self.problem.program, self.problem.entropy, self.max_bytes)

    @cached_property
    def _filter(self) -> tuple[Stepper, Belief, Stream] | None:
        """What resumes the program's scan, if it can be resumed."""
        nodes = self.problem.program.nodes.values()
        name = next((node.name for node in nodes if node.site.time_shape and node.value.size), None)
        with suppress(TooLarge, ModelError):
            if name is not None and (stepper := Stepper.around(self._summed, name)):
                return stepper, stepper.start(), Stream(self.problem, name)
        return None

    def _is_latent(self, name: str) -> bool:
        return self.problem.program.nodes[name].is_latent


def infer_program(problem: Problem, max_bytes: int | None) -> Posterior:
    program = problem.program
    if not all(node.is_discrete for node in program.unknowns(program.relevant)):
        return infer_gaussian(problem)
    _require_finite(program)
    if plan := prior_plan(program):
        from ppl.inference.gaussian.solving import run_plan

        return run_plan(problem, plan)
    exact = _by_sites(problem, max_bytes) or _by_elements(problem, max_bytes)
    variables = describe_all(program)
    variables |= {name: site.variable for name, site in exact.sites.items()}
    unseen = [name for name, variable in variables.items() if not variable.observed]
    tabulated, drawn = (
        [name for name in unseen if (name in exact.sites) is wanted] for wanted in (True, False)
    )
    explanation = [f"Exact, by variable elimination: {listing(tabulated)}."] if tabulated else []
    if drawn:
        explanation.append(
            f"From {CHAINS * DRAWS} independent draws, since no evidence bears on them: {listing(drawn)}."
        )
    posterior = ProgramPosterior(
        variables=variables,
        exact=exact,
        problem=problem,
        max_bytes=max_bytes,
        explanation=tuple(explanation),
        params=program.params,
    )
    if isinstance(exact, ExactPosterior) and any(program.nodes[name].is_random for name in drawn):
        _ = posterior.sampled  # now, so that a fault in those sites is raised here
    return posterior


def discrete_model(model: Any) -> tuple[FactorGraph, Mapping[str, DiscreteSite], Mapping[int, Any]]:
    """The factor graph, sites and evidence of a model that takes no data."""
    program = Problem(model, {}, {}, {}).program
    _require_finite(program)
    tabulation = Tabulation(program)
    return tabulation.graph, tabulation.sites, tabulation.evidence


def _by_sites(problem: Problem, max_bytes: int | None) -> SummedPosterior | None:
    """Long plates and scans are quicker to eliminate whole, though that takes a moment to compile."""
    nodes = problem.program.nodes.values()
    sizes = [node.value.size for node in nodes if node.is_latent and node.is_finite]
    if sum(sizes) > max(_MANY_ELEMENTS, _LONG_SITE * len(sizes)):
        with suppress(TooLarge, ModelError):  # a junction tree may yet do, and knows which faults can occur
            return summed_posterior(problem.program, problem.entropy, max_bytes)
    return None


def _by_elements(problem: Problem, max_bytes: int | None) -> ExactPosterior:
    tabulation, nodes = Tabulation(problem.program), problem.program.nodes
    seen = [name for name, node in nodes.items() if node.is_evidence and name not in tabulation.unknown]
    return exact_posterior(
        tabulation.graph,
        tabulation.sites,
        tabulation.evidence,
        seed=problem.entropy,
        evidence_names=seen,
        max_bytes=max_bytes,
    )


def _require_finite(program: Program) -> None:
    for node in program.unknowns(program.relevant):
        if not node.is_finite:
            kind = "discrete but unbounded" if node.is_discrete else "continuous"
            raise ModelError(
                f"Exact inference needs finite sites, but {node.site.place} is {node.law.family}, which is "
                f"{kind}. Use `ppl.{'Enumerate' if node.is_discrete else 'NUTS'}()`, or give no engine."
            )
