"""The worlds that a counterfactual speaks of."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple


@dataclass(frozen=True, eq=False)
class World:
    """Some sites or arguments are set to `constants`, and those in `links` to what a site is elsewhere."""

    label: str
    constants: Mapping[str, Any] = field(default_factory=dict)
    links: Mapping[str, Copy] = field(default_factory=dict)

    @property
    def changes(self) -> list[str]:
        return [*self.constants, *self.links]


FACTUAL = World("")


class Copy(NamedTuple):
    """A site in one world."""

    name: str
    world: World = FACTUAL

    @property
    def label(self) -> str:
        return self.name if self.world is FACTUAL else f"{self.name}[{self.world.label}]"
