"""The covariates of the models, which are the same for every library."""

import numpy as np


def features(rows: int, columns: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(rows, columns)) / np.sqrt(columns)


def groups(rows: int, count: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).integers(count, size=rows)


def squared_distances(rows: int) -> np.ndarray:
    return np.square(np.subtract.outer(*[np.linspace(0, 5, rows)] * 2))
