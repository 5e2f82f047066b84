"""The settings of importance and rejection sampling."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ppl.core.errors import ModelError
from ppl.inference.engine import Engine, require_count

if TYPE_CHECKING:
    from ppl.inference.problem import Problem
    from ppl.results import Posterior


@dataclass(frozen=True)
class Importance(Engine):
    """Weighs `draws` proposals; by default, until enough of them count or some seconds' work is spent.

    `proposal` is a function with the model's arguments, which samples some of its latent sites. The others
    come from their priors, so with no proposal this is likelihood weighting.
    """

    draws: int | None = None
    proposal: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        if self.draws is not None:
            require_count("Importance's draws", self.draws)
        if not (self.proposal is None or callable(self.proposal)):
            raise ModelError(f"A proposal is a function with the model's arguments, not {self.proposal!r}.")

    def run(self, problem: Problem) -> Posterior:
        from ppl.inference.importance.sampling import weigh

        return weigh(problem, self)


@dataclass(frozen=True)
class Rejection(Engine):
    """Draws from the prior until `draws` agree with the evidence, or `tries` have been made.

    By default it stops after some seconds' work. Evidence that is not discrete keeps a draw with a chance in
    proportion to its likelihood, relative to the largest that was found.
    """

    draws: int = 4000
    tries: int | None = None

    def __post_init__(self) -> None:
        require_count("Rejection's draws", self.draws)
        if self.tries is not None:
            require_count("Rejection's tries", self.tries)

    def run(self, problem: Problem) -> Posterior:
        from ppl.inference.importance.sampling import reject

        return reject(problem, self)
