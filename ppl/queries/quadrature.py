"""Outcomes for formulas that depend on one normal number, such as `a - b`, given the discrete sites.

The normal line is cut wherever a formula jumps or bends. Each piece is then smooth, so Gauss-Legendre
quadrature gives its probability to rounding, however far out it lies.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ppl.queries.operators import apply, is_linear
from ppl.queries.quantities import Applied, Constant, Quantity, Reduced
from ppl.results.posterior import Element, Outcomes

_REACH = 37.5  # standard deviations, beyond which a probability underflows
_PIECES = 600
_PROBES = 2**14  # where jumps are looked for, over all the cases
_HALVINGS = 52
_MOST_ELEMENTS = 1024
_MOST_NUMBERS = 2**25

Evaluate = Callable[[Quantity, Sequence[np.ndarray]], np.ndarray]  # given a column for each element


@runtime_checkable
class NormalByCase(Protocol):
    """A posterior that is normal given each case of its discrete sites. None means no closed form."""

    def by_case(self, elements: Sequence[Element]) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """The cases' probabilities, and the means and variances by element and case."""

    def sum_variance(self, elements: Sequence[Element], weights: np.ndarray) -> np.ndarray | None:
        """The variance of a weighted sum, in each of those cases."""


def along_line(
    posterior: NormalByCase, elements: Sequence[Element], asked: Sequence[Quantity], evaluate: Evaluate
) -> Outcomes | None:
    """Points that stand for the posterior, for the formulas `asked` alone. None if no line will do."""
    moments = posterior.by_case(elements) if 0 < len(elements) <= _MOST_ELEMENTS else None
    if moments is None:
        return None
    chances, means, variances = moments
    varies = (variances > 0).any(1)
    if not varies.any() or means.size * _PIECES * 8 > _MOST_NUMBERS:
        return None
    slopes = np.sqrt(np.maximum(variances, 0))
    if varies.sum() > 1:
        direction = _direction(asked, evaluate, varies)
        variance = None if direction is None else posterior.sum_variance(elements, direction)
        if direction is None or variance is None:
            return None
        slopes = np.outer(direction / (direction @ direction), np.sqrt(variance))

    def columns(cases: np.ndarray, scores: np.ndarray) -> list[np.ndarray]:
        return list(means[:, cases] + slopes[:, cases] * scores)

    def holds(event: Quantity, cases: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return evaluate(event, columns(cases, scores)) + np.zeros(len(cases))

    count = len(chances)
    edges, probes = _even(count, _PIECES), _even(count, max(_PROBES // count, _PIECES))
    for event in (event for quantity in asked for event in _breaks(quantity)):
        cuts = _flips(holds, event, *probes)
        edges, probes = _merged(edges, cuts), _merged(probes, cuts)
    cases, scores, weights = _nodes(*edges)
    return Outcomes(columns(cases, scores), weights * chances[cases], exact=False)


def _direction(asked: Sequence[Quantity], evaluate: Evaluate, varies: Any) -> np.ndarray | None:
    """The weights of the one sum through which the formulas read the elements that vary, if there is one."""
    units = list(np.eye(len(varies), len(varies) + 1))  # the last outcome is the origin
    rows = []
    for part in (part for quantity in asked for part in _affine_parts(quantity)):
        values = evaluate(part, units).reshape(-1, len(varies) + 1)
        rows.append((values[:, :-1] - values[:, -1:]) * varies)
    table = np.concatenate(rows)
    sizes = np.abs(table).max(1, keepdims=True)
    if not (np.isfinite(table).all() and sizes.any()):
        return None
    direction = table[sizes.argmax()] / sizes.max()
    rest = table - np.outer(table @ direction / (direction @ direction), direction)
    return direction if (np.abs(rest) <= 1e-12 * sizes).all() else None


def _operands(quantity: Quantity) -> Sequence[Quantity]:
    if isinstance(quantity, Reduced):
        return [quantity.operand]
    return quantity.operands if isinstance(quantity, Applied) else ()


def _is_affine(quantity: Quantity) -> bool:
    if not any(quantity.leaves()):
        return True
    if isinstance(quantity, Applied | Reduced) and not is_linear(quantity):
        return False
    return all(map(_is_affine, _operands(quantity)))


def _affine_parts(quantity: Quantity) -> Iterator[Quantity]:
    """The largest ones. A comparison reads the difference of its sides alone."""
    operands = _operands(quantity)
    if quantity.is_event and len(operands) == 2 and all(map(_is_affine, operands)):
        quantity = apply("-", operands)
    if not _is_affine(quantity):
        yield from (part for operand in operands for part in _affine_parts(operand))
    elif any(quantity.leaves()):
        yield quantity


def _breaks(quantity: Quantity) -> Iterator[Quantity]:
    """Events that change wherever `quantity` may jump or bend, the innermost first."""
    operands = _operands(quantity)
    yield from (event for operand in operands for event in _breaks(operand))
    if not isinstance(quantity, Applied) or is_linear(quantity) or any(each.is_event for each in operands):
        return
    sides = [*operands, *[Constant(0)] * (not quantity.is_event)]
    for position, left in enumerate(sides):
        for event in (apply(">", [left, right]) for right in sides[position + 1 :]):
            if any(event.leaves()):
                yield from (event.at(event.shape, index) for index in np.ndindex(event.shape))


Points = tuple[np.ndarray, np.ndarray]  # cases and standard scores, sorted by both


def _even(count: int, pieces: int) -> Points:
    return np.repeat(np.arange(count), pieces + 1), np.tile(np.linspace(-_REACH, _REACH, pieces + 1), count)


def _merged(first: Points, second: Points) -> Points:
    cases, scores = map(np.concatenate, zip(first, second, strict=True))
    order = np.lexsort((scores, cases))
    return cases[order], scores[order]


def _flips(holds: Callable[..., Any], event: Quantity, cases: np.ndarray, scores: np.ndarray) -> Points:
    """Where the event changes between neighbouring points, by bisection."""
    truths = holds(event, cases, scores)
    (found,) = np.nonzero((truths[1:] != truths[:-1]) & (cases[1:] == cases[:-1]))
    low, high = scores[found], scores[found + 1]
    for _ in range(_HALVINGS if found.size else 0):
        middle = (low + high) / 2
        is_before = holds(event, cases[found], middle) == truths[found]
        low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
    return cases[found], high


def _nodes(cases: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The case, score and probability of each node of each piece."""
    nodes, weights = np.polynomial.legendre.leggauss(8)
    (pieces,) = np.nonzero(np.diff(edges) > 1e-14)  # in narrower ones, rounding could make an equality hold
    radii = np.diff(edges)[pieces, None] / 2
    scores = edges[pieces, None] + radii * (1 + nodes)
    chances = radii * weights * np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi)
    return np.repeat(cases[pieces], len(nodes)), scores.ravel(), chances.ravel()
