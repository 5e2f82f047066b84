"""The statements of a model. Each builds a site and sends it up the handler stack."""

import os
import sys
from dataclasses import replace
from types import FrameType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.core.errors import PACKAGE, ModelError
from ppl.distributions import Delta, Distribution, constraints
from ppl.handlers.discrete import guard
from ppl.handlers.repetition import Repetition, plate_shape, within_plates
from ppl.handlers.site import Kind, Site, broadcast
from ppl.handlers.stack import active, send
from ppl.handlers.values import as_array, encode, is_plain_list, observed


def sample(name: str, distribution: Distribution) -> Any:
    """A random variable. A discrete value is an integer: for named states, the state's position."""
    return observe(name, distribution, None)


def observe(name: str, distribution: Distribution, value: Any) -> Any:
    """A random variable seen to be `value`. None means not seen, and a NaN entry is missing."""
    site = new_site(name, "sample")
    if not isinstance(distribution, Distribution):
        raise ModelError(
            f"The site {site.place} needs a distribution from `ppl.dist`, such as `dist.Normal(0, 1)`, "
            f"but was given {type(distribution).__name__}. Name a computed value with `ppl.deterministic`."
        )
    site = replace(site, distribution=within_plates(site, distribution), states=distribution.states)
    if value is not None:
        site = observed(site, encode(site, value))
    elif isinstance(distribution, Delta):
        value = broadcast(as_array(distribution.v), site.shape)
        site = replace(site, kind="deterministic", distribution=None, value=value)
    return guard(send(site).value)


def factor(name: str, log_weight: Any) -> None:
    """Add `log_weight` to the log joint: every entry of it, and in a plate once for each element."""
    site = replace(new_site(name, "factor"), value=as_array(log_weight))
    send(replace(site, value=broadcast(site.value, plate_shape(site, site.shape))))


def deterministic(name: str, value: Any) -> Any:
    """Name a function of other sites, so that it can be queried and intervened on."""
    site = new_site(name, "deterministic")
    array = None if value is None else as_array(value)
    if array is None or array.dtype == np.dtype(object):
        raise ModelError(
            f"The deterministic site {site.place} must be a number or an array of numbers, "
            f"not {type(value).__name__}. Give each array a site of its own."
        )
    return guard(send(replace(site, value=array)).value)


def param(name: str, init: Any, constraint: constraints.Constraint = constraints.real) -> Any:
    """A quantity to optimise, which may be a pytree. Sampling and exact engines hold it at `init`."""
    init = jax.tree.map(as_array, init, is_leaf=is_plain_list)
    if any(leaf.dtype == np.dtype(object) for leaf in jax.tree.leaves(init)):
        raise ModelError(
            f"The `init` of the param {name!r} ({_callers_line()}) must be numbers, arrays or a pytree of "
            "them. Call any initialiser first, and keep functions and text out of the tree."
        )
    site = replace(new_site(name, "param"), frames=(), steps=(), init=init, constraint=constraint)
    return jax.tree.map(jnp.asarray, send(site).value)


def new_site(name: str, kind: Kind) -> Site:
    """A site inside the plates and scans in force."""
    location = _callers_line()
    if not isinstance(name, str):
        raise ModelError(f"A site's name comes first and is a string, but {location} gives {name!r}.")
    repetitions = [handler for handler in active() if isinstance(handler, Repetition)]
    frames = tuple(each.frame for each in repetitions)
    steps = tuple(each.step for each in repetitions if each.frame.dim is None)
    return Site(name, kind, frames=frames, steps=steps, location=location)


def _callers_line() -> str:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    return "" if frame is None else f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
