"""Evidence on `deterministic` sites whose inputs are continuous, which needs care in choosing an engine."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.inference.editing import Edited
from ppl.inference.problem import Problem
from ppl.networks import Network

if TYPE_CHECKING:
    from ppl.program import Node, Program

_FEW_FINDINGS = 16  # elements, which draws from the prior can still meet


def thresholds(program: Program) -> list[str]:
    """The seen sites such as `u < p`, which stop a gradient sampler, unless there is much other evidence."""
    found = _seen_functions(program)
    findings = sum(node.value.size for node in program.nodes.values() if node.is_evidence) if found else 0
    is_proper = all(node.law.is_proper for node in program.unknowns(program.relevant))
    if findings > _FEW_FINDINGS or not (is_proper and all(node.is_discrete for node in found)):
        return []
    return [node.name for node in found]


def _seen_functions(program: Program) -> list[Node]:
    """The observed deterministic sites that read a continuous latent one."""
    nodes = program.nodes
    return [
        node
        for node in nodes.values()
        if node.observation is not None and node.law.family == "Delta"
        if any(nodes[name].is_latent and not nodes[name].is_discrete for name in program.inputs_of(node))
    ]


def without_equations(problem: Problem) -> tuple[Problem, tuple[str, ...]]:
    """The problem with such evidence solved for latent sites, as far as it can be, and a note of that."""
    may_have_evidence = problem.given or isinstance(problem.model, Edited)
    if isinstance(problem.model, Network) or (problem.engine and not may_have_evidence):
        return problem, ()
    return _solved(problem)


def _solved(problem: Problem) -> tuple[Problem, tuple[str, ...]]:
    """Equations that share their unknowns are taken one after another."""
    try:
        program = problem.program
    except ModelError:  # the engine says why, unless it can run the model without a trace
        return problem, ()
    if all(node.is_discrete for node in _seen_functions(program)):
        return problem, ()
    from ppl.inference.rewrites.equations import solve_equations

    if (solved := solve_equations(program)) is None:
        return problem, ()
    model, unknowns = solved
    posed, notes = _solved(replace(problem, model=model, data={}, given={}, do={}))
    return posed, (
        f"What was seen of {listing(unknowns)} was solved for {listing(unknowns.values())}.",
        *notes,
    )
