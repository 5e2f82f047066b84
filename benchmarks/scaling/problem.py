"""A robust regression, whose gradient no rewrite can make cheaper than a pass over the rows."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

FEATURES = 5


def data(rows: int) -> dict[str, np.ndarray]:
    generator = np.random.default_rng(0)
    x = generator.normal(size=(rows, FEATURES))
    return {"x": x, "y": x @ np.linspace(-1, 1, FEATURES) + generator.standard_t(4, rows)}


def timed(fit: Callable[[], np.ndarray]) -> dict[str, Any]:
    """`fit` gives the slopes as (chain, draw, feature). Its second call finds the code compiled."""
    from ppl.results.convergence import mixing

    seconds = []
    for _ in range(2):
        started = time.perf_counter()
        draws = fit()
        seconds.append(time.perf_counter() - started)
    _, bulk, _ = mixing(draws)
    return {
        "seconds": seconds,
        "ess": float(np.min(bulk)),
        "mean": draws.mean((0, 1)).tolist(),
        "sd": draws.std((0, 1)).tolist(),
    }
