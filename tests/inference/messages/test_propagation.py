import numpy as np
import pytest

import ppl
from ppl import Network
from ppl.inference.messages import propagation

BP = ppl.BeliefPropagation()


@pytest.mark.parametrize("seed", range(6))
def test_a_tree_is_exact(seed, random_field, joint):
    network = random_field(seed, zeros=0.3 * (seed % 2))
    weights, posterior = joint(network), ppl.infer(network, engine=BP)
    assert posterior.diagnostics.is_exact
    assert posterior.log_evidence == pytest.approx(np.log(weights.sum()))
    pair = weights.sum((1, 2, 3, 4, 5)) / weights.sum()
    assert list(posterior.marginal("x0", "x6").values()) == pytest.approx(pair.ravel())
    assert ppl.query(posterior, "P(x0=0 | x6=0)") == pytest.approx(pair[0, 0] / pair[:, 0].sum())
    values, log_prob = posterior.mode()
    assert log_prob == pytest.approx(np.log(weights.max()))
    assert weights[tuple(values.values())] == weights.max()


def test_extrapolation_reaches_the_same_fixed_point_sooner(monkeypatch):
    cells, generator = np.arange(144).reshape(12, 12).astype(str), np.random.default_rng(0)
    pairs = [
        *zip(cells[1:].flat, cells[:-1].flat, strict=True),
        *zip(cells.T[1:].flat, cells.T[:-1].flat, strict=True),
    ]
    fields = [([cell], np.exp(generator.normal(0, 0.3, 2))) for cell in cells.flat]
    grid = Network.from_factors(
        dict.fromkeys(cells.flat, (0, 1)), fields + [(p, 1 + np.eye(2)) for p in pairs]
    )
    quick = ppl.infer(grid, engine=BP)
    monkeypatch.setattr(propagation, "_NEAR", 0)
    plain = ppl.infer(grid, engine=BP)
    assert quick.diagnostics.iterations < 0.8 * plain.diagnostics.iterations
    assert quick.probs == pytest.approx(plain.probs, abs=1e-5)


def test_a_long_chain_carries_news_further_than_any_limit_on_iterations():
    names = [f"x{at}" for at in range(300)]
    links = [(names[at : at + 2], [[1, 1e-9], [1e-9, 1]]) for at in range(299)]
    chain = Network.from_factors(dict.fromkeys(names, (0, 1)), links)
    posterior = ppl.infer(chain, given={"x0": 1}, engine=ppl.BeliefPropagation(iterations=1))
    assert posterior.marginal("x299")[0] == pytest.approx(299e-9, rel=1e-4)


def test_weights_beyond_the_range_of_plain_numbers():
    def model():
        state = 0
        for step, y in enumerate([100.0, 0.0]):
            state = ppl.sample(f"z{step}", ppl.dist.Bernoulli(0.5 + 0.5 * state))
            ppl.observe(f"y{step}", ppl.dist.Normal(100 * state, 1), y)

    posterior = ppl.infer(model, engine=BP)
    assert posterior.mean("z0") == pytest.approx(2 / 3)
    assert posterior.log_evidence == pytest.approx(np.log(0.75) - 5000 - np.log(2 * np.pi))


def test_tied_modes_are_not_mixed():
    network = Network.from_factors(
        dict.fromkeys("abc", (0, 1)), [(list(p), 2 - np.eye(2)) for p in ("ab", "bc")]
    )
    assert ppl.infer(network, engine=BP).mode().log_prob == pytest.approx(np.log(4))


@pytest.mark.parametrize("damping", [None, 0.7])
@pytest.mark.parametrize("off_diagonal", [0.5, 0.0])  # plain numbers, and logarithms
def test_one_loop_has_the_fixed_point_of_its_transfer_matrix(damping, off_diagonal):
    table, names = np.array([[2.0, 0.7], [off_diagonal, 1.0]]), "abcde"
    ring = Network.from_factors(
        dict.fromkeys(names, (0, 1)), [([names[at - 1], names[at]], table) for at in range(5)]
    )
    posterior = ppl.infer(ring, engine=ppl.BeliefPropagation(damping=damping, tolerance=1e-11))
    (values, right), (others, left) = np.linalg.eig(table), np.linalg.eig(table.T)
    belief = (right[:, values.argmax()] * left[:, others.argmax()]).real
    assert list(posterior.marginal("a").values()) == pytest.approx(belief / belief.sum(), abs=1e-6)
    assert posterior.diagnostics.bethe_free_energy == pytest.approx(-5 * np.log(values.max().real))
    assert posterior.diagnostics.converged and not posterior.diagnostics.is_exact


@pytest.mark.parametrize("unary", [[1, 1], [1, 1.1], [1, 2, 2.2]])
def test_rival_fixed_points_are_mixed_and_reported(unary, joint):
    names, size = "abcde", len(unary)
    pairs = [([a, b], np.exp(3 * np.eye(size))) for a in names for b in names if a < b]
    pulls = [([name], unary) for name in names]
    network = Network.from_factors(dict.fromkeys(names, range(size)), [*pairs, *pulls])
    with pytest.warns(ppl.ConvergenceWarning, match="settles elsewhere"):
        posterior = ppl.infer(network, engine=BP)
    weights = joint(network)
    marginal = weights.sum((1, 2, 3, 4)) / weights.sum()
    assert list(posterior.marginal("a").values()) == pytest.approx(marginal, abs=0.025)
    assert posterior.log_evidence == pytest.approx(np.log(weights.sum()), abs=0.05)
    assert posterior.diagnostics.converged and not posterior.diagnostics.ok


def test_an_orderly_start_finds_the_basin_that_uniform_messages_miss(shared_data):
    network = ppl.read(shared_data / "formats" / "Segmentation_11.uai")
    with pytest.warns(ppl.ConvergenceWarning, match="settles elsewhere"):
        beliefs = ppl.infer(network, engine=BP)
    for name, marginal in ppl.infer(network).marginals().items():
        assert beliefs.marginal(name) == pytest.approx(marginal, abs=0.1)


def test_damping_settles_an_oscillation():
    names = "abcde"
    pairs = [([a, b], np.exp(-2 * np.eye(2))) for a in names for b in names if a < b]
    network = Network.from_factors(dict.fromkeys(names, (0, 1)), [*pairs, (["a"], [1, 1.2])])
    with pytest.warns(ppl.ConvergenceWarning, match="did not converge.*damping"):
        assert not ppl.infer(network, engine=ppl.BeliefPropagation(damping=0, iterations=100)).diagnostics.ok
    assert ppl.infer(network, engine=BP).diagnostics.damping > 0


def test_the_value_that_an_intervention_replaces_costs_the_mode_nothing():
    def model():
        with ppl.plate("row", 2):
            ppl.sample("z", ppl.dist.Bernoulli(0.7))

    values, log_prob = ppl.infer(model, do={"z": ppl.at(1, 0)}, engine=BP).mode()
    assert values["z"].tolist() == [1, 0] and log_prob == pytest.approx(np.log(0.7))


def test_max_product_sums_nothing_out(random_field):
    with pytest.raises(ppl.ModelError, match="cannot sum sites out"):
        ppl.infer(random_field(0), engine=BP).mode(["x0"])
