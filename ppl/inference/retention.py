"""Which of a posterior's draws a prediction keeps, and where they go."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppl.core.errors import DataError, ModelError
from ppl.core.names import listing
from ppl.core.records import Part
from ppl.handlers.values import label_text
from ppl.inference.problem import Problem
from ppl.inference.variables import axes
from ppl.program import Node, Program
from ppl.program.compilation import Structure
from ppl.results import Posterior


def fresh_from(before: Program, problem: Problem, has_new_data: bool) -> dict[str, int]:
    """The sites to draw afresh: from which step on for one in a scan, and otherwise 0."""
    program = problem.program
    observed = [node for node in before.nodes.values() if node.observation is not None]
    rows = {
        frame.name for node in observed for frame in node.site.frames if frame.dim and frame.labels is None
    }
    seeds = intervened(problem)
    for name, node in program.nodes.items():
        earlier = _earlier(before, node)
        if name in seeds or not node.is_random:
            continue
        if earlier is None or (earlier.name not in before.relevant and earlier.shape != node.shape):
            seeds[name] = 0
        elif earlier.observation is not None:
            # A forecast starts from the history that was seen.
            is_history = node.site.time_shape > earlier.site.time_shape and program.children[name]
            seeds[name] = earlier.site.time_shape[0] if is_history else 0
        elif has_new_data and any(frame.name in rows and frame.labels is None for frame in node.site.frames):
            is_forecast = (
                node.site.time_shape > earlier.site.time_shape and node.shape[1:] == earlier.shape[1:]
            )
            seeds[name] = earlier.shape[0] if is_forecast else 0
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
    programs = problem.program, replace(problem, do=on_sites).program

    def formula(program: Program, name: str) -> tuple[Any, list[bytes]] | None:
        if name not in program.nodes:
            return None
        node = program.nodes[name]
        structure = Structure(program.block(program.inputs_of(node), [node.log_prob or node.value]))
        return structure.key, [value.constant.tobytes() for value in structure.constants]

    return {name: 0 for name in programs[0].nodes if formula(programs[0], name) != formula(programs[1], name)}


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
            places = {label_text(label): place for place, label in enumerate(was.labels)}
            sources = np.array([places.get(label_text(label), -1) for label in now.labels], int)
        elif was.size == now.size or (position < len(node.site.time_shape) and now.size > was.size):
            steps = np.arange(now.size)
            sources = np.where(steps < min(was.size, (position == 0 and first_fresh) or was.size), steps, -1)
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
