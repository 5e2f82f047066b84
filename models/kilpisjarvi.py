"""A linear trend in the summer temperatures of Kilpisjärvi, Finland."""

import ppl
from ppl import constraints, dist


def kilpisjarvi(x, pmualpha, psalpha, pmubeta, psbeta, y=None):
    """Temperature `y` against year `x`, given the prior means and scales of intercept and slope.

    The years lie far from zero, so intercept and slope are almost perfectly correlated.
    """
    alpha = ppl.sample("alpha", dist.Normal(pmualpha, psalpha))
    beta = ppl.sample("beta", dist.Normal(pmubeta, psbeta))
    sigma = ppl.sample("sigma", dist.Flat(constraints.positive))
    with ppl.plate("year", len(x)):
        ppl.observe("y", dist.Normal(alpha + beta * x, sigma), y)
