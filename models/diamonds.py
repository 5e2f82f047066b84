"""The log price of diamonds, regressed on strongly collinear features."""

import ppl
from ppl import dist


def diamonds(X, Y=None):
    """The design `X` starts with a column of ones. `Intercept` belongs to the other columns, centred."""
    features = X[:, 1:] - X[:, 1:].mean(axis=0)
    with ppl.plate("feature", features.shape[1]):
        b = ppl.sample("b", dist.Normal(0, 1))
    intercept = ppl.sample("Intercept", dist.StudentT(3, 8, 10))
    sigma = ppl.sample("sigma", dist.Truncated(dist.StudentT(3, 0, 10), low=0))
    with ppl.plate("diamond", len(X)):
        ppl.observe("Y", dist.Normal(intercept + features @ b, sigma), Y)
