"""Belief propagation on a model, from its tables to its posterior."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.core.records import Mode
from ppl.inference.gibbs.engine import Gibbs
from ppl.inference.gibbs.sampling import run_chains
from ppl.inference.gibbs.starts import possible_state
from ppl.inference.messages.discrete import discrete
from ppl.inference.messages.engine import BeliefPropagation
from ppl.inference.messages.field import Field
from ppl.inference.messages.fixed_points import settle
from ppl.inference.messages.posterior import FieldPosterior
from ppl.inference.messages.propagation import TIE_BREAK, Beliefs, Propagation
from ppl.inference.problem import Problem
from ppl.inference.router import announced
from ppl.inference.runner import running
from ppl.results import Diagnostics
from ppl.results.posterior import Element, Marginal, Outcomes

_MOST_CLAMPED = 256  # joint states that are worth a run each
_MOST_RIVALRY = 0.02


@dataclass(frozen=True, kw_only=True)
class PropagationDiagnostics(Diagnostics):
    """`residual` is the largest change of a message in the last iteration round the loops."""

    converged: bool
    is_exact: bool  # the graph is a tree, once the evidence is taken out
    iterations: int
    residual: float
    damping: float
    bethe_free_energy: float


@dataclass(eq=False, repr=False, kw_only=True)
class BeliefPosterior(FieldPosterior):
    """A joint comes from the chain rule, with a run for each case. Draws come from Gibbs sampling."""

    settings: BeliefPropagation

    def marginal(self, name: str, *others: str) -> Marginal:
        names = (name, *others)
        if not others or any(self.variable(each).shape for each in names):
            return super().marginal(*names)
        if (joint := self._joint([(each, 0) for each in names])) is None:
            return super().marginal(*names)
        states = product(*(self._site(each).states for each in names))
        return dict(zip(states, joint.ravel().tolist(), strict=True))

    def outcomes(self, elements: Sequence[Element]) -> Outcomes:
        if not elements or (joint := self._joint(elements)) is None:
            return super().outcomes(elements)
        cases = zip(elements, np.nonzero(joint), strict=True)
        columns = [self._site(name).values(codes) for (name, _), codes in cases]
        return Outcomes(columns, joint[joint > 0], exact=True)  # in that every case is listed

    def mode(self, names: Iterable[str] | None = None) -> Mode:
        """By max-product. With loops the assignment may not be the best, but `log_prob` is its own."""
        chosen, field = self._reported(names), self.model.field
        tabulated = [name for name in self._reported(None) if name in self.model.sites]
        if names is not None and set(chosen) != set(tabulated):
            for name in chosen:
                self.variable(name)
            raise ModelError(
                f"Max-product cannot sum sites out, so it gives the mode of {listing(tabulated)} together. "
                "Call `mode()`, or use `ppl.Exact()`."
            )
        noise = TIE_BREAK * np.random.default_rng(0).random(len(field.unary))
        beliefs = self._propagate(replace(field, unary=field.unary + noise), maximise=True)
        codes = field.best(beliefs.logs)
        if (log_prob := field.log_weight(codes)) == -np.inf:
            codes = possible_state(self.model, near=codes)
            log_prob = field.log_weight(codes)
        if any(site.variable.is_helper for site in self.model.sites.values()):  # they are summed out
            shown = np.concatenate([np.empty(0, int), *(self._site(name).ids.ravel() for name in tabulated)])
            if (rest := field.clamped(shown, codes[shown]).consistent()) is not None:
                log_prob = self._propagate(rest).log_total
        values = {}
        for name in tabulated:
            site = self._site(name)
            best = site.variable.named(site.values(codes[site.ids]))
            values[name] = best if site.ids.ndim else site.states[codes[site.ids]]
        return Mode(values, log_prob)

    def _joint(self, elements: Sequence[Element]) -> np.ndarray | None:
        """A table with an axis for each element, unless that would take too many runs."""
        if not all(self._has_table(name) for name, _ in elements):
            return None
        variables = [int(self._site(name).ids.flat[position]) for name, position in elements]
        if np.prod(self.model.field.sizes[variables[:-1]], dtype=float) > _MOST_CLAMPED:
            return None
        return self._chain_rule(self.model.field, self.probs, variables)

    def _chain_rule(self, field: Field, probs: np.ndarray, variables: list[int]) -> np.ndarray:
        first, *rest = variables
        own = probs[field.cells(np.array(first), field.sizes[first])]
        if not rest:
            return own
        joint = np.zeros(field.sizes[variables])
        for code in np.flatnonzero(own).tolist():
            if (clamped := field.clamped(first, code).consistent()) is not None:
                joint[code] = own[code] * self._chain_rule(clamped, self._propagate(clamped).probs, rest)
        return joint / (joint.sum() or 1)

    def _propagate(self, field: Field, maximise: bool = False) -> Beliefs:
        settings = self.settings
        if maximise:
            beliefs = Propagation(field, settings, maximise).finish()
            self.note(_problems(beliefs, 0.0, settings, "Max-product"))
        else:
            beliefs, rivalry = settle(field, settings)
            self.note(_problems(beliefs, rivalry, settings, "A joint's belief propagation"))
        return beliefs

    def note(self, problems: tuple[str, ...]) -> None:
        """Record the failure of a later run. Only the first failure warns."""
        if problems and self.diagnostics.ok:
            self.diagnostics = replace(self.diagnostics, problems=problems)
            announced(self)


def propagate_beliefs(problem: Problem, settings: BeliefPropagation) -> BeliefPosterior:
    model = discrete(problem, "BeliefPropagation")
    with running(problem.progress) as runner:
        runner.begin("passing messages")
        beliefs, rivalry = settle(model.field, settings, runner.advance)
    if beliefs.iterations and model.field.zeros and model.field.without_barren()[0].zeros:
        possible_state(model)  # round a loop, messages can miss that the evidence is impossible

    def draw() -> np.ndarray:
        run = run_chains(model, Gibbs())
        posterior.note(run.diagnostics.problems)
        return run.draws

    problems = _problems(beliefs, rivalry, settings, "Belief propagation")
    manner = "Belief propagation, which is exact here, because the graph has no loops."
    if beliefs.iterations:
        manner = (
            f"Loopy belief propagation, for {beliefs.iterations} iterations. Its marginals are "
            "approximations with no bound on their error, and log_evidence is minus the Bethe free energy."
        )
    posterior = BeliefPosterior(
        variables=model.variables,
        params=model.params,
        explanation=(manner, "Draws, if they are asked for, come from Gibbs sampling."),
        diagnostics=PropagationDiagnostics(
            problems=problems,
            converged=beliefs.residual <= settings.tolerance,
            is_exact=not beliefs.iterations,
            iterations=beliefs.iterations,
            residual=beliefs.residual,
            damping=beliefs.damping,
            bethe_free_energy=-beliefs.log_total,
        ),
        model=model,
        probs=beliefs.probs,
        draw=draw,
        evidence=beliefs.log_total,
        settings=settings,
    )
    return posterior


def _problems(beliefs: Beliefs, rivalry: float, settings: BeliefPropagation, what: str) -> tuple[str, ...]:
    if rivalry > _MOST_RIVALRY:
        return (
            f"{what} settles elsewhere from other starts, which hold {rivalry:.0%} of the weight. The fixed "
            "points found were mixed, but there may be more. Compare with `ppl.Gibbs()`.",
        )
    if beliefs.residual <= settings.tolerance:
        return ()
    return (
        f"{what} did not converge: after {beliefs.iterations} iterations a message still changed by "
        f"{beliefs.residual:.2g}. Raise `damping` or `iterations`, or use `ppl.Gibbs()`.",
    )
