"""The problems in BlackJAX: tempering with tuned HMC, and a compiled filter around its resampler."""

from concurrent.futures import ThreadPoolExecutor

import blackjax
import jax
import jax.numpy as jnp
from blackjax.smc import extend_params, resampling
from blackjax.smc.tuning.from_particles import particles_covariance_matrix
from jax import lax
from jax.scipy.special import logsumexp
from jax.scipy.stats import norm

from benchmarks.particles.problems import Logistic, Volatility

jax.config.update("jax_enable_x64", True)

POOL = ThreadPoolExecutor
TEMPERED, FILTERED = 1000, 4000


def tempering(problem, key):
    x, y, scale = problem
    size = x.shape[1]

    def tuned(particles):
        metric = particles_covariance_matrix(particles)
        return extend_params({"inverse_mass_matrix": metric, "step_size": 0.7 / size**0.25})

    def hmc_step(key, state, log_density, inverse_mass_matrix, step_size):
        return blackjax.hmc.build_kernel()(key, state, log_density, step_size, inverse_mass_matrix, 4)

    particles = scale * jax.random.normal(key, (TEMPERED, size))
    smc = blackjax.inner_kernel_tuning(
        blackjax.adaptive_tempered_smc,
        lambda slopes: norm.logpdf(slopes, 0, scale).sum(),
        lambda slopes: jax.nn.log_sigmoid((2 * y - 1) * (x @ slopes)).sum(),
        hmc_step,
        blackjax.hmc.init,
        resampling.systematic,
        lambda _, state, __: tuned(state.particles),
        tuned(particles),
        num_mcmc_steps=3,
        target_ess=0.5,
    )

    def step(carry):
        count, state, total = carry
        state, info = smc.step(jax.random.fold_in(key, count), state)
        return count + 1, state, total + info.log_likelihood_increment

    return lax.while_loop(
        lambda carry: carry[1].sampler_state.tempering_param < 1, step, (0, smc.init(particles), 0.0)
    )[2]


def filtering(problem, key):
    if isinstance(problem, Volatility):
        start = problem.level + jax.random.normal(key, (FILTERED,))

        def move(states, noise, seen):
            states = problem.level + problem.persistence * (states - problem.level) + problem.shock * noise
            return states, norm.logpdf(seen, 0, jnp.exp(states / 2))
    else:
        start = jax.random.normal(key, (FILTERED, 2))

        def move(states, noise, seen):
            states = states + problem.drift * noise
            distances = jnp.linalg.norm(states[:, None] - problem.beacons, axis=-1)
            return states, norm.logpdf(seen, distances, problem.noise).sum(-1)

    even = jnp.full(FILTERED, -jnp.log(FILTERED))

    def step(carry, inputs):
        (states, log_weights), (keys, seen) = carry, inputs
        weights = jnp.exp(log_weights)
        states, log_weights = lax.cond(
            weights @ weights > 2 / FILTERED,
            lambda: (states[resampling.systematic(keys[0], weights, FILTERED)], even),
            lambda: (states, log_weights),
        )
        states, gains = move(states, jax.random.normal(keys[1], states.shape), seen)
        total = logsumexp(log_weights + gains)
        return (states, log_weights + gains - total), total

    keys = jax.random.split(jax.random.fold_in(key, 1), (len(problem.y), 2))
    return lax.scan(step, (start, even), (keys, problem.y))[1].sum()


def estimators(problem):
    method = tempering if isinstance(problem, Logistic) else filtering
    run = jax.jit(lambda seed: method(problem, jax.random.key(seed)))
    return {"": lambda seed: float(run(seed))}
