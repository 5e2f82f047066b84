"""Time one library: `python -m benchmarks.causal.worker LIBRARY METHOD (ROWS... | FILE.csv)`."""

import json
import signal
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.causal.problems import CAP, RESAMPLES, edges, table

DOWHY_METHODS = {
    "regression": "backdoor.linear_regression",
    "ipw": "backdoor.propensity_score_weighting",
    "doubly_robust": "backdoor.doubly_robust",
    "front_door": "frontdoor.two_stage_regression",
    "instrument": "iv.instrumental_variable",
}


def with_ppl(frame: pd.DataFrame, method: str) -> list[float]:
    import ppl

    effect = ppl.effect(frame, ppl.Graph(directed=edges(method)), "x", "y", method=method)
    return [effect.value, *effect.interval]


def with_dowhy(frame: pd.DataFrame, method: str) -> list[float]:
    import networkx as nx
    from dowhy import CausalModel

    model = CausalModel(frame.copy(deep=False), "x", "y", graph=nx.DiGraph(edges(method)))
    estimate = model.estimate_effect(model.identify_effect(), DOWHY_METHODS[method], effect_modifiers=[])
    options = (
        {} if method == "regression" else {"method": "bootstrap", "num_simulations": RESAMPLES[len(frame)]}
    )
    return [float(estimate.value), *np.ravel(estimate.get_confidence_intervals(**options)).tolist()]


def measure(estimate: Callable[[pd.DataFrame, str], list[float]], method: str, rows: int) -> dict[str, Any]:
    """The median time and the answer. An estimate that is stopped has no answer, and counts as `CAP`."""
    frame, times = pd.DataFrame(table(method, rows)), []
    signal.signal(signal.SIGALRM, signal.default_int_handler)  # which no library catches
    try:
        while sum(times) < 0.5:
            signal.alarm(CAP)
            started = time.perf_counter()
            answer = estimate(frame, method)
            times.append(time.perf_counter() - started)
    except KeyboardInterrupt:
        return {"seconds": float(CAP), "answer": None}
    finally:
        signal.alarm(0)
    return {"seconds": statistics.median(times), "answer": answer}


def main(library: str, method: str, *sizes: str) -> None:
    estimate = {"ppl": with_ppl, "dowhy": with_dowhy}[library]
    if sizes[0].endswith(".csv"):
        print(json.dumps(estimate(pd.read_csv(sizes[0]), method)))
    else:
        estimate(pd.DataFrame(table("regression", min(RESAMPLES))), "regression")  # loads the library
        print(json.dumps({size: measure(estimate, method, int(size)) for size in sizes}))


if __name__ == "__main__":
    main(*sys.argv[1:])
