"""The graph that a program's trace implies."""

from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from ppl.core.errors import Error
from ppl.graphs import Graph
from ppl.handlers import deterministic
from ppl.inference.arguments import parameters
from ppl.inference.problem import Problem
from ppl.program import Node, Program
from ppl.program.elements import element_reads


def program_graph(problem: Problem, with_parameters: bool) -> Graph:
    """In a scan, a node stands for all its steps, and an edge back to an earlier node is drawn as `<->`."""
    program = problem.program
    rows = _row_sites(program)
    shown = [
        node
        for name, node in program.nodes.items()
        if node.site.kind != "factor"
        and not node.site.stands_for
        and (with_parameters or not rows or name in rows)
    ]
    positions = {node.name: position for position, node in enumerate(shown)}
    edges = [
        (parent, node.name) for node in shown for parent in _parents(program, node) if parent in positions
    ]
    edges += [  # what a decision knows
        (name, node.name)
        for node in shown
        for name in (node.site.knows or () if node.is_random else ())
        if positions.get(name, len(shown)) < positions[node.name]
    ]
    covariates = _covariates(problem, [node for node in shown if node.name in rows])
    scopes = (
        [parent for parent in _parents(program, node) if parent in positions]
        for node in program.nodes.values()
        if node.site.kind == "factor"
    )
    directed = [(a, b) for a, b in edges if positions[a] < positions[b]]
    ties = {pair: None for scope in scopes for pair in combinations(scope, 2) if pair not in directed}
    return Graph(
        nodes=[*covariates, *positions],
        directed=[(name, child) for name, children in covariates.items() for child in children] + directed,
        bidirected=[*combinations(covariates, 2), *((b, a) for a, b in edges if positions[a] > positions[b])],
        undirected=ties,
        hidden=_unseen(problem, shown),
    )


def _unseen(problem: Problem, shown: list[Node]) -> list[str]:
    """In a program with rows, a site is seen if it is observed or if an argument of its name could be."""
    arguments = parameters(problem.model)
    seen = {node.name: node.shape for node in shown if node.observation is not None or node.name in arguments}
    return [node.name for node in shown if node.name not in seen] if any(seen.values()) else []


def _parents(program: Program, node: Node) -> list[str]:
    """The node's parents, seen through the helper sites of handlers."""
    found: dict[str, None] = {}
    for name in node.parents:
        parent = program.nodes[name]
        found.update(dict.fromkeys(_parents(program, parent) if parent.site.stands_for else [name]))
    return list(found)


def _plates(node: Node) -> set[str]:
    return {frame.name for frame in node.site.plates.values()}


def _row_sites(program: Program) -> set[str]:
    """The sites in the plates of the data, and those of the groups that rows belong to."""
    nodes = list(program.nodes.values())
    ends = [node for node in nodes if node.observation is not None] or [
        node for node in nodes if not program.children[node.name]
    ]
    plates = set().union(*map(_plates, ends))
    rows = {node.name for node in nodes if _plates(node) & plates}
    for node in reversed(nodes):
        if node.name in rows:
            for parent in (program.nodes[name] for name in node.parents if name not in rows):
                if parent.shape and _differs_by_row(program, node, parent):
                    rows |= {parent.name} | {
                        other.name for other in nodes if _plates(other) & _plates(parent)
                    }
    return rows


def _differs_by_row(program: Program, node: Node, parent: Node) -> bool:
    names = program.inputs_of(
        node, cuts={name for name in node.parents if not program.nodes[name].site.time_shape}
    )
    block = program.block(names, [node.log_prob or node.value])
    (found,) = element_reads(block, names, {parent.name: np.arange(parent.value.size).reshape(parent.shape)})
    return (
        found.slots is not None and len(np.unique(found.slots.reshape(-1, found.slots.shape[-1]), axis=0)) > 1
    )


def _covariates(problem: Problem, rows: list[Node]) -> dict[str, list[str]]:
    """The arguments that are columns, each with the row sites that read it."""
    observations = [node.observation for node in rows if node.observation is not None]
    found = {}
    for name, column in problem.data.items():
        if (
            not getattr(column, "ndim", 0)
            or name in problem.program.nodes
            or name not in parameters(problem.model)
        ):
            continue
        alongside = [node.name for node in rows if len(column) in node.shape]
        is_numeric = np.asarray(column).dtype.kind in "biuf"
        if alongside and not (
            is_numeric and any(np.array_equal(column, seen, True) for seen in observations)
        ):
            readers = _readers(problem, name) if is_numeric else None
            found[name] = (
                alongside if readers is None else [node.name for node in rows if node.name in readers]
            )
    return found


def _readers(problem: Problem, name: str) -> list[str] | None:
    """The sites that read an argument, or None if NumPy handles it first, where the trace cannot follow."""

    def marked(**data: Any) -> Any:
        return problem.edited(**{**data, name: deterministic(name, data[name])})

    with suppress(Error, TypeError, AttributeError):
        program = replace(problem, model=marked, given={}, do={}).program
        if name not in program.opaque:
            return program.children[name]
    return None
