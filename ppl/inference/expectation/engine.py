"""The settings of expectation propagation."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ppl.core.errors import ModelError
from ppl.inference.engine import Engine, require_count

if TYPE_CHECKING:
    from ppl.inference.problem import Problem
    from ppl.results import Posterior


@dataclass(frozen=True)
class EP(Engine):
    """Expectation propagation (Minka, 2001), for Gaussian sites under terms that each read one projection.

    All terms are updated at once, at most `iterations` times, until an undamped update would change no
    projection's mean or variance by more than `tolerance` of its standard deviation or variance. `damping` is
    the least share of its old value that a term keeps; it keeps more while the updates oscillate.
    """

    iterations: int = 300
    damping: float = 0.2
    tolerance: float = 1e-4

    def __post_init__(self) -> None:
        require_count("EP's iterations", self.iterations)
        if not (0 <= self.damping < 1 and self.tolerance > 0):
            raise ModelError("EP needs a damping of at least 0 and below 1, and a positive tolerance.")

    def run(self, problem: Problem) -> Posterior:
        from ppl.inference.expectation.solving import approximate

        return approximate(problem, self)
