"""The problems, and how an answer is scored. The peers' environments import this too."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

GRIDS = {"ising 32": (32, 2), "ising 128": (128, 2), "ising 512": (512, 2), "potts 64x5": (64, 5)}
NETWORKS = ("alarm", "hepar2", "andes", "pigs", "munin1")
COUPLING = 0.7
BELIEF_ERROR = 1e-5
SAMPLING_ERROR = 0.02
MOST_SECONDS = 2.0  # of one run of a peer's sampler


def grid_evidence(name: str) -> np.ndarray:
    """Log weights (row, column, state). Neighbours that agree gain `COUPLING`."""
    side, states = GRIDS[name]
    return np.random.default_rng(0).normal(0, 0.5, (side, side, states))


def queries(path: Path) -> list[dict[str, Any]]:
    return json.loads(path.with_name(f"{path.name.partition('.')[0]}.ref.json").read_text())["queries"]


def errors(query: Mapping[str, Any], marginal: Callable[[str], Mapping[str, float]]) -> np.ndarray:
    """For each variable of the reference, the largest error of a probability."""
    found = ((marginal(name), wanted) for name, wanted in query["marginals"].items())
    return np.array([max(abs(got[state] - p) for state, p in wanted.items()) for got, wanted in found])
