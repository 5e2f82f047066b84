"""The tables of the network benchmark. Results are indexed by engine, then network, then workload."""

import math
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import geometric_mean, markdown_table, pivot_table, progress, with_ratio

TITLES = {
    "few:leaves": "Repeated query, 3 targets, evidence on up to 3 leaves",
    "few:tenth": "Repeated query, 3 targets, evidence on a tenth of the nodes",
    "all:leaves": "Repeated query, all marginals, evidence on up to 3 leaves",
    "all:tenth": "Repeated query, all marginals, evidence on a tenth of the nodes",
    "rows:1000": "1,000 rows of evidence on both sets, 3 targets",
    "rows:100000": "100,000 rows of evidence on both sets, 3 targets",
    "first": "File to first answer, imports left out",
    "cold": "File to first answer, whole process",
    "memory:leaves": "Peak memory of all marginals, evidence on up to 3 leaves",
}
MEMORY_HEADER = ("network", "peak, MB", "estimate, MB", "peak over estimate")
BY_NETWORK = {
    "few:tenth": "3 targets",
    "all:tenth": "all marginals",
    "rows:1000": "1,000 rows",
    "first": "first answer",
}
NOTES = """\
Times are in milliseconds, and the ratio is the faster peer's time over that of ppl. The evidence changes from
each query to the next. A repeated query leaves out the first call, unless that was the only one to finish.
`>` marks a peer that was stopped before its first answer, and is counted at that time. A number in brackets
is the sample of rows from which a time was scaled. The peers loop over rows; ppl computes identical rows
once, and its time includes planning. Answers must match the reference to 1e-9 where there is one, and each
other to 1e-5, since pyAgrum reads single precision. A wrong or missing answer from ppl scores zero.
"no time" marks a timing left out to keep the run within its limit; --patience raises that."""


def report(results: dict, workloads: list[str], folder: Path) -> Iterator[str]:
    """The page's paragraphs. The whole table of each workload goes to standard error."""
    summary, cells, memory = [], {}, []
    for workload in workloads:
        if workload.startswith("memory"):
            header, rows = MEMORY_HEADER, _memory_rows(results["ppl"], workload)
            memory = [row[-1] for row in rows if not math.isnan(row[-1])]
        else:
            header = "network", *results, "ratio"
            rows = [_row(results, name, workload, folder) for name in results["ppl"]]
            if ratios := [row[-1] for row in rows if not math.isnan(row[-1])]:
                summary.append([TITLES[workload], geometric_mean(ratios), min(ratios)])
        if column := BY_NETWORK.get(workload):
            cells |= {(name, column): with_ratio(ours, ratio) for name, ours, *_, ratio in rows}
        print(TITLES[workload], markdown_table(header, rows), "", sep="\n", file=sys.stderr)
    progress(NOTES)
    yield markdown_table(["workload", "geometric mean", "worst"], summary)
    if memory:
        span = f"{min(memory):.2f} to {max(memory):.2f}"
        yield f"Peak memory for all marginals was {span} times the plan's estimate."
    if cells:
        yield pivot_table("network", cells)


def _row(results: dict, name: str, workload: str, folder: Path) -> list:
    kind, _, detail = workload.partition(":")
    count = int(detail) if kind == "rows" else 1
    runs = {engine: by_network[name][workload] for engine, by_network in results.items()}
    reference = {}
    if kind in ("few", "all", "first"):
        patterns = pickle.loads((folder / f"{name}.pickle").read_bytes())["patterns"]
        reference = {
            each: list(probs.values()) for each, probs in patterns[detail or "leaves"]["reference"].items()
        }
    ours = runs["ppl"].get("answers", [])
    right = _agree(ours, [reference], 1e-9) and "failed" not in runs["ppl"] and "stopped" not in runs["ppl"]
    cells, peers = [], []
    for engine, run in runs.items():
        if "skipped" in run:
            cells.append("no time")
            continue
        answers = run.get("answers", [])
        if "failed" in run or not _agree(answers, [reference], 1e-5):
            cells.append("failed" if "failed" in run else "wrong")
            continue
        right &= _agree(answers, ours, 1e-5)
        milliseconds = 1000 * run["seconds"] * count
        sample = f" [{run['sample']:,}]" if run.get("sample", count) < count else ""
        figure = f"{milliseconds:,.0f}" if milliseconds >= 100 else f"{milliseconds:.3g}"
        cells.append(">" * ("stopped" in run) + figure + sample)
        peers += [run["seconds"]] * (engine != "ppl")
    return [name, *cells, min(peers, default=math.nan) / runs["ppl"]["seconds"] if right else 0.0]


def _agree(some: list[dict], others: list[dict], tolerance: float) -> bool:
    return all(
        np.allclose(one[name], other[name], rtol=0, atol=tolerance)
        for one, other in zip(some, others, strict=False)
        for name in one.keys() & other.keys()
    )


def _memory_rows(results: dict, workload: str) -> list:
    rows = []
    for name, runs in results.items():
        peak, estimate = (runs[workload].get(key, math.nan) / 1e6 for key in ("peak", "estimate"))
        rows.append([name, peak, estimate, peak / estimate])
    return rows
