"""The posterior predictive distribution: which draws to keep, and drawing the rest."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.core.errors import ImpossibleEvidence, ModelError
from ppl.core.names import listing
from ppl.core.records import Part
from ppl.graphs.sets import closure
from ppl.inference.forward import Completion, random_keys, require_drawable
from ppl.inference.prediction.crosstalk import require_separate_rows
from ppl.inference.prediction.histories import History, unfilled
from ppl.inference.prediction.renewal import renewed_arguments
from ppl.inference.prediction.replays import BRANCHES
from ppl.inference.prediction.rerunning import Rerun
from ppl.inference.prediction.retention import Plan, carried_over, confounded, fresh_from, intervened
from ppl.inference.problem import Problem
from ppl.inference.router import announced
from ppl.inference.simulation import without_observations
from ppl.inference.variables import describe_all
from ppl.program import Node, Program
from ppl.results import Posterior, Variable
from ppl.results.cases import SampledPosterior
from ppl.results.weights import FEWEST_EFFECTIVE, normalise, resample


def predict(
    fitted: Problem, posterior: Posterior, data: Any, given: Mapping[str, Any], do: Mapping[str, Any]
) -> Posterior:
    model = replace(fitted, given={} if data is not None else fitted.given).edited
    arguments = fitted.data if data is None else renewed_arguments(fitted, posterior, data)
    asked = Problem(model, arguments, given, do, fitted.entropy)
    plan: Plan | None = None
    with suppress(*BRANCHES):
        plan = _Traced(fitted, posterior, asked, data is not None)
    plan = plan or Rerun(fitted, posterior, asked, data is not None)
    if fixed := [name for name in given if name in plan.kept and name not in plan.drawn]:
        raise ModelError(
            f"`predict` keeps the draws of {listing(fixed)}, so cannot also be given their values. "
            "Use `do=` to set them, or `update(given=)` to learn from them."
        )
    count = math.prod(_layout(posterior))
    rows, keys = None, random_keys(asked.generator("prediction"), count)
    problems, explanation = posterior.diagnostics.problems, _explanation(plan)
    if given:
        rows, keys, effective = _conditioned(plan, count)
        explanation.append(f"Reweighted by what is given, to about {effective:.0f} effective draws.")
        if effective < min(FEWEST_EFFECTIVE, count / 4):
            problems += (
                f"What is given is so unlikely that only {effective:.0f} draws count. "
                "Add it to the data, and call `ppl.infer`.",
            )
    variables, arrays = plan.completed(rows, keys)
    result = SampledPosterior(
        variables=variables,
        arrays=arrays,
        explanation=tuple(explanation),
        diagnostics=replace(posterior.diagnostics, problems=problems),
        params=posterior.params,
        origin=_Predicted(plan.problem, fitted, posterior, data),
    )
    return result if problems == posterior.diagnostics.problems else announced(result)


class _Traced(Plan):
    """The program's graph says what is fresh, and compiled code draws it."""

    most_repeats = 64

    def __init__(self, fitted: Problem, posterior: Posterior, asked: Problem, has_new_data: bool) -> None:
        before, model = fitted.program, asked.model
        unconditioned = replace(asked, model=without_observations(model), given={})
        supplied = _supplied_inputs(model, unconditioned, before) if has_new_data else set()
        sequences = _sequences_to_fill(asked, unconditioned, before) if has_new_data else []
        if supplied := supplied.union(sequences) - asked.given.keys():
            unconditioned = replace(unconditioned, model=without_observations(model, supplied))
        self.problem = replace(unconditioned, given=asked.given) if asked.given else unconditioned
        program, fresh = unconditioned.program, fresh_from(before, unconditioned, has_new_data)
        self.layout, self.known, self.masks = _layout(posterior), {}, {}
        histories = {name: History.of(before.nodes[name], program.nodes[name]) for name in sorted(supplied)}
        gaps = {name: _kept_gaps(program, name, histories, fresh) for name in histories}
        for name, node in program.nodes.items():
            kept = gaps.get(name)
            if node.is_random and (fresh.get(name) != 0 if kept is None else kept.any()):
                self.known[name], mask = carried_over(before, posterior, node, fresh.get(name))
                if not (mask := mask if kept is None else mask & kept).all():
                    self.masks[name] = mask
        self.kept, whole = [*self.known], self.known.keys() - self.masks.keys()
        self.drawn = [name for name, node in program.nodes.items() if node.is_latent and name not in whole]
        self._require_unconfounded(before, program, histories, fresh)
        _require_informed(program, histories, gaps)
        if has_new_data:
            require_separate_rows(fitted, posterior, asked.data, self.drawn)
        require_drawable(program, set(self.drawn), "Write that term as an observed site.")
        self.kept += sequences
        self.drawn += sequences

    def _require_unconfounded(
        self, before: Program, program: Program, histories: Mapping[str, History], fresh: Mapping[str, int]
    ) -> None:
        """A supplied value would be evidence about whatever is drawn upstream of it."""

        def only_grows_with(cause: str, node: Node) -> bool:
            """Whether `cause` is drawn only for new steps and labels, and those are the node's too."""
            if cause not in self.masks or cause not in before.nodes:
                return False
            earlier, frames = before.nodes[cause], program.nodes[cause].site.frames
            if cause in fresh and (fresh[cause],) < earlier.site.time_shape[:1]:
                return False
            shared = {frame.name for frame in node.site.frames}
            old = {frame.name: frame.labels for frame in earlier.site.frames}
            is_alone = all(each.name in shared or each.labels == old.get(each.name) for each in frames)
            return is_alone and (bool(node.site.time_shape) or not earlier.site.time_shape)

        for name, history in histories.items():
            causes = (program.ancestors([name]) - histories.keys()).intersection(self.drawn)
            if history.is_padded:
                causes = {cause for cause in causes if not only_grows_with(cause, program.nodes[name])}
            if causes and program.nodes[name].sums_gaps:
                raise unfilled(name, f"a sequence that depends on {listing(sorted(causes))}, drawn afresh")
            if causes:
                raise confounded(name, sorted(causes))

    def log_weights(self, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
        return self._completion(rows, keys, (1, len(rows))).log_weights(self.problem.given)

    def completed(self, rows: np.ndarray | None, keys: np.ndarray) -> tuple[dict[str, Variable], Completion]:
        return describe_all(self.problem.program), self._completion(rows, keys, self.layout).checked()

    def _completion(self, rows: np.ndarray | None, keys: np.ndarray, layout: tuple[int, int]) -> Completion:
        known = self.known if rows is None else {name: draws[rows] for name, draws in self.known.items()}
        return Completion(self.problem.program, known, layout, keys, self.masks)


def _layout(posterior: Posterior) -> tuple[int, int]:
    return posterior.values(next(iter(posterior.variables))).shape[:2]


class _Predicted:
    """Further questions go back to the fitted posterior, with this prediction's settings."""

    def __init__(self, problem: Problem, fitted: Problem, posterior: Posterior, data: Any) -> None:
        self.problem, self.fitted, self.posterior = problem, fitted, posterior
        self.data = None if data is None else problem.data

    def remarks(self) -> Iterable[str]:
        """For `explain`. The model's graph is read only now, since few predictions need it."""
        from ppl.inference.prediction.effects import basis_of_effects

        with suppress(*BRANCHES):
            return [*basis_of_effects(self.fitted, self.problem)] if self.problem.do else ()
        return ["The model has no one graph to identify the effect, which rests on the model and its prior."]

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


def _sequences_to_fill(asked: Problem, unconditioned: Problem, before: Program) -> list[str]:
    """The sequences that new data gives with gaps. They keep their values, and `Completion` imputes them."""
    names = [
        name
        for name, node in before.nodes.items()
        if node.observation is not None and node.is_sequence and name in unconditioned.program.nodes
        if name not in asked.do or isinstance(asked.do[name], Part)
    ]
    if not names:
        return names
    seen = replace(unconditioned, model=without_observations(asked.model, names), do={}).program.nodes
    changed = unconditioned.program.descendants(intervened(unconditioned))
    names = [name for name in names if History.of(before.nodes[name], seen[name]).asks_for_gaps]
    for name in names:
        if name in changed or name in asked.given:
            raise unfilled(name, "a sequence that `do` or `given` also changes")
        if not seen[name].sums_gaps:
            raise unfilled(name, "a sequence that another site reads")
    return names


def _kept_gaps(
    program: Program, name: str, histories: Mapping[str, History], fresh: Mapping[str, int]
) -> np.ndarray:
    """Where a supplied site keeps its draws: later values have informed the gaps of an unchanged history."""
    node, history = program.nodes[name], histories[name]
    # A series of the fitted length is fresh for being observed, which is no reason to redraw its gaps.
    causes = (program.ancestors([name]) - {name}).intersection(fresh)
    is_series = bool(node.site.time_shape) or node.is_sequence
    is_steady = is_series and all(each in histories and histories[each].repeats for each in causes)
    kept = history.unchanged & (node.is_latent and (fresh.get(name) != 0 or is_steady))
    if node.is_sequence and not node.sums_gaps and (history.gaps & ~kept).any():
        raise unfilled(name, "a sequence that another site reads")
    return kept


def _require_informed(
    program: Program, histories: Mapping[str, History], kept: Mapping[str, np.ndarray]
) -> None:
    """A gap that is drawn forwards would ignore the supplied values downstream of it."""
    nodes = program.nodes
    timed = [name for name in histories if nodes[name].site.time_shape]
    for reader in timed:
        upstream = program.ancestors(nodes[reader].parents)
        same_step = closure([reader], lambda each: set(nodes[each].parents) - nodes[each].lagged) - {reader}
        for name in sorted(upstream.intersection(timed)):
            histories[name].require_informed(name, kept[name], histories[reader], int(name not in same_step))


def _conditioned(plan: Plan, count: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Draws and their noise, resampled by what is given. If few count, repeat each with new noise."""
    generator, repeats, found = plan.problem.generator("conditioning"), 1, None
    while repeats <= plan.most_repeats and not (found and found[-1] >= count / 4):
        rows, repeats = np.tile(np.arange(count), repeats), 8 * repeats
        keys = random_keys(generator, len(rows))
        if (log_weights := plan.log_weights(rows, keys)).max() > -np.inf:
            weights = normalise(log_weights)
            by_draw = np.bincount(rows, weights) if plan.kept else weights
            found = rows, keys, weights, min(1 / np.square(by_draw).sum(), count)
    if not found:
        raise ImpossibleEvidence(
            f"No draw agrees with what is given of {listing(plan.problem.given)}. Check those values."
        )
    rows, keys, weights, effective = found
    chosen = generator.permutation(resample(weights, count, generator))
    return rows[chosen], keys[chosen], effective


def _explanation(plan: Plan) -> list[str]:
    kept, drawn = set(plan.kept), set(plan.drawn)
    groups = {
        "Kept from the posterior": [name for name in plan.kept if name not in drawn],
        "Kept where fitted, and drawn for new labels, steps or branches": [
            n for n in plan.kept if n in drawn
        ],
        "Drawn afresh": [name for name in plan.drawn if name not in kept],
        "Set by do": list(plan.problem.do),
    }
    return ["A prediction.", *(f"{title}: {listing(names)}." for title, names in groups.items() if names)]
