"""The effect of coaching in eight schools, partially pooled (Rubin 1981)."""

import ppl
from ppl import dist


def eight_schools_noncentered(sigma, y=None):
    """`y` holds each school's estimate and `sigma` its standard error."""
    mu = ppl.sample("mu", dist.Normal(0, 5))
    tau = ppl.sample("tau", dist.HalfCauchy(5))
    with ppl.plate("school", len(sigma)):
        z = ppl.sample("z", dist.Normal(0, 1))
        theta = ppl.deterministic("theta", mu + tau * z)
        ppl.observe("y", dist.Normal(theta, sigma), y)
