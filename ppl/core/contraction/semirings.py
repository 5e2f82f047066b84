"""The arithmetic in which a plan runs."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

Kernel = Callable[[np.ndarray, np.ndarray], np.ndarray]

BLOCK = 2**15  # the most terms that the logarithmic kernels hold at once, unless the result has more
_FEW = 256  # below this many terms, the number of NumPy calls matters more than the work in each


class Semiring(NamedTuple):
    """How tables are encoded, and the three shapes in which two of them are combined."""

    from_probs: Callable[[np.ndarray], np.ndarray]
    from_logs: Callable[[np.ndarray], np.ndarray]
    product: Kernel  # element by element, with broadcasting
    matmul: Kernel  # (b, m, k) and (b, k, n) to (b, m, n); b may be absent
    lanes: Kernel  # (m, k, b) and (k, n, b) to (m, n, b), for many small matrices


def _blocks(x: np.ndarray, y: np.ndarray) -> Iterator[np.ndarray]:
    """`x + y`, a part of the leading axis at a time."""
    step = max(1, BLOCK // np.broadcast(x[0], y[0]).size)
    return (np.add(x[at : at + step], y[at : at + step], order="C") for at in range(0, len(x), step))


def _max_of_sums(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    peaks = (block[0] if len(block) == 1 else block.max(axis=0) for block in _blocks(x, y))
    best = next(peaks)
    for peak in peaks:
        np.maximum(best, peak, out=best)
    return best


def _log_sum_of_sums(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Every entry of the result has a scale of its own, so no term that matters to it is lost."""
    if x.size * y.size <= _FEW * len(x):
        return np.logaddexp.reduce(x + y, axis=0)
    peak = _max_of_sums(x, y)
    peak[peak == -np.inf] = 0.0
    total = np.zeros_like(peak)
    for block in _blocks(x, y):
        block -= peak
        np.exp(block, out=block)
        total += block[0] if len(block) == 1 else block.sum(axis=0)
    return np.add(np.log(total, out=total), peak, out=total)


def _logarithmic(reduce: Kernel) -> Semiring:
    def matmul(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        if x.ndim == 2:
            return reduce(x.T[:, :, None], y[:, None, :])
        return reduce(x.transpose(2, 0, 1)[..., None], y.transpose(1, 0, 2)[:, :, None])

    def lanes(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        return reduce(x.transpose(1, 0, 2)[:, :, None], y[:, None])

    return Semiring(np.log, np.asarray, partial(np.add, order="C"), matmul, lanes)


SUM = Semiring(
    np.asarray, np.exp, partial(np.multiply, order="C"), np.matmul, partial(np.einsum, "mkb,knb->mnb")
)
LOG_SUM = _logarithmic(_log_sum_of_sums)
LOG_MAX = _logarithmic(_max_of_sums)
