"""Time one way of running the chains: `with_ppl WAY ROWS CHAINS DRAWS`."""

import json
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any

import ppl
from benchmarks.scaling.problem import FEATURES, data, timed
from ppl import dist
from ppl.core import runtime


def regression(x: Any, y: Any) -> None:
    slopes = ppl.sample("slopes", dist.Normal(0, 2).expand((FEATURES,)))
    scale = ppl.sample("scale", dist.HalfNormal(2))
    with ppl.plate("row", len(y)):
        ppl.observe("y", dist.StudentT(4, x @ slopes, scale), y)


def start_executor(way: str, stack: ExitStack) -> Any:
    cores = runtime.available_cores()
    if way == "process pool":
        return stack.enter_context(ProcessPoolExecutor(cores))
    if way == "Dask":
        from distributed import Client, LocalCluster

        cluster = LocalCluster(
            n_workers=cores, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        )
        return stack.enter_context(Client(stack.enter_context(cluster)))
    return None


def main(way: str, rows: int, chains: int, draws: int) -> None:
    warnings.simplefilter("ignore", ppl.ConvergenceWarning)  # the runs are short, and judged by their means
    if way == "vectorised":
        runtime.on_accelerator = lambda: True
    table, engine = data(rows), ppl.NUTS(draws, chains, warmup=draws)
    with ExitStack() as stack:
        executor = start_executor(way, stack)
        result = timed(
            lambda: ppl.infer(regression, table, engine=engine, seed=0, executor=executor).draws("slopes")
        )
    print(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
