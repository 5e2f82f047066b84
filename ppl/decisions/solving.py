"""`ppl.solve`: the policies that give the highest expected utility."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from ppl.core.errors import ModelError
from ppl.decisions.networks import settled_part, solve_network
from ppl.decisions.policy import Solution
from ppl.decisions.schedule import NO_TIP, Tip, require_settled
from ppl.inference.asking import pose
from ppl.inference.engine import Engine
from ppl.inference.problem import Problem, problem_behind
from ppl.networks import Network
from ppl.results import Posterior
from ppl.results.posterior import Assignments


def solve(
    model: Any,
    data: Any = None,
    *,
    given: Assignments | None = None,
    do: Assignments | None = None,
    engine: Engine | None = None,
    seed: int | None = None,
) -> Solution:
    """The best policies of a program, an influence diagram or a fitted posterior.

    Nothing is forgotten: a decision knows the earlier ones, and all that they knew. Finite problems are
    solved exactly. Others are averaged over draws, for which `engine` and `seed` are as in `infer`.
    """
    return solver(*situation(model, data, given, do, engine, seed))(NO_TIP)


def situation(
    model: Any,
    data: Any,
    given: Assignments | None,
    do: Assignments | None,
    engine: Engine | None,
    seed: int | None,
) -> tuple[Problem, Posterior | None]:
    """The problem, and its posterior if that is what was given."""
    if not isinstance(model, Posterior):
        return pose(model, data, given, do, seed or 0, engine=engine), None
    if engine is not None or seed is not None:
        raise ModelError("`engine` and `seed` are for models. A posterior has its draws already.")
    if data is not None or given or do:
        model = model.predict(data, given=given, do=do)
    return problem_behind(model), model


def solver(problem: Problem, fitted: Posterior | None) -> Callable[[Tip], Solution]:
    if isinstance(problem.model, Network):
        return partial(solve_network, problem.edited)
    from ppl.decisions.programs import program_solver

    return program_solver(problem, fitted)


def answering_for(problem: Problem, names: Iterable[str]) -> Problem:
    """A problem whose posterior is right for `names`, which must not depend on an open decision."""
    if isinstance(problem.model, Network):
        if not problem.model.decisions:
            return problem
        return replace(problem, model=settled_part(problem.edited, names), given={}, do={})
    from ppl.decisions.roles import causes, open_decisions
    from ppl.program import RandomControlFlow

    try:
        program = problem.program
    except RandomControlFlow:
        return problem
    if undecided := open_decisions(program):
        seen = [name for name, node in program.nodes.items() if node.is_evidence or name in names]
        require_settled(causes(program), seen, undecided, "The site")
    return problem
