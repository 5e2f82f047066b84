"""Print ppl's speed at learning networks, or how near it comes to the true graph, beside its peers."""

import argparse
import json
import re
import statistics
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import ppl
from benchmarks.harness import (
    RESULTS,
    RunTimedOut,
    compile_bytecode,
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
from benchmarks.learning.worker import Turn, worker

PEERS = {  # what each can do
    "pyagrum": (*FITS, "hill_climb", "pc"),
    "causallearn": ("ges", "pc"),
    "pgmpy": ("count", "count_csv", "hill_climb", "ges", "pc", "chow_liu"),
}
OUR_CAP = 60.0

_ROUNDS = 7
_MOST_SECONDS = 1.0  # of calls, after which a library takes no more turns at a case

Workers = Callable[[str], Callable[..., Turn]]


def python_of(library: str) -> str | Path:
    requirements = ["pyagrum", "pgmpy", "causal-learn", "pandas"]
    return sys.executable if library == "ppl" else environment("learning", requirements)


def run_afresh(library: str, case: Case, cap: float) -> Turn:
    """One new process. `ppl learn` also fits the tables of the graph that it finds."""
    is_command = library == "ppl" and case.start == "command"
    arguments = ["benchmarks.learning.once", library, case.task, case.path]
    if is_command:
        data = Data(case.path)
        graph = ppl.Graph(nodes=data.names, directed=data.edges)
        what = ["--graph", str(graph)] if case.task in FITS else ["--method", case.task]
        arguments = ["ppl.cli", "learn", data.csv, *what, "--json"]
    try:
        answer, seconds, _ = run_json(python_of(library), *arguments, timeout=cap)
    except RunTimedOut:
        return [], None
    if is_command and case.task in FITS:
        answer = {name: (table["parents"], table["probs"]) for name, table in answer["tables"].items()}
    elif is_command:
        answer = answer["directed_edges"], answer["undirected_edges"]
    return [seconds], answer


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


def time_case(case: Case, peers: list[str], workers: Workers, patience: float) -> tuple[float, str]:
    """The speed-up and its cell. The libraries take short turns, so that all meet the same machine.

    A peer's first call is stopped when it is well behind ppl, or a faster peer.
    """

    def turn(library: str, cap: float = OUR_CAP) -> Turn:
        return workers(library)(case, cap) if case.start == "warm" else run_afresh(library, case, cap)

    turns, stopped = {"ppl": turn("ppl")}, {}
    ours = statistics.median(turns["ppl"][0] or [OUR_CAP])
    cap = patience * max(2.5 * ours, min(20 * ours, 1.5), 0.3)
    for peer in peers:
        if (first := turn(peer, cap))[0]:
            turns[peer], cap = first, min(cap, statistics.median(first[0]) + 0.3 * patience)
        else:
            stopped[peer] = cap
    for _ in range(_ROUNDS - 1 if len(turns) > 1 else 1):
        for library, (times, _) in turns.items():
            times += turn(library)[0] if 0 < sum(times) < _MOST_SECONDS else []
    for library in turns if case.start == "warm" else ():
        workers(library)()
    seconds = {library: statistics.median(times or [OUR_CAP]) for library, (times, _) in turns.items()}
    ours, (answer, *theirs) = seconds.pop("ppl"), [answer for _, answer in turns.values()]
    ratio = min((seconds or stopped).values()) / ours * is_right(case, answer, theirs)
    cell = with_ratio(1e3 * ours, ratio, is_bound=not theirs)
    notes = [f"{peer} {'> ' * (peer in stopped)}{1e3 * (seconds | stopped)[peer]:,.1f}" for peer in peers]
    progress(case, cell, *notes)
    return ratio, cell


def speed(cases: list[Case], peers: list[str], workers: Workers, patience: float) -> None:
    able = {case: [peer for peer in PEERS if peer in peers and case.task in PEERS[peer]] for case in cases}
    cases = [case for case in cases if able[case]]
    ratios, cells = zip(*[time_case(case, able[case], workers, patience) for case in cases], strict=True)
    keys = [(case.title, f"{case.rows:,} rows") for case in cases]
    print(pivot_table("task", dict(zip(keys, cells, strict=True))))
    floor = statistics.median(run_json(sys.executable, "benchmarks.learning.once").seconds for _ in range(5))
    print("\nMedian milliseconds, and the ratio to the best peer. A `>` marks a peer that was stopped.")
    print(summary(ratios), "pyAgrum's times include reading its CSV file.")
    print(f"EM takes {EM_STEPS} steps, with {GAPS:.0%} of the cells empty.")
    print(f"A process that only imports NumPy takes {1e3 * floor:.0f} ms.")


def accuracy(cases: list[Case], peers: list[str], workers: Workers, cap: float) -> None:
    """The peers' results are kept. One that reached its cap is run again only under a higher one."""
    path = RESULTS / "learning" / "accuracy.json"
    kept = json.loads(path.read_text()) if path.exists() else {}
    rows = []

    def run(library: str, case: Case, cap: float) -> dict[str, Any]:
        times, answer = workers(library)(case, cap)
        workers(library)()
        return {"seconds": min(times, default=cap), "answer": answer}

    for case in cases:
        row: list[object] = [case.title, distance(case, run("ppl", case, OUR_CAP)["answer"]), ""]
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
                kept[key] = run(peer, case, cap)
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
    compile_bytecode()
    env = {"UNTIMED": "1", "OMP_WAIT_POLICY": "passive"} if options.accuracy else {}
    with ExitStack() as stack:
        workers = cache(lambda library: stack.enter_context(worker(python_of(library), library, **env)))
        if options.accuracy:
            accuracy(cases, options.peers, workers, 30 * options.patience)
        else:
            speed(cases, options.peers, workers, options.patience)


if __name__ == "__main__":
    main()
