"""Time default SVI, and each peer until its ELBO is as good. Or compare SVI with the references."""

import argparse
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import (
    environment,
    geometric_mean,
    markdown_table,
    progress,
    run_json,
    shared_data,
    with_ratio,
)
from benchmarks.posteriors.references import NAMES, load_data

PEERS = ("numpyro", "blackjax")
POSTERIORS = ("kidiq_interaction", "diamonds", "kilpisjarvi", "arK", "low_dim_gauss_mix", "lotka_volterra")
CASES = (*POSTERIORS, "big_regression", "digits_vae")
HEADER = ("problem", "cold process", "whole later call", "optimisation alone")
SLACK = 0.5  # by which a peer's ELBO may fall short, or for the autoencoder a fifth of this for each picture


def case_data(case: str) -> dict[str, Any]:
    if case in POSTERIORS:
        return load_data(case)
    from models import big_regression, digits_vae

    return big_regression.simulated() if case == "big_regression" else digits_vae.digits()


def race(case: str, python: Path, cap: float) -> tuple[list[str], tuple[float, ...]]:
    """The case's row, and its speed-ups: cold, warm, and in steps alone."""
    data = case_data(case)
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "data.npz"), **data)
        ours = run_json(sys.executable, "benchmarks.variational.with_ppl", case, path).output
        goal = ours["elbo"] - SLACK * (len(data["images"]) / 5 if case == "digits_vae" else 1)
        seconds = cap * (1 if case in POSTERIORS else 2)
        peers = {
            peer: run_json(python, "benchmarks.variational.with_peer", peer, case, path, goal, seconds).output
            for peer in (PEERS if case in POSTERIORS else PEERS[:1])
        }
    finished = [result for result in peers.values() if result["reached"]] or list(peers.values())
    cold, steps = (min(result[kind] for result in finished) for kind in ("cold", "steps"))
    ratios = cold / ours["cold"], steps / ours["warm"], steps / ours["steps"]
    for peer, result in peers.items():
        progress(
            case,
            f"ELBO {goal:.1f}",
            peer,
            result["cold"],
            result["steps"],
            "reached" if result["reached"] else "stopped",
        )
    is_bound = not any(result["reached"] for result in finished)
    times = (ours[kind] for kind in ("cold", "warm", "steps"))
    return [case, *(with_ratio(*pair, is_bound=is_bound) for pair in zip(times, ratios, strict=True))], ratios


def accuracy(name: str, seeds: int) -> list[object]:
    """The worst errors over the seeds, and how many runs were outside the bar without saying so."""
    import warnings

    import ppl
    from benchmarks.posteriors.references import load_model, load_reference

    warnings.simplefilter("ignore", ppl.ConvergenceWarning)
    reference, runs = load_reference(name), []
    for seed in range(seeds):
        posterior = ppl.infer(load_model(name), load_data(name), engine=ppl.SVI(), seed=seed)
        shift = max(np.max(abs(posterior.mean(site) - own.mean) / own.sd) for site, own in reference.items())
        stretch = max(np.max(abs(posterior.sd(site) / own.sd - 1)) for site, own in reference.items())
        runs.append((shift, stretch, posterior.diagnostics.pareto_k, posterior.diagnostics.ok))
    shift, stretch, k, ok = np.array(runs).T
    is_close = (shift <= 0.25) & (stretch <= 0.2)
    counts = is_close.sum(), int(ok.sum()), int(ok[~is_close].sum())
    progress(name, *counts)
    return [name, shift.max(), stretch.max(), np.median(k), *counts]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.variational", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the cases that match")
    parser.add_argument("--accuracy", action="store_true", help="check every reference posterior instead")
    parser.add_argument(
        "--seeds", type=int, default=3, help="runs of each posterior, for accuracy (default: 3)"
    )
    parser.add_argument(
        "--cap", type=float, default=1.5, help="seconds for each of a peer's tries (default: 1.5)"
    )
    options = parser.parse_args()
    cases = [case for case in (NAMES if options.accuracy else CASES) if re.search(options.pattern, case)]
    if not cases:
        parser.error("no case matches the pattern")
    shared_data()
    if options.accuracy:
        header = "posterior", "mean error", "sd error", "Pareto k", "close", "ok", "wrongly ok"
        print(markdown_table(header, [accuracy(name, options.seeds) for name in cases]))
        print(f"\nWorst errors of {options.seeds} seeds, in reference sds. Close is within 0.25 and 0.2.")
        return
    python = environment("variational", ["numpyro", "blackjax", "optax"])
    rows, ratios = zip(*(race(case, python, options.cap) for case in cases), strict=True)
    means = (f"{geometric_mean(column):.3g}×" for column in zip(*ratios, strict=True))
    print(markdown_table(HEADER, [*rows, ["geometric mean", *means]]))


if __name__ == "__main__":
    main()
