"""Weighting terms of the log joint, or leaving some out."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppl.core.errors import ModelError
from ppl.handlers.site import Site, broadcasts_to, is_traced
from ppl.handlers.stack import Forward, Handler
from ppl.handlers.values import as_array


class scale(Handler):
    """Multiply the log density of the sites inside by `scale`. Nested scales multiply."""

    def __init__(self, scale: Any) -> None:
        self.scale = as_array(scale)
        if not is_traced(self.scale) and not (np.isfinite(self.scale) & (self.scale >= 0)).all():
            raise ModelError(f"A scale must be finite and not negative, but is {scale}.")

    def process(self, site: Site, forward: Forward) -> Site:
        return forward(site.weighted(self.scale) if _has_terms(site, "scale", self.scale) else site)


class mask(Handler):
    """Keep only the terms where `mask` is true. A masked observation may hold anything."""

    def __init__(self, mask: Any) -> None:
        self.mask = as_array(mask).astype(bool)

    def process(self, site: Site, forward: Forward) -> Site:
        if _has_terms(site, "mask", self.mask):
            site = replace(site, mask=self.mask if site.mask is None else site.mask & self.mask)
        return forward(site)


def _has_terms(site: Site, what: str, weights: Any) -> bool:
    if site.kind not in ("sample", "factor"):
        return False
    shape = site.shape if site.distribution is None else site.law.batch_shape
    if not broadcasts_to(weights.shape, shape):
        raise ModelError(f"The {what} has shape {weights.shape}, but {site.place} has batch shape {shape}.")
    return True
