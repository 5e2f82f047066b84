"""An engine's report on its own run."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Diagnostics:
    """What went wrong, each with its remedy. Engines add their measurements in subclasses."""

    problems: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.problems
