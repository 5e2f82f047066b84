"""Choosing an engine from the model's structure, and saying why."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from ppl.core.errors import ModelError, TooLarge, warn
from ppl.core.names import listing
from ppl.inference.exact.networks import solve_network
from ppl.inference.gibbs.fallback import FallbackPosterior
from ppl.inference.problem import Problem
from ppl.networks import Network
from ppl.results import Posterior

if TYPE_CHECKING:
    from ppl.inference.engine import Engine
    from ppl.inference.gibbs.engine import Gibbs


Run = Callable[[Problem], Posterior]

_MOST_ENUMERATED = 3  # elements of unbounded counts
_MANY_ELEMENTS = 4096  # from which planning an elimination is too dear to try in vain


def solve(problem: Problem) -> Posterior:
    """Run the engine that was asked for, or else the one that suits."""
    if isinstance(problem.model, Network) and problem.engine is None:
        return announced(_exact_or_gibbs(problem))
    from ppl.inference.functions import without_equations
    from ppl.inference.particles.engine import SMC
    from ppl.inference.rewrites import Unsummable

    posed, notes = without_equations(problem)
    run, reason = (problem.engine.run, "") if problem.engine else choose(posed)
    posterior = (run if problem.engine else _or_sample(run, SMC(), Unsummable))(posed)
    posterior.explanation = (*notes, *posterior.explanation)
    if not (posterior.origin and posterior.params):  # else it knows the model at the params that it learned
        posterior.origin = problem
    if reason:
        posterior.explanation = (reason, *posterior.explanation)
    return announced(posterior)


def announced(posterior: Posterior) -> Posterior:
    """The posterior, after one warning if it failed its checks."""
    if not posterior.diagnostics.ok:
        warn(" ".join(posterior.diagnostics.problems))
    return posterior


def choose(problem: Problem) -> tuple[Run, str]:
    from ppl.inference.exact.engine import Enumerate
    from ppl.inference.functions import thresholds
    from ppl.inference.gaussian.suitability import plan_if_exact
    from ppl.inference.gibbs.engine import Gibbs
    from ppl.inference.importance.engine import Importance
    from ppl.inference.mcmc.engine import NUTS
    from ppl.inference.particles.engine import SMC
    from ppl.program import RandomControlFlow

    try:
        program = problem.program
    except RandomControlFlow as error:
        from ppl.inference.exact.enumeration import Unlistable

        reason = f"control flow depends on a site ({error.line})"
        listed = _or_sample(Enumerate().run, Importance())
        return _or_sample(listed, SMC(), Unlistable), f"Enumeration was chosen, because {reason}."
    unknowns = program.unknowns(program.relevant)
    continuous = [node.name for node in unknowns if not node.is_discrete]
    if cuts := thresholds(program):
        reason = f"what was seen of {listing(cuts)} cuts off a continuous density, with little other evidence"
        return Importance().run, f"Importance sampling was chosen, because {reason}."
    if unbounded := [node for node in unknowns if node.is_discrete and not node.is_finite]:
        reason = f"these sites have no bound: {listing([node.name for node in unbounded])}"
        if continuous or sum(node.unseen_count for node in unbounded) > _MOST_ENUMERATED:
            return Gibbs().run, f"Gibbs sampling was chosen, because {reason}."
        return _or_sample(Enumerate().run, Gibbs()), f"Enumeration was chosen, because {reason}."
    if continuous:
        plan = plan_if_exact(program)
        if not isinstance(plan, str):
            from ppl.inference.gaussian.solving import run_plan

            reason = "the model is linear-Gaussian" + ", given its discrete sites" * bool(plan.cases.nodes)
            return partial(run_plan, plan=plan), f"Exact inference was chosen, because {reason}."
        reason = f"these sites are continuous: {listing(continuous)}. There is no closed form, since {plan}"
        run: Run = NUTS.suiting(program).run
        if len(continuous) < len(unknowns):
            run = _or_sample(run, Gibbs())
        return run, f"NUTS was chosen, because {reason}."
    if run_wide := _if_wide(problem):
        return run_wide, "Gibbs sampling was chosen, because the graph is too wide for exact inference."
    reason = "every site that the evidence bears on is finite"
    return _exact_or_gibbs, f"Exact inference was chosen, because {reason}."


def _or_sample(run: Run, sampler: Engine, refusal: type[Exception] = TooLarge) -> Run:
    def attempt(problem: Problem) -> Posterior:
        try:
            return run(problem)
        except refusal as error:
            cause = str(error)
        return _instead(sampler, problem, cause)

    return attempt


def _instead(sampler: Engine, problem: Problem, cause: str) -> Posterior:
    posterior, name = sampler.run(problem), type(sampler).__name__
    note = f"That did not fit, so {name} sampling was used instead. {cause.partition('. ')[0]}."
    posterior.explanation, posterior.origin = (note, *posterior.explanation), problem
    return posterior


def _exact_or_gibbs(problem: Problem) -> Posterior:
    try:
        exact = solve_network(problem) if isinstance(problem.model, Network) else _solve_program(problem)
    except TooLarge as error:
        cause = str(error)
    else:
        if not exact.plans_each_question:
            return exact
        return FallbackPosterior.around(exact, partial(_by_gibbs, problem))
    return _instead(_gibbs(), problem, cause)


def _solve_program(problem: Problem) -> Posterior:
    from ppl.inference.exact.programs import infer_program

    exact = infer_program(problem, None)
    exact.origin = problem
    return exact


def _by_gibbs(problem: Problem) -> Posterior:
    return announced(_gibbs().run(problem))


def _gibbs() -> Gibbs:
    from ppl.inference.gibbs.engine import Gibbs

    return Gibbs()


def _if_wide(problem: Problem) -> Run | None:
    """Gibbs sampling, if the program is a large random field that is plainly beyond elimination."""
    nodes = problem.program.nodes.values()
    is_large = sum(node.value.size for node in nodes if node.is_latent and node.is_finite) > _MANY_ELEMENTS
    if not (is_large and any(node.site.kind == "factor" and not node.site.time_shape for node in nodes)):
        return None
    from ppl.inference.exact.limits import default_max_bytes
    from ppl.inference.gibbs.blocks import is_hopeless
    from ppl.inference.gibbs.sampling import sample_tables
    from ppl.inference.messages.discrete import discrete

    with suppress(TooLarge, ModelError):  # the exact engine has other ways, and names what they lack
        model = discrete(problem, "Gibbs")
        if is_hopeless(model.field, 64 * default_max_bytes()):
            return lambda _: sample_tables(model, _gibbs())
    return None
