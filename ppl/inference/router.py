"""Choosing an engine from the model's structure, and saying why."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Callable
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

Run = Callable[[Problem], Posterior]

_FOR_NETWORKS = Exact()
_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


def solve(problem: Problem) -> Posterior:
    """Run the engine that was asked for, or else the one that suits."""
    if isinstance(problem.model, Network) and problem.engine is None:
        return _FOR_NETWORKS.run(problem)
    run, reason = (problem.engine.run, "") if problem.engine else choose(problem)
    posterior = run(problem)
    if not (posterior.origin and posterior.params):  # else it knows the model at the params that it learned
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
    from ppl.inference.gaussian.suitability import plan_if_exact, prior_plan
    from ppl.program import RandomControlFlow

    try:
        program = problem.program
    except RandomControlFlow as error:
        reason = f"control flow depends on a site ({error.line})"
        return Enumerate().run, f"Enumeration was chosen, because {reason}."
    unknowns = program.unknowns(program.relevant)
    if continuous := [node.name for node in unknowns if not node.is_discrete]:
        plan = plan_if_exact(program)
        if not isinstance(plan, str):
            return _gaussian_route(plan)
        reason = f"these sites are continuous: {listing(continuous)}. There is no closed form, since {plan}"
        return NUTS(repair=True).run, f"NUTS was chosen, because {reason}."
    if unbounded := [node.name for node in unknowns if not node.is_finite]:
        reason = f"these sites have no bound: {listing(unbounded)}"
        return Enumerate().run, f"Enumeration was chosen, because {reason}."
    if prior := prior_plan(program):
        return _gaussian_route(prior)
    return Exact().run, "Exact inference was chosen, because every site that the evidence bears on is finite."


def _gaussian_route(plan: Plan) -> tuple[Run, str]:
    from ppl.inference.gaussian.solving import run_plan

    reason = "the model is linear-Gaussian" + (", given its discrete sites" if plan.cases.nodes else "")
    return partial(run_plan, plan=plan), f"Exact inference was chosen, because {reason}."
