"""Averages over a posterior's outcomes: exact where the engine is, and over its draws otherwise."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from ppl.core.errors import ImpossibleEvidence, ModelError, warn
from ppl.core.names import listing
from ppl.inference.prediction.exact import ExactPrediction
from ppl.queries.operators import is_linear
from ppl.queries.quadrature import NormalByCase, along_line
from ppl.queries.quantities import Applied, Constant, Elements, Quantity, Reduced
from ppl.results import Posterior
from ppl.results.posterior import Outcomes

ABSENT = np.inf  # in a table, the value of a site in a run that lacks it
ENOUGH_DRAWS = 100  # with fewer, a probability may be off by 0.1
_NEGLIGIBLE = 1e-6  # of a normal tail that leaves a formula's domain, as in E[log(x)] for x far above 0
_REMEDY = (
    "Take more draws or widen it. For an equality, ask the model in place of the posterior, "
    "as in `ppl.query(model, text, data)`, which makes it evidence."
)


@dataclass(frozen=True)
class World:
    """A posterior, narrowed to the outcomes that meet `condition`."""

    posterior: Posterior
    condition: Quantity | None = None

    @cached_property
    def is_exact(self) -> bool:
        return self.posterior.outcomes([]).exact

    def expectation(self, quantity: Quantity) -> Any:
        """An exact engine is asked for the smallest joints that will do, as their cost is exponential."""
        if not self.is_exact:
            return self._average(quantity)
        match quantity:
            case Constant(value) if self.condition is None:
                return value
            case Applied(function, (Elements(variable, positions),)) if function == variable.numeric and not (
                self.condition or variable.is_discrete or variable.is_optional
            ):
                return np.ravel(self.posterior.mean(variable.name))[positions]
            case Reduced(np.mean | np.sum as function, operand):
                return function(self.expectation(operand))
            case Applied(function, operands) if is_linear(quantity) and not isinstance(operands[0], Elements):
                return function(*map(self.expectation, operands))
        if self.condition is None and (site := _only_site(quantity)) is not None:
            return self._average_over_marginal(quantity, site)
        shape = quantity.shape
        return np.reshape([self._average(quantity.at(shape, index)) for index in np.ndindex(shape)], shape)

    def distribution(self, quantities: Sequence[Quantity]) -> dict[tuple[float, ...], float]:
        """The joint distribution of some discrete numbers."""
        columns, weights, exact = self._tabulate(quantities)
        if not exact and any((column > np.floor(column)).any() for column in columns):
            raise ModelError("A continuous quantity has no table of probabilities. Ask for P(x > 0) or E[x].")
        cases, rows = np.unique(np.nan_to_num(np.stack(columns, -1), nan=ABSENT), axis=0, return_inverse=True)
        return dict(zip(map(tuple, cases.tolist()), np.bincount(rows, weights).tolist(), strict=True))

    def _average(self, quantity: Quantity) -> Any:
        (values,), weights, _ = self._tabulate([quantity])
        return (values * weights).sum(axis=-1) / weights.sum()  # the same sums, so certainty gives exactly 1

    def _average_over_marginal(self, quantity: Quantity, site: Elements) -> Any:
        """One pass gives every element's marginal, where asking for each in turn would take a pass each."""
        variable = site.variable
        probs = np.stack(list(self.posterior.marginal(variable.name).values()), axis=-1)
        probs = probs.reshape(-1, probs.shape[-1])[site.positions]
        values = quantity.evaluate(lambda _: np.broadcast_to(np.asarray(variable.values), probs.shape))
        return (np.where(probs == 0, 0, values) * probs).sum(axis=-1)

    def _tabulate(self, quantities: Sequence[Quantity]) -> Outcomes:
        """The values of each quantity in the outcomes that meet the condition, and their probabilities."""
        asked = [*quantities, self.condition] if self.condition else quantities
        listed = cache(_elements)
        elements = list(dict.fromkeys(each for q in asked for leaf in q.leaves() for each in listed(leaf)))

        def evaluate(quantity: Quantity, columns: Sequence[np.ndarray]) -> np.ndarray:
            column_of = dict(zip(elements, columns, strict=True))
            return quantity.evaluate(
                lambda leaf: np.stack([column_of[each] for each in listed(leaf)]).reshape(*leaf.shape, -1)
            )

        def meeting(outcomes: Outcomes) -> np.ndarray:
            return (outcomes.weights > 0) & (
                not self.condition or evaluate(self.condition, outcomes.columns) > 0
            )

        solved = self.posterior.exact if isinstance(self.posterior, ExactPrediction) else self.posterior
        line = along_line(solved, elements, asked, evaluate) if isinstance(solved, NormalByCase) else None
        outcomes = line if line and meeting(line).any() else self.posterior.outcomes(elements)
        (columns, weights, exact), kept = outcomes, meeting(outcomes)
        if self.condition and outcomes is not line:
            _check_support(int(kept.sum()), len(kept), exact, self.condition)
        tables = [np.broadcast_to(evaluate(q, columns), (*q.shape, len(kept))) for q in quantities]
        if outcomes is line:
            defined = np.all([np.isfinite(table).reshape(-1, len(kept)).all(0) for table in tables], axis=0)
            if weights[kept & ~defined].sum() < _NEGLIGIBLE * weights[kept].sum():
                kept &= defined
        return Outcomes([table[..., kept] for table in tables], weights[kept] / weights[kept].sum(), exact)


def _elements(leaf: Elements) -> list[tuple[str, int]]:
    return [(leaf.variable.name, position) for position in leaf.positions.ravel().tolist()]


def _only_site(quantity: Quantity) -> Elements | None:
    """The discrete elements of which `quantity` is a function one by one, if there are such."""
    parts = [quantity]
    for part in parts:
        if isinstance(part, Reduced):
            return None
        parts += part.operands if isinstance(part, Applied) else ()
    leaves = list(quantity.leaves())
    alike = all(
        leaf.variable is leaves[0].variable and np.array_equal(leaf.positions, leaves[0].positions)
        for leaf in leaves
    )
    if not (leaves and alike and quantity.shape):
        return None
    return leaves[0] if leaves[0].variable.values and not leaves[0].variable.is_optional else None


def _check_support(met: int, total: int, exact: bool, condition: Quantity) -> None:
    if exact and not met:
        names = dict.fromkeys(leaf.variable.name for leaf in condition.leaves())
        raise ImpossibleEvidence(
            f"The condition on {listing(names)} is impossible: the model gives it probability "
            "zero. Correct it, or drop a part of it."
        )
    if not met:
        raise ModelError(f"None of the {total} draws meets the condition. {_REMEDY}")
    if not exact and met < min(ENOUGH_DRAWS, total):
        warn(f"Only {met} of the {total} draws meet the condition, so the answer is rough. {_REMEDY}")
