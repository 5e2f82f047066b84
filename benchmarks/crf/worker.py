"""Time one library on one case: `python -m benchmarks.crf.worker LIBRARY CASE`."""

import json
import math
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.crf.corpora import CASES, Corpus

_CONVERGED = {"delta": 1e-7, "epsilon": 1e-9}  # its defaults stop while labels still change


class Fitted(NamedTuple):
    predict: Callable[[Any], list[list[str]]]
    log_likelihood: Callable[[], float]  # of the training data
    penalty: float
    overtime: float = 0  # seconds spent past the point where default settings stop


def with_ppl(corpus: Corpus, _: str) -> Fitted:
    import ppl

    crf = ppl.CRF.fit(*corpus)
    return Fitted(
        crf.predict,
        lambda: crf.log_likelihood(*corpus),
        (crf.weights**2).sum() + (crf.transitions**2).sum(),
    )


def with_crfsuite(corpus: Corpus, folder: str) -> Fitted:
    import pycrfsuite

    trainer, tagger = pycrfsuite.Trainer(params=_CONVERGED, verbose=False), pycrfsuite.Tagger()
    for sequence, labels in zip(*corpus, strict=True):
        trainer.append(sequence, labels)
    trainer.train(f"{folder}/model")
    tagger.open(f"{folder}/model")

    def log_prob(sequence: Any, labels: Any) -> float:
        tagger.set(sequence)
        return math.log(tagger.probability(labels))

    steps = trainer.logparser.iterations
    # By default it stops once ten iterations gain less than 1e-5 of the objective.
    losses = [step["loss"] for step in steps]
    stop = next((at for at in range(10, len(steps)) if losses[at - 10] < losses[at] * (1 + 1e-5)), len(steps))
    return Fitted(
        lambda sequences: list(map(tagger.tag, sequences)),
        lambda: sum(map(log_prob, *corpus)),
        steps[-1]["feature_norm"] ** 2,
        sum(step["time"] for step in steps[stop + 1 :]),
    )


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def main(library: str, case: str) -> None:
    training, (sequences, _) = CASES[case].build()
    fit = {"ppl": with_ppl, "crfsuite": with_crfsuite}[library]
    with tempfile.TemporaryDirectory() as folder:
        (predict, log_likelihood, penalty, overtime), cold = timed(fit, training, folder)
        result = {"cold": cold, "log_likelihood": log_likelihood(), "labels": predict(sequences)}
        result["objective"] = result["log_likelihood"] - penalty
        result["decode"] = min(timed(predict, sequences)[1] for _ in range(5))
    with tempfile.TemporaryDirectory() as folder:  # crfsuite has nothing to warm up
        result["warm"] = timed(fit, training, folder)[1] if library == "ppl" else cold - overtime
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
