"""Item response theory with two parameters: an item has a difficulty and a discrimination."""

import ppl
from ppl import dist


def irt_2pl(I, J, y=None):  # noqa: E741  (named as in the data)
    """`y[i, j]` is 1 if person j of `J` answered item i of `I` correctly."""
    sigma_theta = ppl.sample("sigma_theta", dist.HalfCauchy(2))
    sigma_a = ppl.sample("sigma_a", dist.HalfCauchy(2))
    sigma_b = ppl.sample("sigma_b", dist.HalfCauchy(2))
    mu_b = ppl.sample("mu_b", dist.Normal(0, 5))
    with ppl.plate("person", J):
        theta = ppl.sample("theta", dist.Normal(0, sigma_theta))
    with ppl.plate("item", I):
        a = ppl.sample("a", dist.LogNormal(0, sigma_a))
        b = ppl.sample("b", dist.Normal(mu_b, sigma_b))
    with ppl.plate("item", I, dim=-2), ppl.plate("person", J, dim=-1):
        ppl.observe("y", dist.Bernoulli(logits=a[:, None] * (theta - b[:, None])), y)
