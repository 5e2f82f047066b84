"""Exact inference on real Bayesian networks, beside pyAgrum and pgmpy."""

import argparse
import json
import pickle
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import RunFailed, RunTimedOut, environment, run_json, shared_data
from benchmarks.networks.cases import write_case
from benchmarks.networks.report import TITLES, report

PEERS = {"pyAgrum": ("pyagrum", ["pyagrum", "pandas"]), "pgmpy": ("pgmpy", ["pgmpy"])}
LIMITS = {"ppl": 30.0, "pyAgrum": 3.0, "pgmpy": 3.0}  # seconds for one timing
SECONDS = 275  # for all but the whole processes, once the peers are installed
SHARES = {"ppl": 2, "pyAgrum": 2, "pgmpy": 1}
_COLD_ROUNDS, _COLD_SECONDS = 7, 1.0  # the most processes for one figure, and when to start no more
_GRACE = 15  # the seconds past its budget after which a worker counts as stuck


def measure(
    engine: str,
    folder: Path,
    networks: list[str],
    workloads: list[str],
    most: float,
    rival: dict,
    seconds: float,
) -> dict:
    """One engine's results, by network and workload. A peer is stopped once it is well behind its `rival`."""
    timed = [workload for workload in workloads if workload != "cold"]
    if engine in PEERS:  # one sample of rows serves for every count
        timed = [workload for workload in timed if not workload.startswith(("rows", "memory"))]
        timed += ["rows:0"] * any(workload.startswith("rows") for workload in workloads)
    limits = {
        name: {each: _limit(most, rival.get(name, {}).get(each, {})) for each in timed} for name in networks
    }
    python, arguments = _python(engine), (engine, folder, json.dumps(limits), seconds)
    try:
        results = run_json(python, "benchmarks.networks.worker", *arguments, timeout=seconds + _GRACE).output
    except RunFailed as error:
        print(error, file=sys.stderr)
        results = {name: {workload: {"failed": str(error)} for workload in timed} for name in networks}
    for name, runs in results.items():
        if "rows:0" in runs:
            runs.update({workload: runs["rows:0"] for workload in workloads if workload.startswith("rows")})
        for workload, run in runs.items():
            if "stopped" in run and run["seconds"] < rival.get(name, {}).get(workload, {}).get("seconds", 0):
                runs[workload] = {"skipped": True}  # stopped too soon to be compared with its rival
    return results


def measure_cold(engines: list[str], folder: Path, name: str, patience: float) -> dict[str, dict]:
    """The median of some whole processes for each engine. They take turns, since the machine drifts."""
    case = pickle.loads((folder / f"{name}.pickle").read_bytes())
    question = json.dumps(case["targets"]), json.dumps(case["patterns"]["leaves"]["evidence"][0])
    times: dict[str, list[float]] = {engine: [] for engine in engines}
    results: dict[str, dict] = {}
    for engine in engines * _COLD_ROUNDS:
        if engine in results and not 0 < sum(times[engine]) < _COLD_SECONDS * patience:
            continue
        limit = _limit(LIMITS[engine] * patience, results.get("pyAgrum", {}) if engine == "pgmpy" else {})
        arguments = "benchmarks.networks.cold", engine, folder / f"{name}.bif", *question
        try:
            times[engine].append(run_json(_python(engine), *arguments, timeout=limit).seconds)
            results[engine] = {"seconds": statistics.median(times[engine])}
        except RunTimedOut:
            results.setdefault(engine, {"seconds": limit, "stopped": True})
        except RunFailed as error:
            results[engine] = {"failed": str(error)}
    return results


def _python(engine: str) -> str | Path:
    return environment(*PEERS[engine]) if engine in PEERS else sys.executable


def _limit(most: float, rival: dict) -> float:
    return min(most, 0.3 + 1.5 * rival.get("seconds", most))


def main() -> None:
    sources = {
        path.name.split(".")[0]: path for path in sorted((shared_data() / "networks").glob("*.bif.gz"))
    }
    kinds = list(dict.fromkeys(workload.partition(":")[0] for workload in TITLES))
    parser = argparse.ArgumentParser(prog="python -m benchmarks.networks", description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=sources, default=list(sources))
    parser.add_argument("--workloads", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--patience", type=float, default=1, help="multiplies every limit on time")
    options = parser.parse_args()
    workloads = [workload for workload in TITLES if workload.partition(":")[0] in options.workloads]
    for peer in options.peers:
        environment(*PEERS[peer])
    end, engines = time.monotonic() + SECONDS * options.patience, ["ppl", *options.peers]
    with tempfile.TemporaryDirectory() as temporary:
        folder, results = Path(temporary), {}
        for name in {"asia", *options.networks}:
            write_case(sources[name], folder)
        # Small networks go first, and leave the time that they do not need to the large ones.
        options.networks.sort(key=lambda name: (folder / f"{name}.bif").stat().st_size)
        for position, engine in enumerate(engines):
            print(f"Timing {engine}", file=sys.stderr)
            most, rival = LIMITS[engine] * options.patience, results.get("pyAgrum", {})
            share = SHARES[engine] / sum(SHARES[later] for later in engines[position:])
            seconds = max(share * (end - time.monotonic()), 1)
            results[engine] = measure(engine, folder, options.networks, workloads, most, rival, seconds)
        for name in options.networks if "cold" in workloads else ():
            for engine, run in measure_cold(engines, folder, name, options.patience).items():
                results[engine][name]["cold"] = run
        print(*report(results, workloads, folder), sep="\n\n")


if __name__ == "__main__":
    main()
