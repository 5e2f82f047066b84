"""Whether arrays belong to the sets that have no parameters. `xp` is NumPy or `jax.numpy`."""

from types import ModuleType

import numpy as np

from ppl.distributions.arrays import Numeric, diagonal
from ppl.distributions.linalg import cholesky


def tolerance(value: Numeric) -> float:
    """How far a sum or a symmetry may be off."""
    return 1e-5 if value.dtype == np.float32 else 1e-6


def is_number(value: Numeric, xp: ModuleType) -> Numeric:
    return ~xp.isnan(value)


def has_finite_peak(value: Numeric, xp: ModuleType) -> Numeric:
    return xp.isfinite(value.max(-1))


def is_simplex(value: Numeric, xp: ModuleType) -> Numeric:
    return (value >= 0).all(-1) & (abs(value.sum(-1) - 1) <= tolerance(value))


def is_ordered(value: Numeric, xp: ModuleType) -> Numeric:
    return xp.isfinite(value).all(-1) & (value[..., 1:] > value[..., :-1]).all(-1)


def is_positive_ordered(value: Numeric, xp: ModuleType) -> Numeric:
    return is_ordered(value, xp) & (value > 0).all(-1)


def is_lower_cholesky(value: Numeric, xp: ModuleType) -> Numeric:
    if value.shape[-1] != value.shape[-2]:
        return np.zeros(value.shape[:-2], bool)
    return (xp.isfinite(value) & (xp.triu(value, 1) == 0)).all((-2, -1)) & (diagonal(value) > 0).all(-1)


def is_corr_cholesky(value: Numeric, xp: ModuleType) -> Numeric:
    return is_lower_cholesky(value, xp) & (abs((value * value).sum(-1) - 1) <= tolerance(value)).all(-1)


def is_positive_definite(value: Numeric, xp: ModuleType) -> Numeric:
    if value.shape[-1] != value.shape[-2]:
        return np.zeros(value.shape[:-2], bool)
    sds = xp.sqrt(diagonal(value))
    scaled = value / (sds[..., None] * sds[..., None, :])  # so that the units of each row do not matter
    symmetric = (abs(scaled - scaled.mT) <= tolerance(value)).all((-2, -1))
    if xp is np:
        return symmetric & (np.linalg.eigvalsh(np.where(symmetric[..., None, None], scaled, 0))[..., 0] > 0)
    return symmetric & (diagonal(cholesky(value)) > 0).all(-1)


def is_corr_matrix(value: Numeric, xp: ModuleType) -> Numeric:
    unit = (abs(xp.diagonal(value, axis1=-2, axis2=-1) - 1) <= tolerance(value)).all(-1)
    return is_positive_definite(value, xp) & unit
