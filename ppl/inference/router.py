"""Choosing an engine from the model's structure, and saying why."""

import warnings

from ppl.core.errors import ConvergenceWarning
from ppl.core.names import listing
from ppl.inference.engine import Engine
from ppl.inference.exact.engine import Enumerate, Exact
from ppl.inference.mcmc.engine import NUTS
from ppl.inference.problem import Problem
from ppl.networks import Network
from ppl.results import Posterior

_FOR_NETWORKS = Exact()


def solve(problem: Problem) -> Posterior:
    """Run the engine that was asked for, or else the one that suits."""
    if isinstance(problem.model, Network) and problem.engine is None:
        return _FOR_NETWORKS.run(problem)
    engine, reason = (problem.engine, "") if problem.engine else choose(problem)
    posterior = engine.run(problem)
    posterior.origin = problem
    if reason:
        posterior.explanation = (reason, *posterior.explanation)
    return announced(posterior)


def announced(posterior: Posterior) -> Posterior:
    """The posterior, after one warning if it failed its checks."""
    if not posterior.diagnostics.ok:
        warnings.warn(" ".join(posterior.diagnostics.problems), ConvergenceWarning, stacklevel=4)
    return posterior


def choose(problem: Problem) -> tuple[Engine, str]:
    from ppl.program import RandomControlFlow

    try:
        program = problem.program
    except RandomControlFlow as error:
        return Enumerate(), f"Enumeration was chosen, because control flow depends on a site ({error.line})."
    unknowns = program.unknowns(program.relevant)
    if continuous := [node.name for node in unknowns if not node.is_discrete]:
        return NUTS(
            repair=True
        ), f"NUTS was chosen, because these sites are continuous: {listing(continuous)}."
    if unbounded := [node.name for node in unknowns if not node.is_finite]:
        return (
            Enumerate(),
            f"Enumeration was chosen, because these sites have no bound: {listing(unbounded)}.",
        )
    return Exact(), "Exact inference was chosen, because every site that the evidence bears on is finite."
