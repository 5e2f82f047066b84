"""Exact inference on real Bayesian networks, beside pyAgrum and pgmpy."""

import argparse
import json
import pickle
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import RunFailed, RunTimedOut, environment, run_json, shared_data
from benchmarks.networks.cases import write_case
from benchmarks.networks.report import TITLES, report

PEERS = {"pyAgrum": ("pyagrum", ["pyagrum", "pandas"]), "pgmpy": ("pgmpy", ["pgmpy"])}
LIMITS = {"ppl": 30.0, "pyAgrum": 3.0, "pgmpy": 3.0}  # seconds for one timing


def measure(
    engine: str, folder: Path, networks: list[str], workloads: list[str], most: float, rival: dict
) -> dict:
    """One engine's results, by network and workload. A peer is stopped once it is well behind its `rival`."""
    python = environment(*PEERS[engine]) if engine in PEERS else sys.executable

    def limit(name: str, workload: str) -> float:
        return min(most, 0.3 + 1.5 * rival.get(name, {}).get(workload, {}).get("seconds", most))

    timed = [workload for workload in workloads if workload != "cold"]
    if engine in PEERS:  # one sample of rows serves for every count
        timed = [workload for workload in timed if not workload.startswith(("rows", "memory"))]
        timed += ["rows:0"] * any(workload.startswith("rows") for workload in workloads)
    limits = json.dumps({name: {workload: limit(name, workload) for workload in timed} for name in networks})
    results = run_json(python, "benchmarks.networks.worker", engine, folder, limits, timeout=3600).output
    for name, runs in results.items():
        if "rows:0" in runs:
            runs.update({workload: runs["rows:0"] for workload in workloads if workload.startswith("rows")})
        if "cold" in workloads:
            runs["cold"] = _cold(python, engine, folder, name, limit(name, "cold"))
    return results


def _cold(python: str | Path, engine: str, folder: Path, name: str, limit: float) -> dict:
    case = pickle.loads((folder / f"{name}.pickle").read_bytes())
    question = json.dumps(case["targets"]), json.dumps(case["patterns"]["leaves"]["evidence"][0])
    try:
        arguments = engine, folder / f"{name}.bif", *question
        return {"seconds": run_json(python, "benchmarks.networks.cold", *arguments, timeout=limit).seconds}
    except RunTimedOut:
        return {"seconds": limit, "stopped": True}
    except RunFailed as error:
        return {"failed": str(error)}


def main() -> None:
    sources = {
        path.name.split(".")[0]: path for path in sorted((shared_data() / "networks").glob("*.bif.gz"))
    }
    kinds = list(dict.fromkeys(workload.partition(":")[0] for workload in TITLES))
    parser = argparse.ArgumentParser(prog="python -m benchmarks.networks", description=__doc__)
    parser.add_argument("--networks", nargs="+", choices=sources, default=list(sources))
    parser.add_argument("--workloads", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--patience", type=float, default=1, help="multiplies the limit on each timing")
    options = parser.parse_args()
    workloads = [workload for workload in TITLES if workload.partition(":")[0] in options.workloads]
    with tempfile.TemporaryDirectory() as temporary:
        folder, results = Path(temporary), {}
        for name in {"asia", *options.networks}:
            write_case(sources[name], folder)
        for engine in "ppl", *options.peers:
            print(f"Timing {engine}", file=sys.stderr)
            most, rival = LIMITS[engine] * options.patience, results.get("pyAgrum", {})
            results[engine] = measure(engine, folder, options.networks, workloads, most, rival)
        print(*report(results, workloads, folder), sep="\n\n")


if __name__ == "__main__":
    main()
