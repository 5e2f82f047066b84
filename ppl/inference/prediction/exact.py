"""Predictions that stay exact: those of a network, and of a program that has seen nothing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from ppl.core.errors import TooLarge
from ppl.core.names import as_names, listing, require_known
from ppl.core.records import Likelihood, Mode
from ppl.inference.ancestral import complete, is_generative, network_variables
from ppl.inference.arguments import require_no_data
from ppl.inference.exact.networks import infer_network
from ppl.inference.gibbs.engine import Gibbs
from ppl.inference.gibbs.fallback import FallbackPosterior
from ppl.inference.messages.posterior import FieldPosterior
from ppl.inference.problem import Problem
from ppl.inference.router import solve
from ppl.networks import Network, Table
from ppl.networks.noisy import NoisyMax
from ppl.results import Posterior
from ppl.results.cases import SampledPosterior
from ppl.results.delegation import Delegating
from ppl.results.posterior import Assignments, Element, Marginal, Outcomes


@dataclass(eq=False, repr=False, kw_only=True)
class ExactPrediction(Delegating):
    """Answers come from `exact`, and draws from `paired`, which continues those of the fitted posterior."""

    exact: Posterior
    paired: Callable[[], Posterior]
    log_fitted: Callable[[], float] = float  # of the earlier evidence, which `exact` holds too

    def _knower(self, *names: str) -> Posterior:
        (name,) = names
        is_drawn = self.variable(name).values is None and self.exact.monte_carlo_statistics(name)
        return self.paired() if is_drawn else self.exact

    def marginal(self, name: str, *others: str) -> Marginal:
        require_known([name, *others], self.variables)
        return self.exact.marginal(name, *others)

    def marginals(self, names: Iterable[str] | None = None) -> dict[str, Marginal]:
        if names is None:
            names = [name for name in self._reported(None) if self.variables[name].is_discrete]
        return self.exact.marginals(self._own(names))

    def values(self, name: str) -> np.ndarray:
        self.variable(name)
        return self.paired().values(name)

    def outcomes(self, elements: Sequence[Element]) -> Outcomes:
        return self.exact.outcomes(elements)

    def mode(self, names: Iterable[str] | None = None) -> Mode:
        is_whole = names is None and len(self.variables) == len(self.exact.variables)
        values, log_prob = self.exact.mode(None if is_whole else self._own(self._reported(names)))
        return Mode(values, log_prob - self.log_fitted())

    @property
    def log_evidence(self) -> float:
        return self.exact.log_evidence - self.log_fitted()

    def _own(self, names: Iterable[str]) -> list[str]:
        require_known(names := as_names(names), self.variables)
        return names


@dataclass(frozen=True)
class _Question:
    """Further questions go back to the fitted posterior, with this prediction's settings."""

    fitted: Problem
    posterior: Posterior
    given: Assignments
    do: Assignments

    @property
    def problem(self) -> Problem | None:
        """The same prediction as one problem, which it is not if it keeps what some evidence taught."""
        model = self.fitted.edited
        if isinstance(model, Network) and model.evidence:
            return None
        return replace(self.fitted, model=model, given=self.given, do=self.do)

    def predict(self, posterior: Posterior, data: Any, given: Any, do: Any) -> Posterior:
        given, do = {**self.given, **(given or {})}, {**self.do, **(do or {})}
        return self.fitted.predict(self.posterior, data, given, do)

    def update(self, data: Any, given: Any) -> Posterior:
        given = replace(self.fitted, given=self.given).extended(None, given).given
        return self.predict(self.posterior, data, given, None)


def predict_exactly(
    fitted: Problem, posterior: Posterior, data: Any, given: Assignments, do: Assignments
) -> Posterior | None:
    """The prediction, or None if it has to be drawn by running the model."""
    question = _Question(fitted, posterior, dict(given), dict(do))
    if isinstance(fitted.model, Network):
        require_no_data(data)
        if is_generative(fitted.model) or not fitted.edited.evidence:
            return _of_network(question)
    elif data is None and posterior.outcomes([]).exact and not has_evidence(fitted, lambda: posterior):
        return _of_prior(question)
    return None


def has_evidence(problem: Problem, solved: Callable[[], Posterior]) -> bool:
    """Whether a program has seen anything. One that branches shows its sites only when solved."""
    from ppl.inference.prediction.replays import observations
    from ppl.program import RandomControlFlow

    try:
        nodes = problem.program.nodes.values()
    except RandomControlFlow:
        seen = observations(problem, posterior := solved()).values()
        is_pinned = any(
            each.observed and name not in problem.do for name, each in posterior.variables.items()
        )
        return bool(problem.given) or is_pinned or any(not np.isnan(each).all() for each in seen)
    gaps = [node.missing for node in nodes if node.observation is not None]
    return any(each is None or not each.all() for each in gaps)


def _of_prior(question: _Question) -> Posterior:
    from ppl.inference.prediction.drawing import predict

    fitted = question.fitted
    exact = solve(
        replace(fitted, model=fitted.edited, given=question.given, do=question.do, seed=fitted.entropy)
    )

    @cache
    def paired() -> Posterior:
        if question.given:
            return exact
        drawn = predict(fitted, question.posterior, None, {}, question.do)
        shapes = ({name: each.shape for name, each in one.variables.items()} for one in (drawn, exact))
        return drawn if next(shapes) == next(shapes) else exact  # draws can miss a rare branch

    return ExactPrediction(
        variables=exact.variables,
        explanation=("A prediction from a model that has seen nothing.", *exact.explanation),
        diagnostics=exact.diagnostics,
        params=exact.params,
        origin=question,
        exact=exact,
        paired=paired,
    )


def _of_network(question: _Question) -> Posterior | None:
    fitted, posterior, network = question.fitted, question.posterior, question.fitted.edited
    is_exact = posterior.outcomes([]).exact
    if question.given and not (is_exact or isinstance(posterior, FieldPosterior)):
        return None
    require_known([*question.given, *question.do], network.variables, "variable")
    twin, fresh, earlier = _twin(network, question.do)
    kept = [name for name in network.variables if name not in fresh]
    groups = {"Kept from the posterior": kept, "Drawn afresh": fresh, "Set by do": list(question.do)}
    lines = ("A prediction.", *(f"{title}: {listing(names)}." for title, names in groups.items() if names))

    @cache
    def drawn() -> Posterior:
        known = {earlier.get(name, name): posterior.values(name) for name in (*kept, *earlier)}
        layout = posterior.values(network.variables[0]).shape
        codes = complete(twin, known, layout, lambda name: fitted.generator(f"prediction {name}"))
        return SampledPosterior(
            variables=network_variables(network),
            arrays=codes,
            explanation=lines,
            diagnostics=posterior.diagnostics,
            origin=question,
        )

    def approximate() -> Posterior:
        engine = fitted.engine or Gibbs()
        found = solve(Problem(twin, {}, question.given, {}, fitted.entropy, fitted.progress, engine))
        found.variables = {name: found.variables[name] for name in network.variables}
        found.origin = question
        return found

    if not is_exact:
        return approximate() if question.given else drawn()
    max_bytes = getattr(fitted.engine, "max_bytes", None)
    try:
        exact = infer_network(twin, given=question.given, seed=fitted.entropy, max_bytes=max_bytes)
    except TooLarge:
        if fitted.engine:
            raise
        return approximate()
    prediction = ExactPrediction(
        variables={name: exact.variables[name] for name in network.variables},
        explanation=(*lines, "Its probabilities are exact."),
        origin=question,
        exact=exact,
        paired=(lambda: exact) if question.given else drawn,
        log_fitted=partial(getattr, posterior, "log_evidence") if network.evidence else float,
    )
    return prediction if fitted.engine else FallbackPosterior.around(prediction, approximate)


def _twin(network: Network, do: Assignments) -> tuple[Network, list[str], dict[str, str]]:
    """One network for before and after, the variables drawn afresh, and the names of their earlier copies.

    The evidence moves to the copies, through which it still informs the variables that are kept.
    """
    evidence = network.evidence
    seen = [name for name, value in evidence.items() if not isinstance(value, Likelihood)]
    fresh, natural = {*seen, *do}, []
    for name in () if network.is_markov else network.order:
        if fresh.intersection(network.nodes[name].parents):
            fresh.add(name)
        elif name not in seen and callable(do.get(name)) and not hasattr(do[name], "log_prob"):
            natural.append(name)  # a function acts on the value that the variable had
    copied = fresh.intersection([*evidence, *natural])
    for name in reversed(network.order):
        if name in copied:
            copied.update(fresh.intersection(network.nodes[name].parents))
    suffix = " (before)"
    while any(name + suffix in network.nodes for name in copied):
        suffix += "'"
    earlier = {name: name + suffix for name in network.variables if name in copied}
    twin = network
    if earlier:
        nodes = dict(network.nodes) | {
            new: _renamed(network.table(old), earlier) for old, new in earlier.items()
        }
        for name in natural:
            states = network.states(name)
            nodes[name] = Table(states, [earlier[name]], np.eye(len(states)))
        fixed = {name: state for name, state in network.interventions.items() if name not in natural}
        twin = (
            Network(nodes).do(fixed).condition({earlier.get(name, name): evidence[name] for name in evidence})
        )
    return twin.do(do), [name for name in network.variables if name in fresh], earlier


def _renamed(table: Table, names: Mapping[str, str]) -> Table:
    parents = [names.get(parent, parent) for parent in table.parents]
    if isinstance(table, NoisyMax):
        return NoisyMax(table.states, parents, table.effects, table.leak, table.absent)
    return type(table)(table.states, parents, table.probs)
