"""A model's params as things to optimise."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ppl.core.errors import DataError, ModelError
from ppl.distributions import Flat
from ppl.distributions.arrays import is_concrete
from ppl.handlers import Handler, Site
from ppl.handlers.stack import Forward


class Parameters:
    """The params of the models that `as_latent` has run, with each array under a name of its own."""

    def __init__(self) -> None:
        self.sites: dict[str, Site] = {}
        self.starts: dict[str, np.ndarray] = {}
        self.supports: dict[str, Any] = {}

    def as_latent(self, model: Callable[..., Any]) -> Callable[..., Any]:
        """The model with each array of each param as a latent site of flat density."""
        return _AsLatent(self).wrap(model)

    def free(self, name: str) -> np.ndarray:
        """The unconstrained reals at which an array starts."""
        support, value = self.supports[name], self.starts[name]
        if not is_concrete(support):
            raise ModelError(f"The constraint of the param {name!r} depends on a site. Give it fixed bounds.")
        with np.errstate(all="ignore"):
            free = np.asarray(support.bijection().inverse(value))
        if not (np.isfinite(free).all() and np.all(support.check(value))):
            raise DataError(f"The param {name!r} must start strictly inside {support}. Change its `init`.")
        return free

    def trees(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """Each param in the form of its `init`. What `arrays` lacks stays where it started."""
        return {
            name: jax.tree.map_with_path(
                lambda path, init, name=name: arrays.get(_leaf_name(name, path), init), site.init
            )
            for name, site in self.sites.items()
        }


class _AsLatent(Handler):
    def __init__(self, found: Parameters) -> None:
        self.found = found

    def reset(self) -> None:
        self.values: dict[str, Any] = {}

    def process(self, site: Site, forward: Forward) -> Site:
        if site.kind != "param" or site.value is not None:
            return forward(site)

        def latent(path: Any, init: Any) -> Any:
            name = _leaf_name(site.name, path)
            self.found.starts.setdefault(name, np.asarray(init, float))
            self.found.supports.setdefault(name, site.constraint)
            flat = Flat(site.constraint, np.shape(init))
            return forward(Site(name, "sample", flat, location=site.location)).value

        if site.name not in self.values:
            self.found.sites.setdefault(site.name, site)
            self.values[site.name] = jax.tree.map_with_path(latent, site.init)
        return replace(site, value=self.values[site.name])


class StartingAt(Handler):
    """Gives params another `init`, at which they are held unless they are optimised again."""

    def __init__(self, params: Mapping[str, Any]) -> None:
        self.params = params

    def process(self, site: Site, forward: Forward) -> Site:
        if site.kind != "param" or site.name not in self.params:
            return forward(site)
        start = self.params[site.name]
        paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(site.init)]
        if isinstance(start, dict) and [*start] == paths:  # as a file holds a tree of the user's own class
            start = jax.tree.unflatten(jax.tree.structure(site.init), start.values())
        return forward(replace(site, init=start))


def _leaf_name(name: str, path: Any) -> str:
    return name + jax.tree_util.keystr(path)
