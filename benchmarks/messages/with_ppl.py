"""Time ppl with default settings: `grid NAME FILE` saves the fixed point there, and `network PATH ENGINE`."""

import json
import sys
import time
import warnings
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any

STARTED = time.perf_counter()


def timed(call: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    call()
    cold, times = time.perf_counter() - STARTED, []
    while len(times) < 5 and sum(times) < 1:
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    return result, {"cold": cold, "warm": min(times)}


def grid(name: str, file: str) -> dict[str, Any]:
    import jax.numpy as jnp
    import numpy as np

    import ppl
    from benchmarks.messages.problems import COUPLING, grid_evidence

    def potts(evidence: np.ndarray) -> None:
        label = ppl.sample("label", ppl.dist.Flat(states=range(evidence.shape[-1]), shape=evidence.shape[:2]))
        ppl.factor("evidence", jnp.take_along_axis(evidence, label[..., None], -1))
        ppl.factor("down", COUPLING * (label[1:] == label[:-1]))
        ppl.factor("across", COUPLING * (label[:, 1:] == label[:, :-1]))

    evidence, shifts = grid_evidence(name), count()

    def solve(**settings: Any) -> np.ndarray:
        data = {"evidence": evidence + next(shifts)}  # new numbers each time, with the same answer
        posterior = ppl.infer(potts, data, engine=ppl.BeliefPropagation(**settings))
        return np.stack(list(posterior.marginal("label").values()), -1)

    beliefs, times = timed(solve)
    np.save(file, settled := solve(tolerance=1e-10))
    return {"error": float(np.abs(beliefs - settled).max()), **times}


def network(path: str, engine: str) -> dict[str, Any]:
    import ppl
    from benchmarks.messages.problems import errors, queries

    warnings.simplefilter("ignore", ppl.ConvergenceWarning)
    model, query = ppl.read(path), queries(Path(path))[-1]

    def call() -> float:
        posterior = ppl.infer(model, given=query["evidence"], engine=getattr(ppl, engine)(), seed=0)
        return errors(query, posterior.marginal).max()

    error, times = timed(call)
    return {"error": error, **times}


if __name__ == "__main__":
    print(json.dumps({"grid": grid, "network": network}[sys.argv[1]](*sys.argv[2:])))
