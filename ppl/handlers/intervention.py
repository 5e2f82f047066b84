"""Setting the value of a site: the truncated factorisation."""

import inspect
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import jax.numpy as jnp
import numpy as np

from ppl.core.errors import DataError, ModelError
from ppl.core.names import state_position
from ppl.core.records import Part
from ppl.distributions import Delta, Distribution
from ppl.handlers.discrete import guard
from ppl.handlers.named import ByName
from ppl.handlers.site import Site, broadcast, broadcasts_to, is_traced
from ppl.handlers.stack import Forward, Model, active
from ppl.handlers.values import as_array, by_label, encode, finite_range, narrowed, spread


class do(ByName):
    """Intervene on sites, or on the model's arguments, by name.

    A constant removes the site's factor and its incoming edges, and a distribution replaces them. A function
    is applied to the site's natural value, and `ppl.at` sets a part of it.
    """

    changes: dict[str, tuple[Any, ...]]  # each argument as it came and went, and the edits between

    def run(self, model: Model, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        call = inspect.signature(model).bind(*arguments, **keywords)
        call.apply_defaults()
        keywords = next((value for name, value in call.arguments.items() if _is_keywords(call, name)), {})
        outer = [handler for handler in reversed(active()) if isinstance(handler, do)]
        changes = {}
        for given in (call.arguments, keywords):
            for name in given.keys() & self.values.keys():
                if given[name] is None or isinstance(self.values[name], Distribution):
                    continue
                # An outer `do` met the argument first, but as on a site it must have the last word.
                later = [each for each in outer if each.changes.get(name, (None, None))[1] is given[name]][:1]
                natural, _, edits = later[0].changes[name] if later else (given[name], None, [])
                edits = [self.values[name], *edits]
                given[name] = reduce(partial(_intervened_argument, name), edits, natural)
                changes[name] = natural, given[name], edits
        with self:
            self.changes = changes
            self.seen.update(dict.fromkeys(changes))
            return model(*call.args, **call.kwargs)

    def reset(self) -> None:
        super().reset()
        self.changes = {}

    def apply(self, site: Site, value: Any, forward: Forward) -> Site:
        if site.observed:
            raise ModelError(
                f"The site {site.place} is observed, so `do` cannot also set it. To learn from the data and "
                "then intervene, use `posterior.predict(do=...)`."
            )
        if site.kind not in ("sample", "deterministic"):
            raise ModelError(f"{site.place} is a {site.kind}, and has no mechanism for `do` to replace.")
        if callable(value) and site.name in self.changes and site.kind == "deterministic":
            return forward(replace(site, intervened=True, follows_nature=True))  # the argument was changed
        if (placed := by_label(site, value)) is not None:
            value = Part(np.array(list(placed), int), list(placed.values()))
        if isinstance(value, Delta):
            value = value.v
        if isinstance(value, Distribution):
            return forward(_redrawn(site, value))
        fixed = replace(site.computed(None), intervened=True)
        if not (callable(value) or isinstance(value, Part)):
            return forward(replace(fixed, value=spread(site, _constant(site, value)), follows_nature=False))
        helper = replace(site, name=f"{site.name} (natural)", stands_for=site.stands_for or site.name)
        natural = guard(forward(helper).value if site.kind == "sample" else site.value)
        value = _with_part(site, natural, value) if isinstance(value, Part) else _result(site, value(natural))
        return forward(replace(fixed, value=spread(site, value), follows_nature=True))


def _constant(site: Site, value: Any) -> Any:
    value = encode(site, value)
    if is_traced(value):
        return value
    if not np.isfinite(value).all():
        raise DataError(f"`do` cannot set {site.place} to {value}. To set only a part, use `ppl.at`.")
    value = narrowed(site, value)
    if site.distribution is not None and site.law.support.is_discrete:
        span = finite_range(site.law.support)
        if value.dtype.kind == "f" or (span and not (span.start <= value.min() and value.max() < span.stop)):
            raise DataError(f"`do` sets {site.place} to {value}, but its values are {site.law.support}.")
    return value


def _is_keywords(call: inspect.BoundArguments, name: str) -> bool:
    return call.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD


def _result(site: Site, value: Any) -> Any:
    """What a function gave. For named states it is a name, or a position, which the lookup has checked."""
    value = as_array(value)
    if site.states is None:
        return value
    return (
        _constant(site, value) if value.dtype == object else jnp.arange(len(site.states))[value.astype(int)]
    )


def _redrawn(site: Site, distribution: Distribution) -> Site:
    shape, event_dim = site.shape, len(distribution.event_shape)
    batch_shape = shape[: len(shape) - event_dim]
    if not broadcasts_to(distribution.shape, shape) or batch_shape + distribution.event_shape != shape:
        raise ModelError(
            f"`do` gives {site.place} a distribution of shape {distribution.shape}, but the site has {shape}."
        )
    covers_states = site.states is None or finite_range(distribution.support) == range(len(site.states))
    if distribution.states not in (None, site.states) or not covers_states:
        raise ModelError(
            f"`do` gives {site.place} {distribution!r}, but its states are {site.states}. "
            "Give a Categorical over the same states, in the same order."
        )
    if batch_shape != distribution.batch_shape:
        distribution = distribution.expand(batch_shape)
    if site.distribution is not None and len(site.law.event_shape) > event_dim:
        distribution = distribution.to_event(len(site.law.event_shape) - event_dim)
    return replace(site, kind="sample", distribution=distribution, value=None, intervened=True)


def _with_part(site: Site, natural: Any, part: Part) -> Any:
    value = _constant(site, part.value)
    chosen, values = _placed(site.place, site.time_shape + site.shape, _positions(site, part.index), value)
    return jnp.where(site.this_step(chosen), site.this_step(values), natural)


def _placed(place: str, shape: tuple[int, ...], index: Any, value: Any) -> tuple[np.ndarray, Any]:
    """Which elements `index` picks, and an array with `value` in them."""
    chosen = np.zeros(shape, bool)
    try:
        chosen[index] = True
        if is_traced(value):
            return chosen, jnp.zeros(shape, value.dtype).at[index].set(value)
        values = np.zeros(shape, value.dtype)
        values[index] = value
    except (IndexError, ValueError) as error:
        raise DataError(
            f"`ppl.at({index!r}, ...)` does not fit {place}, of shape {shape}: {error}."
        ) from None
    return chosen, values


def _positions(site: Site, index: Any) -> tuple[Any, ...]:
    """The index with its labels replaced by positions."""
    frames = site.frames_by_axis(site.time_shape + site.shape)

    def position(axis: int, item: Any) -> Any:
        if isinstance(item, list):
            return [position(axis, each) for each in item]
        if isinstance(item, str) and axis in frames:
            return state_position(frames[axis].name, frames[axis].labels or (), item)
        labels = (frames[axis].labels if axis in frames else None) or ()
        if isinstance(item, int | np.integer) and item in labels and labels.index(item) != item:
            raise DataError(
                f"For {site.place}, {item} could be a label or a position. Write the label as text, '{item}'."
            )
        return item

    return tuple(position(*each) for each in enumerate(index if isinstance(index, tuple) else (index,)))


def _intervened_argument(name: str, natural: Any, value: Any) -> Any:
    if callable(value):
        return value(natural)
    if isinstance(value, Part):
        chosen, values = _placed(repr(name), np.shape(natural), value.index, as_array(value.value))
        return np.where(chosen, values, natural)
    if not broadcasts_to(np.shape(value), np.shape(natural)):
        raise DataError(
            f"`do` gives the argument {name!r} a value of shape {np.shape(value)}, which does not broadcast "
            f"to its shape {np.shape(natural)}."
        )
    return broadcast(as_array(value), np.shape(natural)) if np.ndim(natural) else value
