"""The settings of the exact engines."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ppl.inference.engine import Engine, require_count
from ppl.inference.exact.networks import solve_network
from ppl.networks import Network

if TYPE_CHECKING:
    from ppl.inference.problem import Problem
    from ppl.results import Posterior


@dataclass(frozen=True, kw_only=True)
class Exact(Engine):
    """Variable elimination, for networks and for programs whose evidence bears only on finite discrete sites.

    `max_bytes` limits the memory of one question; by default, to half of the machine's.
    """

    max_bytes: int | None = None

    def run(self, problem: Problem) -> Posterior:
        if isinstance(problem.model, Network):
            return solve_network(problem, self.max_bytes)
        from ppl.inference.exact.programs import infer_program

        return infer_program(problem, self.max_bytes)


@dataclass(frozen=True, kw_only=True)
class Enumerate(Engine):
    """Runs the model once for each combination of its discrete choices, the likeliest first.

    It suits Python `if`, loops and recursion, and counts with no bound. Runs are left out only when together
    they weigh less than `tolerance` times the evidence. After `budget` visits to sites it raises `TooLarge`.
    """

    budget: int = 500_000
    tolerance: float = 1e-15

    def __post_init__(self) -> None:
        require_count("Enumerate's budget", self.budget)

    def run(self, problem: Problem) -> Posterior:
        from ppl.inference.exact.enumeration import enumerate_runs

        return enumerate_runs(problem, self.budget, self.tolerance)
