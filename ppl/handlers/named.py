"""The base of handlers that act on sites by name, and refuse a name that matches none."""

from collections.abc import Mapping
from typing import Any

from ppl.core.errors import ModelError
from ppl.core.names import require_known
from ppl.handlers.site import Site
from ppl.handlers.stack import Forward, Handler, active


class ByName(Handler):
    def __init__(self, values: Mapping[str, Any]) -> None:
        if not isinstance(values, Mapping):
            kind = type(self).__name__
            raise ModelError(f"`{kind}` takes a mapping from names to values, not {type(values).__name__}.")
        self.values = dict(values)

    def apply(self, site: Site, value: Any, forward: Forward) -> Site:
        """Finish a site whose name was given `value`."""
        raise NotImplementedError

    def reset(self) -> None:
        self.seen: dict[str, None] = {}

    def process(self, site: Site, forward: Forward) -> Site:
        self.seen[site.name] = None
        if site.name in self.values:
            return self.apply(site, self.values[site.name], forward)
        return forward(site)

    def finish(self) -> None:
        engine = next((handler for handler in active() if isinstance(handler, Reexecution)), None)
        if engine is None:
            require_known(self.values, self.seen)
        else:
            engine.unmatched(self, [name for name in self.values if name not in self.seen])


class Reexecution(Handler):
    """An engine that runs the model on Python values, so that a site may be absent from some runs."""

    reexecutes = True

    def unmatched(self, handler: ByName, names: list[str]) -> None:
        """Hear that this run had no site for some of a handler's names."""
