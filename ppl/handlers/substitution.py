"""Choosing values."""

from dataclasses import replace
from typing import Any

from ppl.handlers.named import ByName
from ppl.handlers.site import Site
from ppl.handlers.stack import Forward
from ppl.handlers.values import as_array, narrowed, spread


class substitute(ByName):
    """Give values to latent sites, params and subsamples. Unlike with `do`, a site keeps its density.

    Values are as the model sees them, so a trace can be replayed. What was observed stays.
    """

    def apply(self, site: Site, value: Any, forward: Forward) -> Site:
        if site.kind in ("param", "subsample"):
            return forward(replace(site, value=value))
        if site.value is not None:
            return forward(site)

        return forward(site.filled(narrowed(site, spread(site, as_array(value)))))
