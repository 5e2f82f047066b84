"""Filtering, smoothing, decoding and drawing the states of a finite Markov chain.

The passes run on plain probabilities, rescaled at each step, while bounding what underflow may have cost.
Unless that bound is below rounding error, they are run again on logarithms.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl.sequences.linalg import pick
from ppl.sequences.loops import Length, pad_moves, per_step, shortcut, sweep


class Chain(NamedTuple):
    """The log weights of a path through K states in T steps. They need no normalising, and may be -inf."""

    log_initial: Array
    """(K,)"""
    log_transition: Array
    """(K, K), from row to column; or (T - 1, K, K), where entry t leads from step t to the next."""
    log_emission: Array
    """(T, K)"""
    ends: Array | None = None
    """(T,): where several sequences are joined end to end, whether each step is the last of its own."""


class Marginals(NamedTuple):
    """The distribution of each step's state. Every probability is zero if no path is possible."""

    probs: Array
    log_likelihood: Array
    pairs: Array | None = None


Pairs = Literal["each", "total"] | None


def filter(chain: Chain, length: Length = None) -> Marginals:
    """Each state's distribution given the weights up to its own step."""

    def finish(domain: _Domain, forward: _Forward, *_: Any) -> Marginals:
        return Marginals(domain.to_plain(forward.filtered), forward.log_likelihood)

    return _checked(finish)(_prepared(chain), length)


def smooth(chain: Chain, length: Length = None, *, pairs: Pairs = None) -> Marginals:
    """Each state's distribution given all the weights.

    `pairs` adds the joint distribution of neighbours: for `"each"` move (T - 1, K, K), or the `"total"`.
    """
    result = _checked(partial(_backward, pairs=pairs))(_prepared(chain), length)
    return result._replace(pairs=result.pairs[:-1]) if pairs == "each" else result


def log_likelihood(chain: Chain, length: Length = None) -> Array:
    """The log of the total weight of all paths. Its gradient is found by smoothing."""
    return _log_likelihood(_prepared(chain), length)


def viterbi(chain: Chain, length: Length = None) -> tuple[Array, Array]:
    """The heaviest path and its log weight."""
    chain = _prepared(chain)
    size = len(chain.log_emission)
    length = size if length is None else length
    ends = _ends(chain, length)

    def step(carry: tuple[Array, Array], inputs: tuple[Array, Array, Array]) -> tuple[Any, Array]:
        (reached, total), (log_emission, log_transition, is_end) = carry, inputs
        scores = reached + log_emission
        best = _largest(scores)
        reached = _largest(scores[:, None] + log_transition)
        return (jnp.where(is_end, chain.log_initial, reached), total + jnp.where(is_end, best, 0)), scores

    inputs = (chain.log_emission, per_step(chain.log_transition, 2), ends)
    (_, total), scores = sweep(step, (chain.log_initial, jnp.zeros(())), inputs, size, length)
    return _trace_back(chain, scores, lambda weights, _: jnp.argmax(weights), None, length), total


def sample_paths(key: Array, chain: Chain, draws: int, length: Length = None) -> Array:
    """Paths of shape (draws, T), each drawn in proportion to its weight."""
    chain = lax.stop_gradient(_prepared(chain))
    size, states = chain.log_emission.shape
    log_filtered = _checked(lambda domain, forward, *_: domain.to_log(forward.filtered))(chain, length)

    def choose(log_weights: Array, uniform: Array) -> Array:
        running = jnp.exp(log_weights - _largest(log_weights)) @ jnp.triu(jnp.ones((states, states)))
        return jnp.sum(running[:-1] <= uniform * running[-1])

    draw = partial(_trace_back, chain, log_filtered, choose, length=length)
    return jax.vmap(draw)(jax.random.uniform(key, (draws, size)))


class _Domain(NamedTuple):
    """A way to hold non-negative numbers, and its arithmetic."""

    from_log: Callable[[Array], Array]
    to_log: Callable[[Array], Array]
    to_plain: Callable[[Array], Array]
    times: Callable[[Array, Array], Array]
    over: Callable[[Array, Array], Array]
    total: Callable[[Array], Array]
    dot: Callable[[Array, Array], Array]


def _finite(log_scale: Array) -> Array:
    return jnp.where(log_scale == -jnp.inf, 0, log_scale)


def _log_sum(log_terms: Array) -> Array:
    """Over the first axis. Unlike `logsumexp`, it has a zero derivative where every term is -inf."""
    shift = lax.stop_gradient(_finite(log_terms.max(0)))
    total = jnp.exp(log_terms - shift).sum(0)
    return jnp.where(total == 0, -jnp.inf, jnp.log(jnp.where(total == 0, 1, total)) + shift)


def _largest(terms: Array) -> Array:
    """The maximum over the first axis, by halving: XLA vectorises this, and not its own reduction."""
    while len(terms) > 1:
        half = (len(terms) + 1) // 2
        terms = jnp.where(terms[:half] > terms[-half:], terms[:half], terms[-half:])
    return terms[0]


def _same(value: Array) -> Array:
    return value


def _over(top: Array, bottom: Array) -> Array:
    return top / jnp.where(bottom == 0, 1, bottom)


_PLAIN = _Domain(jnp.exp, jnp.log, _same, jnp.multiply, _over, jnp.sum, jnp.matmul)
_LOG = _Domain(
    from_log=_same,
    to_log=_same,
    to_plain=jnp.exp,
    times=jnp.add,
    over=lambda top, bottom: top - _finite(bottom),
    total=_log_sum,
    dot=lambda vector, matrix: _log_sum(vector[:, None] + matrix),
)


class _Forward(NamedTuple):
    filtered: Array
    log_likelihood: Array
    is_accurate: Array


def _prepared(chain: Chain) -> Chain:
    initial, transition, emission = (jnp.asarray(part, float) for part in chain[:3])
    return Chain(initial, pad_moves(transition, 2, len(emission)), emission, chain.ends)


def _ends(chain: Chain, length: Length) -> Array:
    size = len(chain.log_emission)
    last = jnp.arange(size) == (size if length is None else length) - 1
    return last if chain.ends is None else last | chain.ends


def _rescaled(domain: _Domain, log_weights: Array, axes: tuple[int, ...] = (-1,)) -> tuple[Array, Array]:
    """The weights divided by their largest, and its logarithm."""
    shift = lax.stop_gradient(_finite(log_weights.max(axes)))
    return domain.from_log(log_weights - jnp.expand_dims(shift, axes)), shift


def _forward(domain: _Domain, chain: Chain, length: Length) -> _Forward:
    size, states = chain.log_emission.shape
    ends = _ends(chain, length)
    initial, initial_shift = _rescaled(domain, chain.log_initial)
    transition, transition_shift = _rescaled(domain, chain.log_transition, (-2, -1))

    # Underflow takes at most `floor` from a state in a step. What is lost flows on as probability does, and
    # need not be followed if every state gets a far larger share of what is kept.
    limits = jnp.finfo(initial.dtype)
    floor, share = 2 * (states + 1) * float(limits.tiny), float(limits.tiny) ** (1 / 3)
    mixes = jnp.min(transition) >= share

    def step(carry: tuple[Any, ...], inputs: tuple[Array, ...]) -> tuple[Any, Array]:
        predicted, total, product, smallest, losses = carry
        log_emission, transition, transition_shift, is_end = inputs
        emission, shift = _rescaled(domain, log_emission)
        total += shift + jnp.where(is_end, initial_shift, transition_shift)
        joint = domain.times(predicted, emission)
        scale = domain.total(joint)
        predicted = jnp.where(is_end, initial, domain.over(domain.dot(joint, transition), scale))

        def follow(lost: Array, all_lost: Array) -> tuple[Array, Array]:
            lost = (lost * emission + floor) / scale + floor
            return jnp.where(is_end, 0, lost @ transition + floor / scale), all_lost + lost

        if domain is _PLAIN:
            losses = lax.cond(mixes, lambda *same: same, follow, *losses)
            total, product = _gather(total, product, scale)
            smallest = jnp.minimum(smallest, scale)
        else:
            total += scale
        return (predicted, total, product, smallest, losses), domain.over(joint, scale)

    first = (initial, jnp.zeros(()), jnp.ones(()), jnp.ones(()), (jnp.zeros(states),) * 2)
    inputs = (chain.log_emission, per_step(transition, 2), per_step(transition_shift, 0), ends)
    (_, total, product, smallest, (_, all_lost)), filtered = sweep(step, first, inputs, size, length)
    lost = jnp.where(mixes, size * floor / share / smallest, all_lost.sum())
    return _Forward(filtered, total + jnp.log(product), lost <= limits.eps)


def _gather(log_total: Array, product: Array, factor: Array) -> tuple[Array, Array]:
    """Multiply `exp(log_total) * product` by `factor`, taking logarithms only to keep `product` in range."""
    limit, longer = float(jnp.finfo(product.dtype).tiny) ** 0.5, product * factor
    return lax.cond(
        (longer > limit) & (longer < 1 / limit),
        lambda: (log_total, longer),
        lambda: (log_total + jnp.log(product) + jnp.log(factor), jnp.ones_like(product)),
    )


def _backward(domain: _Domain, forward: _Forward, chain: Chain, length: Length, pairs: Pairs) -> Marginals:
    """Correct each filtered distribution by the next state's smoothed one, which needs no emissions."""
    size, states = chain.log_emission.shape
    transition, _ = _rescaled(domain, chain.log_transition, (-2, -1))

    def step(carry: tuple[Array, Any], inputs: tuple[Array, ...]) -> tuple[Any, Any]:
        (following, total), (transition, transposed, filtered, is_end) = carry, inputs
        ratio = domain.over(following, domain.dot(filtered, transition))
        smoothed = jnp.where(is_end, filtered, domain.times(filtered, domain.dot(ratio, transposed)))
        pair = domain.times(domain.times(filtered[:, None], ratio), transition)
        pair = domain.to_plain(jnp.where(is_end, domain.from_log(jnp.array(-jnp.inf)), pair))
        outputs = domain.to_plain(smoothed), pair if pairs == "each" else None
        return (smoothed, total + pair if pairs == "total" else None), outputs

    inputs = (per_step(transition, 2), per_step(transition.mT, 2), forward.filtered, _ends(chain, length))
    last = (jnp.zeros(states), jnp.zeros((states, states)) if pairs == "total" else None)
    (_, total), (probs, each) = sweep(step, last, inputs, size, length, reverse=True)
    return Marginals(probs, forward.log_likelihood, total if each is None else each)


def _checked(finish: Callable[[_Domain, _Forward, Chain, Length], Any]) -> Callable[[Chain, Length], Any]:
    """Apply `finish` to the forward pass, in whichever domain is accurate."""

    def with_logs(chain: Chain, length: Length) -> Any:
        return finish(_LOG, _forward(_LOG, chain, length), chain, length)

    def quick(chain: Chain, length: Length) -> Any:
        length = len(chain.log_emission) if length is None else length
        forward = _forward(_PLAIN, chain, length)
        # A loop of at most one turn leaves a good result in place, where `cond` would copy it.
        first = (forward.is_accurate, finish(_PLAIN, forward, chain, length))
        return lax.while_loop(
            lambda state: ~state[0], lambda _: (jnp.bool(True), with_logs(chain, length)), first
        )[1]

    return shortcut(quick, with_logs)


def _trace_back(
    chain: Chain, scores: Array, choose: Callable[[Array, Any], Array], noise: Array | None, length: Length
) -> Array:
    """Choose each state, from last to first, by its score and the log weight of moving on as chosen."""

    def step(following: Array, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        score, transposed, is_end, noise = inputs
        state = choose(score + jnp.where(is_end, 0, pick(transposed, following)), noise)
        return state, state

    inputs = (scores, per_step(chain.log_transition.mT, 2), _ends(chain, length), noise)
    return sweep(step, jnp.zeros((), int), inputs, len(scores), length, reverse=True)[1]


@jax.custom_jvp
def _log_likelihood(chain: Chain, length: Length) -> Array:
    return _checked(lambda _, forward, *__: forward.log_likelihood)(chain, length)


@_log_likelihood.defjvp
def _log_likelihood_jvp(primals: tuple[Chain, Length], tangents: tuple[Chain, Any]) -> tuple[Array, Array]:
    (chain, length), (change, _) = primals, tangents
    pairs: Pairs = "total" if chain.log_transition.ndim == 2 else "each"
    probs, value, moves = _checked(partial(_backward, pairs=pairs))(chain, length)
    starts = probs[0] if chain.ends is None else probs[0] + chain.ends[:-1].astype(probs.dtype) @ probs[1:]
    # A weight of zero has no effect, though its logarithm's derivative may be infinite.
    terms = zip((starts, moves, probs), chain[:3], change[:3], strict=True)
    return value, jnp.stack(
        [jnp.sum(slope * jnp.where(at == -jnp.inf, 0, by)) for slope, at, by in terms]
    ).sum()
