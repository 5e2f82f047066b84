import numpy as np
import pytest

import ppl


@pytest.mark.parametrize("seed", range(4))
def test_the_elbo_rises_and_larger_blocks_raise_it(seed, random_field, joint, worst_error):
    network = random_field(seed, extra=4, scale=0.5)
    names, log_total = list(network.variables), np.log(joint(network).sum())
    fits = [
        ppl.infer(network, engine=ppl.MeanField(blocks=b)) for b in ([], [names[:3], names[3:6]], [names])
    ]
    for fit in fits:
        assert (np.diff(fit.diagnostics.elbo) > -1e-12).all()
    assert fits[0].log_evidence < fits[1].log_evidence < log_total == pytest.approx(fits[2].log_evidence)
    assert worst_error(fits[2], ppl.infer(network)) < 1e-12


def test_the_bound_is_that_of_the_draws(random_field, joint):
    network = random_field(1, count=5, extra=3)
    fit = ppl.infer(network, engine=ppl.MeanField(blocks=[["x0", "x1", "x2"], ["x3", "x4"]]), seed=0)
    codes = np.stack([fit.values(name).ravel() for name in network.variables])
    entropy = 0.0
    for block in codes[:3], codes[3:]:
        shares = np.unique(block, axis=1, return_counts=True)[1] / block.shape[1]
        entropy -= shares @ np.log(shares)
    assert np.log(joint(network)[*codes]).mean() + entropy == pytest.approx(fit.log_evidence, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_zeros_keep_the_bound_finite(seed, random_field, joint):
    network = random_field(seed, extra=3, zeros=0.15)
    fit = ppl.infer(network, engine=ppl.MeanField(), seed=0)
    assert -100 < fit.log_evidence <= np.log(joint(network).sum()) + 1e-9
    assert joint(network)[*(fit.values(name) for name in network.variables)].min() > 0


def test_what_no_evidence_bears_on_costs_the_bound_nothing():
    table = ppl.Table([0, 1], ["a"], [[0.9, 0.1], [0.2, 0.8]])
    network = ppl.Network({"a": ppl.Table([0, 1], [], [0.5, 0.5]), "b": table, "c": table})
    fit = ppl.infer(network, given={"b": 1}, engine=ppl.MeanField())
    assert fit.log_evidence == pytest.approx(np.log(0.45))
    assert fit.mean("c") == pytest.approx((0.1 + 8 * 0.8) / 9)


def test_a_fit_that_is_cut_short_says_so(random_field):
    with pytest.warns(ppl.ConvergenceWarning, match="did not converge"):
        ppl.infer(random_field(0, extra=3), engine=ppl.MeanField(iterations=2))
