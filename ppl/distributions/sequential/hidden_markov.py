"""Markov chains seen through noise."""

import math
from collections.abc import Callable, Collection, Hashable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.errors import DataError, ImpossibleEvidence, ModelError
from ppl.core.names import require_known
from ppl.core.records import Mode
from ppl.distributions import constraints
from ppl.distributions.arrays import (
    Numeric,
    Shape,
    as_float,
    as_shape,
    brief,
    is_builtin,
    last_axes,
    namespace,
)
from ppl.distributions.base import Distribution
from ppl.distributions.multivariate.normal import MultivariateNormal
from ppl.distributions.sequential import em
from ppl.distributions.sequential.base import observations
from ppl.distributions.sequential.baum_welch import baum_welch
from ppl.distributions.sequential.blocks import Steps, has_gaps
from ppl.distributions.sequential.calling import all_finite, call, crop, over_batch, padded_size
from ppl.distributions.sequential.emissions import log_table
from ppl.distributions.sequential.formulas import formulas
from ppl.distributions.sequential.gaps import filled_normal
from ppl.distributions.sequential.markov_chain import FiniteChain
from ppl.distributions.wrappers.reshaped import unwrapped
from ppl.sequences import markov
from ppl.sequences.loops import Length


class StateProbs(NamedTuple):
    """The distribution of the hidden state, (time, state), and the log likelihood of the sequence."""

    probs: Numeric
    log_likelihood: Numeric


class HiddenMarkov(FiniteChain):
    """The values emitted by a hidden Markov chain. `emission` has a last batch axis over its states.

    `initial` is the distribution of the state at the first step. A step that is NaN is unseen.
    """

    parts = ("emission",)

    def __init__(
        self, initial: Numeric, transition: Numeric, emission: Distribution, *, num_steps: int | None = None
    ) -> None:
        if not isinstance(emission, Distribution):
            raise ModelError(
                "HiddenMarkov's emission must be a distribution with one batch entry for each state, "
                f"such as `Categorical(table)`, not {type(emission).__name__}."
            )
        self.emission = emission
        super().__init__(initial, transition, num_steps)
        if not is_builtin(emission):
            self._formulas = formulas(emission)

    @property
    def step_shape(self) -> Shape:
        return self.emission.event_shape

    @property
    def states(self) -> tuple[Hashable, ...] | None:
        """The names of the emitted values, if they have any."""
        return self.emission.states

    @property
    def support(self) -> constraints.Constraint:
        support = self.emission.support
        if support.bounds is not None and any(np.ndim(end) for end in support.bounds):  # it varies by state
            xp, (low, high) = namespace(support), support.bounds
            span = constraints.Integers if support.is_discrete else constraints.Interval
            support = constraints.independent(span(xp.min(low), xp.max(high)), support.event_dim)
        return constraints.independent(support, 1)

    def log_prob(self, value: Numeric) -> Array:
        self._refresh()
        y = observations(value, self.states)
        if plan := self._plan(_log_prob, y, hasty=True, may_have_gaps=_may_have_gaps(y)):
            (total,) = plan(y)
            if all_finite(total):
                return total
        total, _ = self._run(_log_prob, y, hasty=False)
        if plan and np.isnan(total).any():
            self._require_whole_steps(y)
        return total

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        self._refresh()
        return jnp.asarray(call(_sample, self, key, sample_shape=as_shape(sample_shape)))

    def filter(self, y: Any) -> StateProbs:
        """The distribution of each step's state, given the values up to that step."""
        return StateProbs(*self._checked_run(_filter, y))

    def smooth(self, y: Any) -> StateProbs:
        """The distribution of each step's state, given all the values."""
        return StateProbs(*self._checked_run(_smooth, y))

    def viterbi(self, y: Any) -> Mode:
        """The likeliest path of states, and the log probability of that path together with `y`."""
        return Mode(*self._checked_run(_viterbi, y))

    def sample_states(self, key: Array, y: Any, sample_shape: Shape = ()) -> Numeric:
        """Paths of states drawn from their posterior, of shape (*sample_shape, time)."""
        self._refresh()
        y = self._values(y)
        (paths, total), steps = self._run(_sample_states, y, key, sample_shape=as_shape(sample_shape))
        self._require_possible(y, total)
        return crop(paths, -1, steps)

    def fit(
        self,
        y: Any,
        *,
        fixed: str | Collection[str] = (),
        min_variance: float | None = None,
        max_iterations: int = em.MAX_ITERATIONS,
        tolerance: float | None = em.TOLERANCE,
    ) -> "HiddenMarkov":
        """Baum-Welch from these parameters, on a sequence or a list of them. The result has a `report`.

        `fixed` names any of `initial`, `transition` and `emission` to hold. The fit stops once the log
        likelihood gains less than `tolerance` a step; with None it runs exactly `max_iterations`.
        """
        fixed = [fixed] if isinstance(fixed, str) else fixed
        require_known(fixed, ("initial", "transition", "emission"), "parameter to fix")
        self._refresh()
        sequences = self._sequences(y, self._values)
        return baum_welch(self, sequences, fixed, min_variance, max_iterations, tolerance)

    def _moment(self, spread: bool) -> Array:
        return self._mixture_moments(self.emission.mean, self.emission.variance if spread else None)

    def _impute(self, key: Array, y: Array) -> Array:
        path_key, key = jax.random.split(key)
        paths, family = _sample_states(self, y, None, path_key, ())[0], unwrapped(self.emission)
        if type(family) is not MultivariateNormal:
            return jnp.where(jnp.isnan(y), _emitted(self, key, paths), y)
        shape = (*self.batch_shape, self.num_states, *self.step_shape)
        mean, root = jnp.broadcast_to(family.loc, shape), as_float(family.scale_tril)
        root = jnp.broadcast_to(root, (*shape, shape[-1]))
        chosen = (_of_states(part, paths, len(self.batch_shape)) for part in (mean, root))
        return filled_normal(y, *chosen, jax.random.normal(key, y.shape))

    def _refresh(self) -> None:
        """A user's own emission may read a global, and code compiled before that changed is then wrong."""
        if "_formulas" in vars(self):
            self._formulas = formulas(self.emission)

    def _batch_shapes(self) -> dict[str, Shape]:
        shape = self.emission.batch_shape
        if shape[-1:] != (self.num_states,):
            raise ModelError(
                f"HiddenMarkov's emission has batch shape {shape}, which must end in the number of states, "
                f"{self.num_states}. For a vector at each step, use `.to_event(1)`."
            )
        return super()._batch_shapes() | {"emission": shape[:-1]}

    def _padded_size(self, steps: int) -> int:
        """Emissions are scored and fitted over the padding too."""
        return padded_size(steps, math.prod(self._current_plans().step_shape))

    def _values(self, y: Any) -> Numeric:
        return observations(y, self.states, by_name=True)

    def _checked_run(self, kernel: Callable[..., Any], values: Any) -> tuple[Numeric, Numeric]:
        """A kernel's result for each step, and its log likelihood. Few sequences need logarithms."""
        self._refresh()
        y = self._values(values)
        if plan := self._plan(kernel, y, hasty=True, may_have_gaps=_may_have_gaps(y)):
            per_step, total = plan(y)
            if all_finite(total):
                return crop(per_step, total.ndim, plan.steps), total
        (per_step, total), steps = self._run(kernel, y, hasty=False)
        self._require_possible(y, total)
        return crop(per_step, total.ndim, steps), total

    def _require_whole_steps(self, y: Numeric) -> None:
        family = unwrapped(self.emission)
        gaps, axes = np.isnan(y), last_axes(len(family.event_shape))
        partly = np.argwhere(gaps.any(axes) & ~gaps.all(axes))
        if len(partly) and type(family) is not MultivariateNormal:
            raise DataError(
                f"y{partly[0].tolist()} is partly missing, which {type(family).__name__} "
                "emissions do not allow. Make the whole step NaN, or use independent or normal emissions."
            )

    def _require_possible(self, y: Numeric, total: Numeric) -> None:
        if isinstance(total, jax.Array) or all_finite(total):
            return
        self._require_whole_steps(y)
        (probs, _), steps = self._run(_filter, y, hasty=False)
        place = np.argwhere(~(crop(probs, -2, steps).sum(-1) > 0))[0]
        value = np.broadcast_to(y, (*total.shape, steps, *self.step_shape))[tuple(place)]
        where = f"y{place.tolist()} is {brief(value)}"
        if not self.support.check(np.asarray(value)[None]) and not np.isnan(value).any():
            raise DataError(f"{where}, but the emission gives {self.emission.support}.")
        raise ImpossibleEvidence(f"{where}, which no state that can be reached by then emits.")


def _may_have_gaps(y: Numeric) -> bool:
    """One sequence of scalars is not worth a look, since its gaps cost next to nothing."""
    return y.ndim < 2 or type(y) is not np.ndarray or has_gaps(y)


def _log_prob(
    model: HiddenMarkov, y: Array, length: Length, hasty: bool, may_have_gaps: bool = True
) -> Array:
    return model._total(log_table(model.emission, y, length, may_have_gaps), length, hasty)


def _filter(model: HiddenMarkov, y: Array, length: Length, hasty: bool, may_have_gaps: bool = True) -> Any:
    return _each(partial(markov.filter, hasty=hasty), model, Steps(y, length, may_have_gaps))


def _smooth(model: HiddenMarkov, y: Array, length: Length, hasty: bool, may_have_gaps: bool = True) -> Any:
    return _each(partial(markov.smooth, hasty=hasty), model, Steps(y, length, may_have_gaps))


def _viterbi(model: HiddenMarkov, y: Array, length: Length, may_have_gaps: bool = True, **_: bool) -> Any:
    return _each(markov.viterbi, model, Steps(y, length, may_have_gaps))


def _each(method: Callable[..., Any], model: HiddenMarkov, steps: Steps) -> Any:
    table = log_table(model.emission, *steps)
    batch = np.broadcast_shapes(model.batch_shape, table.shape[:-2])
    return over_batch(lambda *own: method(markov.Chain(*own), steps.length)[:2], batch, *model._tables(table))


def _sample_states(
    model: HiddenMarkov, y: Array, length: Length, key: Array, sample_shape: Shape
) -> tuple[Array, Array]:
    table = log_table(model.emission, y, length)
    total = model._total(table, length)
    return model._paths(key, sample_shape, total.shape, table, length), total


def _sample(model: HiddenMarkov, key: Array, sample_shape: Shape) -> Array:
    path_key, emission_key = jax.random.split(key)
    return _emitted(model, emission_key, model._prior_paths(path_key, sample_shape))


def _emitted(model: HiddenMarkov, key: Array, paths: Array) -> Array:
    emission = model.emission.expand((*model.batch_shape, model.num_states))
    every = emission.sample(key, (model.event_shape[0], *paths.shape[: -1 - len(model.batch_shape)]))
    by_step = jnp.moveaxis(every, 0, paths.ndim - 1)
    return _of_states(by_step, paths[..., None], paths.ndim).squeeze(paths.ndim)


def _of_states(array: Array, states: Array, axis: int) -> Array:
    """The entries of these states along `axis`, where `states` has the array's axes up to that one."""
    return jnp.take_along_axis(array, jnp.expand_dims(states, range(states.ndim, array.ndim)), axis)
