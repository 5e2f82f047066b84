"""Children's test scores against their mothers' schooling and IQ (Gelman and Hill 2006)."""

import ppl
from ppl import dist


def kidiq_interaction(mom_hs, mom_iq, kid_score=None):
    """A regression with an interaction and flat priors. `mom_hs` is 1 if the mother finished high school."""
    with ppl.plate("coefficient", 4):
        beta = ppl.sample("beta", dist.Flat())
    sigma = ppl.sample("sigma", dist.HalfCauchy(2.5))
    mean = beta[0] + beta[1] * mom_hs + beta[2] * mom_iq + beta[3] * mom_hs * mom_iq
    with ppl.plate("child", len(mom_iq)):
        ppl.observe("kid_score", dist.Normal(mean, sigma), kid_score)
