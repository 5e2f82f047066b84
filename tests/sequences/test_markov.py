import itertools

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from ppl.sequences import markov
from ppl.sequences.forward_backward import counts
from ppl.sequences.markov import Chain

pytestmark = pytest.mark.usefixtures("quick_compiles")

STEPS, STATES = 5, 3
PATHS = np.array(list(itertools.product(range(STATES), repeat=STEPS)))

filter_ = jax.jit(markov.filter)
smooth = jax.jit(lambda *given: markov.smooth(*given, pairs="each"))
viterbi = jax.jit(markov.viterbi)
value_and_grad = jax.jit(jax.value_and_grad(markov.log_likelihood))


def random_chain(seed, sharpness=1.0, forbidden=0.0, varying=True):
    """Unnormalised tables, in which staying in state 0 is always possible."""
    rng = np.random.default_rng(seed)
    parts = []
    for shape in (STATES,), (STEPS - 1,) * varying + (STATES, STATES), (STEPS, STATES):
        table = sharpness * rng.normal(size=shape)
        table[..., 1:][rng.random(table[..., 1:].shape) < forbidden] = -np.inf
        parts.append(table)
    return Chain(*parts)


def path_weights(chain, steps=STEPS):
    time = np.arange(steps)
    moves = chain.log_transition + np.zeros((STEPS - 1, 1, 1))
    emitted = chain.log_emission[time, PATHS[:, :steps]].sum(1)
    moved = moves[time[:-1], PATHS[:, : steps - 1], PATHS[:, 1:steps]].sum(1)
    return chain.log_initial[PATHS[:, 0]] + emitted + moved


def posterior(chain, steps=STEPS):
    weights = np.asarray(path_weights(chain, steps))
    return np.exp(weights - logsumexp(weights))


@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("forbidden", [0, 0.4])
@pytest.mark.parametrize("sharpness", [1, 150, 400, 3000])
def test_every_answer_matches_enumeration(sharpness, forbidden, varying):
    indicators = np.eye(STATES)[PATHS]
    for seed in range(8):
        chain = random_chain(seed, sharpness, forbidden, varying)
        weights, probs = np.asarray(path_weights(chain)), posterior(chain)
        singles = np.einsum("p,ptk->tk", probs, indicators)
        pairs = np.einsum("p,ptj,ptk->tjk", probs, indicators[:, :-1], indicators[:, 1:])

        result = smooth(chain)
        np.testing.assert_allclose(result.log_likelihood, logsumexp(weights), rtol=1e-12)
        np.testing.assert_allclose(result.probs, singles, atol=1e-10)
        np.testing.assert_allclose(result.pairs, pairs, atol=1e-10)
        filtered = [posterior(chain, t + 1) @ indicators[:, t] for t in range(STEPS)]
        np.testing.assert_allclose(filter_(chain).probs, filtered, atol=1e-10)

        path, weight = viterbi(chain)
        np.testing.assert_array_equal(path, PATHS[weights.argmax()])
        np.testing.assert_allclose(weight, weights.max())

        _, gradient = value_and_grad(chain)
        np.testing.assert_allclose(gradient.log_initial, singles[0], atol=1e-10)
        np.testing.assert_allclose(gradient.log_transition, pairs if varying else pairs.sum(0), atol=1e-10)
        np.testing.assert_allclose(gradient.log_emission, singles, atol=1e-10)


def test_a_path_that_fades_slowly_below_the_smallest_float_can_still_win():
    log_emission = np.repeat([[-10.0, 0], [0, -10]], [100, 200], axis=0)
    chain = Chain(np.log([0.5, 0.5]), np.where(np.eye(2), 0, -np.inf), log_emission)
    result = jax.jit(markov.smooth)(chain)
    np.testing.assert_allclose(result.log_likelihood, np.log(0.5) - 1000)
    np.testing.assert_allclose(result.probs[:, 0], 1)


def test_no_possible_path_gives_minus_infinity_and_no_nan():
    chain = random_chain(0)
    chain.log_emission[2] = -np.inf
    value, gradient = value_and_grad(chain)
    assert value == -np.inf
    assert not any(np.any(part) for part in jax.tree.leaves(gradient))


def test_second_derivatives_match_enumeration_with_forbidden_moves():
    chain = random_chain(1, forbidden=0.3)

    tilt = np.random.default_rng(0).normal(size=chain.log_transition.shape)

    def total(x):
        return markov.log_likelihood(chain._replace(log_transition=chain.log_transition + x * tilt))

    gained, probs = tilt[np.arange(STEPS - 1), PATHS[:, :-1], PATHS[:, 1:]].sum(1), posterior(chain)
    np.testing.assert_allclose(
        jax.jit(jax.grad(jax.grad(total)))(0.0), probs @ gained**2 - (probs @ gained) ** 2
    )


def test_the_weight_of_a_long_best_path_has_a_gradient():
    log_emission = np.random.default_rng(0).normal(size=(5000, 2))
    chain = Chain(np.zeros(2), np.zeros((2, 2)), log_emission)
    gradient = jax.jit(jax.grad(lambda chain: markov.viterbi(chain)[1]))(chain)
    np.testing.assert_array_equal(gradient.log_emission, np.eye(2)[log_emission.argmax(1)])


def test_many_states_are_decoded_as_few_are():
    chain = random_chain(3, varying=False)
    wider = [
        np.pad(part, [(0, 9 * (n == STATES)) for n in part.shape], constant_values=-np.inf)
        for part in chain[:3]
    ]
    np.testing.assert_array_equal(viterbi(Chain(*wider))[0], PATHS[path_weights(chain).argmax()])


def test_a_batch_may_mix_mild_and_sharp_chains():
    chains = [random_chain(0), random_chain(1, 3000, 0.4)]
    batch = jax.tree.map(lambda *parts: np.stack(parts), *chains)
    gradient = jax.jit(jax.grad(lambda batch: jax.vmap(markov.log_likelihood)(batch).sum()))(batch)
    np.testing.assert_allclose(gradient.log_emission, [smooth(chain).probs for chain in chains], atol=1e-12)


def test_joined_and_padded_sequences_are_independent():
    first = random_chain(0, varying=False)
    second = first._replace(log_emission=random_chain(1).log_emission)
    log_emission = np.concatenate([first.log_emission, second.log_emission, np.full((3, STATES), np.nan)])
    joined = first._replace(log_emission=log_emission, ends=np.arange(13) == 4)
    value, gradient = jax.jit(jax.value_and_grad(markov.log_likelihood, allow_int=True))(joined, 10)
    (value_1, gradient_1), (value_2, gradient_2) = value_and_grad(first), value_and_grad(second)
    np.testing.assert_allclose(value, value_1 + value_2)
    np.testing.assert_allclose(gradient.log_initial, gradient_1.log_initial + gradient_2.log_initial)
    np.testing.assert_allclose(gradient.log_transition, gradient_1.log_transition + gradient_2.log_transition)
    np.testing.assert_array_equal(viterbi(joined, 10)[0][:10], np.r_[viterbi(first)[0], viterbi(second)[0]])


def test_paths_are_drawn_in_proportion_to_their_weights():
    chain, draws = random_chain(2, forbidden=0.2), 40_000
    paths = jax.jit(markov.sample_paths, static_argnums=2)(jax.random.key(0), chain, draws)
    shares = np.bincount(np.ravel_multi_index(np.asarray(paths).T, (STATES,) * STEPS), minlength=len(PATHS))
    probs = posterior(chain)
    assert np.all(np.abs(shares - draws * probs) <= 4.5 * np.sqrt(draws * probs) + 2 * (probs > 0))


def test_associative_scans_give_the_same_answers(at_once):
    def answers(chain, length):
        return markov.viterbi(chain, length), counts(chain, length, "total")

    scanned, in_turn = at_once(answers), jax.jit(answers)
    for seed, sharpness, forbidden in itertools.product(range(4), (1, 400), (0, 0.4)):
        chain = random_chain(seed, sharpness, forbidden, varying=False)
        longer = np.concatenate([random_chain(seed + more, sharpness, forbidden)[2] for more in range(3)])
        given = chain._replace(log_emission=longer, ends=np.arange(15) == 4), 12 + seed
        for found, expected in zip(*map(jax.tree.leaves, (scanned(*given), in_turn(*given))), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-10)
