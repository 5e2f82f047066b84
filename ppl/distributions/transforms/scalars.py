"""Transforms whose results are scalars."""

import math

import jax
import numpy as np

from ppl.distributions.arrays import Numeric, Shape, as_array, is_concrete, namespace
from ppl.distributions.special import LOG_SQRT_2PI, log_sigmoid
from ppl.distributions.transforms.base import Transform


class Affine(Transform):
    """y = loc + scale * x. The scale may be negative."""

    parts = ("loc", "scale")

    def __init__(self, loc: Numeric = 0.0, scale: Numeric = 1.0) -> None:
        self.loc, self.scale = as_array(loc, "Affine's loc"), as_array(scale, "Affine's scale")

    def forward(self, x: Numeric) -> Numeric:
        return self.loc + self.scale * x

    def inverse(self, y: Numeric) -> Numeric:
        return (y - self.loc) / self.scale

    def log_det_jacobian(self, x: Numeric) -> Numeric:
        log_scale = namespace(self.scale).log(abs(self.scale))
        return namespace(self, x).broadcast_to(log_scale, self.forward_shape(np.shape(x)))

    def forward_shape(self, shape: Shape) -> Shape:
        return np.broadcast_shapes(shape, np.shape(self.loc), np.shape(self.scale))

    @property
    def is_increasing(self) -> Numeric:
        return self.scale > 0

    def image(self, low: Numeric, high: Numeric) -> tuple[Numeric, Numeric]:
        whole_line = is_concrete(low, high) and np.all(np.isinf(low) & np.isinf(high))
        return (low, high) if whole_line else super().image(low, high)


class Exp(Transform):
    def forward(self, x: Numeric) -> Numeric:
        return namespace(x).exp(x)

    def inverse(self, y: Numeric) -> Numeric:
        return namespace(y).log(y)

    def log_det_jacobian(self, x: Numeric) -> Numeric:
        return as_array(x)


class Power(Transform):
    """y = x ** exponent, for positive x."""

    parts = ("exponent",)

    def __init__(self, exponent: Numeric) -> None:
        self.exponent = as_array(exponent, "Power's exponent") * 1.0

    def forward(self, x: Numeric) -> Numeric:
        xp = namespace(self, x)
        return xp.where(x < 0, np.nan, xp.power(x, self.exponent))

    def inverse(self, y: Numeric) -> Numeric:
        return Power(1 / self.exponent).forward(y)

    def log_det_jacobian(self, x: Numeric) -> Numeric:
        xp = namespace(self, x)
        return xp.log(abs(self.exponent)) + (self.exponent - 1) * xp.log(x)

    def forward_shape(self, shape: Shape) -> Shape:
        return np.broadcast_shapes(shape, np.shape(self.exponent))

    @property
    def is_increasing(self) -> Numeric:
        return self.exponent > 0


class Sigmoid(Transform):
    def forward(self, x: Numeric) -> Numeric:
        return np.exp(-np.logaddexp(0, np.negative(x))) if is_concrete(x) else jax.nn.sigmoid(x)

    def inverse(self, y: Numeric) -> Numeric:
        xp = namespace(y)
        return xp.log(y) - xp.log1p(xp.negative(y))

    def log_det_jacobian(self, x: Numeric) -> Numeric:
        return 2 * (-np.logaddexp(0, np.negative(x)) if is_concrete(x) else log_sigmoid(x)) - x


class Between(Transform):
    """From the real line to an interval, either end of which may turn out to be infinite."""

    parts = ("low", "high")

    def __init__(self, low: Numeric, high: Numeric) -> None:
        self.low, self.high = low, high

    def _cases(self, x: Numeric) -> tuple[Numeric, Numeric, Affine]:
        """Where both ends are finite, where just one is, and the map that follows a sigmoid or `exp`."""
        xp = namespace(self, x)
        has_low, has_high = xp.isfinite(self.low), xp.isfinite(self.high)
        low, high = xp.where(has_low, self.low, 0.0), xp.where(has_high, self.high, 0.0)
        scale = xp.where(has_high, xp.where(has_low, high - low, -1.0), 1.0)
        return has_low & has_high, has_low ^ has_high, Affine(xp.where(has_low, low, high), scale)

    def forward(self, x: Numeric) -> Numeric:
        xp, (both, one, affine) = namespace(self, x), self._cases(x)
        return affine(xp.where(both, Sigmoid()(x), xp.where(one, xp.exp(xp.where(one, x, 0)), x)))

    def inverse(self, y: Numeric) -> Numeric:
        xp, (both, one, affine) = namespace(self, y), self._cases(y)
        unit = affine.inverse(y)
        return xp.where(both | one, xp.log(xp.where(both | one, unit, 1)), unit) - xp.log1p(-unit * both)

    def log_det_jacobian(self, x: Numeric) -> Numeric:
        xp, (both, one, affine) = namespace(self, x), self._cases(x)
        first = xp.where(both, Sigmoid().log_det_jacobian(x), xp.where(one, x, 0))
        return first + affine.log_det_jacobian(x)


class Angle(Transform):
    """From a point of the plane to its direction in [-π, π], so that a sampler can pass through ±π.

    The radius is auxiliary. `log_det_jacobian` includes its log-normal density, which integrates to one
    and keeps the point away from the origin.
    """

    _LOG_RADIUS_SD = 0.15

    @property
    def domain_dim(self) -> int:
        return 1

    @property
    def event_dim(self) -> int:
        return 0

    def forward(self, x: Numeric) -> Numeric:
        return namespace(x).arctan2(x[..., 1], x[..., 0])

    def inverse(self, y: Numeric) -> Numeric:
        xp = namespace(y)
        return xp.stack([xp.cos(y), xp.sin(y)], axis=-1)

    def log_det_jacobian(self, x: Numeric) -> Numeric:
        log_radius, sd = 0.5 * namespace(x).log((x * x).sum(-1)), self._LOG_RADIUS_SD
        return -0.5 * (log_radius / sd) ** 2 - 2 * log_radius - (math.log(sd) + LOG_SQRT_2PI)

    def forward_shape(self, shape: Shape) -> Shape:
        return shape[:-1]

    def inverse_shape(self, shape: Shape) -> Shape:
        return (*shape, 2)
