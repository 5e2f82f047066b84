"""Markov chains whose states are seen."""

from collections.abc import Hashable, Iterable
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.core.errors import ModelError
from ppl.distributions import constraints
from ppl.distributions.arrays import Numeric, Shape, as_array, as_float, as_shape, is_concrete, namespace
from ppl.distributions.discrete.finite import state_names
from ppl.distributions.sequential.base import Sequential, observations
from ppl.distributions.sequential.calling import call, draw_over_batch, over_batch
from ppl.distributions.special import log_indicator, safe_log
from ppl.sequences import markov
from ppl.sequences.loops import Length


class FiniteChain(Sequential):
    """A sequence driven by a chain on the states 0, ..., K - 1."""

    arg_constraints: ClassVar = {
        "initial": constraints.simplex,
        "transition": constraints.independent(constraints.simplex, 1),
    }
    initial: Numeric
    transition: Numeric

    def __init__(self, initial: Numeric, transition: Numeric, num_steps: int | None) -> None:
        initial = as_array(initial, f"{self._name}'s initial")
        transition = as_array(transition, f"{self._name}'s transition")
        if not initial.ndim or transition.shape[-2:] != initial.shape[-1:] * 2:
            raise ModelError(
                f"{self._name}'s initial has shape {initial.shape} and its transition {transition.shape}. "
                "For K states they must end in (K,) and (K, K)."
            )
        super().__init__(num_steps, initial=initial, transition=transition)

    @property
    def num_states(self) -> int:
        return self.initial.shape[-1]

    @property
    def batch_shape(self) -> Shape:
        return self._broadcast(**self._batch_shapes())

    @property
    def stationary(self) -> Numeric:
        """The distribution of the state that `transition` leaves unchanged."""
        xp, identity = namespace(self.transition), np.eye(self.num_states)
        moves = xp.asarray(self.transition) * (1 - identity)
        if xp is np and not _has_one_closed_class(moves):
            raise ModelError(
                f"{self._name}'s transition has several sets of states that are never left, "
                "and so has no single stationary distribution."
            )
        # Summing the moves out of a state, unlike subtracting from one, keeps tiny probabilities exact.
        balance = (moves - identity * moves.sum(-1, keepdims=True)).mT
        system = xp.where(identity[-1, :, None] == 1, 1, balance)
        return xp.maximum(xp.linalg.solve(system, identity[-1]), 0)

    def _batch_shapes(self) -> dict[str, Shape]:
        return {
            "initial": self.initial.shape[:-1],
            "transition": self.transition.shape[:-2],
            "copies": self.copies,
        }

    def _tables(self, log_emission: Array) -> tuple[tuple[Array, int], ...]:
        """The parts of a `markov.Chain`, as `over_batch` takes them."""
        return (
            (safe_log(as_float(self.initial)), 1),
            (safe_log(as_float(self.transition)), 2),
            (log_emission, 2),
        )

    def _paths(
        self, key: Array, sample_shape: Shape, batch: Shape, log_emission: Array, length: Length
    ) -> Array:
        def draw(key: Array, count: int, *tables: Array) -> Array:
            return markov.sample_paths(key, markov.Chain(*tables), count, length)

        return draw_over_batch(draw, key, sample_shape, batch, *self._tables(log_emission))

    def _prior_paths(self, key: Array, sample_shape: Shape) -> Array:
        unseen = jnp.zeros((self.event_shape[0], self.num_states))
        return self._paths(key, sample_shape, self.batch_shape, unseen, None)

    def _total(self, log_emission: Array, length: Length, hasty: bool = False) -> Array:
        batch = np.broadcast_shapes(self.batch_shape, log_emission.shape[:-2])

        def total(*tables: Array) -> Array:  # at zero, `safe_log` passes on the change in a probability
            return markov.log_likelihood(markov.Chain(*tables), length, from_zero=True, hasty=hasty)

        return over_batch(total, batch, *self._tables(log_emission))

    def _mixture_moments(self, means: Array, variances: Array | None) -> Array:
        """Each step's mean or, given `variances` too, its variance. They are (..., K, *step_shape)."""
        axes, transition = len(self.step_shape), as_float(self.transition)

        def step(probs: Array, _: None) -> tuple[Array, Array]:
            weights = probs.reshape(probs.shape + (1,) * axes)

            def average(values: Array) -> Array:  # a state that cannot be reached may lack moments
                return (weights * jnp.where((weights > 0) | jnp.isfinite(values), values, 0)).sum(-1 - axes)

            moment = average(means)
            if variances is not None:
                spread = average(variances + (means - jnp.expand_dims(moment, -1 - axes)) ** 2)
                moment = jnp.where(jnp.isinf(moment), jnp.inf, spread)
            return (probs[..., None] * transition).sum(-2), moment

        initial = jnp.broadcast_to(as_float(self.initial), (*self.batch_shape, self.num_states))
        return jnp.moveaxis(lax.scan(step, initial, length=self.event_shape[0])[1], 0, -1 - axes)


class MarkovChain(FiniteChain):
    """States that start from `initial` and move from row to column of `transition`. `states` names them."""

    step_shape = ()

    def __init__(
        self,
        initial: Numeric,
        transition: Numeric,
        *,
        num_steps: int | None = None,
        states: Iterable[Hashable] | None = None,
    ) -> None:
        super().__init__(initial, transition, num_steps)
        self._states = None if states is None else state_names(self._name, states, self.num_states)

    @property
    def states(self) -> tuple[Hashable, ...] | None:
        return self._states

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.integer_interval(0, self.num_states - 1), 1)

    def log_prob(self, value: Numeric) -> Array:
        """A state that is NaN is summed out."""
        path = observations(value, self.states)
        has_gaps = path.dtype.kind == "f" and (not is_concrete(path) or np.isnan(path).any())
        return self._run(_with_gaps if has_gaps else _without_gaps, path)[0]

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        return jnp.asarray(call(FiniteChain._prior_paths, self, key, sample_shape=as_shape(sample_shape)))

    def _moment(self, spread: bool) -> Array:
        return self._mixture_moments(jnp.arange(float(self.num_states)), jnp.zeros(()) if spread else None)

    def _impute(self, key: Array, y: Array) -> Array:
        return self._paths(key, (), self.batch_shape, _log_agreement(self, y), None)


def _log_agreement(chain: MarkovChain, path: Array) -> Array:
    path = path[..., None]
    return log_indicator(jnp.isnan(path) | (path == jnp.arange(chain.num_states)))


def _with_gaps(chain: MarkovChain, path: Array, length: Length) -> Array:
    return chain._total(_log_agreement(chain, path), length)


def _without_gaps(chain: MarkovChain, path: Array, length: Length) -> Array:
    def total(log_initial: Array, log_transition: Array, path: Array) -> Array:
        state = jnp.clip(path.astype(int), 0, chain.num_states - 1)
        terms = jnp.concatenate([log_initial[state[:1]], log_transition[state[:-1], state[1:]]])
        is_real = None if length is None else jnp.arange(len(path)) < length
        return jnp.sum(terms + log_indicator(state == path), where=is_real)

    batch = np.broadcast_shapes(chain.batch_shape, path.shape[:-1])
    return over_batch(total, batch, *chain._tables(path)[:2], (path, 1))


def _has_one_closed_class(moves: np.ndarray) -> bool:
    """Whether some state can be reached from all."""
    reaches = np.sign(moves + np.eye(moves.shape[-1]))
    for _ in range(moves.shape[-1].bit_length()):
        reaches = np.sign(reaches @ reaches)
    return bool(reaches.all(-2).any(-1).all())
