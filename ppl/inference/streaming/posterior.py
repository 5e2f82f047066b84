"""The posterior of a filter that was resumed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ppl.core.records import Mode
from ppl.inference.streaming.stream import Stream
from ppl.results import Posterior
from ppl.results.delegation import Delegating


@dataclass(eq=False, repr=False, kw_only=True)
class Resumed(Delegating):
    """What a filter gives after more steps. Subclasses add `filtered`, `update` and `log_evidence`.

    Every other question needs the past smoothed again, which is done when one is first asked.
    """

    stream: Stream
    origin: Any = field(init=False, default=None)

    def __post_init__(self) -> None:
        self.origin = self.stream.problem

    @cached_property
    def whole(self) -> Posterior:
        from ppl.inference.router import solve

        return solve(self.stream.problem)

    def _knower(self, *names: str) -> Posterior:
        return self.whole

    def mode(self, names: Iterable[str] | None = None) -> Mode:
        return self.whole.mode(names)
