"""Time one library on one case: `python -m benchmarks.crf.worker LIBRARY CASE`."""

import json
import math
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from benchmarks.crf.corpora import CASES, Corpus

# How to label sequences, how to find the training data's log likelihood, and the weights' penalty.
Fitted = tuple[Callable[[Any], list[list[str]]], Callable[[], float], float]


def with_ppl(corpus: Corpus, _: str) -> Fitted:
    import ppl

    crf = ppl.CRF.fit(*corpus)
    return (
        crf.predict,
        lambda: crf.log_likelihood(*corpus),
        (crf.weights**2).sum() + (crf.transitions**2).sum(),
    )


def with_crfsuite(corpus: Corpus, folder: str) -> Fitted:
    import pycrfsuite

    trainer, tagger = pycrfsuite.Trainer(verbose=False), pycrfsuite.Tagger()
    for sequence, labels in zip(*corpus, strict=True):
        trainer.append(sequence, labels)
    trainer.train(f"{folder}/model")
    tagger.open(f"{folder}/model")

    def log_prob(sequence: Any, labels: Any) -> float:
        tagger.set(sequence)
        return math.log(tagger.probability(labels))

    penalty = trainer.logparser.last_iteration["feature_norm"] ** 2
    return lambda sequences: list(map(tagger.tag, sequences)), lambda: sum(map(log_prob, *corpus)), penalty


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def main(library: str, case: str) -> None:
    training, (sequences, _) = CASES[case].build()
    fit = {"ppl": with_ppl, "crfsuite": with_crfsuite}[library]
    with tempfile.TemporaryDirectory() as folder:
        (predict, log_likelihood, penalty), cold = timed(fit, training, folder)
        result = {"cold": cold, "log_likelihood": log_likelihood(), "labels": predict(sequences)}
        result["objective"] = result["log_likelihood"] - penalty
        result["decode"] = min(timed(predict, sequences)[1] for _ in range(3))
    with tempfile.TemporaryDirectory() as folder:  # crfsuite has nothing to warm up
        result["warm"] = timed(fit, training, folder)[1] if library == "ppl" else cold
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
