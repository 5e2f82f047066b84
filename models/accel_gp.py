"""Head acceleration in a motorcycle crash, with a Gaussian process for the mean and one for the log scale."""

import jax.numpy as jnp

import ppl
from ppl import dist


def smooth(suffix, basis, frequencies):
    """A squared-exponential Gaussian process, approximated by a finite basis of the given frequencies."""
    amplitude = ppl.sample(f"sdgp_{suffix}", dist.Truncated(dist.StudentT(3, 0, 36), low=0))
    length = ppl.sample(f"lscale_{suffix}", dist.InverseGamma(1.124909, 0.0177))
    with ppl.plate(f"basis_{suffix}", len(frequencies)):
        z = ppl.sample(f"zgp_{suffix}", dist.Normal(0, 1))
    decay = jnp.exp(-((length * frequencies[:, 0]) ** 2) / 4)
    return basis @ (amplitude * (2 * jnp.pi) ** 0.25 * jnp.sqrt(length) * decay * z)


def accel_gp(Xgp_1, slambda_1, Xgp_sigma_1, slambda_sigma_1, Y=None):
    """Each process has its basis functions' values (`Xgp`, a row per time) and frequencies (`slambda`)."""
    intercept = ppl.sample("Intercept", dist.StudentT(3, -13, 36))
    intercept_sigma = ppl.sample("Intercept_sigma", dist.StudentT(3, 0, 10))
    mean = intercept + smooth("1", Xgp_1, slambda_1)
    log_scale = intercept_sigma + smooth("sigma_1", Xgp_sigma_1, slambda_sigma_1)
    with ppl.plate("time", len(Xgp_1)):
        ppl.observe("Y", dist.Normal(mean, jnp.exp(log_scale)), Y)
