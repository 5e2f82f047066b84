"""The settings of Gibbs sampling."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ppl.core.errors import ModelError
from ppl.inference.engine import Engine, require_count
from ppl.networks import Network

if TYPE_CHECKING:
    from ppl.inference.problem import Problem
    from ppl.results import Posterior


@dataclass(frozen=True)
class Gibbs(Engine):
    """Draws each discrete variable given its Markov blanket. Continuous sites take turns with it, by NUTS.

    The run goes on until it passes its checks, which for tables ask that every marginal be within
    `tolerance`, or until each of `chains` has made about `sweeps`. It keeps `draws` from each. All three are
    chosen from the model's size unless they are given. With `blocks`, tied variables are drawn together.
    """

    draws: int | None = None
    chains: int | None = None
    sweeps: int | None = None
    tolerance: float = 0.02
    blocks: bool = True

    def __post_init__(self) -> None:
        for name in ("draws", "chains", "sweeps"):
            if getattr(self, name) is not None:
                require_count(f"Gibbs's {name}", getattr(self, name))
        if not 0 < self.tolerance < 1:
            raise ModelError(f"Gibbs's tolerance must lie between 0 and 1, but is {self.tolerance!r}.")

    def run(self, problem: Problem) -> Posterior:
        if not isinstance(problem.model, Network):
            from ppl.inference.gibbs.programs import sample_program

            return sample_program(problem, self)
        from ppl.inference.gibbs.sampling import sample_tables
        from ppl.inference.messages.discrete import discrete

        return sample_tables(discrete(problem, "Gibbs"), self)
