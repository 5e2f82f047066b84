"""The settings of SVI, Laplace's method and Pathfinder."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ppl.core.errors import ModelError
from ppl.core.names import choices
from ppl.inference.engine import Engine, require_count

if TYPE_CHECKING:
    from ppl.inference.problem import Problem
    from ppl.results import Posterior

_SPELLINGS = {
    "mean_field": "meanfield diagonal normal diagonalnormal",
    "low_rank": "lowrank lowrankmultivariatenormal",
    "full_rank": "fullrank full dense multivariatenormal",
    "flow": "flow normalisingflow normalizingflow",
}


@dataclass(frozen=True)
class SVI(Engine):
    """Stochastic variational inference: the guide, and any params of the model, that maximise the ELBO.

    `guide` is "mean_field", "low_rank", "full_rank", "flow" or a function with the model's arguments; by
    default the dimension decides. `optimizer` is one of optax's. The run ends when the ELBO has settled, or
    after `steps`; given both `optimizer` and `steps`, it takes them all. `particles` is the number of draws
    behind each step.
    """

    guide: str | Callable[..., Any] | None = None
    optimizer: Any = None
    steps: int | None = None
    particles: int | None = None

    def __post_init__(self) -> None:
        for name in ("steps", "particles"):
            if getattr(self, name) is not None:
                require_count(f"SVI's {name}", getattr(self, name))
        if not (self.guide is None or callable(self.guide)):
            object.__setattr__(self, "guide", _family(self.guide))
        if self.optimizer is not None and not all(
            hasattr(self.optimizer, part) for part in ("init", "update")
        ):
            raise ModelError(
                f"SVI's optimizer must be one of optax's, such as `optax.adam(0.01)`, not {self.optimizer!r}."
            )

    def run(self, problem: Problem) -> Posterior:
        if callable(self.guide):
            from ppl.inference.variational.written import fit_written

            return fit_written(problem, self.guide, self)
        from ppl.inference.variational.automatic import fit_automatic

        return fit_automatic(problem, self)


@dataclass(frozen=True)
class Laplace(Engine):
    """The Gaussian with the posterior's mode and curvature, in unconstrained coordinates."""

    def run(self, problem: Problem) -> Posterior:
        from ppl.inference.variational.quick import fit_laplace

        return fit_laplace(problem)


@dataclass(frozen=True)
class Pathfinder(Engine):
    """The best Gaussian along each of some `paths` of L-BFGS, with their draws resampled by importance."""

    paths: int = 12
    steps: int = 1000

    def __post_init__(self) -> None:
        for name in ("paths", "steps"):
            require_count(f"Pathfinder's {name}", getattr(self, name))

    def run(self, problem: Problem) -> Posterior:
        from ppl.inference.variational.quick import fit_pathfinder

        return fit_pathfinder(problem, self)


def _family(guide: object) -> str:
    letters = re.sub(r"^auto|[^a-z]", "", str(guide).casefold())
    for family, spellings in _SPELLINGS.items():
        if letters in spellings.split():
            return family
    raise ModelError(
        f"SVI has no guide {guide!r}. {choices(guide, _SPELLINGS)} Or give a function with the model's "
        "arguments."
    )
