"""The message that a primitive sends up the handler stack."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.distributions import Distribution
from ppl.distributions.arrays import is_builtin
from ppl.distributions.wrappers.reshaped import unwrapped

Kind = Literal["sample", "deterministic", "factor", "param", "subsample"]
Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Frame:
    """A plate or scan around a site. A plate's `dim` counts batch axes from the right; a scan has none."""

    name: str
    size: int
    dim: int | None = None
    labels: tuple[Hashable, ...] | None = None
    subsample: Any = None  # the indices in use, if not all
    batch_size: int | None = None  # of the minibatches that a plate asks for

    @property
    def extent(self) -> int:
        """The length of this frame's axis in the current run."""
        return self.size if self.subsample is None else len(self.subsample)


@dataclass(frozen=True, eq=False)
class Site:
    """One named quantity. Handlers pass on changed copies; `value` is None until one of them decides it.

    Inside a scan a site describes one step, and `steps` holds the position in each enclosing scan. In a
    trace it describes them all: its arrays have leading time axes, and so have those parameters of its
    distribution that `varying` marks.
    """

    name: str
    kind: Kind
    distribution: Distribution | None = None
    value: Any = None
    observation: Any = None  # what was seen, with NaN where an entry is missing
    states: tuple[Hashable, ...] | None = None
    frames: tuple[Frame, ...] = ()
    steps: tuple[Any, ...] = ()
    varying: tuple[tuple[int | None, ...], ...] = ()
    scale: Any = None
    mask: Any = None
    intervened: bool = False
    follows_nature: bool = False  # whether the intervention starts from the site's natural value
    stands_for: str | None = None  # the site that this unreported helper serves
    knows: tuple[str, ...] | None = None  # of a decision, the sites that are seen when it is made
    is_utility: bool = False
    init: Any = None
    constraint: Any = None
    location: str = ""

    @property
    def observed(self) -> bool:
        return self.observation is not None

    @property
    def is_set(self) -> bool:
        """Whether `do` has made it a constant."""
        return self.intervened and self.kind == "deterministic" and not self.follows_nature

    @property
    def law(self) -> Distribution:
        """The distribution of a site that is known to have one."""
        assert self.distribution is not None
        return self.distribution

    @property
    def family(self) -> Distribution:
        """The distribution inside any expansion or regrouping of axes."""
        return unwrapped(self.law)

    @property
    def shape(self) -> Shape:
        """The shape of one step's value."""
        return np.shape(self.value) if self.distribution is None else self.distribution.shape

    @property
    def dtype(self) -> np.dtype:
        if self.distribution is None:
            return np.dtype(jax.dtypes.result_type(self.value))
        return jax.dtypes.canonicalize_dtype(int if self.distribution.support.is_discrete else float)

    @property
    def event_dim(self) -> int:
        return 0 if self.distribution is None else len(self.distribution.event_shape)

    @property
    def time_shape(self) -> Shape:
        return tuple(frame.size for frame in self.frames if frame.dim is None)

    @property
    def plates(self) -> dict[int, Frame]:
        """The plates, by their batch axis."""
        return {frame.dim: frame for frame in self.frames if frame.dim is not None}

    @property
    def place(self) -> str:
        """The name and the line, for messages."""
        return f"{self.name!r} ({self.location})" if self.location else repr(self.name)

    def frames_by_axis(self, shape: Shape) -> dict[int, Frame]:
        """The plate or scan along each axis of the whole site, whose shape is `shape`."""
        scans = dict(enumerate(frame for frame in self.frames if frame.dim is None))
        # A deterministic site does not say which of its axes are events, so the sizes must tell.
        event_dims = range(len(shape)) if self.distribution is None else [self.event_dim]
        for event_dim in event_dims:
            axes = {len(shape) - event_dim + dim: plate for dim, plate in self.plates.items()}
            if all(axis >= len(scans) and shape[axis] == plate.extent for axis, plate in axes.items()):
                return scans | axes
        return scans

    def this_step(self, whole: Any) -> Any:
        """The current step's part of an array that has leading time axes."""
        for step in self.steps:
            if is_traced(step):
                whole = jax.lax.dynamic_index_in_dim(
                    whole, step, keepdims=False, allow_negative_indices=False
                )
            else:
                whole = whole[step]
        return whole

    def filled(self, value: Any) -> Site:
        """The site with `value` wherever nothing was seen."""
        if self.observed:
            seen = self.observation
            value = jnp.where(jnp.isnan(seen), value, seen).astype(self.dtype)
        return replace(self, value=value)

    @property
    def unweighted(self) -> Site:
        return replace(self, scale=None, mask=None)

    def computed(self, value: Any) -> Site:
        """The site as a deterministic one, with no term in the log joint."""
        return replace(self, kind="deterministic", distribution=None, value=value, scale=None, mask=None)

    def weighted(self, scale: Any) -> Site:
        return replace(self, scale=scale if self.scale is None else self.scale * scale)

    def log_prob(self) -> Array:
        """The site's term in the log joint, one number for each event, scaled and masked."""
        if self.kind == "factor":
            terms = jnp.asarray(self.value, float)
        elif self.distribution is None:
            return jnp.zeros(())
        else:
            law = self.law.simplified()
            log_prob = _traced_once if is_builtin(law) else _log_prob
            terms = map_steps(log_prob, law, self.varying, self._harmless_value())
        if self.scale is not None:
            terms = terms * self.scale
        return terms if self.mask is None else jnp.where(self.mask, terms, 0.0)

    def _harmless_value(self) -> Any:
        """The value with masked entries overwritten by a kept one, since `where` lets NaN gradients by."""
        if self.mask is None or not self.observed or np.size(self.value) == 0:
            return self.value
        events = jnp.asarray(self.value)
        keep = jnp.broadcast_to(self.mask, events.shape[: events.ndim - self.event_dim])
        kept = jnp.nan_to_num(events[jnp.unravel_index(keep.argmax(), keep.shape)])
        return jnp.where(keep[..., *[None] * self.event_dim], events, kept)


def _log_prob(distribution: Distribution, value: Any) -> Array:
    return distribution.log_prob(value)


_traced_once = jax.jit(_log_prob)  # for each family and shape, however many sites use it


def map_steps(
    function: Callable[[Any, Any], Any], distribution: Distribution, varying: Any, value: Any
) -> Any:
    """`function(distribution, value)`, mapped over the time axes of a traced site."""
    leaves, layout = jax.tree.flatten(distribution)

    def mapped(leaves: list[Any], value: Any) -> Any:
        return function(jax.tree.unflatten(layout, leaves), value)

    for axes in varying:
        mapped = jax.vmap(mapped, (list(axes), 0))
    return mapped(leaves, value)


def is_traced(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


def broadcast(value: Any, shape: Shape) -> Any:
    """Like `broadcast_to`, but concrete values stay with NumPy."""
    if np.shape(value) == shape:
        return value
    return (jnp if is_traced(value) else np).broadcast_to(value, shape)


def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)
