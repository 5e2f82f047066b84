import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import dist

SMALL = ppl.SMC(particles=150, replicates=6)


def assert_evidence(posterior, expected):
    assert abs(posterior.log_evidence - expected) < 4 * posterior.diagnostics.log_evidence_error < 0.5


def signs(y):
    for step, seen in enumerate(y):
        x = ppl.sample(f"x{step}", dist.Normal(0, 1))
        ppl.observe(f"y{step}", dist.Bernoulli(0.9 if x > 0.8 else 0.05), seen)


def test_branching_on_a_continuous_value_is_resampled():
    posterior = ppl.infer(signs, {"y": [1, 1, 1]}, engine=SMALL, seed=0)
    high, low = 0.9 * stats.norm.sf(0.8), 0.05 * stats.norm.cdf(0.8)
    assert_evidence(posterior, 3 * np.log(high + low))
    for name in ("x0", "x2"):
        assert (posterior.draws(name) > 0.8).mean() == pytest.approx(high / (high + low), abs=0.1)
    with pytest.raises(ppl.ModelError, match=r"jnp\.where.*ppl\.SMC"):
        ppl.infer(signs, {"y": [1]})


def test_a_branch_on_a_continuous_value_behind_a_discrete_one_needs_a_named_engine():
    def model():
        if ppl.sample("z", dist.Bernoulli(0.5)):
            signs([1])

    with pytest.raises(ppl.ModelError, match=r"x > 0\.8.*jnp\.where"):
        ppl.infer(model, seed=0)


def test_with_no_engine_branches_beside_continuous_sites_go_to_smc():
    def model():
        if ppl.sample("z", dist.Bernoulli(0.5)):
            x = ppl.sample("x", dist.Normal(0, 1))
            ppl.factor("y", -1.5 * x**2)

    posterior = ppl.infer(model, seed=0)
    assert_evidence(posterior, np.log(0.75))
    assert posterior.diagnostics.method == "re-execution"


def test_do_and_seeds():
    engine = ppl.SMC(particles=100, replicates=2)
    first, again = (ppl.infer(signs, {"y": [0, 1]}, do={"x1": 1.0}, engine=engine, seed=3) for _ in range(2))
    assert_evidence(first, np.log(0.9 * (0.1 * stats.norm.sf(0.8) + 0.95 * stats.norm.cdf(0.8))))
    np.testing.assert_array_equal(first.draws("x0"), again.draws("x0"))


@pytest.mark.parametrize(
    ("weight", "error", "text"), [(-np.inf, ppl.ImpossibleEvidence, "zero"), (np.nan, ppl.ModelError, "NaN")]
)
def test_zero_and_nan_weights_name_the_step_and_site(weight, error, text):
    def model():
        signs([0])
        ppl.factor("last", weight)

    with pytest.raises(error, match=f"{text} at step 2 .*'last'"):
        ppl.infer(model, engine=ppl.SMC(particles=5, replicates=2), seed=0)
