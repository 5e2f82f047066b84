"""A program as the automatic approximations see it: a density over unconstrained reals."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from operator import call
from typing import Any, NamedTuple

import numpy as np

from ppl.core.errors import ModelError
from ppl.inference.exact.engine import Exact
from ppl.inference.mcmc.starting import find_starts
from ppl.inference.mcmc.target import Target
from ppl.inference.parameters import Parameters
from ppl.inference.problem import Problem
from ppl.inference.rewrites.marginal import Marginal
from ppl.inference.rewrites.summing import sum_out
from ppl.inference.router import choose
from ppl.inference.runner import Runner, running
from ppl.inference.variational.density import Compiled, Density, Pinned, Subsampled
from ppl.inference.variational.minibatches import Plates, Unsplittable, split
from ppl.inference.variational.paths import Candidate, explore
from ppl.inference.variational.report import draw_count
from ppl.networks import Network
from ppl.program import read_program
from ppl.program.compilation import work
from ppl.program.gradients import stage_gradient
from ppl.results import Posterior

_PATH_ELEMENTS = 2**15  # coordinates of all the paths together
_MOST_AUDITED_WORK = 2**22
_PATH_WORK = 2**24


class Draws(NamedTuple):
    """Of a fitted guide."""

    points: np.ndarray
    log_probs: np.ndarray
    steps: int
    converged: bool
    history: tuple[float, ...]


class Landscape:
    """The coordinates of any `parameters` are among the target's. Those of the latent sites are `moving`."""

    def __init__(self, problem: Problem, target: Target, parameters: Parameters, runner: Runner) -> None:
        self.problem, self.target, self.parameters, self.runner = problem, target, parameters, runner
        self.generator = problem.generator("variational")
        self.notes: dict[str, None] = {}
        self.count = draw_count(target.coordinates.dimension)
        runner.begin("compiling")
        jobs: list[Callable[[], Any]] = [partial(Compiled, target.block, runner)]
        if work(target.block) < _MOST_AUDITED_WORK:  # else the audit of the draws must serve
            jobs.append(partial(target.audit_at_random, self.count))
        compiled = runner.map(call, jobs)[0]
        anchor, moving = np.zeros(target.coordinates.dimension), np.ones(target.coordinates.dimension, bool)
        for name in parameters.starts:
            own = target.coordinates.slices[name]
            anchor[own], moving[own] = parameters.free(name).ravel(), False
        self.whole, self.size = Pinned(compiled, anchor, moving), int(moving.sum())
        self.sites = [name for name in target.coordinates.slices if name not in parameters.starts]

    def explore(
        self, density: Density, paths: int = 12, steps: int = 48, negligible: float = 1e-2
    ) -> list[Candidate]:
        """Pathfinder's Gaussians, from up to so many random starts. The defaults suit Newton's start."""
        self.runner.begin("searching")
        paths = max(min(paths, _PATH_ELEMENTS // self.size, _PATH_WORK // self.whole.cost), min(paths, 2))
        starts = find_starts(self.target, self.whole.compiled, paths, self.parameters.starts, self.generator)
        positions = starts.position[:, self.whole.moving]
        return explore(density.fixed(self.generator), positions, steps, negligible, self.generator)

    def density(self, least_batch: int) -> Density:
        """The density for searches, which uses minibatches of at least so many rows if the model has any."""
        plates, log_density = self.minibatched(least_batch)
        if not plates.sizes:
            return self.whole
        block = stage_gradient(log_density, self.whole.anchor, *plates.example)
        return Subsampled(
            self.whole, replace(self.whole, compiled=Compiled(block, self.runner)), plates.choose
        )

    def minibatched(self, least_batch: int = 1) -> tuple[Plates, Callable[..., Any]]:
        """The plates that can be subsampled, and the log density of a position given their indices."""
        target, plates = self.target, Plates.of(self.target.program, least=least_batch)
        if not plates.sizes:
            return plates, target.log_density
        try:
            batched = split(target.program, target.names, plates)
            marginal = batched.marginal(target.names, [sum_out])
            for node in marginal.unknowns:
                if batched.within[node.name] or node.name not in target.coordinates.slices:
                    raise Unsplittable(f"an automatic guide keeps every element of {node.site.place}")
        except Unsplittable as reason:
            self.notes[reason.explanation] = None
            return Plates({}), target.log_density
        self.notes |= dict.fromkeys(plates.explanation)

        def log_density(x: Any, *indices: Any) -> Any:
            values, log_jacobian = target.coordinates.constrain(x)
            terms = batched.terms(marginal, {**values, **batched.data(indices)})
            return log_jacobian + sum(term.sum() for term in terms.values())

        return plates, log_density

    def params_log_jacobian(self, x: Any) -> Any:
        """The part of the target's density that is there only because it treats params as random."""
        slices, nodes = self.target.coordinates.slices, self.target.program.nodes
        return sum(
            support.bijection().log_det_jacobian(x[slices[name]].reshape(nodes[name].law.free_shape)).sum()
            for name, support in self.parameters.supports.items()
        )

    def columns(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        columns = self.target.moving_elements(values)
        return {name: columns[name] for name in self.sites}


def approximate(problem: Problem, engine: str, fit: Callable[[Landscape], Posterior]) -> Posterior:
    """What `fit` makes of the problem, unless there is nothing in it to approximate. SVI learns params."""
    parameters = Parameters()
    if not isinstance(problem.model, Network):
        program = problem.program
        if program.params and engine == "SVI":
            program = read_program(parameters.as_latent(problem.bound), problem.data)
        try:
            target = Target(program, engine)
        except ModelError:
            if Marginal(program, program.relevant).unknowns:
                raise
        else:
            with running(problem.progress) as runner:
                return fit(Landscape(problem, target, parameters, runner))
    posterior = (Exact().run if isinstance(problem.model, Network) else choose(problem)[0])(problem)
    note = f"{engine} found nothing to approximate, so the answer is exact."
    posterior.explanation = (note, *posterior.explanation)
    return posterior
