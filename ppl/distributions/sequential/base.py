"""What the distributions of whole sequences have in common."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import Tracer

from ppl.core.errors import DataError, ModelError
from ppl.core.names import require_known, state_position
from ppl.distributions.arrays import Numeric, Shape, as_array, as_shape, brief, is_concrete
from ppl.distributions.base import Distribution
from ppl.distributions.sequential.calling import call, padded_size
from ppl.distributions.sequential.em import FitReport
from ppl.distributions.sequential.packing import Call, compiled

_MOST_PLANS = 64


class Sequential(Distribution):
    """One event is a sequence: a time axis, then the shape of one step.

    Given concrete arrays, methods run one compiled function and return NumPy arrays. Sequences are padded to
    a few sizes, so that many lengths share that function. Under a JAX transformation they return JAX arrays.
    """

    __slots__ = ("_plans", "_report")  # not in `vars`, where they would make each a new kind of pytree
    marginalises_missing: ClassVar[bool] = True
    _plans: "_Plans"
    _report: FitReport

    def __init__(self, num_steps: int | None, **parameters: Numeric) -> None:
        if num_steps is not None and not (isinstance(num_steps, int | np.integer) and num_steps >= 1):
            raise ModelError(f"{self._name}'s num_steps must be a positive integer, not {num_steps!r}.")
        self.num_steps = None if num_steps is None else int(num_steps)
        self.copies: Shape = ()
        super().__init__(**parameters)
        for family in self.nested():
            for name, value, rule in family.arguments():
                if is_concrete(value, rule) and not np.all(rule.check(value)):
                    raise ModelError(
                        f"{type(family).__name__}'s {name} must be among {rule}, but is {brief(value)}."
                    )

    @property
    @abstractmethod
    def step_shape(self) -> Shape: ...

    @property
    def event_shape(self) -> Shape:
        if self.num_steps is None:
            raise ModelError(f"{self._name} needs `num_steps=` unless an observed value gives its length.")
        return (self.num_steps, *self.step_shape)

    @property
    def mean(self) -> Array:
        self._refresh()
        return jnp.asarray(call(type(self)._moment, self, spread=False))

    @property
    def variance(self) -> Array:
        self._refresh()
        return jnp.asarray(call(type(self)._moment, self, spread=True))

    @property
    def report(self) -> FitReport | None:
        """How `fit` went, if this is its result."""
        return getattr(self, "_report", None)

    def impute(self, key: Array, y: Any) -> Array:
        """`y`, with its gaps drawn from their joint distribution given the rest."""
        self._refresh()
        y = observations(y, self.states)
        model = self.for_value(y.shape)
        y = jnp.broadcast_to(jnp.asarray(y, float), model.shape)
        filled = call(type(self)._impute, model, key, y)
        return jnp.asarray(filled, int if self.support.is_discrete else float)

    def for_value(self, shape: Shape) -> Self:
        """This distribution, with the length and the leading axes of a value of this shape."""
        batch, steps = self._split(shape)
        other = self.expand(batch)
        other.num_steps = steps
        return other

    def expand(self, batch_shape: int | Shape | list[int]) -> Self:
        other = copy.copy(self)
        other.copies = as_shape(batch_shape)
        if other.batch_shape != other.copies:
            raise ModelError(f"{self!r} has batch shape {self.batch_shape}, not {other.copies}.")
        return other

    def replace(self, **parameters: Numeric) -> Self:
        given = {name: value for name, value in vars(self).items() if self._is_child(name)}
        require_known(parameters, given, f"{self._name} parameter")
        checked = type(self)(**given | parameters, num_steps=self.num_steps)
        vars(checked).update({name: value for name, value in vars(self).items() if name not in given})
        return checked

    @abstractmethod
    def _moment(self, spread: bool) -> Array:
        """The mean of each element, or with `spread` its variance."""

    @abstractmethod
    def _impute(self, key: Array, y: Array) -> Array:
        """`impute`, for floats of this distribution's shape."""

    def _refresh(self) -> None:
        """Take note of anything outside the parameters that the answers depend on."""

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _split(self, shape: Shape) -> tuple[Shape, int]:
        """The batch shape of the answers about a value of this shape, and its number of steps."""
        step = self.step_shape
        time = len(shape) - len(step) - 1
        if (
            time < 0
            or shape[time + 1 :] != step
            or not shape[time]
            or self.num_steps not in (None, shape[time])
        ):
            wanted = ", ".join(map(str, (self.num_steps or "time", *step)))
            raise DataError(
                f"y has shape {shape}, but {self._name} takes ({wanted}) with at least one step. "
                "Check the axes, and flatten a column with `.ravel()`."
            )
        if time and not self.num_steps and shape[-1] == 1 and not step:
            raise DataError(
                f"y has shape {shape}, which {self._name} would take for sequences of one step. "
                "Flatten a column with `.ravel()`, or say `num_steps=1`."
            )
        try:
            return np.broadcast_shapes(shape[:time], self.batch_shape), shape[time]
        except ValueError:
            raise DataError(
                f"y has leading axes {shape[:time]}, but {self._name} has batch shape {self.batch_shape}."
            ) from None

    def _run(self, kernel: Callable[..., Any], y: Numeric, *more: Any, **static: Hashable) -> tuple[Any, int]:
        """`kernel(self, y, length, *more, **static)`, whose time axes may be padded, and the true length."""
        plan = self._plan(kernel, y, *more, **static) if not more or is_concrete(more) else None
        if plan is None:
            steps = self._split(y.shape)[1]
            return call(kernel, self, y, None, *more, **static), steps
        return plan.function.structure.unflatten(plan(y, *more)), plan.steps

    def _plan(self, kernel: Callable[..., Any], y: Numeric, *more: Numeric, **static: Hashable) -> Any:
        """The `Plan` for `_run` on arguments like these, or None if this distribution or `y` is traced."""
        plans = self._current_plans()
        if not plans.is_concrete or (type(y) is not np.ndarray and isinstance(y, Tracer)):
            return None
        key: tuple[Any, ...] = (kernel, y.shape, y.dtype, jax.enable_x64.value, *static.values())
        for other in more:
            key += (other.shape, other.dtype)
        if (plan := plans.calls.get(key)) is None:
            steps = self._split(y.shape)[1]
            axis, size = y.ndim - len(plans.step_shape) - 1, self._padded_size(steps)
            room = jax.ShapeDtypeStruct((*y.shape[:axis], size, *plans.step_shape), y.dtype)
            leaves, structure = jax.tree.flatten((self._padded(size), np.int64(steps), room, *more))
            function = compiled(_length_first, structure, leaves, of=kernel, **static)
            held = [*jax.tree.leaves(self), np.int64(steps)]
            plan = Plan(function, held, [given.shape for given in (y, *more)])
            plan.steps = steps
            if len(plans.calls) < _MOST_PLANS:
                plans.calls[key] = plan
        return plan

    def _current_plans(self) -> "_Plans":
        try:
            if self._plans.fields == self._plans.known:
                return self._plans
        except (AttributeError, TypeError, ValueError):  # only the very same array compares without complaint
            pass
        self._plans = _Plans(self)
        return self._plans

    def __getstate__(self) -> Any:
        return vars(self), {"_report": self.report} if self.report else {}

    def _padded_size(self, steps: int) -> int:
        return padded_size(steps)

    def _padded(self, size: int) -> Self:
        """This distribution for sequences padded to `size` steps."""
        if self.num_steps is None:
            return self
        other = copy.copy(self)
        other.num_steps = None
        return other

    def _sequences(self, y: Any, convert: Callable[[Any], Numeric]) -> list[np.ndarray]:
        """The sequences given to `fit`: one, a list of them, or an array with one more axis."""
        plans = self._current_plans()
        if plans.batch_shape or not plans.is_concrete:
            raise ModelError(f"`fit` takes one {self._name} of known values. Within a model use `ppl.fit`.")
        step = plans.step_shape
        is_list = isinstance(y, list | tuple) and len(y) > 0 and np.ndim(y[0]) > len(step)
        sequences = []
        for given in y if is_list else [y]:
            array = np.asarray(convert(given))
            if array.size and array.shape == (self.num_steps or array.size // math.prod(step), *step):
                sequences.append(array)
            else:
                sequences += list(array.reshape(-1, self._split(array.shape)[1], *step))
        if math.isnan(sequences[0].item(0)) and all(np.isnan(sequence).all() for sequence in sequences):
            raise DataError("Every value of y is missing, so there is nothing to fit.")
        return sequences


class Plan(Call):
    """Gives the leaves of a kernel's result, from `y` and any further arguments."""

    steps: int


def _length_first(model: Sequential, length: Array, y: Array, *more: Array, of: Any, **static: Any) -> Any:
    return of(model, y, length, *more, **static)


class _Plans:
    """The calls prepared for one distribution, since preparing costs more than filtering a short sequence."""

    def __init__(self, model: Sequential) -> None:
        self.fields = [vars(family) for family in model.nested()]
        self.known = [*map(dict, self.fields)]
        self.is_concrete = is_concrete(model)
        self.batch_shape, self.step_shape = model.batch_shape, model.step_shape
        self.calls: dict[Hashable, Plan] = {}
        self.notes: dict[Hashable, Any] = {}  # whatever else a family would find anew at each call


def observations(y: Any, states: Sequence[Hashable] | None = None, *, by_name: bool = False) -> Numeric:
    """`y` as numbers, with NaN for gaps. Text is matched with `states`, as are numbers if `by_name`."""
    if type(y) is np.ndarray and y.dtype.kind in "biuf" and states is None:
        return y
    if isinstance(y, np.ma.MaskedArray):
        y = np.where(np.ma.getmaskarray(y), np.array(None), y.data)
    if states is not None and is_concrete(y):
        cells = np.asarray(y)
        if cells.dtype.kind in "OUS" or (by_name and any(str(state).isdigit() for state in states)):
            flat = np.asarray(y, object).ravel().tolist()
            found = {
                cell: state_position("y", states, cell)
                for cell in set(flat)
                if cell is not None and cell == cell
            }
            y = np.reshape([found.get(cell, np.nan) for cell in flat], cells.shape)
    try:
        return as_array(y, "y")
    except ModelError as error:
        raise DataError(f"{error} Mark a missing value with NaN.") from None
