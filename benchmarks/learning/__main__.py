"""Print ppl's speed at learning networks, or how near it comes to the true graph, beside its peers."""

import argparse
import json
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

import ppl
from benchmarks.harness import (
    RESULTS,
    RunTimedOut,
    environment,
    markdown_table,
    pivot_table,
    progress,
    run_json,
    summary,
    with_ratio,
)
from benchmarks.learning.cases import ACCURACY, GAPS, TIMED, Case, simulate, true_network
from benchmarks.learning.data import EM_STEPS, FITS, Data

PEERS = {  # what each can do
    "pyagrum": (*FITS, "hill_climb", "pc"),
    "causallearn": ("ges", "pc"),
    "pgmpy": ("count", "count_csv", "hill_climb", "ges", "pc", "chow_liu"),
}
OUR_CAP = 60.0

Result = dict[str, Any]  # the seconds, and the answer unless the cap was reached


def run(library: str, jobs: Sequence[tuple[Case, float]], **env: str) -> list[Result]:
    requirements = ["pyagrum", "pgmpy", "causal-learn", "pandas"]
    python = sys.executable if library == "ppl" else environment("learning", requirements)
    if jobs[0][0].start != "warm":
        return [run_afresh(python, library, *job) for job in jobs]
    timeout = 300 + 15 * sum(cap for _, cap in jobs)
    return run_json(
        python, "benchmarks.learning.worker", library, json.dumps(jobs), timeout=timeout, env=env
    ).output


def run_afresh(python: str | Path, library: str, case: Case, cap: float) -> Result:
    """The fastest of three new processes. `ppl learn` also fits the tables of the graph that it finds."""
    is_command = library == "ppl" and case.start == "command"
    arguments = ["benchmarks.learning.once", library, case.task, case.path]
    if is_command:
        data = Data(case.path)
        graph = ppl.Graph(nodes=data.names, directed=data.edges)
        what = ["--graph", str(graph)] if case.task in FITS else ["--method", case.task]
        arguments = ["ppl.cli", "learn", data.csv, *what, "--json"]
    try:
        answer, seconds, _ = min(
            (run_json(python, *arguments, timeout=cap) for _ in range(3)), key=itemgetter(1)
        )
    except RunTimedOut:
        return {"seconds": cap, "answer": None}
    if is_command and case.task in FITS:
        answer = {name: (table["parents"], table["probs"]) for name, table in answer["tables"].items()}
    elif is_command:
        answer = answer["directed_edges"], answer["undirected_edges"]
    return {"seconds": seconds, "answer": answer}


def distance(case: Case, answer: Any) -> int:
    """From the true CPDAG. A peer's PC may give a directed cycle, which a `Graph` cannot hold."""
    truth, (directed, undirected) = true_network(case.network).graph, answer
    if case.task != "pc":
        return ppl.hamming_distance(
            ppl.Graph(nodes=truth.nodes, directed=directed, undirected=undirected), truth
        )
    target = truth.cpdag()
    marks = [
        {(*edge, "->") for edge in arcs} | {(*sorted(edge), "--") for edge in lines}
        for arcs, lines in (answer, (target.directed_edges, target.undirected_edges))
    ]
    return len({frozenset(mark[:2]) for mark in marks[0] ^ marks[1]})


def mean_log_likelihood(case: Case, answer: Any) -> float:
    """Of the first rows, under the learned tables."""
    data = Data(case.path)
    states = dict(zip(data.names, data.states, strict=True))
    tables = {
        name: ppl.Table(states[name], parents, np.reshape(probs, [len(states[v]) for v in (*parents, name)]))
        for name, (parents, probs) in answer.items()
    }
    return float(ppl.infer_rows(ppl.Network(tables), data.frame()[:1000], data.names[0]).log_evidence.mean())


def is_right(case: Case, ours: Any, theirs: list[Any]) -> bool:
    """Tables must fit as well as the peers'. A graph must be nearer the truth than an empty one."""
    if ours is None:
        return False
    if case.task not in FITS:
        return distance(case, ours) < distance(case, ([], []))
    slack, fit = 5e-3 if case.task == "em" else 1e-9, mean_log_likelihood(case, ours)
    return all(fit >= mean_log_likelihood(case, answer) - slack for answer in theirs)


def time_task(cases: list[Case], chosen: list[str], patience: float) -> Iterator[tuple[float, str]]:
    """Each case's speed-up and its cell. A peer is stopped when it is well behind ppl, or a faster peer."""
    ours = run("ppl", [(case, OUR_CAP) for case in cases])
    best = [patience * max(2.5 * result["seconds"], min(20 * result["seconds"], 1.5), 0.3) for result in ours]
    peers = {}
    for peer, tasks in PEERS.items():
        if peer in chosen and cases[0].task in tasks:
            peers[peer] = run(peer, list(zip(cases, best, strict=True)))
            best = [min(cap, result["seconds"]) for cap, result in zip(best, peers[peer], strict=True)]
    for at, case in enumerate(cases):
        results = {peer: each[at] for peer, each in peers.items()}
        answers = [result["answer"] for result in results.values() if result["answer"]]
        ratio = best[at] / ours[at]["seconds"] * is_right(case, ours[at]["answer"], answers)
        cell = with_ratio(1e3 * ours[at]["seconds"], ratio, is_bound=not answers)
        progress(case, cell, *(f"{peer} {_milliseconds(result)}" for peer, result in results.items()))
        yield ratio, cell


def _milliseconds(result: Result) -> str:
    loaded = f" ({1e3 * result['loaded']:,.1f} once loaded)" if result.get("loaded") else ""
    return f"{'' if result['answer'] else '> '}{1e3 * result['seconds']:,.1f}{loaded}"


def speed(cases: list[Case], peers: list[str], patience: float) -> None:
    cases = [case for case in cases if any(case.task in PEERS[peer] for peer in peers)]
    groups = groupby(cases, lambda case: (case.task, case.start))
    ratios, cells = zip(
        *[each for _, own in groups for each in time_task(list(own), peers, patience)], strict=True
    )
    keys = [(case.title, f"{case.rows:,} rows") for case in cases]
    print(pivot_table("task", dict(zip(keys, cells, strict=True))))
    floor = min(run_json(sys.executable, "benchmarks.learning.once").seconds for _ in range(3))
    print("\nMilliseconds, and the ratio to the best peer. A `>` marks a peer that was stopped.")
    print(summary(ratios), "pyAgrum's times include reading its CSV file.")
    print(f"EM takes {EM_STEPS} steps, with {GAPS:.0%} of the cells empty.")
    print(f"A process that only imports NumPy takes {1e3 * floor:.0f} ms.")


def accuracy(cases: list[Case], peers: list[str], cap: float) -> None:
    """The peers' results are kept. One that reached its cap is run again only under a higher one."""
    path = RESULTS / "learning" / "accuracy.json"
    kept = json.loads(path.read_text()) if path.exists() else {}
    rows = []
    for case, ours in zip(cases, run("ppl", [(case, OUR_CAP) for case in cases]), strict=True):
        row: list[object] = [case.title, distance(case, ours["answer"]), ""]
        if case.task == "ges":
            found = ppl.learn_structure(Data(case.path).frame(), method="ges", score="bdeu")
            row[-1] = distance(case, (found.directed_edges, found.undirected_edges))
        for peer, tasks in PEERS.items():
            key = f"{peer} {case.task} {case.network} {case.rows} {case.seed}"
            if (
                peer in peers
                and case.task in tasks
                and not (key in kept and (kept[key]["answer"] or kept[key]["seconds"] >= cap))
            ):
                kept[key] = run(peer, [(case, cap)], UNTIMED="1", OMP_WAIT_POLICY="passive")[0]
                path.write_text(json.dumps(kept))
            result = kept.get(key)
            row.append(
                ""
                if not result
                else distance(case, result["answer"])
                if result["answer"]
                else f"> {result['seconds']:g} s"
            )
        rows.append(row)
        progress(*row)
    print(markdown_table(["method, network", "ppl", "ppl, BDeu", *PEERS], rows))
    print("\nStructural Hamming distances to the true CPDAG, from 20,000 rows. A time marks a stopped peer.")
    print("Searches use BIC, but for causal-learn's GES, which has only BDeu.")
    print("The peers' GES is run with shortcuts that leave its result alone, since it would take too long.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.learning", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the cases that match, as in 'pc alarm'")
    parser.add_argument("--accuracy", action="store_true", help="compare the graphs, not the times")
    parser.add_argument("--patience", type=float, default=1, help="multiply the peers' caps by this")
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, default=list(PEERS), help="run only these, or none"
    )
    options = parser.parse_args()
    cases = [
        case for case in (ACCURACY if options.accuracy else TIMED) if re.search(options.pattern, str(case))
    ]
    if not cases:
        parser.error("no case matches the pattern")
    for case in cases:
        simulate(case)
    if options.accuracy:
        accuracy(cases, options.peers, 30 * options.patience)
    else:
        speed(cases, options.peers, options.patience)


if __name__ == "__main__":
    main()
