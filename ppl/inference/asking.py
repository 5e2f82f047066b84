"""The questions that users ask of a model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ppl.core.errors import ModelError
from ppl.core.executors import employing
from ppl.inference.arguments import read_data, require_assignments, require_complete, require_no_data
from ppl.inference.editing import require_model, under_open_blocks
from ppl.inference.engine import Engine, require_count
from ppl.inference.problem import Problem, problem_behind
from ppl.inference.router import solve
from ppl.networks import Network
from ppl.results.posterior import Assignments

if TYPE_CHECKING:
    from os import PathLike

    from ppl.graphs import Graph
    from ppl.results import Posterior


def infer(
    model: Any,
    data: Any = None,
    *,
    given: Assignments | None = None,
    do: Assignments | None = None,
    engine: Engine | None = None,
    seed: int | None = None,
    progress: bool | None = None,
    executor: Any = None,
    checkpoint: str | PathLike[str] | None = None,
) -> Posterior:
    """The posterior of `model`, whose arguments `data` fills by name.

    `do` intervenes, and `given` is what was seen after that. With no `engine`, one is chosen from the model's
    structure. The same `seed` gives the same result. `progress` shows a bar; by default, on a terminal or in
    a notebook.

    `executor`, a `dask.distributed.Client` or a `concurrent.futures.Executor`, runs the chains or replicates.
    Progress is kept in the file `checkpoint`, from which the same call resumes. Neither changes the result.
    """
    problem = pose(model, data, given, do, seed, progress, engine)
    with employing(executor):
        if checkpoint is None:
            posterior = solve(problem)
        else:
            from ppl.inference.checkpoints.solving import solve_resumably

            posterior = solve_resumably(problem, checkpoint)
    if not isinstance(problem.model, Network):
        from ppl.inference.undecided import report_open_decisions

        report_open_decisions(problem, posterior)
    return posterior


def simulate(
    model: Any, data: Any = None, *, draws: int = 1000, do: Assignments | None = None, seed: int | None = None
) -> Posterior:
    """Draws from the prior, as one chain. Observed sites are drawn afresh."""
    require_count("draws", draws)
    problem = pose(model, data, None, do, seed)
    if isinstance(problem.model, Network):
        from ppl.inference.ancestral import simulate_network

        return simulate_network(problem, draws)
    from ppl.inference.simulation import simulate_prior
    from ppl.inference.undecided import report_open_decisions

    posterior = simulate_prior(problem, draws)
    report_open_decisions(problem_behind(posterior), posterior)
    return posterior


def graph(model: Any, data: Any = None, *, parameters: bool = False) -> Graph:
    """The model's graph. With plates it is one row's, without the parameters unless they are asked for."""
    problem = pose(model, data)
    if isinstance(problem.model, Network):
        return problem.model.graph
    from ppl.inference.graphing import program_graph

    return program_graph(problem, parameters)


def pose(
    model: Any,
    data: Any = None,
    given: Assignments | None = None,
    do: Assignments | None = None,
    seed: int | None = None,
    progress: bool | None = None,
    engine: Engine | None = None,
) -> Problem:
    """The question, checked, as engines take it."""
    require_model(model)
    if not (engine is None or isinstance(engine, Engine)):
        raise ModelError(f"`engine` must be an engine such as `ppl.NUTS()` or `ppl.Exact()`, not {engine!r}.")
    if seed is not None:
        require_count("seed", seed, least=0)
    require_assignments(given=given, do=do)
    arguments = {}
    if not isinstance(model, Network):
        arguments = read_data(model, data)
        require_complete(model, arguments)
    else:
        require_no_data(data)
    return Problem(
        under_open_blocks(model), arguments, dict(given or ()), dict(do or ()), seed, progress, engine
    )
