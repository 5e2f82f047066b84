"""Sets of values: the supports of distributions and the ranges of their parameters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ppl.core.errors import ModelError
from ppl.distributions import membership, transforms
from ppl.distributions.arrays import Numeric, Pytree, as_array, brief, is_concrete, last_axes, namespace
from ppl.distributions.transforms import Transform

Bounds = tuple[Numeric, Numeric]


class Constraint(Pytree, ABC):
    """A set of events, each of `event_dim` axes. It is a pytree, so its bounds may depend on other sites."""

    event_dim: int = 0
    is_discrete: bool = False
    is_finite: bool = False

    def check(self, value: Numeric) -> Numeric:
        """Whether each event is in the set. It runs in NumPy unless something is being traced."""
        value = as_array(value)
        xp = namespace(self, value)
        if value.ndim < self.event_dim:
            return np.False_
        with np.errstate(all="ignore"):
            if xp is np:
                return _on_host(self)._contains(np.asarray(value), np)
            return self._contains(value, xp)

    @abstractmethod
    def _contains(self, value: Numeric, xp: ModuleType) -> Numeric: ...

    @property
    def bounds(self) -> Bounds | None:
        """The ends for each element, infinite where there is none, if the set is a range of numbers."""
        return None

    def bijection(self) -> Transform:
        """A map from unconstrained reals onto the set."""
        raise ModelError(f"No smooth map leads from the real numbers onto {self}.")

    def __repr__(self) -> str:
        return f"<constraint: {self}>"

    def __str__(self) -> str:
        return type(self).__name__


def _on_host(constraint: Constraint) -> Constraint:
    children, layout = constraint._flatten()
    return constraint._unflatten(layout, [np.asarray(c) if hasattr(c, "shape") else c for c in children])


def _end(value: Numeric, infinity: float) -> Numeric:
    """A bound as an array, or None if it is known to bound nothing."""
    if value is None:
        return None
    value = as_array(value, "A bound")
    return None if is_concrete(value) and np.all(np.asarray(value) == infinity) else value


class _Range(Constraint):
    parts = ("low", "high")

    def __init__(self, low: Numeric = None, high: Numeric = None) -> None:
        self.low, self.high = _end(low, -np.inf), _end(high, np.inf)

    @property
    def bounds(self) -> Bounds:
        return -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high

    def _starts_at(self, number: int) -> bool:
        return is_concrete(self.low) and bool(np.all(np.asarray(self.low) == number))


class Interval(_Range):
    """The finite numbers between two ends. `finite_ends` promises that no traced end is infinite."""

    def __init__(
        self,
        low: Numeric = None,
        high: Numeric = None,
        closed: tuple[bool, bool] = (True, True),
        finite_ends: bool = False,
    ) -> None:
        super().__init__(low, high)
        ends = [end for end in (self.low, self.high) if end is not None]
        self.closed = closed[0] and self.low is not None, closed[1] and self.high is not None
        self.finite_ends = finite_ends or all(is_concrete(end) and np.isfinite(end).all() for end in ends)

    def _contains(self, value: Numeric, xp: ModuleType) -> Numeric:
        low, high = self.bounds
        inside = (value >= low if self.closed[0] else value > low) & (
            value <= high if self.closed[1] else value < high
        )
        return inside if self.finite_ends else inside & xp.isfinite(value)

    def bijection(self) -> Transform:
        if not self.finite_ends:
            return transforms.Between(*self.bounds)
        if self.low is None and self.high is None:
            return transforms.Identity()
        if self.low is None:
            return transforms.Compose([transforms.Exp(), transforms.Affine(self.high, -1.0)])
        if self.high is None:
            exp = transforms.Exp()
            return exp if self._starts_at(0) else transforms.Compose([exp, transforms.Affine(self.low)])
        return transforms.Compose([transforms.Sigmoid(), transforms.Affine(self.low, self.high - self.low)])

    def __str__(self) -> str:
        if self.high is None and self.low is None:
            return "the real numbers"
        if self.high is None and self._starts_at(0):
            return "the non-negative numbers" if self.closed[0] else "the positive numbers"
        low, high = map(brief, self.bounds)
        return f"the interval {'(['[self.closed[0]]}{low}, {high}{')]'[self.closed[1]]}"


class Integers(_Range):
    """The integers from `low` to `high`, both included. None leaves that end open."""

    is_discrete = True

    def __init__(self, low: Numeric = None, high: Numeric = None) -> None:
        super().__init__(low, high)
        self.is_finite = all(not is_concrete(end) or np.isfinite(end).all() for end in self.bounds)

    def _contains(self, value: Numeric, xp: ModuleType) -> Numeric:
        low, high = self.bounds
        inside = (value > low if self.low is None else value >= low) & (
            value < high if self.high is None else value <= high
        )
        return inside & (xp.floor(value) == value) if value.dtype.kind == "f" else inside

    def __str__(self) -> str:
        low, high = map(brief, self.bounds)
        if self.high is not None:
            return f"the integers up to {high}" if self.low is None else f"the integers from {low} to {high}"
        if self.low is None:
            return "the integers"
        return "the non-negative integers" if self._starts_at(0) else f"the integers from {low} up"


class Independent(Constraint):
    """Arrays whose last `count` axes hold members of `base`."""

    parts = ("base",)

    def __init__(self, base: Constraint, count: int) -> None:
        self.base, self.count, self.event_dim = base, count, base.event_dim + count
        self.is_discrete, self.is_finite = base.is_discrete, base.is_finite

    def _contains(self, value: Numeric, xp: ModuleType) -> Numeric:
        return self.base.check(value).all(last_axes(self.count))

    @property
    def bounds(self) -> Bounds | None:
        return self.base.bounds

    def bijection(self) -> Transform:
        return transforms.Joint(self.base.bijection(), self.count)

    def __str__(self) -> str:
        return f"the {'vectors' if self.count == 1 else 'arrays'} with entries in {self.base}"


class _Fixed(Constraint):
    """A set with no parameters."""

    def __init__(
        self,
        description: str,
        event_dim: int,
        contains: Callable[[Any, ModuleType], Numeric],
        onto: Transform | None = None,
    ) -> None:
        self.description, self.event_dim, self.contains, self.onto = description, event_dim, contains, onto

    def _contains(self, value: Numeric, xp: ModuleType) -> Numeric:
        return self.contains(value, xp)

    def bijection(self) -> Transform:
        return self.onto or super().bijection()

    def __str__(self) -> str:
        return self.description


class _Circle(Interval):
    def bijection(self) -> Transform:
        return transforms.Angle()

    def __str__(self) -> str:
        return "the angles from -π to π"


def interval(lower_bound: Numeric, upper_bound: Numeric) -> Constraint:
    return Interval(lower_bound, upper_bound)


def greater_than(lower_bound: Numeric) -> Constraint:
    return Interval(lower_bound, closed=(False, False))


def greater_than_eq(lower_bound: Numeric) -> Constraint:
    return Interval(lower_bound)


def less_than(upper_bound: Numeric) -> Constraint:
    return Interval(None, upper_bound, closed=(False, False))


def less_than_eq(upper_bound: Numeric) -> Constraint:
    return Interval(None, upper_bound)


def integer_interval(lower_bound: Numeric, upper_bound: Numeric) -> Constraint:
    return Integers(lower_bound, upper_bound)


def independent(base: Constraint, count: int) -> Constraint:
    """Arrays whose last `count` axes hold members of `base`."""
    return Independent(base, count) if count else base


real = Interval()
positive = greater_than(0.0)
nonnegative = greater_than_eq(0.0)
unit_interval = interval(0.0, 1.0)
circular = _Circle(-np.pi, np.pi)
extended_real = _Fixed("the real numbers and ±inf", 0, membership.is_number)
real_vector = independent(real, 1)
real_matrix = independent(real, 2)

boolean = Integers(0, 1)
integer = Integers()
nonnegative_integer = Integers(0)
positive_integer = Integers(1)

simplex = _Fixed("the non-negative vectors that sum to one", 1, membership.is_simplex, transforms.Simplex())
log_weights = _Fixed("the vectors of real numbers or -inf, not all -inf", 1, membership.has_finite_peak)
ordered_vector = _Fixed("the increasing vectors", 1, membership.is_ordered, transforms.Ordered())
positive_ordered_vector = _Fixed(
    "the positive increasing vectors",
    1,
    membership.is_positive_ordered,
    transforms.Compose([transforms.Ordered(), transforms.Exp()]),
)
lower_cholesky = _Fixed(
    "the lower-triangular matrices with a positive diagonal",
    2,
    membership.is_lower_cholesky,
    transforms.LowerCholesky(),
)
corr_cholesky = _Fixed(
    "the Cholesky factors of correlation matrices", 2, membership.is_corr_cholesky, transforms.CorrCholesky()
)
positive_definite = _Fixed(
    "the symmetric positive definite matrices",
    2,
    membership.is_positive_definite,
    transforms.Compose([transforms.LowerCholesky(), transforms.Gram()]),
)
corr_matrix = _Fixed(
    "the correlation matrices",
    2,
    membership.is_corr_matrix,
    transforms.Compose([transforms.CorrCholesky(), transforms.Gram(unit_diagonal=True)]),
)
