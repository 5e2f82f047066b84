"""Which of a posterior's draws a prediction keeps, and where they go."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.core.errors import DataError, ModelError
from ppl.core.names import listing
from ppl.core.records import Part
from ppl.handlers import Site
from ppl.inference.prediction.histories import History, label_places, timed_axes
from ppl.inference.problem import Problem
from ppl.inference.variables import axes
from ppl.program import Node, Program, RandomControlFlow
from ppl.program.structure import Structure
from ppl.results import Axis, Posterior, Variable


class Plan(ABC):
    """How the draws of a prediction follow from a posterior's. A site may be partly kept and partly drawn."""

    problem: Problem
    kept: list[str]
    drawn: list[str]
    most_repeats: int  # of each draw, with new noise, in search of what is given

    @abstractmethod
    def log_weights(self, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
        """The log likelihood of what is given, in these draws with this noise."""

    @abstractmethod
    def completed(
        self, rows: np.ndarray | None, keys: np.ndarray
    ) -> tuple[Mapping[str, Variable], Mapping[str, np.ndarray]]:
        """The sites, and their values in these draws (by default, all) with this noise."""


def fresh_from(before: Program, problem: Problem, has_new_data: bool) -> dict[str, int]:
    """The sites to draw afresh: from which step on for one in a scan, and otherwise 0."""
    program = problem.program
    observed = [node for node in before.nodes.values() if node.observation is not None]
    rows = {
        frame.name for node in observed for frame in node.site.frames if frame.dim and frame.labels is None
    }
    pairs = [(old, new) for new in program.nodes.values() if new.is_random and (old := _earlier(before, new))]
    series = forecast_series((axes(old.shape, old.axes), new.site) for old, new in pairs)
    series += [new.site for old, new in pairs if new.sums_gaps and _only_lengthens(old, new)]
    rows -= {frame.name for site in series for frame in site.frames}
    seeds, undone = intervened(problem), replace(problem, do={}) if problem.do else problem
    for name, node in program.nodes.items():
        earlier = _earlier(before, node)
        if name in seeds or not node.is_random:
            continue
        if earlier is None or (earlier.name not in before.relevant and earlier.shape != node.shape):
            seeds[name] = 0
        elif (
            has_new_data
            and earlier.name not in before.relevant
            and _formula(before, earlier.name) != _formula(undone.program, earlier.name)
        ):
            seeds[name] = 0  # an outcome that was never seen, whose draws are those of the old rows
        elif earlier.observation is not None:
            # A forecast starts from the history that was seen.
            if node.site.time_shape > earlier.site.time_shape and program.children[name]:
                seeds[name] = earlier.site.time_shape[0]
            elif not (series and node.observation is not None and History.of(earlier, node).repeats):
                seeds[name] = 0  # but the units' own covariates change nothing
        elif has_new_data and any(frame.name in rows and frame.labels is None for frame in node.site.frames):
            seeds[name] = 0
    if unclear := program.opaque & seeds.keys():
        raise RandomControlFlow(f"it reads {listing(sorted(unclear))}")
    fresh: dict[str, int] = {}
    for source, step in seeds.items():
        scan = program.nodes[source].axes.get(0)
        for name in program.descendants([source]):
            other = program.nodes[name].axes.get(0)
            start = step if scan and other and scan.name == other.name else 0
            fresh[name] = min(start, fresh.get(name, start))
    return fresh


def forecast_series(pairs: Iterable[tuple[Sequence[Axis], Site]]) -> list[Site]:
    """Of sites with their fitted axes, those that follow the same units for more steps.

    Their unlabelled plates have not changed size, and so hold the fitted units, not new rows.
    """
    series = []
    for fitted, site in pairs:
        sizes = {axis.name: axis.size for axis in fitted}
        is_longer = any(each.size > sizes.get(each.name, each.size) for each in site.frames if not each.dim)
        unlabelled = (each for each in site.plates.values() if each.labels is None)
        if is_longer and all(each.size == sizes.get(each.name) for each in unlabelled):
            series.append(site)
    return series


def _only_lengthens(earlier: Node, node: Node) -> bool:
    """Whether a sequence has more steps, and no other axis without labels has changed."""
    pairs = zip(timed_axes(earlier), timed_axes(node), strict=False)
    changed = [(was, now) for was, now in pairs if was.size != now.size and now.labels is None]
    return bool(changed) and all(now.is_time and now.size > was.size for was, now in changed)


def intervened(problem: Problem) -> dict[str, int]:
    """The sites that the problem's `do` reaches directly, each with the first step that it changes."""
    nodes = problem.program.nodes
    named = {name: _first_step(nodes[name], value) for name, value in problem.do.items() if name in nodes}
    return _changed_by_arguments(problem) | named


def _earlier(before: Program, node: Node) -> Node | None:
    """The fitted site with these draws. A natural value has those of the site that it stands for."""
    return before.nodes.get(node.name) or before.nodes.get(node.site.stands_for or "")


def _first_step(node: Node, value: Any) -> int:
    if not (isinstance(value, Part) and node.site.time_shape):
        return 0
    chosen = np.zeros(node.shape, bool)
    chosen[value.index[0] if isinstance(value.index, tuple) else value.index] = True
    return int(chosen.reshape(len(chosen), -1).any(1).argmax())


def _changed_by_arguments(problem: Problem) -> dict[str, int]:
    """The sites whose formula or constants are different for the intervention on the model's arguments."""
    on_sites = {name: value for name, value in problem.do.items() if name in problem.program.nodes}
    if len(on_sites) == len(problem.do):
        return {}
    changed, usual = problem.program, replace(problem, do=on_sites).program
    return {name: 0 for name in changed.nodes if _formula(changed, name) != _formula(usual, name)}


def _formula(program: Program, name: str) -> tuple[Any, list[bytes]] | None:
    if name not in program.nodes:
        return None
    node = program.nodes[name]
    structure = Structure(program.block(program.inputs_of(node), [node.log_prob or node.value]))
    return structure.key, [value.constant.tobytes() for value in structure.constants]


def carried_over(
    before: Program, posterior: Posterior, node: Node, first_fresh: int | None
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
            sources = label_places(was, now)
        elif was.size == now.size or (position < len(node.site.time_shape) and now.size > was.size):
            steps = np.arange(now.size)
            sources = np.where(steps < min(was.size, (position == 0 and first_fresh) or was.size), steps, -1)
        else:
            break
        draws = draws.take(sources, position + 1)
        np.moveaxis(mask, position, 0)[sources < 0] = False
    if draws.shape[1:] != node.shape:
        raise resized(node.site, earlier.shape, node.shape)
    return draws, mask


def resized(site: Site, was: tuple[int, ...], now: tuple[int, ...]) -> DataError:
    return DataError(
        f"The site {site.place} was fitted with shape {was}, but the new data gives it {now}. Give its plate "
        "labels, so that old and new elements can be matched."
    )


def confounded(name: str, causes: list[str]) -> ModelError:
    return ModelError(
        f"The new data gives {name!r}, which depends on {listing(causes)}, drawn afresh. Pass it as "
        "`given=` to learn from it, or as `do=` to set it."
    )
