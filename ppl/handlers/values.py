"""Turning what users give for a site (numbers, state names, gaps) into the model's arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.core.errors import DataError
from ppl.core.names import listing, state_position
from ppl.distributions import Delta
from ppl.distributions.arrays import is_concrete
from ppl.distributions.constraints import Constraint
from ppl.handlers.site import Site, broadcast, broadcasts_to, is_traced


@dataclass(frozen=True, eq=False)
class TextAtStep:
    """The current entry of a scanned column of text, which only `observe` and `index` can read."""

    column: np.ndarray
    step: Any

    def decoded(self, decode: Callable[[np.ndarray], np.ndarray]) -> Any:
        return jnp.asarray(decode(self.column))[self.step]


def as_array(value: Any) -> Any:
    """A NumPy array, unless the value is being traced. Masked entries become gaps."""
    if is_traced(value):
        return value
    if isinstance(value, list | tuple) and any(map(is_traced, jax.tree.leaves(value))):
        return jnp.asarray(value)
    if type(value).__name__ == "MaskedArray":
        return np.array(value.tolist(), dtype=object)
    array = np.asarray(value)
    if array.dtype.kind == "M":  # a date is the same label whatever its unit
        return np.where(np.isnat(array), np.array(None), np.datetime_as_string(array, unit="auto"))
    return np.asarray(value, dtype=object) if array.dtype.kind in "US" else array


def is_plain_list(node: Any) -> bool:
    """Whether this is an array written as lists of numbers or text. A list of arrays is a pytree."""
    return isinstance(node, list) and all(
        np.isscalar(item) or item is None or is_plain_list(item) for item in node
    )


def is_gap(cell: Any) -> bool:
    """None, NaN, or pandas' NA, which has no truth value."""
    return cell is None or type(cell).__name__ == "NAType" or cell != cell


def label_text(label: Any) -> str:
    """Labels match as text, so that 1, 1.0 and "1" are one group however a file was read."""
    return str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)


def by_label(site: Site, value: Any) -> dict[int, Any] | None:
    """A mapping or series over the labels of the site's one axis, by position; None for any other value."""
    plates = [plate for plate in site.plates.values() if plate.labels is not None]
    if not (hasattr(value, "items") and plates and len(site.time_shape + site.shape) == 1):
        return None
    labels = [label_text(label) for label in plates[0].labels or ()]
    is_numbered = type(getattr(value, "index", None)).__name__ == "RangeIndex"
    if is_numbered and set(map(label_text, value.index)) != set(labels):
        return None
    return {state_position(plates[0].name, labels, label_text(key)): item for key, item in value.items()}


def map_cells(cells: np.ndarray, convert: Callable[[Any], float]) -> np.ndarray:
    """Convert each distinct cell once."""
    flat = cells.ravel().tolist()
    converted = {cell: convert(cell) for cell in dict.fromkeys(flat)}
    return np.array([converted[cell] for cell in flat]).reshape(cells.shape)


def encode(site: Site, value: Any) -> Any:
    """`value` as numbers: named states become positions, and gaps NaN."""
    if isinstance(value, TextAtStep):
        return value.decoded(lambda column: encode(site, column))
    value, states = as_array(value), site.states
    if is_traced(value):
        return value if states is None else _traced_positions(states, value)
    if states is not None:
        return map_cells(
            value, lambda cell: np.nan if is_gap(cell) else state_position(site.name, states, cell)
        )
    if value.dtype.kind in "biuf":
        return value
    return map_cells(value, lambda cell: np.nan if is_gap(cell) else _number(site, cell))


def _number(site: Site, cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError):
        raise DataError(
            f"The site {site.place} takes numbers, but was given {listing([cell])}. Correct the value, or "
            "name the site's states with `Categorical(probs, states=[...])`."
        ) from None


def _traced_positions(states: tuple[Any, ...], value: Any) -> Any:
    """Text cannot be traced, so a traced value is a name only where the names are numbers."""
    try:
        names = np.array([float(str(state)) for state in states])
    except ValueError:
        return value
    matches = value[..., None] == names
    return jnp.where(jnp.isnan(value), jnp.nan, jnp.where(matches.any(-1), matches.argmax(-1), -1))


def finite_range(support: Constraint | None) -> range | None:
    """The values that any element of a finite support can take, unless they depend on something traced."""
    if support is None or not support.is_finite or support.bounds is None or not is_concrete(support):
        return None
    low, high = support.bounds
    return range(int(np.min(low)), int(np.max(high)) + 1) if np.size(low) and np.size(high) else range(1)


def narrowed(site: Site, value: Any) -> Any:
    """`value` in the site's dtype, if nothing is lost. What is not an integer is left for the checks."""
    if is_traced(value):
        return value if jnp.issubdtype(value.dtype, jnp.floating) else value.astype(site.dtype)
    with np.errstate(invalid="ignore"):
        cast = value.astype(site.dtype)
    return cast if site.dtype.kind == "f" or np.array_equal(cast, value) else value.astype(float)


def observed(site: Site, seen: Any) -> Site:
    """The site with the encoded observation `seen`, to whose shape its distribution is broadcast."""
    distribution = Delta(site.value) if site.distribution is None else site.distribution
    if hasattr(distribution, "for_value"):
        distribution = distribution.for_value(seen.shape)
    event_dim = len(distribution.event_shape)
    batch_shape = seen.shape[: seen.ndim - event_dim]
    fits = broadcasts_to(distribution.shape, seen.shape)
    if not fits or seen.shape[len(batch_shape) :] != distribution.event_shape or _outgrows(site, batch_shape):
        raise DataError(
            f"The value of {site.place} has shape {seen.shape}, but the site has shape {distribution.shape}. "
            "Values are never broadcast: check the lengths, and flatten a column with `.ravel()`."
        )
    if batch_shape != distribution.batch_shape:
        distribution = distribution.expand(batch_shape)
    site = replace(site, kind="sample", distribution=distribution)
    seen = narrowed(site, seen)
    may_have_gaps = seen.dtype.kind == "f" and (is_traced(seen) or np.isnan(seen).any())
    if may_have_gaps and not getattr(distribution, "marginalises_missing", False):
        return replace(site, observation=seen, value=None)
    return replace(site, observation=seen, value=seen)


def _outgrows(site: Site, batch_shape: tuple[int, ...]) -> bool:
    """Whether the shape is longer than a plate of one, to which anything would broadcast."""
    return any(
        batch_shape[dim] != plate.extent for dim, plate in site.plates.items() if -len(batch_shape) <= dim
    )


def local_part(site: Site, whole: Any) -> Any:
    """What falls in the current step and minibatch, of a value for the whole site."""
    if whole.shape[: len(site.steps)] != site.time_shape:
        raise DataError(
            f"The value for {site.place} has shape {whole.shape}, but the site is in a scan. "
            f"Give it the shape {site.time_shape + site.shape}, with NaN for what was not seen."
        )
    part = site.this_step(whole)
    for dim, frame in site.plates.items():
        if frame.subsample is not None:
            axis = dim - site.event_dim
            if -axis <= np.ndim(part) and part.shape[axis] == frame.size != frame.extent:
                arrays = jnp if is_traced(part) or is_traced(frame.subsample) else np
                part = arrays.take(part, frame.subsample, axis=axis)
    return part if is_traced(part) else np.asarray(part)


def spread(site: Site, value: Any) -> Any:
    """The current step's and minibatch's part of a value that broadcasts to the whole site."""
    shape = site.time_shape + site.shape
    if broadcasts_to(value.shape, site.shape):
        return broadcast(value, site.shape)
    if broadcasts_to(value.shape, shape):
        return site.this_step(broadcast(value, shape))
    if any(frame.subsample is not None for frame in site.frames):
        value = local_part(site, value)
        if value.shape == site.shape:
            return value
    raise DataError(
        f"The value for {site.place} has shape {value.shape}, which does not broadcast to the site's {shape}."
    )
