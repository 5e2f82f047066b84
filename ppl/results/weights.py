"""Importance weights, given as logarithms along axis 0. Any other axes hold separate sets of them."""

import math

import numpy as np
from numpy.typing import ArrayLike

from ppl.core.errors import ImpossibleEvidence, ModelError

MOST_PARETO_K = 0.7  # above which an importance estimate cannot be trusted
FEWEST_EFFECTIVE = 400  # draws, weighted or from chains, below which errors cannot be judged
_SHORTEST_TAIL = 5
_FLAT = 1e-9  # log weights closer than this differ by rounding alone
_BLOCK = 2**20  # numbers handled at a time


def require_usable(log_weights: ArrayLike, where: str = "") -> None:
    """Raise unless each set can be normalised. `where` goes into the message, as in " at step 3"."""
    largest = np.asarray(log_weights).max(0)
    if not (largest < np.inf).all():
        raise ModelError(
            f"A weight is {'NaN' if np.isnan(largest).any() else 'infinite'}{where}. Look for a parameter "
            "out of range, or arithmetic such as the logarithm of a negative number."
        )
    if (largest == -np.inf).any():
        raise ImpossibleEvidence(
            f"Every weight is zero{where}: none of {np.shape(log_weights)[0]} particles agrees with the "
            "evidence. Check the data against the model; if they are merely unlikely, use more particles."
        )


def normalise(log_weights: ArrayLike) -> np.ndarray:
    """The weights as probabilities."""
    require_usable(log_weights)
    weights = np.exp(log_weights - np.asarray(log_weights).max(0))
    return weights / weights.sum(0)


def effective_size(log_weights: ArrayLike) -> np.ndarray:
    """The number of equally weighted draws that would be as precise."""
    return 1 / np.square(normalise(log_weights)).sum(0)


def log_mean(log_weights: ArrayLike) -> np.ndarray:
    """The logarithm of the mean weight, which is minus infinity if all are zero."""
    largest = np.nan_to_num(np.asarray(log_weights).max(0), neginf=0)
    with np.errstate(divide="ignore"):
        return largest + np.log(np.exp(log_weights - largest).mean(0))


def resample(weights: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """`count` rows in ascending order, by systematic resampling of one set of probabilities."""
    totals = weights.cumsum()
    return np.searchsorted(totals, (np.arange(1, count + 1) - generator.random()) / count * totals[-1])


def pareto_smooth(log_weights: ArrayLike, efficiency: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Normalised log weights whose largest lie on a fitted Pareto tail, and its shape k. Over 0.7 is poor.

    This is Vehtari, Simpson, Gelman, Yao and Gabry (2024), "Pareto smoothed importance sampling";
    `efficiency` is the draws' ESS over their number. Where no tail can be fitted the weights stay as they
    are, and k is minus infinity if the largest are all equal, NaN if many of them tie, and infinity if too
    few count.
    """
    require_usable(log_weights)
    count, *shape = np.shape(log_weights)
    rows = np.array(np.reshape(log_weights, (count, -1)).T, float, order="C")
    rows -= rows.max(1, keepdims=True)
    length = int(min(count / 5, 3 * math.sqrt(count / efficiency)))
    k = np.full(len(rows), np.inf)
    width = max(1, _BLOCK // (count + 64 * length))
    for start in range(0, len(rows) if length >= _SHORTEST_TAIL else 0, width):
        k[start : start + width] = _smooth_tails(rows[start : start + width], length)
    smoothed = rows.T - log_mean(rows.T) - math.log(count)
    return smoothed.reshape(count, *shape), k.reshape(shape)[()]


def _smooth_tails(rows: np.ndarray, length: int) -> np.ndarray:
    """Replace the `length` largest of each row in place, and return k."""
    each = np.arange(len(rows))[:, None]
    places = np.argpartition(rows, -length - 1)[:, -length - 1 :]
    places = places[each, np.argsort(rows[each, places])]
    cutoff, tail = rows[each, places[:, :1]], rows[each, places[:, 1:]]
    quartile = int(length / 4 + 0.5) - 1
    with np.errstate(all="ignore"):
        k, scale = _fit_pareto(np.exp(tail) - np.exp(cutoff), quartile)
        levels = -np.log1p(-(np.arange(length) + 0.5) / length)
        quantiles = np.log(np.exp(cutoff) + scale * np.expm1(k * levels) / k)
        is_tied = tail[:, [quartile]] - cutoff < _FLAT
    fitted = np.isfinite(quantiles).all(1, keepdims=True) & ~is_tied
    rows[each, places[:, 1:]] = np.where(fitted, np.minimum(quantiles, 0), tail)
    return np.select([cutoff > -_FLAT, is_tied, fitted], [-np.inf, np.nan, k], np.inf)[:, 0]


def _fit_pareto(excess: np.ndarray, quartile: int) -> tuple[np.ndarray, np.ndarray]:
    """Shape and scale for sorted rows, by Zhang and Stephens (2009). Ten prior draws pull k towards 0.5."""
    length = excess.shape[1]
    points = 30 + math.isqrt(length)
    offsets = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    rates = 1 / excess[:, -1:] + offsets / (3 * excess[:, [quartile]])
    shapes = np.log1p(-rates[:, :, None] * excess[:, None]).mean(2)
    profile = length * (np.log(-rates / shapes) - shapes - 1)
    support = np.exp(profile - profile.max(1, keepdims=True))
    rate = (rates * support).sum(1, keepdims=True) / support.sum(1, keepdims=True)
    k = np.log1p(-rate * excess).mean(1, keepdims=True)
    return (length * k + 5) / (length + 10), -k / rate
