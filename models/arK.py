"""An autoregression of order K, with no stationarity imposed."""

import numpy as np

import ppl
from ppl import dist


def arK(K, y):
    """Each value of `y` is regressed on the `K` before it. The first `K` are taken as given."""
    past = np.column_stack([y[K - lag : -lag] for lag in range(1, K + 1)])
    alpha = ppl.sample("alpha", dist.Normal(0, 10))
    with ppl.plate("lag", K):
        beta = ppl.sample("beta", dist.Normal(0, 10))
    sigma = ppl.sample("sigma", dist.HalfCauchy(2.5))
    with ppl.plate("time", len(past)):
        ppl.observe("y", dist.Normal(alpha + past @ beta, sigma), y[K:])
