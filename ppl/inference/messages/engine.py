"""The settings of belief propagation and of mean field."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ppl.core.errors import ModelError
from ppl.inference.engine import Engine, require_count

if TYPE_CHECKING:
    from ppl.inference.problem import Problem
    from ppl.results import Posterior


@dataclass(frozen=True, kw_only=True)
class BeliefPropagation(Engine):
    """Sum-product for marginals and the evidence, and max-product for the mode. Exact on trees.

    Round loops, messages are passed until none changes by more than `tolerance`, at most `iterations` times.
    `damping` is the share of the old message that is kept; by default none, until progress stalls.
    """

    damping: float | None = None
    iterations: int = 1000
    tolerance: float = 1e-6

    def __post_init__(self) -> None:
        _require_stopping_rule(self)
        if not (self.damping is None or 0 <= self.damping < 1):
            raise ModelError(f"BeliefPropagation's damping must be in [0, 1), but is {self.damping!r}.")

    def run(self, problem: Problem) -> Posterior:
        from ppl.inference.messages.beliefs import propagate_beliefs

        return propagate_beliefs(problem, self)


@dataclass(frozen=True, kw_only=True)
class MeanField(Engine):
    """The closest product distribution, by coordinate ascent on the ELBO from uniform marginals.

    Each of `blocks` lists what is to stay jointly distributed: the names of sites, or `(name, index)` for a
    part of one. Ascent ends when no probability changes by more than `tolerance`, or after `iterations`.
    """

    blocks: Sequence[Iterable[str | tuple[str, Any]]] = ()
    iterations: int = 1000
    tolerance: float = 1e-6

    def __post_init__(self) -> None:
        _require_stopping_rule(self)
        if isinstance(self.blocks, str) or any(isinstance(block, str) for block in self.blocks):
            raise ModelError("Give MeanField each block as a list of names, as in [['a', 'b'], ['c']].")

    def run(self, problem: Problem) -> Posterior:
        from ppl.inference.messages.mean_field import fit_mean_field

        return fit_mean_field(problem, self)


def _require_stopping_rule(engine: BeliefPropagation | MeanField) -> None:
    name = type(engine).__name__
    require_count(f"{name}'s iterations", engine.iterations)
    if not engine.tolerance >= 0:
        raise ModelError(f"{name}'s tolerance cannot be negative, but is {engine.tolerance!r}.")
