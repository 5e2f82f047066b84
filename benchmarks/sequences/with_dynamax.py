"""The tasks in dynamax, each under one `jit` in float64, from NumPy data to NumPy results as for the others.

Its hidden Markov fits add weak priors, so they are timed but not compared.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from dynamax import hidden_markov_model as hmm
from dynamax.linear_gaussian_ssm import LinearGaussianSSM

from benchmarks.sequences.problems import FIT_ITERATIONS, Hmm, Kalman
from benchmarks.sequences.worker import Prepared

jax.config.update("jax_enable_x64", True)


def prepare(problem: Hmm | Kalman, arrays: dict[str, np.ndarray], task: str) -> Prepared:
    if isinstance(problem, Kalman) and problem.kind == "gaps":
        return None
    given = jax.device_put(arrays)
    is_hmm = isinstance(problem, Hmm)
    model, (start, properties) = _hmm(problem, given) if is_hmm else _kalman(problem, given)
    y = arrays["y"].reshape(problem.steps, -1)

    def improve(params: Any, y: jax.Array) -> Any:
        statistics, _ = jax.vmap(lambda one: model.e_step(params, one))(y[None])
        state = model.initialize_m_step_state(params, properties)
        better, _ = model.m_step(params, properties, statistics, state)
        return better if is_hmm else better._replace(initial=better.initial._replace(cov=params.initial.cov))

    @jax.jit
    def run(params: Any, y: jax.Array) -> Any:
        if task == "fit":
            return jax.lax.fori_loop(0, FIT_ITERATIONS, lambda _, params: improve(params, y), params)
        if task == "decode":
            return model.most_likely_states(params, y)
        result = model.filter(params, y) if task == "filter" else model.smoother(params, y)
        parts = ("probs",) if is_hmm else ("means", "covariances")
        return [result.marginal_loglik, *(getattr(result, f"{task}ed_{part}") for part in parts)]

    def answer(result: Any) -> list[Any]:
        if task == "fit" and not is_hmm:
            return [jax.jit(model.marginal_log_prob)(result, y), result.dynamics.weights]
        return result if task in ("filter", "smooth") else []

    return lambda: jax.tree.map(np.asarray, run(start, y)), answer


def _hmm(problem: Hmm, given: dict[str, jax.Array]) -> tuple[Any, Any]:
    if problem.family == "categorical":
        model = hmm.CategoricalHMM(problem.states, 1, problem.outputs)
        emission = {"emission_probs": given["probs"][:, None]}
    elif problem.family == "full":
        model = hmm.GaussianHMM(problem.states, problem.outputs)
        emission = {"emission_means": given["mean"], "emission_covariances": given["cov"]}
    else:
        model = hmm.DiagonalGaussianHMM(problem.states, problem.outputs)
        scales = jnp.sqrt(jnp.diagonal(given["cov"], axis1=1, axis2=2))
        emission = {"emission_means": given["mean"], "emission_scale_diags": scales}
    chain = {"initial_probs": given["initial"], "transition_matrix": given["transition"]}
    return model, model.initialize(**chain, **emission)


def _kalman(problem: Kalman, given: dict[str, jax.Array]) -> tuple[Any, Any]:
    model = LinearGaussianSSM(
        problem.states, problem.outputs, has_dynamics_bias=False, has_emissions_bias=False
    )
    return model, model.initialize(
        initial_mean=given["initial_mean"],
        initial_covariance=given["initial_cov"],
        dynamics_weights=given["transition"],
        dynamics_covariance=given["transition_cov"],
        emission_weights=given["emission"],
        emission_covariance=given["emission_cov"],
    )
