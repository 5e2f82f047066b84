import jax.numpy as jnp
import numpy as np
import pytest

import ppl
from models.denoise import denoise, rings
from ppl import dist
from ppl.inference.asking import pose
from ppl.inference.messages.discrete import discrete

FIELDS = np.array([[0.2, -0.1, 0.3], [-0.2, 0.1, 0.4], [-0.3, 0.2, -0.1]])


def ising(coupling):
    spin = 2 * ppl.sample("up", dist.Flat(states=[0, 1], shape=(3, 3))) - 1
    ppl.factor("fields", FIELDS * spin)
    ppl.factor("edges", coupling * (jnp.sum(spin[1:] * spin[:-1]) + jnp.sum(spin[:, 1:] * spin[:, :-1])))


def ising_by_brute_force(coupling):
    spins = 2 * np.indices((2,) * 9).reshape(9, -1).T.reshape(-1, 3, 3) - 1
    edges = (spins[:, 1:] * spins[:, :-1]).sum((1, 2)) + (spins[..., 1:] * spins[..., :-1]).sum((1, 2))
    weights = np.exp((FIELDS * spins).sum((1, 2)) + coupling * edges)
    return np.log(weights.sum()), np.average(spins > 0, 0, weights)


@pytest.mark.parametrize(
    ("coupling", "gap", "error"), [(0.4, 7.4905 - 6.7945, 0.2638), (0.15, 0.1221, 0.0133)]
)
def test_mean_field_on_the_small_grid(coupling, gap, error):
    log_total, ups = ising_by_brute_force(coupling)
    fit = ppl.infer(ising, {"coupling": coupling}, engine=ppl.MeanField())
    assert log_total - fit.log_evidence == pytest.approx(gap, abs=1e-4)
    assert np.abs(fit.mean("up") - ups).max() == pytest.approx(error, abs=1e-4)
    by_rows = ppl.MeanField(blocks=[[("up", row)] for row in range(3)])
    assert (
        fit.log_evidence < ppl.infer(ising, {"coupling": coupling}, engine=by_rows).log_evidence < log_total
    )


@pytest.mark.parametrize("engine", [None, ppl.Gibbs(), ppl.Gibbs(blocks=False), ppl.BeliefPropagation()])
def test_marginals_on_the_small_grid(engine):
    posterior = ppl.infer(ising, {"coupling": 0.4}, engine=engine, seed=0)
    assert posterior.mean("up") == pytest.approx(ising_by_brute_force(0.4)[1], abs=0.03)


COUNT = 12
WEIGHTS = np.triu(np.random.default_rng(0).normal(0, 0.3, (COUNT, COUNT)), 1)
ONE, OTHER = np.nonzero(WEIGHTS)


@pytest.mark.parametrize(
    "energy",
    [
        lambda s: WEIGHTS[ONE, OTHER] * s[ONE] * s[OTHER],
        lambda s: -(-2 * WEIGHTS[ONE, OTHER] @ (s[ONE] * s[OTHER])) / 2,
        lambda s: 0.5 * (s @ (WEIGHTS + WEIGHTS.T) @ s),
        lambda s: s @ (WEIGHTS @ s),
    ],
    ids=["edges", "dot", "symmetric", "triangular"],
)
def test_a_dense_graph_arrives_as_pairs_however_it_is_written(energy):
    def model():
        ppl.factor("energy", energy(2.0 * ppl.sample("up", dist.Flat(states=[0, 1], shape=(COUNT,))) - 1))

    field = discrete(pose(model), "a test").field
    assert [(stack.shape, stack.length) for stack in field.stacks] == [((2, 2), len(ONE))]
    for codes in np.random.default_rng(1).integers(2, size=(5, COUNT)):
        assert field.log_weight(codes) == pytest.approx((2 * codes - 1) @ WEIGHTS @ (2 * codes - 1))


def test_a_potts_torus_of_odd_side_arrives_as_pairs():
    def potts():
        label = ppl.sample("label", dist.Flat(states=range(5), shape=(17, 17)))
        ppl.factor("edges", 0.3 * jnp.stack([label == jnp.roll(label, 1, axis) for axis in (0, 1)]))

    field = discrete(pose(potts), "a test").field
    assert [(stack.shape, stack.length) for stack in field.stacks] == [((5, 5), 2 * 17**2)]
    labels = np.random.default_rng(0).integers(5, size=(17, 17))
    agreeing = sum((labels == np.roll(labels, 1, axis)).sum() for axis in (0, 1))
    assert field.log_weight(labels.ravel()) == pytest.approx(0.3 * agreeing)


def test_kept_tables_never_serve_other_numbers():
    def chain(seen, coupling, flip):
        with ppl.plate("step", 256):
            z = ppl.sample("z", dist.Bernoulli(0.5))
            ppl.observe("seen", dist.Bernoulli(jnp.where(z, 1 - flip, flip)), seen)
        ppl.factor("links", coupling * (z[1:] == z[:-1]))

    codes, seen = np.random.default_rng(0).integers(2, size=(2, 256))
    for data in (seen, 0.5, 0.1), (1 - seen, 0.5, 0.1), (seen, 0.7, 0.1), (seen, 0.5, 0.2), (seen, 0.5, 0.1):
        field = discrete(
            pose(chain, dict(zip(["seen", "coupling", "flip"], data, strict=True))), "a test"
        ).field
        terms = np.log(np.where(codes == data[0], 1 - data[2], data[2]) / 2).sum()
        assert field.log_weight(codes) == pytest.approx(terms + data[1] * (np.diff(codes) == 0).sum())


def test_an_image_is_cleaned_and_a_wide_one_goes_to_gibbs():
    image, noisy = rings(66)
    beliefs = ppl.infer(denoise, {"noisy": noisy}, engine=ppl.BeliefPropagation())
    assert np.mean((beliefs.mean("clean") > 0.5) != image) < 0.03

    weak = {"noisy": noisy, "coupling": 0.1}
    sampled = ppl.infer(denoise, weak, seed=0)
    assert "Gibbs sampling was chosen" in sampled.explain() and sampled.diagnostics.ok
    beliefs = ppl.infer(denoise, weak, engine=ppl.BeliefPropagation())
    assert sampled.mean("clean") == pytest.approx(beliefs.mean("clean"), abs=0.02)
