import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special

import ppl
from ppl import dist
from ppl.inference.asking import pose
from ppl.learning.likelihood import Likelihood

SPIN = dist.Flat(states=[-1, 1])


@pytest.fixture
def brief(monkeypatch):
    monkeypatch.setattr("ppl.learning.undirected.contrastive.STEPS", 600)
    monkeypatch.setattr("ppl.learning.undirected.contrastive._TEMPERATURES", 500)


def grid(side):
    cells = np.arange(side**2).reshape(side, side)
    return np.vstack([np.c_[cells[:, :-1].flat, cells[:, 1:].flat], np.c_[cells[:-1].flat, cells[1:].flat]]).T


def ising(spins, edges, shared=False):
    coupling = ppl.param("coupling", 0.0 if shared else np.zeros(edges.shape[1]))
    field = ppl.param("field", 0.0)
    with ppl.plate("row", len(spins), dim=-2):
        s = 2 * ppl.observe("spin", SPIN, spins) - 1
    ppl.factor("energy", jnp.sum(coupling * s[:, edges[0]] * s[:, edges[1]]) + field * s.sum())


EDGES = grid(3)
STATES = np.array(list(itertools.product([-1, 1], repeat=9)))
TRUTH = np.append(np.linspace(-0.5, 0.6, 12), 0.2)


def statistics(s):
    return np.column_stack([s[:, EDGES[0]] * s[:, EDGES[1]], s.sum(1)])


SEEN = np.random.default_rng(0).choice(STATES, 2000, p=special.softmax(statistics(STATES) @ TRUTH))


def log_likelihood(theta):
    return (statistics(SEEN) @ theta - special.logsumexp(statistics(STATES) @ theta)).sum()


def log_pseudolikelihood(theta):
    flipped = (statistics(SEEN * flip) - statistics(SEEN) for flip in 1 - 2 * np.eye(9, dtype=int))
    return -sum(np.logaddexp(0, change @ theta).sum() for change in flipped)


@pytest.mark.parametrize(
    ("objective", "reference", "tolerance"),
    [
        ("likelihood", log_likelihood, 1e-4),
        ("pseudolikelihood", log_pseudolikelihood, 1e-4),
        ("contrastive", log_likelihood, 0.012),
    ],
)
def test_ising_couplings_are_recovered(objective, reference, tolerance):
    fitted = ppl.fit(ising, {"spins": SEEN, "edges": EDGES}, objective=objective)
    found = np.append(fitted.params["coupling"], fitted.params["field"])
    best = optimize.minimize(lambda theta: -reference(theta) / len(SEEN), TRUTH, tol=1e-6).x
    assert found == pytest.approx(best, abs=tolerance)
    assert found == pytest.approx(TRUTH, abs=0.1)
    if objective != "contrastive":
        assert fitted.objective == pytest.approx(reference(found))
        assert fitted.log_likelihood == pytest.approx(log_likelihood(found)) and fitted.likelihood_is_exact


def test_a_grid_too_wide_for_the_exact_objective_has_the_other_two(brief):
    side, coupling, generator = 24, 0.25, np.random.default_rng(0)
    spins, parity = (
        np.pad(np.ones((8, side, side)), [(0, 0), (1, 1), (1, 1)]),
        np.indices((side, side)).sum(0) % 2,
    )
    for sweep in range(200):
        around = spins[:, 2:, 1:-1] + spins[:, :-2, 1:-1] + spins[:, 1:-1, 2:] + spins[:, 1:-1, :-2]
        drawn = np.where(generator.random(around.shape) < special.expit(2 * coupling * around), 1, -1)
        np.copyto(spins[:, 1:-1, 1:-1], drawn, where=parity == sweep % 2)
    data = {"spins": spins[:, 1:-1, 1:-1].reshape(8, -1).astype(int), "edges": grid(side), "shared": True}
    with pytest.raises(ppl.TooLarge, match="pseudolikelihood"):
        ppl.fit(ising, data)
    for objective in ("pseudolikelihood", "contrastive"):
        fitted = ppl.fit(ising, data, objective=objective)
        assert fitted.params == pytest.approx({"coupling": coupling, "field": 0}, abs=0.035)
    # The series in tanh(coupling) over closed loops of 4, 6 and 8 edges gives ln Z.
    found, (one, other), s = fitted.params["coupling"], data["edges"], data["spins"]
    loops = (side - 1) ** 2 * np.tanh(found) ** 4 + 2 * (side - 1) * (side - 2) * np.tanh(found) ** 6
    log_z = (
        side**2 * np.log(2) + len(one) * np.log(np.cosh(found)) + loops + 4.5 * side**2 * np.tanh(found) ** 8
    )
    assert fitted.log_likelihood == pytest.approx(found * (s[:, one] * s[:, other]).sum() - 8 * log_z, abs=3)
    assert not fitted.likelihood_is_exact


COVARIATE = np.arange(5.0)


@pytest.mark.parametrize(
    ("energy", "copies"),
    [
        (lambda s, w: (s[:, :-1] * s[:, 1:]) @ w[0, 1:], 5),
        (lambda s, w: jnp.einsum("ni,ij,nj->n", s, w, s), 5),
        (lambda s, w: w[s[:, 0], jnp.roll(s, 1, 1)[:, 0]] + jnp.logaddexp(s.T, w[0, 0]).sum(0), 5),
        (lambda s, w: w[0, 0] * s.prod(1) * COVARIATE, 1),
        (lambda s, w: w[0, 0] * s.prod(1) * jnp.arange(5), 1),
        (lambda s, w: w[0, 0] * s[:, 0] * s[::-1, 1] * s[:, 2], 1),
        (lambda s, w: w[0, 0] * s[:, 0] * s[:, 1] * s[:, 2].sum(), 1),
    ],
)
def test_rows_count_as_copies_only_if_they_are(energy, copies):
    generator = np.random.default_rng(0)
    seen, w = generator.integers(2, size=(5, 3)), generator.normal(size=(3, 3))

    def model():
        ppl.factor("energy", energy(ppl.observe("s", dist.Flat(states=[0, 1]), seen), ppl.param("w", w)))

    field = Likelihood(pose(model)).field
    assert field.count == copies
    total = sum(field.terms({"w": w}, state).sum() for state in field.states({"s": seen}))
    assert total == pytest.approx(energy(jnp.asarray(seen), jnp.asarray(w)).sum())


def test_a_hidden_field_is_normalised(brief):
    y = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [130, 70, 70, 130], 0)

    def model():
        with ppl.plate("row", len(y)):
            a, b = (ppl.sample(name, dist.Flat(states=[0, 1])) for name in "ab")
            ppl.factor("agree", ppl.param("coupling", 0.0) * (a == b))
            ppl.observe("seen a", dist.Bernoulli(0.1 + 0.8 * a), y[:, 0])
            ppl.observe("seen b", dist.Bernoulli(0.1 + 0.8 * b), y[:, 1])

    expected, exact = 2 * np.arctanh(0.3 / 0.8**2), ppl.fit(model)
    assert exact.params["coupling"] == pytest.approx(expected, abs=1e-5)
    assert exact.log_likelihood == pytest.approx(260 * np.log(0.325) + 140 * np.log(0.175))
    assert ppl.fit(model, objective="contrastive").params["coupling"] == pytest.approx(expected, abs=0.05)
    with pytest.raises(ppl.ModelError, match=r"'a'.*contrastive"):
        ppl.fit(model, objective="pseudolikelihood")


def test_conditionals_of_three_states_and_a_covariate_are_a_regression(brief):
    generator = np.random.default_rng(0)
    x = 100 * generator.normal(size=300)
    y = np.argmax(0.01 * np.outer(x, [0, 1, 2]) + generator.gumbel(size=(300, 3)), 1)

    def model():
        ppl.factor("trend", ppl.param("w", 0.0) * x * ppl.observe("y", dist.Flat(states=[0, 1, 2]), y))

    best = optimize.minimize_scalar(
        lambda w: -special.log_softmax(w * np.outer(x, [0, 1, 2]), 1)[np.arange(300), y].sum(), (0, 0.1)
    ).x
    assert ppl.fit(model, objective="pseudolikelihood").params["w"] == pytest.approx(best, rel=1e-5)
    assert ppl.fit(model, objective="contrastive").params["w"] == pytest.approx(best, rel=0.02)


def test_an_unknown_objective_is_named():
    with pytest.raises(ppl.ModelError, match="Did you mean 'pseudolikelihood'"):
        ppl.fit(ising, {"spins": SEEN, "edges": EDGES}, objective="pseudo-likelihood")
