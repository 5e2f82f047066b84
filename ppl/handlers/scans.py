"""Loops whose steps may call the primitives."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state

from ppl.core.errors import DataError, ModelError
from ppl.handlers.discrete import guard
from ppl.handlers.repetition import Repetition, require_free_name
from ppl.handlers.site import Frame, Site, broadcast, is_traced
from ppl.handlers.stack import Handler, active, require_own_trace
from ppl.handlers.values import TextAtStep, as_array, is_gap, is_plain_list, map_cells

Step = Callable[[Any, Any], tuple[Any, Any]]
Receiver = Callable[[Site], None]


class ScanStep(Repetition):
    """One step. It holds back finished sites for the handlers outside, which get them stacked."""

    def __init__(self, frame: Frame, step: Any) -> None:
        self.frame, self.step = frame, step
        self.held: list[tuple[Site, Receiver]] = []

    def reset(self) -> None:
        self.trace_state = get_opaque_trace_state()


def deliver(handler: Handler, site: Site, receive: Receiver) -> None:
    """Call `receive` with the site, once every scan inside `handler` has ended and given it a time axis."""
    handlers = active()
    scans = [each for each in handlers[handlers.index(handler) :] if isinstance(each, ScanStep)]
    if scans and site.steps:
        scans[-1].held.append((site, lambda stacked: deliver(handler, stacked, receive)))
    else:
        receive(site)


def scan(name: str, step: Step, init: Any, xs: Any = None, length: int | None = None) -> tuple[Any, Any]:
    """`lax.scan` whose `step(carry, x) -> (carry, y)` may call the primitives.

    Sites inside gain a leading time axis called `name`. `xs` is an array or a tuple or dict of arrays.
    """
    require_free_name(name)
    require_own_trace(f"The scan {name!r}")
    columns, layout = jax.tree.flatten(xs, is_leaf=is_plain_list)
    columns = [_numeric_if_possible(as_array(column)) for column in columns]
    frame = Frame(name, _length(name, columns, length))

    def run(carry: Any, position: Any, row: Sequence[Any]) -> tuple[Any, Any, ScanStep]:
        with ScanStep(frame, position) as current:
            result = step(jax.tree.map(guard, carry), jax.tree.unflatten(layout, map(guard, row)))
        if not (isinstance(result, tuple | list) and len(result) == 2):
            raise ModelError(f"The step of the scan {name!r} must return a pair (carry, output).")
        return *result, current

    unroll = any(handler.reexecutes for handler in active())
    return (_unrolled if unroll else _compiled)(run, init, columns, frame.size)


def _compiled(run: Callable[..., Any], init: Any, columns: list[Any], length: int) -> tuple[Any, Any]:
    held: list[tuple[Site, Receiver]] = []

    # A fresh closure on each call: JAX caches bodies, and a later handler would miss their sites.
    def body(carry: Any, inputs: Any) -> tuple[Any, Any]:
        position, row = inputs
        row = [
            TextAtStep(column, position) if x is None else x for column, x in zip(columns, row, strict=True)
        ]
        after, output, current = run(carry, position, row)
        if (widened := _widened(carry, after)) is not None:
            raise _StartAgain(widened)
        held[:] = [(_mark_varying(site, position), receive) for site, receive in current.held]
        return after, (output, [_arrays(site) for site, _ in held])

    numbers = [None if column.dtype == object else column for column in columns]
    try:
        carry, (outputs, arrays) = jax.lax.scan(body, init, (jnp.arange(length), numbers))
    except _StartAgain as again:
        return _compiled(run, jax.tree.map(_cast, init, again.args[0]), columns, length)
    for (site, receive), stacked in zip(held, arrays, strict=True):
        receive(_stacked(site, stacked))
    return carry, outputs


class _StartAgain(Exception):
    """The initial carry must first be broadcast or promoted to these shapes and types."""


def _widened(before: Any, after: Any) -> Any | None:
    """What the carry must start as, if a step only spreads it over a plate or turns integers into reals."""
    layout: Any = jax.tree.structure(before)
    if layout != jax.tree.structure(after):
        return None
    pairs = list(zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True))
    if not all(old.size == 1 or old.shape == np.shape(new) for old, new in pairs):
        return None
    wide = [
        jax.ShapeDtypeStruct(np.broadcast_shapes(old.shape, np.shape(new)), jnp.result_type(old.dtype, new))
        for old, new in pairs
    ]
    if all(
        (old.shape, old.dtype) == (new.shape, new.dtype) for (old, _), new in zip(pairs, wide, strict=True)
    ):
        return None
    return jax.tree.unflatten(layout, wide)


def _cast(value: Any, like: jax.ShapeDtypeStruct) -> Any:
    return jnp.broadcast_to(jnp.asarray(value, like.dtype), like.shape)


def _unrolled(run: Callable[..., Any], carry: Any, columns: list[Any], length: int) -> tuple[Any, Any]:
    """A Python loop, for engines that let the model branch. They follow the sites step by step."""
    outputs = []
    for position in range(length):
        carry, output, _ = run(carry, position, [column[position] for column in columns])
        outputs.append(output)
    return carry, jax.tree.map(lambda *parts: jnp.asarray(np.stack(parts)), *outputs)


def _mark_varying(site: Site, position: Any) -> Site:
    """Parameters from outside the loop need not be copied for each step."""
    inside = (
        is_traced(leaf) and leaf._trace is position._trace for leaf in jax.tree.leaves(site.distribution)
    )
    return replace(site, varying=(*site.varying, tuple(0 if varies else None for varies in inside)))


def _arrays(site: Site) -> tuple[Any, ...]:
    leaves = jax.tree.leaves(site.distribution)
    parameters = [leaf if axis == 0 else None for leaf, axis in zip(leaves, site.varying[-1], strict=True)]
    terms = np.shape(site.value)[: np.ndim(site.value) - site.event_dim]
    scale, mask = (None if each is None else broadcast(each, terms) for each in (site.scale, site.mask))
    return parameters, site.value, site.observation, scale, mask


def _stacked(site: Site, arrays: tuple[Any, ...]) -> Site:
    parameters, value, observation, scale, mask = arrays
    leaves, layout = jax.tree.flatten(site.distribution)
    leaves = [
        fixed if stacked is None else stacked for fixed, stacked in zip(leaves, parameters, strict=True)
    ]
    return replace(
        site,
        distribution=jax.tree.unflatten(layout, leaves),
        value=value,
        observation=observation,
        scale=scale,
        mask=mask,
        steps=site.steps[:-1],
    )


def _numeric_if_possible(column: Any) -> Any:
    if column.dtype == object and not any(isinstance(cell, str) for cell in column.flat):
        return map_cells(column, lambda cell: np.nan if is_gap(cell) else cell)
    return column


def _length(name: str, columns: list[Any], length: int | None) -> int:
    if any(column.ndim == 0 for column in columns):
        raise ModelError(f"The scan {name!r} has a scalar among its `xs`. Each needs a leading time axis.")
    lengths = {len(column) for column in columns} | (set() if length is None else {int(length)})
    if not lengths:
        raise ModelError(f"The scan {name!r} has no data to run over. Give it `xs` or `length`.")
    if len(lengths) > 1:
        raise DataError(f"The inputs of the scan {name!r} have lengths {sorted(lengths)}. They must agree.")
    if min(lengths) < 1:
        raise DataError(f"The scan {name!r} has no steps. Give it some data, or leave it out.")
    return lengths.pop()
