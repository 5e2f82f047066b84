"""Radon in homes, with an intercept for each county (Gelman and Hill 2006)."""

import ppl
from ppl import dist


def radon_all_intercept(J, county_idx, log_uppm, floor_measure, log_radon=None):
    """`county_idx` numbers each home's county from 1 to `J`; `log_uppm` is the log of the soil's uranium."""
    mu_alpha = ppl.sample("mu_alpha", dist.Normal(0, 10))
    sigma_alpha = ppl.sample("sigma_alpha", dist.HalfNormal(1))
    sigma_y = ppl.sample("sigma_y", dist.HalfNormal(1))
    with ppl.plate("predictor", 2):
        beta = ppl.sample("beta", dist.Normal(0, 10))
    with ppl.plate("county", J):
        alpha_raw = ppl.sample("alpha_raw", dist.Normal(0, 1))
        alpha = ppl.deterministic("alpha", mu_alpha + sigma_alpha * alpha_raw)
    mean = alpha[county_idx - 1] + beta[0] * log_uppm + beta[1] * floor_measure
    with ppl.plate("home", len(county_idx)):
        ppl.observe("log_radon", dist.Normal(mean, sigma_y), log_radon)
