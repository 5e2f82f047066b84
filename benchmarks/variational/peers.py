"""Each peer's starting state, its step, its ELBO on all the data, and the large arrays that those take."""

from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from numpyro import distributions as dist
from numpyro.infer import SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoMultivariateNormal
from numpyro.infer.util import initialize_model

from benchmarks.posteriors import numpyro_models
from benchmarks.posteriors.references import load_data

KEY = jax.random.key(0)
PARTICLES = 4  # for each step on a small posterior


def big_regression(x, y, batch=1000):
    intercept = numpyro.sample("intercept", dist.Normal(0, 5))
    slope = numpyro.sample("slope", dist.Normal(0, 5).expand([x.shape[1]]).to_event(1))
    with numpyro.plate("row", len(x), subsample_size=batch) as rows:
        numpyro.sample("y", dist.Bernoulli(logits=intercept + x[rows] @ slope), obs=y[rows])


def perceptron(name, x, *widths):
    generator = np.random.default_rng(widths)
    start = [
        (generator.normal(0, rows**-0.5, (rows, columns)), np.zeros(columns))
        for rows, columns in pairwise(widths)
    ]
    (first, bias), (second, offset) = numpyro.param(name, jax.tree.map(jnp.asarray, start))
    return jax.nn.relu(x @ first + bias) @ second + offset


def digits_vae(images, batch=64):
    with numpyro.plate("image", len(images), subsample_size=batch) as rows:
        code = numpyro.sample("code", dist.Normal(jnp.zeros(6), 1).to_event(1))
        logits = perceptron("decoder", code, 6, 64, 64)
        numpyro.sample("pixels", dist.Bernoulli(logits=logits).to_event(1), obs=images[rows])


def digits_guide(images, batch=64):
    with numpyro.plate("image", len(images), subsample_size=batch) as rows:
        loc, log_scale = jnp.split(perceptron("encoder", images[rows] - 0.5, 64, 64, 12), 2, -1)
        numpyro.sample("code", dist.Normal(loc, jnp.exp(log_scale)).to_event(1))


def adam(number, rate):
    return optax.adam(rate / (1 + number / 1000))


def posterior(case):
    model = getattr(numpyro_models, case)
    return partial(model, **load_data(case, model))


def with_numpyro(case, data):
    is_batched = case in ("big_regression", "digits_vae")
    model = globals()[case] if is_batched else posterior(case)
    data = jax.tree.map(jnp.asarray, data) if is_batched else {}
    guide = digits_guide if case == "digits_vae" else AutoMultivariateNormal(model)
    svi = SVI(model, guide, adam(0, 1.0), Trace_ELBO(1 if is_batched else PARTICLES))
    start = svi.init(KEY, **data)

    def step(state, number, rate, data):
        svi.optim = numpyro.optim.optax_to_numpyro(adam(number, rate))
        return svi.stable_update(state, **data)[0]

    @jax.jit
    def elbo(state, data):
        loss = Trace_ELBO(8 if is_batched else 256, vectorize_particles=False)
        whole = {"batch": None} if is_batched else {}
        return -loss.loss(KEY, svi.get_params(state), model, guide, **data, **whole)

    return start, step, elbo, data


def with_blackjax(case, data):
    from blackjax.vi import fullrank_vi

    start, potential, *_ = initialize_model(KEY, posterior(case))

    def log_density(position):
        return -potential(position)

    def step(state, number, rate, data):
        return fullrank_vi.step(
            jax.random.fold_in(KEY, number), state, log_density, adam(number, rate), PARTICLES
        )[0]

    @jax.jit
    def elbo(state, data):
        return -fullrank_vi.step(KEY, state, log_density, adam(0, 0.0), 256)[1].elbo

    return fullrank_vi.init(start.z, adam(0, 1.0)), step, elbo, {}
