"""Print the speed of belief propagation against PGMax, and of the samplers against pyAgrum's."""

import argparse
import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchmarks.harness import (
    RunFailed,
    environment,
    markdown_table,
    progress,
    run_json,
    shared_data,
    summary,
    with_ratio,
)
from benchmarks.messages.problems import BELIEF_ERROR, GRIDS, MOST_SECONDS, NETWORKS, SAMPLING_ERROR

PEER_SAMPLERS = ("GibbsSampling", "WeightedSampling", "ImportanceSampling")
ENGINES = ("Gibbs", "Importance")


def run(library: str, python: Any, *arguments: object, timeout: float = 120) -> dict[str, Any]:
    return run_json(python, f"benchmarks.messages.with_{library}", *arguments, timeout=timeout).output


def grid_row(name: str) -> tuple[list[str], list[float]]:
    """The row, and its cold and warm ratios."""
    with tempfile.TemporaryDirectory() as folder:
        beliefs = Path(folder, "beliefs.npy")
        ours = run("ppl", sys.executable, "grid", name, beliefs)
        peer = run(
            "pgmax", environment("pgmax", ["pgmax"]), name, beliefs, max(ours["error"], BELIEF_ERROR / 10)
        )
    agrees = max(ours["error"], peer["error"]) <= BELIEF_ERROR
    ratios = {kind: agrees * peer[kind] / ours[kind] for kind in ("cold", "warm")}
    progress(name, *(f"{kind}: {ours[kind]:.3g} s to PGMax's {peer[kind]:.3g}" for kind in ratios))
    return [name, *(with_ratio(ours[kind], ratio) for kind, ratio in ratios.items())], list(ratios.values())


def network_row(name: str) -> list[str]:
    path = shared_data() / "networks" / f"{name}.bif.gz"
    python = environment("pyagrum", ["pyagrum", "pandas"])
    reached = {}
    for sampler in PEER_SAMPLERS:
        with suppress(RunFailed):  # some never find a start
            peer = run("pyagrum", python, path, sampler, timeout=3 * MOST_SECONDS)
            if peer["error"] <= SAMPLING_ERROR:
                reached[sampler] = peer["warm"]
    best = min(reached, key=reached.__getitem__, default=None)
    progress(name, *((best, reached[best]) if best else ("pyAgrum", f"over {MOST_SECONDS:g}")))
    row = [name]
    for engine in ENGINES:
        ours = run("ppl", sys.executable, "network", path, engine)
        ratio = reached.get(best, MOST_SECONDS) / ours["warm"] * (ours["error"] <= SAMPLING_ERROR)
        progress(name, engine, ours["warm"], f"error {ours['error']:.3g}")
        row.append(with_ratio(ours["warm"], ratio, is_bound=not best))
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
    if grids := [grid_row(name) for name in GRIDS if re.search(options.pattern, name)]:
        rows, ratios = zip(*grids, strict=True)
        print(markdown_table(["grid", "cold process", "warm"], rows), end="\n\n")
        cold, warm = zip(*ratios, strict=True)
        print(summary(cold, "cold ratios"), summary(warm, "warm ratios"), "", sep="\n")
    if networks := [network_row(name) for name in NETWORKS if re.search(options.pattern, name)]:
        print(markdown_table(["network", *(f"`{engine}`" for engine in ENGINES)], networks))


if __name__ == "__main__":
    main()
