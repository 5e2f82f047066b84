"""R-hat, effective sample size and Monte Carlo error, for draws of shape (chain, draw, ...).

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), "Rank-normalization,
folding, and localization". A quantity that is constant, or not finite in some draw, gets NaN.
"""

from collections.abc import Callable
from functools import lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

_BLOCK = 2**18  # draws handled at a time, to stay in the cache
_FEWEST_DRAWS = 4
_EARLY_LAGS = 24


class Mixing(NamedTuple):
    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray


def mixing(draws: np.ndarray) -> Mixing:
    """Rank-normalised split R-hat (the worse of bulk and folded), and the bulk and tail ESS."""
    return Mixing(*_blockwise(_mixing, draws, 3))


def ess_mean(draws: np.ndarray) -> np.ndarray:
    """The effective sample size of the draws as they stand."""
    return _blockwise(lambda x: [_ess(_split(x))], draws, 1)[0]


def mcse_mean(draws: np.ndarray) -> np.ndarray:
    """The Monte Carlo standard error of the mean."""
    return _blockwise(lambda x: [x.std((1, 2), ddof=1) / np.sqrt(_ess(_split(x)))], draws, 1)[0]


def split_r_hat(draws: np.ndarray) -> np.ndarray:
    """Split R-hat of the draws as they stand, without rank normalisation."""
    return _blockwise(lambda x: [_r_hat(_split(x))], draws, 1)[0]


def e_bfmi(energy: np.ndarray) -> np.ndarray:
    """For each chain, how much of the energy's spread one transition crosses. Below 0.3 is poor."""
    with np.errstate(all="ignore"):
        return np.square(np.diff(energy)).sum(1) / np.square(energy - energy.mean(1, keepdims=True)).sum(1)


def _blockwise(
    statistics: Callable[[np.ndarray], list[np.ndarray]], draws: np.ndarray, count: int
) -> np.ndarray:
    chains, length, *shape = draws.shape
    columns = draws.reshape(chains, length, -1)
    results = np.full((count, columns.shape[-1]), np.nan)
    width = max(1, _BLOCK // (chains * length))
    for start in range(0, columns.shape[-1] if length >= _FEWEST_DRAWS else 0, width):
        block = np.ascontiguousarray(np.moveaxis(columns[..., start : start + width], -1, 0), dtype=float)
        usable = np.isfinite(block).all((1, 2)) & (block.min((1, 2)) < block.max((1, 2)))
        if usable.any():
            with np.errstate(divide="ignore", invalid="ignore"):
                results[:, start : start + width][:, usable] = statistics(block[usable])
    return results.reshape(count, *shape)


def _mixing(x: np.ndarray) -> list[np.ndarray]:
    halves = _split(x)
    flat = halves.reshape(len(x), -1)
    size, firsts = flat.shape[1], np.arange(0, flat.size, flat.shape[1])[:, None]
    order = np.argsort(flat) + firsts
    ordered = flat.take(order)
    scores = _normal_scores(ordered, order).reshape(halves.shape)
    # The distances from the median are in order on each side of it, and a stable sort only merges the two.
    outwards = np.r_[size // 2 - 1 : -1 : -1, size // 2 : size]
    distances = np.abs(ordered[:, outwards] - (ordered[:, size // 2 - 1 : size // 2 + 1] / 2).sum(1)[:, None])
    merged = np.argsort(distances, kind="stable")
    folded = _normal_scores(distances.take(merged + firsts), order.take(outwards[merged] + firsts))
    everything = ordered if halves.size == x.size else np.sort(x.reshape(len(x), -1))
    # Every draw up to an interpolated quantile is up to the draw just below it.
    ends = [everything[:, int(q * (everything.shape[1] - 1)), None, None] for q in (0.05, 0.95)]
    tails = [_ess((halves <= end).astype(float)) for end in ends]
    return [np.fmax(_r_hat(scores), _r_hat(folded.reshape(halves.shape))), _ess(scores), np.fmin(*tails)]


def _split(x: np.ndarray) -> np.ndarray:
    half = x.shape[-1] // 2
    return np.concatenate([x[..., :half], x[..., -half:]], axis=1)


def _normal_scores(ordered: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For sorted rows, each rank as a normal quantile, put in its place. Ties share their mean rank."""
    size, places = ordered.shape[1], places.ravel()
    quantiles, scores = _quantiles(size), np.empty(ordered.size)
    scores[places.reshape(ordered.shape)] = quantiles[::2]
    repeats = np.zeros(ordered.shape, bool)
    np.equal(ordered[:, 1:], ordered[:, :-1], out=repeats[:, 1:])
    if len(tied := np.flatnonzero(repeats)):
        is_second = np.diff(tied, prepend=-2) > 1
        runs, starts = np.cumsum(is_second) - 1, tied[is_second] - 1
        shared = quantiles[2 * (starts % size) + np.bincount(runs)]
        scores[places[starts]], scores[places[tied]] = shared, shared[runs]
    return scores


@lru_cache(maxsize=4)
def _quantiles(count: int) -> np.ndarray:
    """Blom's scores of the ranks 1, 1.5, 2, ... The standard library's spares importing SciPy."""
    levels = (np.arange(1, count + 0.5, 0.5) - 3 / 8) / (count + 1 / 4)
    return np.fromiter(map(NormalDist().inv_cdf, levels.tolist()), float)


def _r_hat(x: np.ndarray) -> np.ndarray:
    length = x.shape[-1]
    return np.sqrt(x.mean(-1).var(-1, ddof=1) / x.var(-1, ddof=1).mean(-1) + (length - 1) / length)


def _ess(x: np.ndarray) -> np.ndarray:
    """Geyer's initial monotone sequence. Most chains end it early, and need no Fourier transform."""
    length = x.shape[-1]
    means = x.mean(-1, keepdims=True)
    centred, between = x - means, means[..., 0].var(-1, ddof=1)
    result, ended = np.empty(len(x)), np.zeros(len(x), bool)
    if length > 4 * _EARLY_LAGS:
        sums = [
            np.vecdot(centred[..., lag:], centred[..., : length - lag]).sum(-1) for lag in range(_EARLY_LAGS)
        ]
        result, ended = _from_covariances(np.stack(sums, -1) / x[0].size, between, x.shape[1:])
    if not ended.all():
        size = 2 ** (2 * length - 1).bit_length()
        spectrum = np.fft.rfft(centred[~ended], size)
        circular = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).sum(1), size)[:, :length]
        result[~ended] = _from_covariances(circular / x[0].size, between[~ended], x.shape[1:])[0]
    return result


def _from_covariances(
    covariances: np.ndarray, between: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The ESS, and whether the sequence ended within the given lags."""
    chains, length = shape
    within = covariances[:, :1] * length / (length - 1)
    correlations = 1 - (within - covariances) / (covariances[:, :1] + between[:, None])
    correlations[:, 0] = 1
    count = max((covariances.shape[1] - 1) // 2, 1)
    even = correlations[:, : 2 * count : 2]
    pairs = even + correlations[:, 1 : 2 * count : 2]
    ended = (pairs <= 0).any(1)
    last = np.where(ended, (pairs <= 0).argmax(1), count - 1)[:, None]
    total = np.where(np.arange(count) < last, np.minimum.accumulate(pairs, axis=1), 0).sum(1)
    time = 2 * total - 1 + np.maximum(np.take_along_axis(even, last, 1)[:, 0], 0)
    time = np.where(np.isfinite(pairs).all(1), time, np.nan)
    return chains * length / np.maximum(time, 1 / np.log10(chains * length)), ended
