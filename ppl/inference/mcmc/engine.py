"""The settings of the samplers that move chains through continuous space."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from ppl.core import runtime
from ppl.core.errors import ModelError
from ppl.inference.engine import Engine, require_count
from ppl.inference.gibbs.engine import Gibbs
from ppl.networks import Network

if TYPE_CHECKING:
    from ppl.inference.mcmc.kernel import Transition
    from ppl.inference.problem import Problem
    from ppl.program import Program
    from ppl.results import Posterior

MAX_DEPTH = 10
_MANY_CHAINS, _SHORT_DRAWS = (128, 64, 32, 16, 8), 500
_MOST_DRAWN_ELEMENTS = 2**26  # of all the sites, since prediction draws the observed ones too


@dataclass(frozen=True)
class ChainSampler(Engine):
    """Keeps `draws` from each of `chains`.

    `warmup` is the most adapting transitions for each chain, once a short search has found where the mass
    lies. A near Gaussian takes fewer. `init` gives starting values by name.
    """

    draws: int = 1000
    chains: int = 4
    warmup: int = 300
    target_accept: float = 0.8
    init: Mapping[str, Any] | None = field(default=None, kw_only=True)

    uses_gradients: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for setting in ("draws", "chains", "warmup"):
            require_count(f"{self.name}'s {setting}", getattr(self, setting))
        if not 0 < self.target_accept < 1:
            raise ModelError(f"{self.name} needs a target_accept between 0 and 1.")

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def transition(self) -> Transition:
        raise NotImplementedError

    def run(self, problem: Problem) -> Posterior:
        from ppl.inference.mcmc.sampling import sample_posterior

        return sample_posterior(problem, self)


@dataclass(frozen=True)
class NUTS(ChainSampler):
    """The No-U-Turn sampler, which takes fewer than 2 ** `max_depth` steps to a transition.

    With `repair`, as when `infer` chooses NUTS itself, a run that diverges starts again with smaller steps,
    and one with correlated draws goes on, for up to 32 times as long, and is thinned.
    """

    max_depth: int = MAX_DEPTH
    repair: bool = False

    @classmethod
    def suiting(cls, program: Program) -> NUTS:
        """What `infer` chooses. An accelerator moves many chains in the time of one, if their draws fit."""
        if runtime.on_accelerator():
            size = sum(node.value.size for node in program.nodes.values())
            for chains in _MANY_CHAINS:
                if chains * _SHORT_DRAWS * size <= _MOST_DRAWN_ELEMENTS:
                    return cls(_SHORT_DRAWS, chains, repair=True)
        return cls(repair=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("NUTS's max_depth", self.max_depth)
        if self.max_depth > 20:
            raise ModelError("NUTS needs a max_depth of at most 20.")

    @property
    def transition(self) -> Transition:
        from ppl.inference.mcmc.nuts import transition

        return transition


@dataclass(frozen=True)
class _Stepping(ChainSampler):
    steps: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.steps is not None:
            require_count(f"{self.name}'s steps", self.steps)


@dataclass(frozen=True)
class HMC(_Stepping):
    """Hamiltonian Monte Carlo with `steps` leapfrog steps to a transition; by default, a random number."""

    @property
    def transition(self) -> Transition:
        from ppl.inference.mcmc.hmc import Paths

        return Paths(self.steps)


@dataclass(frozen=True)
class Metropolis(_Stepping):
    """A random walk that learns the posterior's covariance, and needs no gradient. It can move counts too.

    Each draw is `steps` proposals after the last; by default, about ten for each dimension.
    """

    warmup: int = 500
    target_accept: float = 0.3

    uses_gradients: ClassVar[bool] = False

    @property
    def transition(self) -> Transition:
        from ppl.inference.mcmc.walk import Walks

        return Walks(self.steps)

    def run(self, problem: Problem) -> Posterior:
        if not isinstance(problem.model, Network):
            program = problem.program
            sampled = program.unknowns(program.relevant) or program.unknowns(program.nodes)
            if not all(node.is_finite for node in sampled):
                return super().run(problem)
        posterior = Gibbs(draws=self.draws, chains=self.chains).run(problem)
        note = (
            "Every site is finite, so Metropolis proposed from exact conditionals, which it always accepts."
        )
        posterior.explanation = (note, *posterior.explanation)
        return posterior
