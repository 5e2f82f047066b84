"""The tasks in ppl, from NumPy arrays to NumPy arrays, with every covariance written out."""

import numpy as np

from benchmarks.sequences.problems import FIT_ITERATIONS, Hmm, Kalman
from benchmarks.sequences.worker import Prepared
from ppl import dist


def prepare(problem: Hmm | Kalman, arrays: dict[str, np.ndarray], task: str) -> Prepared:
    y = arrays["y"]
    if isinstance(problem, Hmm):
        model = dist.HiddenMarkov(arrays["initial"], arrays["transition"], _emission(problem, arrays))
    else:
        model = dist.LinearGaussian(**{name: value for name, value in arrays.items() if name != "y"})
    if task == "fit":
        return (
            lambda: model.fit(y, max_iterations=FIT_ITERATIONS, tolerance=None),
            lambda fitted: [fitted.report.log_likelihood, fitted.transition],
        )
    method = getattr(model, "viterbi" if task == "decode" else task)
    if isinstance(problem, Hmm):
        return lambda: method(y), lambda result: [result[1], result[0]]

    def moments() -> list[np.ndarray]:
        result = method(y)
        return [result.log_likelihood, result.mean, result.cov]

    return moments, list


def _emission(problem: Hmm, arrays: dict[str, np.ndarray]) -> dist.Distribution:
    if problem.family == "categorical":
        return dist.Categorical(arrays["probs"])
    if problem.family == "full":
        return dist.MultivariateNormal(arrays["mean"], arrays["cov"])
    return dist.Normal(arrays["mean"], np.sqrt(np.diagonal(arrays["cov"], axis1=1, axis2=2))).to_event(1)
