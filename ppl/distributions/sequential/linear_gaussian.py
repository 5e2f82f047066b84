"""Linear-Gaussian state-space models."""

import copy
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.errors import DataError, ImpossibleEvidence, ModelError
from ppl.core.names import require_known
from ppl.distributions import constraints
from ppl.distributions.arrays import Numeric, Shape, as_shape, is_concrete
from ppl.distributions.sequential import em, state_space
from ppl.distributions.sequential.base import Sequential, observations
from ppl.distributions.sequential.calling import (
    all_finite,
    call,
    call_now,
    crop,
    pad,
    padded_size,
    stacked_by_size,
)
from ppl.distributions.sequential.linear_arguments import CONSTRAINTS, shaped
from ppl.distributions.sequential.packing import Results
from ppl.sequences import kalman, parallel
from ppl.sequences.kalman_forward import STEP_NDIM, StateSpace
from ppl.sequences.loops import Runs

_FIRST_CAPACITY = 128
_CAPACITY_GROWTH = 8
_MOST_DIFFUSE = 4000  # the total variance at the start, over the largest that a step adds


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StateMoments:
    """The normal distribution of each step's state, and the log likelihood of the sequence."""

    mean: Numeric
    log_likelihood: Numeric
    distinct_covs: Runs = field(repr=False)

    @cached_property
    def cov(self) -> Numeric:
        """(time, state, state). It is written out on first use, since most steps repeat one matrix."""
        table, rows = self.distinct_covs
        if rows is None:
            return table
        if abs(rows[-1] - rows[0]) == len(rows) - 1:  # none repeats
            return table[: len(rows)][:: -1 if rows[0] else 1]
        cov = table.take(rows, axis=0)
        cov.flags.writeable = False  # as views of the table are
        return cov


class LinearGaussian(Sequential):
    """The outputs y, of shape (time, outputs), of a hidden Gaussian state x. Any entry of y may be NaN.

        x[0] ~ N(initial_mean, initial_cov)
        x[t + 1] ~ N(transition @ x[t] + transition_offset, transition_cov)
        y[t] ~ N(emission @ x[t] + emission_offset, emission_cov)

    A leading axis on a matrix or offset is time, and any axes before that are a batch. Entry t of a
    transition leads from step t to the next, so the last may be left out. Covariances may be singular.
    """

    arg_constraints: ClassVar = CONSTRAINTS
    initial_mean: Numeric
    initial_cov: Numeric
    transition: Numeric
    transition_cov: Numeric
    transition_offset: Numeric
    emission: Numeric
    emission_cov: Numeric
    emission_offset: Numeric

    def __init__(
        self,
        initial_mean: Numeric,
        initial_cov: Numeric,
        transition: Numeric,
        transition_cov: Numeric,
        emission: Numeric,
        emission_cov: Numeric,
        *,
        transition_offset: Numeric = None,
        emission_offset: Numeric = None,
        num_steps: int | None = None,
    ) -> None:
        self.transition_offset = self.emission_offset = None
        self.has_output_axis = True
        given = (initial_mean, initial_cov, transition, transition_cov, transition_offset)
        super().__init__(num_steps, **shaped(StateSpace(*given, emission, emission_cov, emission_offset)))

    @property
    def step_shape(self) -> Shape:
        return self.emission.shape[-2:-1] if self.has_output_axis else ()

    @property
    def batch_shape(self) -> Shape:
        shapes = {
            name: value.shape[: -state_space.member_ndim(name, value)]
            for name, value in self._stacked().items()
        }
        return self._broadcast(**shapes, copies=self.copies) if shapes else self.copies

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.real, 1 + self.has_output_axis)

    def for_value(self, shape: Shape) -> Self:
        return Sequential.for_value(self._for_axes(shape), shape)

    def log_prob(self, value: Numeric) -> Array:
        y = observations(value)
        return self._for_axes(y.shape)._run(state_space.log_prob, y)[0]

    def sample(self, key: Array, sample_shape: Shape = ()) -> Array:
        self._split(self.event_shape)
        return jnp.asarray(call(state_space.sample, self, key, sample_shape=as_shape(sample_shape)))

    def filter(self, y: Any) -> StateMoments:
        """The distribution of each step's state, given the values up to that step."""
        return self._moments(observations(y), kalman.filter, kalman.filter_runs)

    def smooth(self, y: Any) -> StateMoments:
        """The distribution of each step's state, given all the values."""
        return self._moments(observations(y), kalman.smooth, kalman.smooth_runs)

    def sample_states(self, key: Array, y: Any, sample_shape: Shape = ()) -> Numeric:
        """Paths of the state drawn from their posterior, of shape (*sample_shape, time, state)."""
        y = observations(y)
        model = self._for_axes(y.shape)
        _require_possible(y, self.log_prob(y))
        paths, steps = model._run(state_space.sample_states, y, key, sample_shape=as_shape(sample_shape))
        return crop(paths, -2, steps)

    def fit(
        self,
        y: Any,
        *,
        fixed: str | Collection[str] = (),
        max_iterations: int = em.MAX_ITERATIONS,
        tolerance: float | None = em.TOLERANCE,
    ) -> Self:
        """EM from these parameters, on a sequence or a list of them. The result has a `report`.

        It holds the arguments named in `fixed`, those that vary with time and offsets that were not given.
        It holds `initial_cov` too unless there are more sequences than states, as its estimate would be
        singular. `tolerance` is as in `HiddenMarkov.fit`.
        """
        sequences = self._sequences(y)
        free = self._free([fixed] if isinstance(fixed, str) else fixed, len(sequences))
        start = jax.tree.map(np.asarray, self._for_axes(sequences[0].shape))
        groups = stacked_by_size(sequences)
        model, capacity = start._padded(padded_size(len(sequences[0]))), max(map(self._capacity, sequences))

        def run(parts: dict[str, Numeric], limits: np.ndarray, hasty: bool) -> Results:
            nonlocal capacity
            while True:
                burst = call_now(
                    state_space.em_burst, model, parts, limits, groups, capacity=capacity, hasty=hasty
                )
                if (used := burst.tree().found[1].max()) <= capacity:
                    return burst
                capacity = _room_for(used)

        def explain() -> list[StateMoments]:
            return [self.filter(sequence) for sequence in sequences]

        parts, steps = {name: getattr(start, name) for name in free}, sum(map(len, sequences))
        work = steps * self.initial_cov.size
        (parts, _), start._report = em.iterate(
            run, explain, parts, steps, work, max_iterations, tolerance, self._may_hasten()
        )
        vars(start).update(jax.tree.map(np.array, parts))
        return start

    def _moment(self, spread: bool) -> Array:
        self._split(self.event_shape)
        return state_space.moment(self, spread)

    def _impute(self, key: Array, y: Array) -> Array:
        return state_space.impute(self, key, y)

    def _free(self, fixed: Collection[str], sequences: int) -> set[str]:
        require_known(fixed, STEP_NDIM, "parameter to fix")
        free = {name for name, value, _ in self.arguments() if value.ndim == STEP_NDIM[name]} - set(fixed)
        for name in free:
            noise = name.removesuffix("_offset") + "_cov"
            if noise in STEP_NDIM and getattr(self, noise).ndim > 2:
                raise ModelError(
                    f"EM cannot fit {name} while {noise} varies with time. "
                    "Name it in `fixed=`, or use `ppl.fit` on a model."
                )
        return free if sequences > len(self.initial_mean) else free - {"initial_cov"}

    def _sequences(self, y: Any, convert: Callable[[Any], Numeric] = observations) -> list[np.ndarray]:
        def with_output_axis(given: Any) -> Numeric:
            values = convert(given)
            return values if self._for_axes(values.shape).has_output_axis else values[..., None]

        if self.emission.shape[-2] == 1 and isinstance(y, list | tuple) and np.size(y[:1]) > 1:
            y = [with_output_axis(sequence) for sequence in y]
        return Sequential._sequences(self._for_axes((1, self.emission.shape[-2])), y, with_output_axis)

    def _for_axes(self, shape: Shape) -> Self:
        """A single output needs no axis of its own."""
        has_axis = self.emission.shape[-2] > 1 or (len(shape) > 1 and shape[-1] == 1)
        if has_axis == self.has_output_axis or (self.num_steps == 1 and not self.has_output_axis):
            return self
        notes = self._current_plans().notes
        if "twin" not in notes:  # it is kept for the sake of its plans
            twin = copy.copy(self)
            twin.has_output_axis, notes["twin"] = has_axis, twin
        return cast(Self, notes["twin"])

    def _stacked(self) -> dict[str, Numeric]:
        """The arguments that have leading axes."""
        own = vars(self)
        return {name: own[name] for name, ndim in STEP_NDIM.items() if getattr(own[name], "ndim", 0) > ndim}

    def _varying(self) -> dict[str, int]:
        """The time axis of each argument that has more than one entry along it."""
        axes = {name: value.ndim - STEP_NDIM[name] - 1 for name, value in self._stacked().items()}
        timed = {name: axis for name, axis in axes.items() if not name.startswith("initial")}
        return {name: axis for name, axis in timed.items() if getattr(self, name).shape[axis] != 1}

    def _split(self, shape: Shape) -> tuple[Shape, int]:
        batch, steps = super()._split(shape)
        for name, axis in self._varying().items():
            found, is_move = getattr(self, name).shape[axis], name.startswith("transition")
            if found not in (steps, steps - is_move):
                wanted = f"{steps - 1} or {steps}" if is_move else steps
                raise DataError(
                    f"LinearGaussian's {name} has {found} entries in time, but {steps} steps need {wanted}."
                )
        return batch, steps

    def _padded(self, size: int) -> Self:
        if not (varying := self._varying()):
            return super()._padded(size)
        other = copy.copy(super()._padded(size))
        vars(other).update({name: pad(getattr(self, name), axis, size) for name, axis in varying.items()})
        return other

    def _moments(self, y: Numeric, dense: Callable[..., Any], compact: Callable[..., Any]) -> StateMoments:
        """One known sequence takes the `compact` kernel, in haste if that succeeds."""
        model = self._for_axes(y.shape)
        plans = model._current_plans()
        if (
            y.ndim > 1 + model.has_output_axis
            or plans.batch_shape
            or not (plans.is_concrete and is_concrete(y))
        ):
            (mean, cov, total), steps = model._run(state_space.dense_moments, y, method=dense)
            runs = Runs(crop(cov, -3, steps), None)
        else:
            for hasty in (True, False) if model._may_hasten() else (False,):
                mean, (table, rows), total = model._run_within(
                    state_space.compact_moments, y, method=compact, hasty=hasty
                )
                if not math.isnan(total):
                    break
            runs, steps = Runs(table, rows[: len(y)]), len(y)
        _require_possible(y, total)
        return StateMoments(crop(mean, -2, steps), total, runs)

    def _may_hasten(self) -> bool:
        """Whether haste is likely to keep the digits: outputs have noise, and the start is not diffuse."""
        start, noise = np.asarray(self.initial_cov), np.asarray(self.transition_cov)
        return bool(start.trace() <= _MOST_DIFFUSE * noise.max(initial=0) and np.any(self.emission_cov))

    def _run_within(self, kernel: Callable[..., Any], y: Numeric, **static: Any) -> Any:
        """Run a kernel that keeps a table of distinct covariances, with little more room than it needs."""
        needed, size = self._current_plans().notes, padded_size(len(y) if y.ndim else 1)
        capacity = max(self._capacity(y), needed.get(size, 0))
        while True:
            result, used = self._run(kernel, y, capacity=capacity, **static)[0]
            if used <= capacity:
                return result
            capacity = needed[size] = min(_room_for(used), size)

    def _capacity(self, y: Numeric) -> int:
        """A first guess at the number of distinct covariances."""
        size = padded_size(len(y) if y.ndim else 1)
        varies = any(not name.endswith("offset") for name in self._varying())
        if size <= _FIRST_CAPACITY or varies or parallel.pays(size, self.initial_mean.shape[-1]):
            return size
        return min(_room_for(_FIRST_CAPACITY // 4 * int(np.isnan(y).sum())), size)


def _room_for(rows: int) -> int:
    """One of a few capacities, since each is compiled anew."""
    capacity = _FIRST_CAPACITY
    while capacity < rows:
        capacity *= _CAPACITY_GROWTH
    return capacity


def _require_possible(y: Numeric, total: Numeric) -> None:
    if isinstance(total, jax.Array) or all_finite(total):
        return
    if np.isinf(y).any():
        raise DataError(
            f"y{np.argwhere(np.isinf(y))[0].tolist()} is infinite. Mark a missing value with NaN."
        )
    if np.isnan(total).any():
        raise ModelError(
            "LinearGaussian's moments overflowed. Rescale y, or check that transition is stable."
        )
    raise ImpossibleEvidence("y contradicts an output that has no noise. Give emission_cov some variance.")
