"""Print the time to train and decode a linear-chain CRF, and how well the answers match python-crfsuite's."""

import argparse
import re
import sys
from itertools import chain

import numpy as np

from benchmarks.crf.corpora import CASES
from benchmarks.harness import environment, markdown_table, run_json

HEADER = (
    "case",
    "train, cold",
    "train, warm",
    "crfsuite",
    "speed-up",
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
    # Each stops a little short of the optimum, which moves a few labels that are all but tied.
    agrees = same > 0.995 and np.isclose(ours["objective"], theirs["objective"], rtol=1e-4)
    times = [[ours[task], theirs[task], agrees * theirs[task] / ours[task]] for task in ("warm", "decode")]
    return [case, ours["cold"], *chain(*times), *(f"{each:.2f}" for each in likelihoods), f"{same:.3%}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.crf", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the cases that match, as in '^200 '")
    pattern = parser.parse_args().pattern
    if not (cases := [case for case in CASES if re.search(pattern, case)]):
        parser.error(f"no case matches the pattern; the cases are {'; '.join(CASES)}")
    peer, rows = str(environment("crf", ["python-crfsuite", "numpy"])), []
    for case in cases:
        rows.append(row(case, peer))
        print(markdown_table(HEADER, rows).splitlines()[-1], file=sys.stderr)
    print(markdown_table(HEADER, rows))
    print("\nSeconds, from lists of attribute names, with default settings. A cold run imports and compiles.")
    print("A speed-up is zero unless the penalised likelihoods agree to 1e-4, and 99.5% of the labels do.")
    print("Labels are those of held-out sentences. crfsuite runs on one core, since it has no threads.")


if __name__ == "__main__":
    main()
