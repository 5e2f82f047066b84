"""Choosing an engine from the model's structure, and saying why."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from traceback import walk_stack
from typing import TYPE_CHECKING

from ppl.core.errors import ConvergenceWarning
from ppl.core.names import listing
from ppl.inference.exact.engine import Enumerate, Exact
from ppl.inference.mcmc.engine import NUTS
from ppl.inference.problem import Problem
from ppl.networks import Network
from ppl.results import Posterior

if TYPE_CHECKING:
    from ppl.inference.gaussian.plan import Plan
    from ppl.program import Node, Program

Run = Callable[[Problem], Posterior]

_FOR_NETWORKS = Exact()
_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
_GAUSSIAN = ("Normal", "MultivariateNormal")


def solve(problem: Problem) -> Posterior:
    """Run the engine that was asked for, or else the one that suits."""
    if isinstance(problem.model, Network) and problem.engine is None:
        return _FOR_NETWORKS.run(problem)
    run, reason = (problem.engine.run, "") if problem.engine else choose(problem)
    posterior = run(problem)
    posterior.origin = problem
    if reason:
        posterior.explanation = (reason, *posterior.explanation)
    return announced(posterior)


def announced(posterior: Posterior) -> Posterior:
    """The posterior, after one warning at the user's line if it failed its checks."""
    if not posterior.diagnostics.ok:
        files = (frame.f_code.co_filename for frame, _ in walk_stack(sys._getframe()))
        ours = list(takewhile(lambda file: file.startswith(_PACKAGE) or file.endswith("functools.py"), files))
        warnings.warn(" ".join(posterior.diagnostics.problems), ConvergenceWarning, stacklevel=len(ours) + 1)
    return posterior


def choose(problem: Problem) -> tuple[Run, str]:
    from ppl.program import RandomControlFlow

    try:
        program = problem.program
    except RandomControlFlow as error:
        reason = f"control flow depends on a site ({error.line})"
        return Enumerate().run, f"Enumeration was chosen, because {reason}."
    unknowns = program.unknowns(program.relevant)
    if continuous := [node for node in unknowns if not node.is_discrete]:
        plan = _gaussian_plan(program, unknowns)
        if not isinstance(plan, str):
            return _gaussian_route(plan)
        reason = f"these sites are continuous: {listing(node.name for node in continuous)}"
        return NUTS(
            repair=True
        ).run, f"NUTS was chosen, because {reason}. There is no closed form, since {plan}."
    if unbounded := [node.name for node in unknowns if not node.is_finite]:
        return (
            Enumerate().run,
            f"Enumeration was chosen, because these sites have no bound: {listing(unbounded)}.",
        )
    # No evidence bears on the continuous sites, but Gaussian ones may still have exact moments.
    latent = [node for node in program.nodes.values() if node.is_latent]
    finite = [node for node in latent if node.is_finite]
    has_gaussian = any(node.law.family in _GAUSSIAN and node.observation is None for node in latent)
    if has_gaussian and not any(node.site.time_shape for node in finite):
        plan = _gaussian_plan(program, unknowns)
        if not isinstance(plan, str) and plan.system.reported and len(plan.cases.nodes) == len(finite):
            return _gaussian_route(plan)
    return Exact().run, "Exact inference was chosen, because every site that the evidence bears on is finite."


def _gaussian_plan(program: Program, unknowns: Sequence[Node]) -> Plan | str:
    """The plan, or why there is none. Most programs fail the first test, which costs nothing."""
    from ppl.inference.rewrites.gaussian import is_flat

    for node in unknowns:
        if node.law.family == "Flat" and not (node.is_finite or is_flat(node)):
            return f"{node.site.place} is confined to {node.law.fixed or 'a random set'}"
        if not (node.is_finite or node.law.family in (*_GAUSSIAN, "Flat")):
            return f"{node.site.place} is {node.law.family}"
    from ppl.inference.gaussian.plan import plan_exact
    from ppl.inference.rewrites.gaussian.sites import Unsuited

    try:
        return plan_exact(program)
    except Unsuited as reason:
        return str(reason)


def _gaussian_route(plan: Plan) -> tuple[Run, str]:
    from ppl.inference.gaussian.solving import run_plan

    given = ", given its discrete sites" if plan.cases.nodes else ""
    return partial(
        run_plan, plan=plan
    ), f"Exact inference was chosen, because the model is linear-Gaussian{given}."
