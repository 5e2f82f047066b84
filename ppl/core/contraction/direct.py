"""A small sum of products, worked out at once for one set of codes. A plan repays only questions that repeat.

It shares the walk through the buckets with the plans, but leaves every layout and kernel to NumPy.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import TypeVar

import numpy as np

from ppl.core.factors import Factor

T = TypeVar("T")


def sweep(
    items: Iterable[T],
    order: Sequence[int],
    axes: Callable[[T], Iterable[int]],
    merge: Callable[[int, list[T]], T],
) -> list[T]:
    """Bucket elimination: in turn, merge the items whose `axes` hold each variable. Gives those left over."""
    turn = {variable: position for position, variable in enumerate(order)}
    waiting: list[list[T]] = [[] for _ in range(len(order) + 1)]

    def pass_on(item: T) -> None:
        waiting[min([turn[axis] for axis in axes(item) if axis in turn], default=-1)].append(item)

    for item in items:
        pass_on(item)
    for variable, arrived in zip(order, waiting, strict=False):
        pass_on(merge(variable, arrived))
    return waiting[-1]


@np.errstate(all="raise")
def marginal_weights(
    factors: Iterable[Factor], order: Sequence[int], targets: Sequence[int]
) -> list[list[float]]:
    """Each target's unnormalised marginal, or with none the total. What `order` leaves is multiplied whole.

    Raises `FloatingPointError` if any product underflows.
    """
    left = [Factor(factor.scope, np.exp(factor.table)) if factor.log else factor for factor in factors]
    if order:
        left = sweep(left, order, lambda factor: factor.scope, _sum_out)
    joint = _product(left, targets).table
    axes = tuple(range(joint.ndim))
    sums = [np.add.reduce(joint, axes[:at] + axes[at + 1 :]).tolist() for at in range(len(targets))]
    return sums or [[float(joint.sum())]]


def _sum_out(variable: int, factors: list[Factor]) -> Factor:
    scope, table, _, _ = _product(factors, [variable])
    return Factor(scope[1:], np.add.reduce(table))


def _product(factors: list[Factor], leading: Sequence[int]) -> Factor:
    scope = tuple(dict.fromkeys([*leading, *[axis for factor in factors for axis in factor.scope]]))
    return Factor(scope, reduce(np.multiply, [factor.aligned(scope) for factor in factors] or [np.ones(())]))
