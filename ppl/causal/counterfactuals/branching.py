"""The twin of a model that branches in Python. With no trace, each run shows what the worlds share."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ppl.causal.counterfactuals.programs import unseen_in
from ppl.causal.counterfactuals.worlds import FACTUAL, Copy, World
from ppl.core.errors import NotIdentifiable
from ppl.handlers import Handler, Site
from ppl.handlers.stack import Forward
from ppl.inference.problem import Problem

Key = tuple[str, tuple[Any, ...]]  # a name, and the step of each scan


class TwinRuns:
    """A `sample` must have one distribution in all the worlds that reach it, and then has one value."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.worlds = {FACTUAL: problem.bound}

    def place(self, copy: Copy) -> str:
        if copy.world not in self.worlds:
            for link in copy.world.links.values():
                self.place(link)
            self.worlds[copy.world] = unseen_in(self.problem, copy.world).bound
        return copy.label

    def model(self) -> None:
        drawn: dict[Key, Site] = {}
        values: dict[Key, Any] = {}
        for world, model in self.worlds.items():
            with _Share(world, drawn, values):
                model()


class _Share(Handler):
    def __init__(self, world: World, drawn: dict[Key, Site], values: dict[Key, Any]) -> None:
        self.world, self.drawn, self.values = world, drawn, values

    def process(self, site: Site, forward: Forward) -> Site:
        if site.kind in ("param", "subsample"):
            return forward(site)
        copy, key = replace(site, name=Copy(site.name, self.world).label), (site.name, site.steps)
        if site.name in self.world.links:
            copy = copy.computed(self.values.get((self.world.links[site.name].label, site.steps)))
            if copy.value is None:
                raise NotIdentifiable(
                    f"Some runs lack {self.world.links[site.name].label}. Sample it in all."
                )
        elif site.kind != "deterministic" and key in self.drawn:
            if not _same(site, self.drawn[key]):
                raise NotIdentifiable(
                    f"The site {site.place} changes with {self.world.label}, and states no mechanism. "
                    "For bounds, choose with `jnp.where` in place of Python's `if`. For one answer, "
                    "write its noise as a site of its own, and it as `ppl.deterministic`."
                )
            copy = copy.computed(self.drawn[key].value)
        value = self.values[copy.name, site.steps] = forward(copy).value
        if copy.kind != "deterministic":
            self.drawn[key] = replace(site, value=value)
        return replace(site, value=value)


def _same(site: Site, other: Site) -> bool:
    (ours, layout), (theirs, other_layout) = (
        jax.tree.flatten(each.value if each.kind == "factor" else each.family) for each in (site, other)
    )
    is_alike = (site.location, layout) == (other.location, other_layout)
    return is_alike and all(map(np.array_equal, ours, theirs))
