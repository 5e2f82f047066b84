"""Recording a run."""

from typing import Any

from ppl.core.errors import ModelError
from ppl.handlers.scans import deliver
from ppl.handlers.site import Site
from ppl.handlers.stack import Forward, Handler, Model


class trace(Handler):
    """`with trace() as sites:` fills `{name: Site}` in order. `trace(model)(...)` returns it."""

    def reset(self) -> None:
        self.sites: dict[str, Site] = {}

    def __enter__(self) -> dict[str, Site]:
        return super().__enter__().sites

    def run(self, model: Model, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Site]:
        super().run(model, arguments, keywords)
        return self.sites

    def process(self, site: Site, forward: Forward) -> Site:
        site = forward(site)
        if site.kind != "subsample":
            deliver(self, site, self._record)
        return site

    def _record(self, site: Site) -> None:
        earlier = self.sites.setdefault(site.name, site)
        if earlier is not site and not earlier.kind == site.kind == "param":
            raise repeated_name(site, earlier.location)


def repeated_name(site: Site, first_location: str) -> ModelError:
    return ModelError(
        f"The name {site.name!r} is used twice ({first_location} and {site.location}). Give each site its "
        "own name, or repeat it with `ppl.plate` or `ppl.scan`."
    )
