"""Weighted maximum likelihood, by L-BFGS, for emissions that have no closed form."""

import copy
from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.runtime import ONE_KERNEL, for_backend
from ppl.distributions import constraints, transforms
from ppl.distributions.arrays import Numeric, namespace
from ppl.distributions.base import Distribution
from ppl.distributions.sequential.emissions import log_table
from ppl.distributions.wrappers.reshaped import Reshaped

_MOST_ITERATIONS = 20  # any gain will do, since the next round of EM starts from here

Place = tuple[int, str]
"""Which of the nested distributions, and which of its parameters."""


class EmissionSearch:
    """Fits the continuous parameters, but for those that bound the support or start on their own bound."""

    def __init__(self, emission: Distribution, floor: np.ndarray) -> None:
        self.start = _spread(emission)
        self.shapes: dict[Place, tuple[int, ...]] = {}
        lowest = [np.empty(0)]
        for index, family in enumerate(self.start.nested()):
            for name, _, _ in family.arguments():
                if (free := _unconstrained(family, name)) is not None:
                    self.shapes[index, name] = free.shape
                    has_floor = name == "scale" and family.is_location_scale
                    lowest.append(np.full(free.size, np.log(floor.min()) / 2 if has_floor else -np.inf))
        self.lowest = np.concatenate(lowest)

    def improve(self, emission: Distribution, y: Numeric, weights: Array) -> tuple[Distribution, np.ndarray]:
        """A likelier emission for steps with these weights, and which states' scale is at its floor."""
        from scipy.optimize import Bounds, minimize

        floored = np.zeros(weights.shape[1], bool)
        if not self.shapes:
            return emission, floored
        places, families = tuple(self.shapes.items()), list(emission.nested())
        start = np.concatenate([_free_value(families[index], name).ravel() for index, name in self.shapes])

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, slope = map(np.asarray, _loss_and_slope()(point, emission, places, y, weights))
            # L-BFGS-B backs away from a large value, but stops dead at one that is not finite.
            return (
                (float(value), slope)
                if np.isfinite(np.append(slope, value)).all()
                else (worst, np.zeros_like(point))
            )

        worst = float(_loss_and_slope()(start, emission, places, y, weights)[0]) + 1
        options = {"maxiter": _MOST_ITERATIONS, "ftol": 1e-14, "gtol": 1e-9}
        point = minimize(
            loss, start, jac=True, method="L-BFGS-B", bounds=Bounds(self.lowest), options=options
        ).x
        for at_floor in _split(point <= self.lowest, places).values():
            if at_floor.any():
                floored |= np.atleast_1d(at_floor).reshape(len(np.atleast_1d(at_floor)), -1).any(1)
        return _placed(point, emission, places), floored


def _rebuilt(emission: Distribution, change: Callable[[int, Distribution], dict[str, Any]]) -> Distribution:
    """A copy with new parameters for each nested distribution, counted as `nested` lists them."""
    fresh = jax.tree.map(lambda leaf: leaf, emission)
    for index, family in enumerate(fresh.nested()):
        vars(family).update(change(index, family))
    return fresh


def _spread(emission: Distribution) -> Distribution:
    """Give each member of a batch parameters of its own."""
    outer: dict[int, tuple[int, ...]] = {}
    for index, family in enumerate(emission.nested()):
        if isinstance(family, Reshaped):
            shape = outer.get(index, family.batch_shape) + family.event_shape
            outer[index + 1] = shape[: len(shape) - len(family.base.event_shape)]

    def spread(index: int, family: Distribution) -> dict[str, Any]:
        batch = outer.get(index, family.batch_shape)
        return {
            name: np.broadcast_to(value, batch + value.shape[value.ndim - rule.event_dim :]).astype(float)
            for name, value, rule in family.arguments()
            if _unconstrained(family, name) is not None
        }

    return _rebuilt(emission, spread)


def _bijection(family: Distribution, name: str) -> transforms.Transform:
    rule = family.arg_constraints[name]
    is_free = rule is constraints.extended_real or rule is constraints.log_weights
    return transforms.Identity() if is_free else rule.bijection()


def _free_value(family: Distribution, name: str) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.asarray(_bijection(family, name).inverse(np.asarray(vars(family)[name], float)))


def _unconstrained(family: Distribution, name: str) -> np.ndarray | None:
    """The parameter on the scale of the search, or None if it must be held."""
    if family.arg_constraints[name].is_discrete or not np.isfinite(free := _free_value(family, name)).all():
        return None
    moved = copy.copy(family)
    vars(moved)[name] = _bijection(family, name).forward(free + 1e-3)
    ends = zip(jax.tree.leaves(family.support), jax.tree.leaves(moved.support), strict=False)
    return free if all(np.array_equal(*pair) for pair in ends) else None


def _split(point: Numeric, places: tuple[tuple[Place, tuple[int, ...]], ...]) -> dict[Place, Numeric]:
    pieces = namespace(point).split(point, np.cumsum([np.prod(shape, dtype=int) for _, shape in places])[:-1])
    return {place: piece.reshape(shape) for (place, shape), piece in zip(places, pieces, strict=True)}


def _placed(point: Numeric, emission: Distribution, places: Any) -> Distribution:
    pieces = _split(point, places)

    def change(index: int, family: Distribution) -> dict[str, Any]:
        own = {name: piece for (owner, name), piece in pieces.items() if owner == index}
        return {name: _bijection(family, name).forward(piece) for name, piece in own.items()}

    return _rebuilt(emission, change)


def _loss(point: Array, emission: Distribution, places: Any, y: Array, weights: Array) -> Array:
    table = log_table(_placed(point, emission, places), y)
    return -jnp.sum(weights * jnp.where(weights > 0, table, 0)) / weights.sum()


@cache
def _loss_and_slope() -> Callable[..., Any]:
    """Made on first use, since asking for the backend starts it."""
    return jax.jit(jax.value_and_grad(_loss), static_argnums=2, compiler_options=for_backend(ONE_KERNEL))
