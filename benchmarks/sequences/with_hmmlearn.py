"""The tasks in hmmlearn, with its faster, scaled implementation and no priors.

It has no filter, so it is timed on `score`, which makes the same pass and returns only the likelihood.
"""

import logging

import numpy as np
from hmmlearn import hmm

from benchmarks.sequences.problems import FIT_ITERATIONS, Hmm, Kalman
from benchmarks.sequences.worker import Prepared

logging.getLogger("hmmlearn").setLevel(logging.ERROR)  # it warns of overfitting at every fit


def prepare(problem: Hmm | Kalman, arrays: dict[str, np.ndarray], task: str) -> Prepared:
    if not isinstance(problem, Hmm):
        return None
    y = arrays["y"].reshape(problem.steps, -1)

    def build() -> hmm.BaseHMM:
        options = {"implementation": "scaling", "init_params": "", "n_iter": FIT_ITERATIONS, "tol": -np.inf}
        if problem.family == "categorical":
            model = hmm.CategoricalHMM(problem.states, n_features=problem.outputs, **options)
            model.emissionprob_ = arrays["probs"]
        else:
            is_full = problem.family == "full"
            model = hmm.GaussianHMM(problem.states, "full" if is_full else "diag", covars_prior=0, **options)
            model.means_ = arrays["mean"]
            model.covars_ = arrays["cov"] if is_full else np.diagonal(arrays["cov"], axis1=1, axis2=2)
        model.startprob_, model.transmat_ = arrays["initial"], arrays["transition"]
        return model

    model = build()
    return {
        "filter": (lambda: [model.score(y)], list),
        "smooth": (lambda: model.score_samples(y), list),
        "decode": (lambda: model.decode(y), list),
        "fit": (lambda: build().fit(y), lambda fitted: [fitted.score(y), fitted.transmat_]),
    }[task]
