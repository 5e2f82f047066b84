"""Whether a program can be solved by Gaussian algebra. Most fail a first test, which costs nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ppl.inference.rewrites.gaussian.kinds import Unsuited, is_flat, is_gaussian, unlike_gaussian
from ppl.program import Program

if TYPE_CHECKING:
    from ppl.inference.gaussian.plan import Plan


def plan_if_exact(program: Program) -> Plan | str:
    """The plan, or why there is none."""
    for node in program.unknowns(program.relevant):
        if not (node.is_finite or is_gaussian(node) or is_flat(node)):
            return unlike_gaussian(node)
    from ppl.inference.gaussian.plan import plan_exact

    try:
        return plan_exact(program)
    except Unsuited as reason:
        return str(reason)


def prior_plan(program: Program) -> Plan | None:
    """Where no evidence bears on the continuous sites, Gaussian ones may still have exact moments."""
    latent = [node for node in program.nodes.values() if node.is_latent]
    finite = [node for node in latent if node.is_finite]
    has_gaussian = any(is_gaussian(node) and node.observation is None for node in latent)
    if not has_gaussian or any(node.site.time_shape for node in finite):
        return None
    plan = plan_if_exact(program)
    if isinstance(plan, str) or not plan.system.reported or len(plan.cases.nodes) != len(finite):
        return None
    return plan
