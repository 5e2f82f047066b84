"""Print the time to train and decode a linear-chain CRF, and how well the answers match python-crfsuite's."""

import argparse
import re
import sys
from itertools import chain

import numpy as np

from benchmarks.crf.corpora import CASES
from benchmarks.harness import environment, markdown_table, progress, run_json

HEADER = (
    "case",
    "train, cold",
    "train, warm",
    "crfsuite, default",
    "speed-up",
    "crfsuite, converged",
    "decode",
    "crfsuite",
    "speed-up",
    "log likelihood",
    "crfsuite",
    "same labels",
)


def row(case: str, peer: str) -> list[object]:
    ours, theirs = (
        run_json(python, "benchmarks.crf.worker", library, case).output
        for library, python in {"ppl": sys.executable, "crfsuite": peer}.items()
    )
    same = np.mean([a == b for a, b in zip(chain(*ours["labels"]), chain(*theirs["labels"]), strict=True)])
    likelihoods = ours["log_likelihood"], theirs["log_likelihood"]
    agrees = same >= 0.999 and np.isclose(ours["objective"], theirs["objective"], rtol=1e-5)
    train, decode = (
        [ours[task], theirs[task], agrees * theirs[task] / ours[task]] for task in ("warm", "decode")
    )
    times = [ours["cold"], *train, theirs["cold"], *decode]
    return [case, *times, *(f"{each:.2f}" for each in likelihoods), f"{same:.3%}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.crf", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the cases that match, as in '^200 '")
    pattern = parser.parse_args().pattern
    if not (cases := [case for case in CASES if re.search(pattern, case)]):
        parser.error(f"no case matches the pattern; the cases are {'; '.join(CASES)}")
    peer, rows = str(environment("crf", ["python-crfsuite", "numpy"])), []
    for case in cases:
        rows.append(row(case, peer))
        progress(*rows[-1])
    print(markdown_table(HEADER, rows))
    print("\nSeconds, from lists of attribute names, with default settings. A cold run imports and compiles.")
    print("Answers are compared with crfsuite's at convergence, and times with its earlier default stop.")
    print("A speed-up is zero unless the penalised likelihoods agree to 1e-5, and 99.9% of the labels do.")
    print("Labels are those of held-out sentences. crfsuite runs on one core, since it has no threads.")


if __name__ == "__main__":
    main()
