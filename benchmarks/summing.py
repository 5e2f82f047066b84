"""What it costs to write discrete sites explicitly and let ppl sum them out.

`python -m benchmarks.summing` runs default inference on each posterior in both forms, each in a new process,
and checks the draws against the reference.
"""

import argparse
import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import markdown_table, progress, run_json, shared_data
from benchmarks.posteriors.references import load_data, load_model, load_reference, mismatches

POSTERIORS = ("hmm_example", "low_dim_gauss_mix")
FORMS = ("", "_explicit")


def fit(posterior: str, form: str, seed: int, path: str) -> None:
    import ppl

    found = ppl.infer(load_model(posterior + form), load_data(posterior), seed=seed)
    np.savez(path, allow_pickle=False, **{name: found.draws(name) for name in load_reference(posterior)})
    print(json.dumps(found.diagnostics.ok))


def measure(posterior: str, form: str, seed: int) -> tuple[float, bool]:
    """The seconds of the whole process, and whether its answer is right."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "draws.npz")
        run = run_json(sys.executable, "benchmarks.summing", "--fit", posterior, form, seed, path)
        with np.load(path) as draws:
            return run.seconds, run.output and not mismatches(posterior, draws)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--fit", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.fit:
        posterior, form, seed, path = options.fit
        fit(posterior, form, int(seed), path)
        return
    shared_data()
    rows, right = [], []
    for posterior in POSTERIORS:
        runs = [[measure(posterior, form, seed) for seed in range(options.seeds)] for form in FORMS]
        by_hand, explicit = (statistics.median(seconds for seconds, _ in each) for each in runs)
        right += [is_right for each in runs for _, is_right in each]
        rows.append([f"`{posterior}`", by_hand, explicit, explicit / by_hand])
        progress(*rows[-1])
    print(markdown_table(["posterior", "summed by hand", "explicit sites", "explicit over by hand"], rows))
    print(f"\nOf {len(right)} runs, {sum(right)} passed their checks and matched the reference.")


if __name__ == "__main__":
    main()
