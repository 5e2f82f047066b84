"""Reading a saved posterior, and joining it to its model again."""

from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.inference.ancestral import network_variables
from ppl.inference.asking import pose
from ppl.inference.exact.engine import Enumerate, Exact
from ppl.inference.gaussian import Kalman
from ppl.inference.pointwise import first_terms
from ppl.inference.problem import Problem
from ppl.inference.router import solve
from ppl.networks import Network
from ppl.results import Posterior, Variable
from ppl.results.stored import StoredPosterior

_EXACT_ENGINES = {engine.__name__: engine for engine in (Enumerate, Exact, Kalman)}


def load(
    path: str | PathLike[str],
    model: Any = None,
    *,
    data: Mapping[str, Any] | None = None,
    do: Mapping[str, Any] | None = None,
) -> Posterior:
    """The posterior that `save` wrote. With its `model` it can predict, and an exact one is solved again.

    The file holds the data and interventions, except for functions and distributions: give those again.
    """
    from ppl.results.files import read

    saved = read(Path(path))
    if model is None:
        return saved
    problem, engine = _posed(saved, model, {"data": data or {}, "do": do or {}}), saved.record["engine"]
    if saved.was_exact and (engine is None or engine in _EXACT_ENGINES):
        problem.engine = engine and _EXACT_ENGINES[engine](**saved.record["settings"])
        solved = solve(problem)
        _require_same(_changed_forms(saved, solved.variables) or _changed_answers(saved, solved))
        return solved
    _require_same(_changed_forms(saved, _sites(problem) or saved.variables) or _changed_terms(saved, problem))
    saved.origin = problem
    return saved


def _posed(saved: StoredPosterior, model: Any, again: Mapping[str, Mapping[str, Any]]) -> Problem:
    if not (question := saved.question) or question["omitted"]["given"]:
        raise ModelError(
            "The file does not hold the whole question, as with a prediction or the answers for a table of "
            "rows, so a model is of no use to it. Load it with no model."
        )
    for argument, supplied in again.items():
        if set(supplied) != set(omitted := question["omitted"][argument]):
            raise ModelError(
                f"Of `{argument}`, the file lacks {listing(omitted) if omitted else 'nothing'}. Pass "
                f"`ppl.load` just that as `{argument}=`."
            )
    data, do = (question[argument] | dict(again[argument]) for argument in ("data", "do"))
    if saved.params:
        from ppl.inference.parameters import StartingAt

        model = StartingAt(saved.params).wrap(model)
    return pose(model, data, question["given"], do, saved.record["seed"])


def _sites(problem: Problem) -> Mapping[str, Variable] | None:
    """None for a model that branches, which shows its sites only when solved."""
    if isinstance(problem.model, Network):
        return network_variables(problem.model)
    from ppl.inference.prediction.replays import BRANCHES
    from ppl.inference.variables import describe_all

    with suppress(*BRANCHES):
        return describe_all(problem.program)
    return None


def _changed_forms(saved: Posterior, sites: Mapping[str, Variable]) -> list[str]:
    def form(variable: Variable | None) -> Any:
        return variable and (variable.axes, variable.states, variable.is_discrete)

    return [
        name
        for name in {**saved.variables, **sites}
        if form(saved.variables.get(name)) != form(sites.get(name))
    ]


def _changed_answers(saved: StoredPosterior, solved: Posterior) -> list[str]:
    """An exact posterior that is solved again must be the one that was saved."""
    tabled = [
        name for name, known in saved.answers.items() if "marginal" in known and not known.get("statistics")
    ]
    marginals = solved.marginals(tabled) if tabled else {}
    pairs = {name: ([*saved.marginal(name).values()], [*marginals[name].values()]) for name in tabled}
    for name, known in saved.answers.items():
        if name not in pairs and known.get("statistics") == {}:
            pairs[name] = [known["mean"], known["sd"]], [solved.mean(name), solved.sd(name)]
    return [name for name, pair in pairs.items() if _differ(*pair)]


def _changed_terms(saved: StoredPosterior, problem: Problem) -> list[str]:
    """The observed sites whose likelihood in the first draw is not the one that was saved."""
    stored = {name: terms[0, 0] for name, terms in saved.seen.log_likelihood.items()}
    terms = first_terms(problem, saved, list(stored)) if stored else {}
    return [name for name, old in stored.items() if _differ(old[~np.isnan(old)], terms[name][~np.isnan(old)])]


def _differ(old: Any, new: Any) -> bool:
    return np.shape(old) != np.shape(new) or not np.allclose(old, new, 1e-4, 1e-5, equal_nan=True)


def _require_same(changed: list[str]) -> None:
    if changed:
        raise ModelError(
            f"This is not the model that was saved: the sites {listing(changed)} differ. Give the model as "
            "it was, or fit this one with `ppl.infer`."
        )
