"""Evidence on `deterministic` sites whose inputs are continuous, which needs care in choosing an engine."""

from __future__ import annotations

from collections.abc import Iterable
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
    findings = sum(program.nodes[name].value.size for name in program.evidence)
    is_proper = all(node.law.is_proper for node in program.unknowns(program.relevant))
    if findings > _FEW_FINDINGS or not (is_proper and all(node.is_discrete for node in found)):
        return []
    return [node.name for node in found]


def refuse_exact_equality(program: Program, nodes: Iterable[Node]) -> None:
    for node in nodes:
        if not node.is_discrete and (causes := _continuous_causes(program, node)):
            raise ModelError(
                f"The site {node.site.place} is a function of {listing(causes)}, so no "
                "sampler can hit its exact value. Observe it with some noise, or solve for one of those."
            )


def _seen_functions(program: Program) -> list[Node]:
    return [node for node in program.nodes.values() if _continuous_causes(program, node)]


def _continuous_causes(program: Program, node: Node) -> list[str]:
    """The continuous latent sites that it reads, if it is an observed deterministic site."""
    if node.observation is None or node.law.family != "Delta":
        return []
    causes = (program.nodes[name] for name in program.inputs_of(node))
    return [each.name for each in causes if each.is_latent and not each.is_discrete]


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
