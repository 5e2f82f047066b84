"""`ppl.value_of_information`: what it is worth to see a site."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import as_names, listing
from ppl.decisions.schedule import NO_TIP, Tip
from ppl.decisions.solving import answering_for, situation, solver
from ppl.inference import router
from ppl.inference.engine import Engine
from ppl.results import Posterior
from ppl.results.posterior import Assignments, Element


def value_of_information(
    model: Any,
    name: str | Iterable[str],
    *,
    before: str | None = None,
    target: str | Iterable[str] | None = None,
    accuracy: Any = None,
    data: Any = None,
    given: Assignments | None = None,
    do: Assignments | None = None,
    engine: Engine | None = None,
    seed: int | None = None,
) -> float:
    """The gain in expected utility from seeing `name` `before` a decision, by default the first.

    With a `target`, it is their mutual information in nats instead. `accuracy` makes the information
    imperfect: it is the probability of a true report, or a row of report probabilities for each state.
    """
    if before is not None and target is not None:
        raise ModelError("Give `before=` for a gain in utility, or `target=` for information, not both.")
    problem, fitted = situation(model, data, given, do, engine, seed)
    tip = Tip(as_names(name), before, accuracy)
    if target is None:
        solve = solver(problem, fitted)
        return max(solve(tip).expected_utility - solve(NO_TIP).expected_utility, 0.0)
    targets = as_names(target)
    problem = answering_for(problem, [*tip.names, *targets])
    return max(_mutual_information(fitted or router.solve(problem), tip, targets), 0.0)


def _mutual_information(posterior: Posterior, tip: Tip, targets: Sequence[str]) -> float:
    seen, wanted = _elements(posterior, tip.names), _elements(posterior, targets)
    columns, weights, exact = posterior.outcomes([*seen, *wanted])
    names = [*tip.names, *targets]
    if not exact and (continuous := [name for name in names if not posterior.variable(name).is_discrete]):
        if tip.accuracy is None and (found := _between_normals(posterior, seen, wanted)) is not None:
            return found
        raise ModelError(
            f"Mutual information needs discrete sites, or jointly normal ones, unlike {listing(continuous)}. "
            "Name the distinction that matters with `ppl.deterministic`, as in x > 0."
        )
    table = np.stack(columns, -1)
    for axis, (name, _) in enumerate(seen if tip.accuracy is not None else ()):
        levels = np.union1d(posterior.variable(name).values or (), table[:, axis])
        chances = tip.confusion(name, len(levels))[np.searchsorted(levels, table[:, axis])]
        rows, told = np.nonzero(chances)
        table, weights = table[rows], weights[rows] * chances[rows, told]
        table[:, axis] = told

    def entropy(part: np.ndarray) -> float:
        cases = np.unique(np.nan_to_num(part, nan=np.inf), axis=0, return_inverse=True)[1]
        chances = np.bincount(cases.ravel(), weights)
        return float(-chances @ np.log(np.where(chances > 0, chances, 1)))

    return entropy(table[:, : len(seen)]) + entropy(table[:, len(seen) :]) - entropy(table)


def _elements(posterior: Posterior, names: Sequence[str]) -> list[Element]:
    return [(name, at) for name in names for at in range(int(np.prod(posterior.variable(name).shape)))]


def _between_normals(posterior: Any, seen: list[Element], wanted: list[Element]) -> float | None:
    """Minus half the log of 1 - ρ², summed over the canonical correlations."""
    elements = [*seen, *wanted]
    moments = posterior.by_case(elements) if hasattr(posterior, "by_case") else None
    if moments is None or len(moments[0]) > 1:
        return None
    covariance = np.diag(moments[2][:, 0])
    for i, j in zip(*np.triu_indices(len(elements), 1), strict=True):
        if elements[i] == elements[j]:
            return np.inf
        if (variance := posterior.sum_variance([elements[i], elements[j]], np.ones(2))) is None:
            return None
        covariance[i, j] = covariance[j, i] = (variance[0] - covariance[i, i] - covariance[j, j]) / 2
    a, b = slice(len(seen)), slice(len(seen), None)
    forth = np.linalg.pinv(covariance[a, a]) @ covariance[a, b]
    squares = np.linalg.eigvals(forth @ np.linalg.pinv(covariance[b, b]) @ covariance[b, a]).real
    return np.inf if squares.max() > 1 - 1e-13 else float(-np.log1p(-squares).sum() / 2)
