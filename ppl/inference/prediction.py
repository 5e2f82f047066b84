"""The posterior predictive distribution: which draws to keep, and drawing the rest."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.core.errors import ImpossibleEvidence, ModelError
from ppl.core.names import listing
from ppl.inference.crosstalk import require_separate_rows
from ppl.inference.forward import Completion, random_keys, require_drawable
from ppl.inference.problem import Problem
from ppl.inference.renewal import renewed_arguments
from ppl.inference.retention import carried_over, fresh_from, intervened
from ppl.inference.router import announced
from ppl.inference.simulation import without_observations
from ppl.inference.variables import describe_all
from ppl.program import Program
from ppl.results import Posterior
from ppl.results.cases import SampledPosterior
from ppl.results.weights import normalise, resample

_FEWEST_EFFECTIVE = 400
_MOST_REPEATS = 64


def predict(
    fitted: Problem, posterior: Posterior, data: Any, given: Mapping[str, Any], do: Mapping[str, Any]
) -> Posterior:
    before = fitted.program
    model = replace(fitted, given={} if data is not None else fitted.given).edited
    arguments = fitted.data if data is None else renewed_arguments(fitted, data)
    unconditioned = Problem(without_observations(model), arguments, {}, do, fitted.entropy)
    supplied = set() if data is None else _supplied_inputs(model, unconditioned, before) - given.keys()
    if supplied:
        unconditioned = replace(unconditioned, model=without_observations(model, supplied))
    problem = replace(unconditioned, given=given) if given else unconditioned
    program = unconditioned.program
    fresh = fresh_from(before, unconditioned, has_new_data=data is not None)
    known, kept = {}, {}
    for node in program.nodes.values():
        if node.is_random and node.name not in supplied and fresh.get(node.name) != 0:
            known[node.name], mask = carried_over(before, posterior, node, fresh.get(node.name))
            if not mask.all():
                kept[node.name] = mask
    drawn = [
        name for name, node in program.nodes.items() if node.is_latent and (name not in known or name in kept)
    ]
    _require_unconfounded(program, supplied, drawn)
    if data is not None:
        require_separate_rows(fitted, posterior, arguments, drawn)
    require_drawable(program, set(drawn), "Write that term as an observed site.")
    if fixed := [name for name in given if name in known and name not in kept]:
        raise ModelError(
            f"`predict` keeps the draws of {listing(fixed)}, so cannot also be given their values. "
            "Use `do=` to set them, or `update(given=)` to learn from them."
        )
    layout = posterior.values(next(iter(posterior.variables))).shape[:2]
    keys = random_keys(problem.generator("prediction"), layout[0] * layout[1])
    problems = posterior.diagnostics.problems
    explanation = _explanation(known, kept, drawn, problem)
    if given:
        known, keys, effective = _conditioned(problem, known, kept, keys)
        explanation.append(f"Reweighted by what is given, to about {effective:.0f} effective draws.")
        if effective < min(_FEWEST_EFFECTIVE, len(keys) / 4):
            problems += (
                f"What is given is so unlikely that only {effective:.0f} draws count. "
                "Add it to the data, and call `ppl.infer`.",
            )
    result = SampledPosterior(
        variables=describe_all(problem.program),
        arrays=Completion(problem.program, known, layout, keys, kept).checked(),
        explanation=tuple(explanation),
        diagnostics=replace(posterior.diagnostics, problems=problems),
        params=posterior.params,
        origin=_Predicted(problem, fitted, posterior, data),
    )
    return result if problems == posterior.diagnostics.problems else announced(result)


class _Predicted:
    """Further questions go back to the fitted posterior, with this prediction's settings."""

    def __init__(self, problem: Problem, fitted: Problem, posterior: Posterior, data: Any) -> None:
        self.problem, self.fitted, self.posterior = problem, fitted, posterior
        self.data = None if data is None else problem.data

    def remarks(self) -> Iterable[str]:
        """For `explain`. The model's graph is read only now, since few predictions need it."""
        from ppl.inference.effects import basis_of_effects

        return basis_of_effects(self.fitted, self.problem) if self.problem.do else ()

    def predict(self, posterior: Posterior, data: Any, given: Any, do: Any) -> Posterior:
        given, do = {**self.problem.given, **(given or {})}, {**self.problem.do, **(do or {})}
        return predict(self.fitted, self.posterior, self.data if data is None else data, given, do)

    def update(self, data: Any, given: Any) -> Posterior:
        return self.predict(self.posterior, data, given, None)


def _supplied_inputs(model: Any, problem: Problem, before: Program) -> set[str]:
    """The observed sites that new data gives as covariates or history, and that so keep their values."""
    program = problem.program
    changed = program.descendants(intervened(problem))
    inputs = {
        name
        for name, node in before.nodes.items()
        if node.observation is not None and name in program.nodes and name not in changed
        if any(program.nodes[other].is_random for other in program.descendants(program.children[name]))
    }
    if not inputs:
        return inputs
    seen = replace(problem, model=without_observations(model, inputs)).program.nodes
    return {
        name
        for name in inputs
        if seen[name].is_evidence
        # A whole series that only its own later steps read is the outcome.
        and (seen[name].missing is not None or program.descendants([name]) != {name})
    }


def _require_unconfounded(program: Program, supplied: set[str], drawn: list[str]) -> None:
    for name in sorted(supplied):
        if causes := sorted((program.ancestors([name]) - supplied).intersection(drawn)):
            raise ModelError(
                f"The new data gives {name!r}, which depends on {listing(causes)}, drawn afresh. Pass it as "
                "`given=` to learn from it, or as `do=` to set it."
            )


def _conditioned(
    problem: Problem, known: dict[str, np.ndarray], kept: dict[str, np.ndarray], keys: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray, float]:
    """Resample the draws by the likelihood of what is given. If few count, repeat each with new noise."""
    count, generator = len(keys), problem.generator("conditioning")
    for repeats in (1, 8, _MOST_REPEATS):
        rows = np.tile(np.arange(count), repeats)
        tried = random_keys(generator, len(rows))
        repeated = {name: draws[rows] for name, draws in known.items()}
        log_weights = Completion(problem.program, repeated, (1, len(rows)), tried, kept).log_weights(
            problem.given
        )
        if not log_weights.max() > -np.inf:
            continue
        weights = normalise(log_weights)
        by_draw = np.bincount(rows, weights) if known else weights
        effective = min(1 / np.square(by_draw).sum(), count)
        if effective >= count / 4:
            break
    if not log_weights.max() > -np.inf:
        raise ImpossibleEvidence(
            f"No draw agrees with what is given of {listing(problem.given)}. Check those values."
        )
    chosen = generator.permutation(resample(weights, count, generator))
    return {name: draws[chosen] for name, draws in repeated.items()}, tried[chosen], effective


def _explanation(
    known: Mapping[str, Any], kept: Mapping[str, Any], drawn: list[str], problem: Problem
) -> list[str]:
    groups = {
        "Kept from the posterior": [name for name in known if name not in kept],
        "Kept where fitted, and drawn for new labels or steps": list(kept),
        "Drawn afresh": [name for name in drawn if name not in kept],
        "Set by do": list(problem.do),
    }
    return ["A prediction.", *(f"{title}: {listing(names)}." for title, names in groups.items() if names)]
