"""The settings of the particle engines."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ppl.core.errors import ModelError
from ppl.core.names import require_known
from ppl.inference.engine import Engine, require_count

if TYPE_CHECKING:
    from ppl.inference.problem import Problem
    from ppl.results import Posterior


@dataclass(frozen=True)
class SMC(Engine):
    """Sequential Monte Carlo: `replicates` independent runs, each of `particles`.

    The model's structure chooses between tempering, a particle filter and re-execution, and the default
    number of particles. `target_ess` is the share of them that a rise in temperature leaves effective, and
    below which they are resampled. A `guide` has the model's signature, and proposes the sites of its scan.
    """

    particles: int | None = None
    replicates: int = 8
    target_ess: float = 0.5
    guide: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        _require_particles(self)
        require_count("SMC's replicates", self.replicates, least=2)
        if not 0 < self.target_ess < 1:
            raise ModelError(f"SMC's target_ess is a share between 0 and 1, but is {self.target_ess!r}.")

    def run(self, problem: Problem) -> Posterior:
        from ppl.inference.particles.choosing import run_smc

        return run_smc(problem, self)


@dataclass(frozen=True)
class ParticleMCMC(Engine):
    """Chains over the parameters of a scan, whose states a filter of `particles` takes care of.

    `method` is "marginal", for Metropolis-Hastings on the filter's estimate of the likelihood, or "gibbs",
    which draws parameters and states in turn. A run that has not mixed goes on, and is thinned.
    """

    draws: int = 1000
    chains: int = 4
    particles: int | None = None
    method: str = "marginal"
    guide: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        _require_particles(self)
        require_count("ParticleMCMC's draws", self.draws)
        require_count("ParticleMCMC's chains", self.chains)
        require_known([self.method], ("marginal", "gibbs"), "ParticleMCMC method")

    def run(self, problem: Problem) -> Posterior:
        from ppl.inference.particles.chains import run_chains

        return run_chains(problem, self)


def _require_particles(engine: SMC | ParticleMCMC) -> None:
    if engine.particles is not None:
        require_count(f"{type(engine).__name__}'s particles", engine.particles, least=2)
    if not (engine.guide is None or callable(engine.guide)):
        raise ModelError(f"A guide is a function with the model's signature, not {engine.guide!r}.")
