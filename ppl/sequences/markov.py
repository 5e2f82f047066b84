"""Filtering, smoothing, decoding and drawing the states of a finite Markov chain.

A `hasty` call compiles half as much, but may give a log likelihood of NaN, and must then be made without.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl.sequences import parallel
from ppl.sequences.forward_backward import Chain, Domain, Forward, Pairs, checked, counts, largest, last_steps
from ppl.sequences.linalg import pick
from ppl.sequences.loops import Length, pad_moves, per_step, shortcut, sweep

__all__ = ["Chain", "Marginals", "filter", "log_likelihood", "sample_paths", "smooth", "viterbi"]

# With few states it pays to note the best way into each, and with many to find it only along the best path.
_MOST_POINTED_STATES = 8


class Marginals(NamedTuple):
    """The distribution of each step's state. Every probability is zero if no path is possible."""

    probs: Array
    log_likelihood: Array
    pairs: Array | None = None


def filter(chain: Chain, length: Length = None, *, hasty: bool = False) -> Marginals:
    """Each state's distribution given the weights up to its own step."""

    def finish(domain: Domain, forward: Forward, *_: Any) -> Marginals:
        return Marginals(domain.to_plain(forward.filtered), forward.log_likelihood)

    return checked(finish, hasty=hasty)(_prepared(chain), length)


def smooth(chain: Chain, length: Length = None, *, pairs: Pairs = None, hasty: bool = False) -> Marginals:
    """Each state's distribution given all the weights.

    `pairs` adds the joint distribution of neighbours: for `"each"` move (T - 1, K, K), or the `"total"`,
    for which the transition must be constant.
    """
    _, moves, probs, total = counts(_prepared(chain), length, pairs, hasty)
    if moves is not None:
        moves = jnp.where(chain.log_transition == -jnp.inf, 0, moves[:-1] if pairs == "each" else moves)
    return Marginals(probs, total, moves)


def log_likelihood(
    chain: Chain, length: Length = None, *, from_zero: bool = False, hasty: bool = False
) -> Array:
    """The log of the total weight of all paths. Its gradient is found by smoothing.

    A log weight of -inf has no effect on derivatives. With `from_zero`, the change in such a start or move
    is instead taken to be the change in the weight itself.
    """
    return _log_likelihood(_prepared(chain), length, from_zero, hasty)


def viterbi(chain: Chain, length: Length = None) -> tuple[Array, Array]:
    """The heaviest path and its log weight."""

    def quick(chain: Chain, length: Length) -> tuple[Array, Array]:
        if parallel.pays(*chain.log_emission.shape):
            return _viterbi_at_once(chain, length)
        return _viterbi(chain, len(chain.log_emission) if length is None else length)

    return shortcut(quick, _viterbi)(_prepared(chain), length)


def sample_paths(key: Array, chain: Chain, draws: int, length: Length = None) -> Array:
    """Paths of shape (draws, T), each drawn in proportion to its weight."""
    chain = lax.stop_gradient(_prepared(chain))
    size, states = chain.log_emission.shape
    log_filtered = checked(lambda domain, forward, *_: domain.to_log(forward.filtered))(chain, length)

    def choose(log_weights: Array, uniform: Array) -> Array:
        running = jnp.exp(log_weights - largest(log_weights)) @ jnp.triu(jnp.ones((states, states)))
        return jnp.sum(running[:-1] <= uniform * running[-1])

    draw = partial(_trace_back, chain, log_filtered, choose, length=length)
    return jax.vmap(draw)(jax.random.uniform(key, (draws, size)))


def _prepared(chain: Chain) -> Chain:
    initial, transition, emission = (jnp.asarray(part, float) for part in chain[:3])
    return Chain(initial, pad_moves(transition, 2, len(emission)), emission, chain.ends)


def _viterbi(chain: Chain, length: Length) -> tuple[Array, Array]:
    size = len(chain.log_emission)
    has_pointers = len(chain.log_initial) <= _MOST_POINTED_STATES

    def step(carry: tuple[Array, Array], inputs: tuple[Array, Array, Array]) -> tuple[Any, Array]:
        (reached, total), (log_emission, log_transition, is_end) = carry, inputs
        scores = reached + log_emission

        def move() -> tuple[Any, Array]:
            terms = scores[:, None] + log_transition
            best, record = _first_largest(terms) if has_pointers else (largest(terms), scores)
            return (best, total), record

        def restart() -> tuple[Any, Array]:
            best, record = _first_largest(scores) if has_pointers else (largest(scores), scores)
            return (chain.log_initial, total + best), jnp.broadcast_to(record, scores.shape)

        carry, record = lax.cond(is_end, restart, move)
        return carry, record.astype(jnp.int8) if has_pointers else record

    def follow(following: Array, pointers: Array) -> tuple[Array, Array]:
        state = pick(pointers, following).astype(int)
        return state, state

    inputs = (chain.log_emission, per_step(chain.log_transition, 2), last_steps(chain, length))
    (_, total), records = sweep(step, (chain.log_initial, jnp.zeros(())), inputs, size, length)
    if has_pointers:
        return sweep(follow, jnp.zeros((), int), records, size, length, reverse=True)[1], total
    return _trace_back(chain, records, lambda weights, _: jnp.argmax(weights), None, length), total


def _viterbi_at_once(chain: Chain, length: Length) -> tuple[Array, Array]:
    """Scan forwards for the best way into each state, then compose those pointers backwards."""
    initial, transition, emission, _ = chain
    times, is_end = jnp.arange(len(emission)), last_steps(chain, length)
    scores = parallel.messages(
        initial, jnp.where(is_end[:, None, None], initial, transition), emission, largest
    )
    moves = jnp.where(is_end[:, None, None], 0, transition)
    pointers = jnp.argmax(scores[:, :, None] + moves, 1)
    path = parallel.prefixes(lambda later, earlier: earlier[later], pointers[::-1])[::-1, 0]
    is_start, is_real = jnp.roll(is_end, 1) | (times == 0), times < (len(times) if length is None else length)
    terms = (
        emission[times, path] + moves[times, path, jnp.roll(path, -1)] + jnp.where(is_start, initial[path], 0)
    )
    return path * is_real, terms.sum(where=is_real)


def _first_largest(terms: Array) -> tuple[Array, Array]:
    """`max` and `argmax` over a short first axis, as floats, in the form that XLA runs fastest."""
    best, place = terms[0], jnp.zeros_like(terms[0])
    for index in range(1, len(terms)):
        is_better = terms[index] > best
        best, place = jnp.where(is_better, terms[index], best), jnp.where(is_better, index, place)
    return best, place


def _trace_back(
    chain: Chain, scores: Array, choose: Callable[[Array, Any], Array], noise: Array | None, length: Length
) -> Array:
    """Choose each state, from last to first, by its score and the log weight of moving on as chosen."""

    def step(following: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        score, transposed, is_end, noise = inputs
        state = choose(score + jnp.where(is_end, 0, pick(transposed, following)), noise)
        return state, state

    inputs = (scores, per_step(chain.log_transition.mT, 2), last_steps(chain, length), noise)
    return sweep(step, jnp.zeros((), int), inputs, len(scores), length, reverse=True)[1]


@partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _log_likelihood(chain: Chain, length: Length, from_zero: bool, hasty: bool) -> Array:
    return checked(lambda _, forward, *__: forward.log_likelihood, kept=0, hasty=hasty)(chain, length)


@_log_likelihood.defjvp
def _log_likelihood_jvp(
    from_zero: bool, hasty: bool, primals: tuple[Chain, Length], tangents: tuple[Chain, Any]
) -> tuple[Array, Array]:
    (chain, length), (change, _) = primals, tangents
    found = counts(chain, length, "total" if chain.log_transition.ndim == 2 else "each", hasty)

    def effect(slope: Any, at: Array, by: Array, axes: tuple[int, ...] = ()) -> Array:
        at_zero = by * jnp.exp(-at.max(axes, keepdims=True)) if from_zero and axes else 0
        return jnp.sum(slope * jnp.where(at == -jnp.inf, at_zero, by))

    return found.log_likelihood, (
        effect(found.starts, chain.log_initial, change.log_initial, (-1,))
        + effect(found.moves, chain.log_transition, change.log_transition, (-2, -1))
        + effect(found.states, chain.log_emission, change.log_emission)
    )
