"""Running the same draws forwards under each of several values of some discrete sites."""

from collections.abc import Sequence

import numpy as np

from ppl.inference.forward import Arrays, Completion
from ppl.program import Program


def sweep(
    program: Program, known: Arrays, keys: np.ndarray, names: Sequence[str], cases: np.ndarray
) -> Completion:
    """A chain for each row of `cases`, which has one value for all the elements of each of `names`."""
    rows = np.tile(np.arange(len(keys)), len(cases))
    repeated = {name: draws[rows] for name, draws in known.items()}
    for name, values in zip(names, cases.T, strict=True):
        repeated[name] = np.multiply.outer(values.repeat(len(keys)), np.ones(program.nodes[name].shape, int))
    return Completion(program, repeated, (len(cases), len(keys)), keys[rows])
