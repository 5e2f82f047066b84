"""The settings of NUTS."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ppl.core.errors import ModelError
from ppl.inference.engine import Engine, require_count

if TYPE_CHECKING:
    from ppl.inference.problem import Problem
    from ppl.results import Posterior


@dataclass(frozen=True)
class NUTS(Engine):
    """The No-U-Turn sampler, which keeps `draws` from each of `chains`.

    `warmup` is the number of adapting transitions for each chain, once a short search has found where the
    mass lies. `init` gives starting values by name. With `repair`, as when `infer` chooses NUTS itself, a run
    that diverges starts again with smaller steps, and one with correlated draws goes on, for up to 32 times
    as long, and is thinned.
    """

    draws: int = 1000
    chains: int = 4
    warmup: int = 300
    target_accept: float = 0.8
    max_depth: int = 10
    init: Mapping[str, Any] | None = None
    repair: bool = False

    def __post_init__(self) -> None:
        for name in ("draws", "chains", "warmup", "max_depth"):
            require_count(f"NUTS's {name}", getattr(self, name))
        if not 0 < self.target_accept < 1 or self.max_depth > 20:
            raise ModelError("NUTS needs a target_accept between 0 and 1, and a max_depth of at most 20.")

    def run(self, problem: Problem) -> Posterior:
        from ppl.inference.mcmc.sampling import sample_posterior

        return sample_posterior(problem, self)
