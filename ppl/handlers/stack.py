"""Handlers, and the way of a site through them: outwards from the innermost, then back."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
from jax.extend.core import get_opaque_trace_state

from ppl.core.context import HANDLERS
from ppl.core.errors import ModelError
from ppl.handlers.site import Frame, Site

Model = Callable[..., Any]
Forward = Callable[[Site], Site]


class Handler:
    """Gives the primitives a meaning. Subclass it and override `process`.

    `with handler(options):` applies to a block; `handler(model, options)` gives a new model.
    """

    reexecutes = False  # whether this is an engine that needs Python values, and so scans unrolled

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        if arguments and callable(arguments[0]):
            return cls(*arguments[1:], **options).wrap(arguments[0])
        return super().__new__(cls)

    def process(self, site: Site, forward: Forward) -> Site:
        """Return the finished site. `forward` hands one to the handlers further out, which finish it."""
        return forward(site)

    def reset(self) -> None:
        """Start a run: create whatever state is gathered during it."""

    def finish(self) -> None:
        """End a run that raised nothing."""

    def wrap(self, model: Model) -> Model:
        @functools.wraps(model, updated=())
        def handled(*arguments: Any, **keywords: Any) -> Any:
            return copy.copy(self).run(model, arguments, keywords)

        return handled

    def run(self, model: Model, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        with self:
            return model(*arguments, **keywords)

    def __enter__(self) -> Any:
        outer = HANDLERS.get()
        # All the handlers of a run share one JAX trace. Only `scan` may move on to another.
        self.trace_state: Any = outer[-1].trace_state if outer else get_opaque_trace_state()
        self.plates: dict[str, Frame] = {}  # the outermost handler keeps those of the run
        self.reset()
        self._token = HANDLERS.set((*outer, self))
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: Any) -> None:
        HANDLERS.reset(self._token)
        if error_type is None:
            self.finish()

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


def active() -> tuple[Handler, ...]:
    """The handlers in force, outermost first."""
    return HANDLERS.get()


@contextmanager
def isolated() -> Iterator[None]:
    """Run a block out of sight of the handlers in force."""
    token = HANDLERS.set(())
    try:
        yield
    finally:
        HANDLERS.reset(token)


def require_own_trace(what: str) -> None:
    handlers = active()
    if handlers and handlers[-1].trace_state != get_opaque_trace_state():
        raise ModelError(
            f"{what} is inside a JAX transformation (such as jit, vmap, lax.scan or lax.cond), where ppl "
            "cannot follow it. Loop with `ppl.scan`, repeat with `ppl.plate` and choose with `jnp.where`."
        )


def send(site: Site) -> Site:
    require_own_trace(f"The site {site.place}")
    return _pass_through(active(), site)


def _pass_through(handlers: Sequence[Handler], site: Site) -> Site:
    if not handlers:
        return settle(site)
    return handlers[-1].process(site, functools.partial(_pass_through, handlers[:-1]))


def settle(site: Site) -> Site:
    """Finish a site that has passed every handler."""
    if site.value is not None or site.kind == "subsample":
        return site
    if site.kind == "param":
        return replace(site, value=site.init)
    if site.observed and not isinstance(site.observation, np.ndarray):
        return replace(site, value=site.observation.astype(site.dtype))
    raise ModelError(
        f"Nothing gives the site {site.place} a value. Pass the model to `ppl.infer` or `ppl.simulate`, "
        "or call it under `ppl.handlers.seed`."
    )
