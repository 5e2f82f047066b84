"""Print the speed of belief propagation against PGMax, and of the samplers against pyAgrum's."""

import argparse
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.harness import RunFailed, environment, geometric_mean, markdown_table, run_json, shared_data
from benchmarks.messages.problems import BELIEF_ERROR, GRIDS, MOST_SECONDS, NETWORKS, SAMPLING_ERROR

PEER_SAMPLERS = ("GibbsSampling", "WeightedSampling", "ImportanceSampling")
ENGINES = ("Gibbs", "Importance")


def run(library: str, python: Any, *arguments: object, timeout: float = 120) -> dict[str, Any]:
    return run_json(python, f"benchmarks.messages.with_{library}", *arguments, timeout=timeout).output


def grid_row(name: str) -> list[Any]:
    with tempfile.TemporaryDirectory() as folder:
        beliefs = Path(folder, "beliefs.npy")
        ours = run("ppl", sys.executable, "grid", name, beliefs)
        peer = run(
            "pgmax", environment("pgmax", ["pgmax"]), name, beliefs, max(ours["error"], BELIEF_ERROR / 10)
        )
    agrees = max(ours["error"], peer["error"]) <= BELIEF_ERROR
    cells = [(ours[kind], peer[kind], agrees * peer[kind] / ours[kind]) for kind in ("cold", "warm")]
    return [name, *cells[0], *cells[1]]


def network_row(name: str) -> list[Any]:
    path = shared_data() / "networks" / f"{name}.bif.gz"
    python = environment("pyagrum", ["pyagrum", "pandas"])
    reached = {}
    for sampler in PEER_SAMPLERS:
        with suppress(RunFailed):  # some never find a start
            peer = run("pyagrum", python, path, sampler, timeout=3 * MOST_SECONDS)
            if peer["error"] <= SAMPLING_ERROR:
                reached[sampler] = peer["warm"]
    best = min(reached, key=reached.__getitem__, default=None)
    row: list[Any] = [name, f"{reached[best]:.3g} ({best})" if best else f"over {MOST_SECONDS:g}"]
    for engine in ENGINES:
        ours = run("ppl", sys.executable, "network", path, engine)
        ratio = reached.get(best, MOST_SECONDS) / ours["warm"] * (ours["error"] <= SAMPLING_ERROR)
        row += [ours["warm"], ours["error"], f"{'over ' * (ratio > 0 and not best)}{ratio:.3g}"]
    return row


def shown(row: list[Any]) -> list[Any]:
    print(*(f"{cell:.3g}" if isinstance(cell, float) else cell for cell in row), sep="  ", file=sys.stderr)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.messages", description=__doc__)
    parser.add_argument(
        "pattern", nargs="?", default="", help="run the cases that match, as in 'ising|alarm'"
    )
    parser.add_argument(
        "--accuracy", action="store_true", help="print each engine's errors, and time nothing"
    )
    options = parser.parse_args()
    if options.accuracy:
        from benchmarks.messages.accuracy import report

        report(options.pattern)
        return
    if rows := [shown(grid_row(name)) for name in GRIDS if re.search(options.pattern, name)]:
        header = [f"{who}, {kind}" for kind in ("cold", "warm") for who in ("ppl", "PGMax", "speed-up")]
        cold, warm = (geometric_mean(row[column] for row in rows) for column in (3, 6))
        print(markdown_table(["belief propagation", *header], rows))
        print(
            f"\nSeconds. PGMax stops once it is as near the fixed point as ppl is, or within "
            f"{BELIEF_ERROR / 10:g}. A warm run has new evidence on the same graph.\n"
            f"Speed-up: geometric mean {cold:.2f} cold and {warm:.2f} warm.\n"
        )
    if rows := [shown(network_row(name)) for name in NETWORKS if re.search(options.pattern, name)]:
        header = [title for engine in ENGINES for title in (engine, "its error", "speed-up")]
        print(markdown_table(["network", "best of pyAgrum", *header], rows))
        print(
            f"\nSeconds to a largest error of {SAMPLING_ERROR}, with a tenth of the variables seen. A peer's "
            f"run is capped at {MOST_SECONDS:g} s.\n"
            "On these networks Gibbs draws the evidence's ancestors as one block."
        )


if __name__ == "__main__":
    main()
