"""The posterior predictive distribution: which draws to keep, and drawing the rest."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.core.errors import DataError, ImpossibleEvidence, ModelError
from ppl.core.names import listing
from ppl.core.records import Part
from ppl.inference.arguments import parameters, read_data, require_complete
from ppl.inference.forward import Completion, random_keys, require_drawable
from ppl.inference.problem import Problem
from ppl.inference.router import announced
from ppl.inference.simulation import without_observations
from ppl.inference.variables import axes, describe_all
from ppl.program import Node, Program
from ppl.program.compilation import Structure
from ppl.results import Posterior
from ppl.results.cases import SampledPosterior

_FEWEST_EFFECTIVE = 400
_MOST_REPEATS = 64


def predict(
    fitted: Problem, posterior: Posterior, data: Any, given: Mapping[str, Any], do: Mapping[str, Any]
) -> Posterior:
    before = fitted.program
    model = without_observations(replace(fitted, given={} if data is not None else fitted.given).edited)
    problem = Problem(model, _arguments(fitted, data), given, do, fitted.entropy)
    unconditioned = replace(problem, given={}) if given else problem
    program = unconditioned.program
    fresh_from = _fresh_from(before, unconditioned, has_new_data=data is not None)
    known, kept = {}, {}
    for node in program.nodes.values():
        if node.is_random and fresh_from.get(node.name) != 0:
            known[node.name], mask = _carried_over(before, posterior, node, fresh_from.get(node.name))
            if not mask.all():
                kept[node.name] = mask
    drawn = [
        name for name, node in program.nodes.items() if node.is_random and (name not in known or name in kept)
    ]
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

    def predict(self, posterior: Posterior, data: Any, given: Any, do: Any) -> Posterior:
        given, do = {**self.problem.given, **(given or {})}, {**self.problem.do, **(do or {})}
        return predict(self.fitted, self.posterior, self.data if data is None else data, given, do)

    def update(self, data: Any, given: Any) -> Posterior:
        return self.predict(self.posterior, data, given, None)


def _arguments(fitted: Problem, data: Any) -> Mapping[str, Any]:
    """New data. An argument that it omits is None if it may be or was observed, and otherwise as before."""
    if data is None:
        return fitted.data
    seen = [node.observation for node in fitted.program.nodes.values() if node.observation is not None]
    optional = {name for name, each in parameters(fitted.model).items() if each.default is None}

    def carried(name: str, value: Any) -> Any:
        if not np.ndim(value) and name not in fitted.program.nodes:
            return value
        was_observed = name in fitted.program.nodes and any(np.shape(value) == each.shape for each in seen)
        return None if name in optional or was_observed else value

    arguments = {name: carried(name, value) for name, value in fitted.data.items()} | read_data(
        fitted.model, data
    )
    require_complete(fitted.model, arguments)
    return arguments


def _fresh_from(before: Program, problem: Problem, has_new_data: bool) -> dict[str, int]:
    """The sites to draw afresh: from which step on for one in a scan, and otherwise 0."""
    program = problem.program
    observed = [node for node in before.nodes.values() if node.observation is not None]
    rows = {
        frame.name for node in observed for frame in node.site.frames if frame.dim and frame.labels is None
    }
    seeds = _changed_by_arguments(problem)
    for name, node in program.nodes.items():
        earlier = _earlier(before, node)
        if name in problem.do:
            seeds[name] = _first_step(node, problem.do[name])
        elif not node.is_random:
            continue
        elif earlier is None or (earlier.name not in before.relevant and earlier.shape != node.shape):
            seeds[name] = 0
        elif earlier.observation is not None:
            # A forecast starts from the history that was seen.
            is_history = node.site.time_shape > earlier.site.time_shape and program.children[name]
            seeds[name] = earlier.site.time_shape[0] if is_history else 0
        elif has_new_data and any(frame.name in rows and frame.labels is None for frame in node.site.frames):
            seeds[name] = 0
    if unclear := program.opaque & seeds.keys():
        raise ModelError(
            f"The model reads {listing(sorted(unclear))} in Python, so what depends on it cannot be told. "
            "Use `jnp.where` and `jax.numpy` there."
        )
    fresh: dict[str, int] = {}
    for source, step in seeds.items():
        scan = program.nodes[source].axes.get(0)
        for name in program.descendants([source]):
            other = program.nodes[name].axes.get(0)
            start = step if scan and other and scan.name == other.name else 0
            fresh[name] = min(start, fresh.get(name, start))
    return fresh


def _earlier(before: Program, node: Node) -> Node | None:
    """The fitted site with these draws. A natural value has those of the site that it stands for."""
    return before.nodes.get(node.name) or before.nodes.get(node.site.stands_for or "")


def _first_step(node: Node, value: Any) -> int:
    if not (isinstance(value, Part) and node.site.time_shape):
        return 0
    index = value.index[0] if isinstance(value.index, tuple) else value.index
    chosen = np.zeros(node.shape, bool)
    chosen[index] = True
    return int(chosen.reshape(len(chosen), -1).any(1).argmax())


def _changed_by_arguments(problem: Problem) -> dict[str, int]:
    """The sites whose formula or constants are different for the intervention on the model's arguments."""
    on_sites = {name: value for name, value in problem.do.items() if name in problem.program.nodes}
    if len(on_sites) == len(problem.do):
        return {}
    programs = problem.program, replace(problem, do=on_sites).program

    def formula(program: Program, name: str) -> tuple[Any, list[bytes]] | None:
        if name not in program.nodes:
            return None
        node = program.nodes[name]
        structure = Structure(program.block(program.inputs_of(node), [node.log_prob or node.value]))
        return structure.key, [value.constant.tobytes() for value in structure.constants]

    return {name: 0 for name in programs[0].nodes if formula(programs[0], name) != formula(programs[1], name)}


def _carried_over(
    before: Program, posterior: Posterior, node: Node, fresh_from: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """The fitted draws in the site's new shape, one to a row, and which elements they cover."""
    earlier = _earlier(before, node)
    assert earlier is not None
    old, new = axes(earlier.shape, earlier.axes), axes(node.shape, node.axes)
    draws = posterior.values(earlier.name)
    draws = draws.reshape(draws.shape[0] * draws.shape[1], *draws.shape[2:])
    mask = np.ones(node.shape, bool)
    for position, (was, now) in enumerate(zip(old, new, strict=False)):
        if was.labels is not None and now.labels is not None:
            places = {label: place for place, label in enumerate(was.labels)}
            sources = np.array([places.get(label, -1) for label in now.labels], int)
        elif was.size == now.size or (position < len(node.site.time_shape) and now.size > was.size):
            steps = np.arange(now.size)
            sources = np.where(steps < min(was.size, (position == 0 and fresh_from) or was.size), steps, -1)
        else:
            break
        draws = draws.take(sources, position + 1)
        np.moveaxis(mask, position, 0)[sources < 0] = False
    if draws.shape[1:] != node.shape:
        raise DataError(
            f"The site {node.site.place} was fitted with shape {earlier.shape}, but the new data gives it "
            f"{node.shape}. Give its plate labels, so that old and new elements can be matched."
        )
    return draws, mask


def _conditioned(
    problem: Problem, known: dict[str, np.ndarray], kept: dict[str, np.ndarray], keys: np.ndarray
) -> tuple[dict[str, np.ndarray], np.ndarray, float]:
    """Resample the draws by the likelihood of what is given. If few count, repeat each with new noise."""
    count, generator = len(keys), problem.generator("conditioning")
    for repeats in (1, 8, _MOST_REPEATS):
        rows = np.tile(np.arange(count), repeats)
        tried = random_keys(generator, len(rows))
        repeated = {name: draws[rows] for name, draws in known.items()}
        log_weights = Completion(problem.program, repeated, (1, len(rows)), tried, kept).log_weights()
        if not log_weights.max() > -np.inf:
            continue
        weights = np.exp(log_weights - log_weights.max())
        weights /= weights.sum()
        by_draw = np.bincount(rows, weights) if known else weights
        effective = min(1 / np.square(by_draw).sum(), count)
        if effective >= count / 4:
            break
    if not log_weights.max() > -np.inf:
        raise ImpossibleEvidence(
            f"No draw agrees with what is given of {listing(problem.given)}. Check those values."
        )
    chosen = generator.permutation(
        np.searchsorted(weights.cumsum()[:-1], (generator.random() + np.arange(count)) / count)
    )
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
