"""The tasks in statsmodels' low-level smoother, bound to its data in advance and asked only for states."""

from typing import Any

import numpy as np
from statsmodels.tsa.statespace import kalman_filter, kalman_smoother

from benchmarks.sequences.problems import Hmm, Kalman
from benchmarks.sequences.worker import Prepared


def prepare(problem: Hmm | Kalman, arrays: dict[str, np.ndarray], task: str) -> Prepared:
    if not isinstance(problem, Kalman) or task == "fit":
        return None
    model = kalman_smoother.KalmanSmoother(problem.outputs, problem.states)
    model.bind(np.ascontiguousarray(arrays["y"]))
    model.initialize_known(arrays["initial_mean"], arrays["initial_cov"])
    model["transition"], model["state_cov"] = arrays["transition"], arrays["transition_cov"]
    model["design"] = (
        np.moveaxis(arrays["emission"], 0, -1) if problem.kind == "varying" else arrays["emission"]
    )
    model["obs_cov"], model["selection"] = arrays["emission_cov"], np.eye(problem.states)

    def answer(result: Any) -> list[np.ndarray]:
        mean, cov = (getattr(result, f"{task}ed_{part}") for part in ("state", "state_cov"))
        return [result.llf, mean.T, cov.T]

    if task == "filter":
        model.set_conserve_memory(kalman_filter.MEMORY_NO_SMOOTHING | kalman_filter.MEMORY_NO_GAIN)
        return model.filter, answer
    model.set_smoother_output(kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV)
    return model.smooth, answer
