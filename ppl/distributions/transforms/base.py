"""What every transform provides, and how transforms combine."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
from jax import lax

from ppl.distributions.arrays import Numeric, Pytree, Shape, brief, is_concrete, namespace, sum_last


class Transform(Pytree, ABC):
    """A smooth invertible map, and a pytree whose array parameters are named in `parts`.

    It takes events of `domain_dim` axes to events of `event_dim` axes. The built-in ones compute in NumPy
    unless something is being traced.
    """

    @property
    def domain_dim(self) -> int:
        return 0

    @property
    def event_dim(self) -> int:
        return self.domain_dim

    @abstractmethod
    def forward(self, x: Numeric) -> Numeric: ...

    @abstractmethod
    def inverse(self, y: Numeric) -> Numeric: ...

    @abstractmethod
    def log_det_jacobian(self, x: Numeric) -> Numeric:
        """log |det dy/dx| at `x`, one for each event."""

    def forward_shape(self, shape: Shape) -> Shape:
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        return shape

    @property
    def is_increasing(self) -> Numeric:
        """For a map of scalars, whether each element keeps the order."""
        return True

    def image(self, low: Numeric, high: Numeric) -> tuple[Numeric, Numeric]:
        """For a map of scalars, the ends of an interval's image."""
        first, second = self._limit(low), self._limit(high)
        xp = namespace(first, second)
        return xp.minimum(first, second), xp.maximum(first, second)

    def _limit(self, x: Numeric) -> Numeric:
        if is_concrete(self, x):
            with np.errstate(all="ignore"):
                return self.forward(x)
        # An infinite end does not move with the parameters, and would make their gradients NaN.
        xp, limit = namespace(self, x), lax.stop_gradient(self.forward(x))
        finite = xp.isfinite(x) & xp.isfinite(limit)
        return xp.where(finite, self.forward(xp.where(finite, x, 1.0)), limit)

    def __call__(self, x: Numeric) -> Numeric:
        return self.forward(x)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(brief(value) for value in vars(self).values())})"


class Identity(Transform):
    def forward(self, x: Numeric) -> Numeric:
        return x

    def inverse(self, y: Numeric) -> Numeric:
        return y

    def log_det_jacobian(self, x: Numeric) -> Numeric:
        return namespace(x).zeros(np.shape(x))


class Joint(Transform):
    """`inner`, with `count` more axes taken as part of one event."""

    parts = ("inner",)

    def __init__(self, inner: Transform, count: int) -> None:
        self.inner, self.count = inner, count

    @property
    def domain_dim(self) -> int:
        return self.inner.domain_dim + self.count

    @property
    def event_dim(self) -> int:
        return self.inner.event_dim + self.count

    def forward(self, x: Numeric) -> Numeric:
        return self.inner.forward(x)

    def inverse(self, y: Numeric) -> Numeric:
        return self.inner.inverse(y)

    def log_det_jacobian(self, x: Numeric) -> Numeric:
        return sum_last(self.inner.log_det_jacobian(x), self.count)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.inner.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.inner.inverse_shape(shape)


class Compose(Transform):
    """Several transforms, applied from first to last."""

    parts = ("steps",)

    def __init__(self, steps: Iterable[Transform]) -> None:
        self.steps = tuple(steps)

    @property
    def domain_dim(self) -> int:
        needed = 0
        for step in reversed(self.steps):
            needed = step.domain_dim + max(needed - step.event_dim, 0)
        return needed

    @property
    def event_dim(self) -> int:
        return self.domain_dim + sum(step.event_dim - step.domain_dim for step in self.steps)

    def forward(self, x: Numeric) -> Numeric:
        for step in self.steps:
            x = step.forward(x)
        return x

    def inverse(self, y: Numeric) -> Numeric:
        for step in reversed(self.steps):
            y = step.inverse(y)
        return y

    def log_det_jacobian(self, x: Numeric) -> Numeric:
        total, dim = Identity().log_det_jacobian(x) if not self.steps else 0, self.domain_dim
        for step in self.steps:
            total = total + sum_last(step.log_det_jacobian(x), dim - step.domain_dim)
            x, dim = step.forward(x), dim + step.event_dim - step.domain_dim
        return total

    def forward_shape(self, shape: Shape) -> Shape:
        for step in self.steps:
            shape = step.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        for step in reversed(self.steps):
            shape = step.inverse_shape(shape)
        return shape

    @property
    def is_increasing(self) -> Numeric:
        increasing: Any = True
        for step in self.steps:
            increasing = increasing == step.is_increasing
        return increasing

    def image(self, low: Numeric, high: Numeric) -> tuple[Numeric, Numeric]:
        for step in self.steps:
            low, high = step.image(low, high)
        return low, high
