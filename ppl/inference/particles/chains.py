"""Particle MCMC (Andrieu, Doucet and Holenstein 2010): marginal Metropolis-Hastings and particle Gibbs."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.core.runtime import ONE_KERNEL
from ppl.inference.forward import random_keys
from ppl.inference.mcmc.checks import FEWEST_EFFECTIVE, mixing_problems, worst_of
from ppl.inference.particles.annealing import Pilot
from ppl.inference.particles.choosing import state_space
from ppl.inference.particles.engine import ParticleMCMC
from ppl.inference.particles.filters import Filter
from ppl.inference.particles.moves import Cloud, Generator, Jump, Move, apply
from ppl.inference.particles.parameters import FilteredSpace, row_of, widened
from ppl.inference.particles.stepping import Arrays
from ppl.inference.particles.structure import find_roles
from ppl.inference.particles.sweeps import Scheme
from ppl.inference.problem import Problem
from ppl.inference.runner import running
from ppl.inference.variables import describe_all
from ppl.program.compilation import compile_around
from ppl.program.evaluation import stage
from ppl.results import Diagnostics, Posterior
from ppl.results.cases import SampledPosterior
from ppl.results.convergence import mixing

_BURN_IN = 50  # the chains start from a run of tempering
_MOST_STRIDE = 16
_CONDITIONAL_PARTICLES = 16
_SWAPS = 4


@dataclass(frozen=True, kw_only=True)
class ParticleChainDiagnostics(Diagnostics):
    """`r_hat` and the sample sizes are the worst over the parameters."""

    r_hat: float
    ess_bulk: float
    ess_tail: float
    acceptance_rate: float
    particles: int


class State(NamedTuple):
    """One particle of parameters, and under particle Gibbs the path of the states."""

    cloud: Cloud
    path: Arrays
    acceptance: float


def run_chains(problem: Problem, settings: ParticleMCMC) -> Posterior:
    roles = find_roles(problem.program)
    if isinstance(roles, str):
        raise ModelError(
            f"ParticleMCMC needs a state-space model, but {roles}. Use `ppl.SMC()` or `ppl.NUTS()`."
        )
    model, generator = state_space(problem, roles, settings.guide), problem.generator("particle chains")
    layout, is_gibbs = (settings.chains, settings.draws), settings.method == "gibbs"
    with running(problem.progress) as runner:
        runner.begin("tuning")
        space = FilteredSpace(model, None if is_gibbs else settings.particles, 0.5, runner)
        pilot = space.explore(generator, runner)
        space.runner = None
        gibbs = _Gibbs(space, pilot, settings.particles or _CONDITIONAL_PARTICLES) if is_gibbs else None
        starts = generator.integers(len(pilot.cloud.x), size=(settings.chains, 1))
        chains = [
            islice(gibbs.chain(x, own) if gibbs else _marginal_chain(space, pilot, x, own), _BURN_IN, None)
            for x, own in zip(pilot.cloud.x[starts], generator.spawn(settings.chains), strict=True)
        ]
        kept: list[list[State]] = [[] for _ in chains]

        def fill(chain: int) -> None:
            while len(kept[chain]) < settings.draws:
                kept[chain].append(next(islice(chains[chain], stride - 1, None)))
                runner.advance(1)

        stride = 1
        while True:
            runner.begin("sampling", math.prod(layout) - sum(map(len, kept)))
            runner.map(fill, range(settings.chains))
            states = [state for chain in kept for state in chain]
            cloud = Cloud.joined([state.cloud for state in states])
            diagnostics = _judged(space, cloud, states, layout, gibbs.filter if gibbs else space.filter)
            if diagnostics.ok or stride == _MOST_STRIDE or math.prod(layout) < 2 * FEWEST_EFFECTIVE:
                break
            stride, kept = 2 * stride, [chain[1::2] for chain in kept]
    if gibbs:
        arrays = space.completed(
            problem, space.sites(cloud.x), lambda: [each.path for each in states], layout
        )
    else:
        arrays = space.draws(problem, cloud, layout)
    explanation = (
        f"{'Particle Gibbs' if gibbs else 'Particle marginal Metropolis-Hastings'} sampled "
        f"{listing(model.parameters) or 'the states'} with seed {problem.entropy}: {layout[0]} chains of "
        f"{layout[1]} draws, one in every {stride}, with filters of {diagnostics.particles} particles.",
        f"R-hat is at most {diagnostics.r_hat:.3f}, and bulk ESS at least {diagnostics.ess_bulk:.0f}.",
    )
    return SampledPosterior(
        variables=describe_all(model.program),
        arrays=arrays,
        diagnostics=diagnostics,
        explanation=explanation,
        params=model.program.params,
    )


def _judged(
    space: FilteredSpace, cloud: Cloud, states: list[State], layout: tuple[int, int], filter: Filter
) -> ParticleChainDiagnostics:
    columns = space.moving_elements(space.sites(cloud.x))
    if not columns:
        columns = {"the filter's likelihood": cloud.log_likelihood[:, None]}
    statistics = {name: np.array(mixing(rows.reshape(*layout, -1))) for name, rows in columns.items()}
    overall = worst_of(np.hstack(list(statistics.values())))
    return ParticleChainDiagnostics(
        problems=tuple(mixing_problems({name: worst_of(each) for name, each in statistics.items()})),
        r_hat=float(overall.r_hat),
        ess_bulk=float(overall.ess_bulk),
        ess_tail=float(overall.ess_tail),
        acceptance_rate=float(np.mean([state.acceptance for state in states])),
        particles=filter.scheme.size,
    )


def _marginal_chain(
    space: FilteredSpace, pilot: Pilot, x: np.ndarray, generator: Generator
) -> Iterator[State]:
    """Jumps mix best where the fit is good, and walks wherever it is not."""
    moves: list[Move] = [Jump(widened(pilot.mixture)), Jump(pilot.mixture), pilot.walk]
    cloud = space.evaluate(x, 1.0, generator)
    for turn in count():
        cloud, acceptance = apply(moves[turn % len(moves)], space, cloud, 1.0, generator)
        yield State(cloud, {}, acceptance)


class _Gibbs:
    """A conditional filter with backward sampling draws the path, and a random walk then the parameters."""

    def __init__(self, space: FilteredSpace, pilot: Pilot, size: int) -> None:
        self.space, self.walk, model = space, pilot.walk, space.model
        self.filter = Filter(model, Scheme(size, 1.0, is_conditional=True))
        self.steps = min(8 * space.dimension, 64)
        nodes = [model.program.nodes[name] for name in (*model.initial, *model.latent)]
        path = {node.name: np.zeros(node.shape, node.value.dtype) for node in nodes}
        x = np.zeros(space.dimension, space.dtype)
        staged = stage(self._log_joint, x, path)
        examples = x, path, np.zeros((self.steps, len(x)), x.dtype), np.zeros(self.steps, x.dtype)
        self.update = compile_around(
            staged.block, _walk, *examples, static=(staged.layout,), options=ONE_KERNEL
        )

    def _log_joint(self, x: Any, path: Arrays) -> tuple[Any, Arrays]:
        prior, likelihood, values = self.space.log_parts(x)
        roles = self.space.model.roles
        terms = self.space.program.log_terms(
            values | path, [node.name for node in roles.initial + roles.steps]
        )
        return prior + likelihood + sum(term.sum() for term in terms.values()), values

    def chain(self, x: np.ndarray, generator: Generator) -> Iterator[State]:
        cloud, walk, dtype = self.space.evaluate(x, 1.0, generator), self.walk, self.space.dtype
        values, position = row_of(self.space.sites(x), 0), x[0].astype(dtype)
        path = self.space.states(cloud.keys[0], values)
        for turn in count():
            setting, stretches = self.filter.run(random_keys(generator, 1)[0], values, path, remembers=True)
            path = row_of(self.filter.paths(setting, list(stretches), 1, _SWAPS), 0)
            # Given the path, some parameters are far narrower than others, so they move one at a time.
            moves = walk._replace(metric=walk.metric.diagonal(walk.metric.scale), share=0)
            shifts = moves.displacements(self.steps, generator) * np.exp(
                generator.uniform(-2, 1, (self.steps, 1))
            )
            levels = -generator.standard_exponential(self.steps, dtype)
            position, log_joint, values, taken = jax.tree.map(
                np.asarray, self.update(position, path, shifts.astype(dtype), levels)
            )
            acceptance = float(taken / max(self.steps, 1))
            if turn < _BURN_IN:
                walk = walk._replace(step=walk.step * math.exp(0.5 * (acceptance - 0.45)))
            yield State(cloud._replace(x=position[None], log_likelihood=log_joint[None]), path, acceptance)


def _walk(
    function: Callable[..., Any], layout: Any, x: Array, path: Arrays, shifts: Array, levels: Array
) -> tuple[Array, Array, Arrays, Array]:
    def evaluate(x: Array) -> Any:
        return x, *layout.unflatten(function(x, *jax.tree.leaves(path)))

    def step(state: Any, noise: tuple[Array, Array]) -> tuple[Any, Array]:
        proposed = evaluate(state[0] + noise[0])
        accepted = noise[1] < proposed[1] - state[1]
        return jax.tree.map(lambda new, old: jnp.where(accepted, new, old), proposed, state), accepted

    state, accepted = lax.scan(step, evaluate(x), (shifts, levels))
    return *state, accepted.sum()
