"""Particle MCMC (Andrieu, Doucet and Holenstein 2010): marginal Metropolis-Hastings and particle Gibbs."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import cycle, islice
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.inference.checkpoints import remember
from ppl.inference.forward import random_keys
from ppl.inference.mcmc.checks import FEWEST_EFFECTIVE, mixing_problems, worst_of
from ppl.inference.particles import noise
from ppl.inference.particles.annealing import Pilot
from ppl.inference.particles.choosing import state_space
from ppl.inference.particles.engine import ParticleMCMC
from ppl.inference.particles.labels import Arrays
from ppl.inference.particles.moves import Cloud, Generator, Jump, Move, apply
from ppl.inference.particles.parameters import FilteredSpace, widened
from ppl.inference.particles.passes import Passes, compiled
from ppl.inference.particles.space import is_movable
from ppl.inference.particles.structure import find_roles
from ppl.inference.particles.sweeps import Scheme
from ppl.inference.problem import Problem
from ppl.inference.runner import running
from ppl.inference.variables import describe_all
from ppl.results import Diagnostics, Posterior
from ppl.results.cases import SampledPosterior
from ppl.results.convergence import mixing

_BURN_IN = 50  # short, since the chains start from a run of tempering
_MOST_STRIDE = 32
_CONDITIONAL_PARTICLES = 12
_WALKS = 6  # of each coordinate, between paths
_LEAST_THREADED = 100  # steps of a filter that repay a thread
_SWAPS = 4  # tried for each ancestor


@dataclass(frozen=True, kw_only=True)
class ParticleChainDiagnostics(Diagnostics):
    """`r_hat` and the sample sizes are the worst over the parameters."""

    r_hat: float
    ess_bulk: float
    ess_tail: float
    acceptance_rate: float
    particles: int


class State(NamedTuple):
    """A row for each chain. Only particle Gibbs holds a path, and only the other method needs its keys."""

    x: Any
    log_density: Any
    keys: Any
    path: Arrays
    acceptance: Any


def run_chains(problem: Problem, settings: ParticleMCMC) -> Posterior:
    roles = find_roles(problem.program)
    if isinstance(roles, str):
        raise ModelError(
            f"ParticleMCMC needs a state-space model, but {roles}. Use `ppl.SMC()` or `ppl.NUTS()`."
        )
    if stuck := [node.name for node in roles.parameters if not is_movable(node)]:
        raise ModelError(
            f"ParticleMCMC cannot move {listing(stuck)}, with point masses or negative counts. Sample a "
            "plain value, and derive this one with `ppl.deterministic`."
        )
    model, generator = state_space(problem, roles, settings.guide), problem.generator("particle chains")
    layout, is_gibbs = (settings.chains, settings.draws), settings.method == "gibbs"
    with running(problem.progress) as runner:
        runner.begin("tuning")
        space = FilteredSpace(model, None if is_gibbs else settings.particles, 0.5, runner)
        pilot = space.explore(generator)
        starts = space.evaluate(generator.choice(pilot.cloud.x, settings.chains), 1.0, generator)
        size = settings.particles or _CONDITIONAL_PARTICLES
        chains = _Gibbs(space, pilot, starts, size) if is_gibbs else _Marginal(space, pilot, starts)
        chains.advance(_BURN_IN, generator)
        kept: list[State] = []
        stride = 1
        while True:
            runner.begin("sampling", settings.draws - len(kept))
            while len(kept) < settings.draws:
                kept.append(chains.advance(stride, generator))
                runner.advance(1)
            draws = jax.tree.map(lambda *rows: np.concatenate(np.stack(rows, 1)), *kept)
            diagnostics = _judged(space, draws, layout, chains.passes.scheme.size)
            if diagnostics.ok or stride == _MOST_STRIDE or math.prod(layout) < 2 * FEWEST_EFFECTIVE:
                break
            stride, kept = 2 * stride, kept[1::2]
    explanation = (
        f"{'Particle Gibbs' if is_gibbs else 'Particle marginal Metropolis-Hastings'} sampled "
        f"{listing(model.parameters) or 'the states'} with seed {problem.entropy}: {layout[0]} chains of "
        f"{layout[1]} draws, {stride} steps apart, with filters of {diagnostics.particles} particles.",
        f"R-hat is at most {diagnostics.r_hat:.3f}, and bulk ESS at least {diagnostics.ess_bulk:.0f}.",
    )
    return SampledPosterior(
        variables=describe_all(model.program),
        arrays=space.draws(problem, draws.x, draws.keys, layout, draws.path),
        diagnostics=diagnostics,
        explanation=explanation,
        params=model.program.params,
    )


def _judged(
    space: FilteredSpace, draws: State, layout: tuple[int, int], size: int
) -> ParticleChainDiagnostics:
    columns = space.moving_elements(space.sites(draws.x)) or {"log density": draws.log_density}
    statistics = {name: np.array(mixing(rows.reshape(*layout, -1))) for name, rows in columns.items()}
    overall = worst_of(np.hstack(list(statistics.values())))
    return ParticleChainDiagnostics(
        problems=tuple(mixing_problems({name: worst_of(each) for name, each in statistics.items()})),
        r_hat=float(overall.r_hat),
        ess_bulk=float(overall.ess_bulk),
        ess_tail=float(overall.ess_tail),
        acceptance_rate=float(draws.acceptance.mean()),
        particles=size,
    )


class _Marginal:
    """Jumps mix best where the pilot's fit is good, and walks wherever it is not."""

    def __init__(self, space: FilteredSpace, pilot: Pilot, cloud: Cloud) -> None:
        self.space, self.passes, self.cloud = space, space.passes, cloud
        moves: list[Move] = [Jump(widened(pilot.mixture)), Jump(pilot.mixture), pilot.walk]
        self.moves = cycle(moves)

    def advance(self, count: int, generator: Generator) -> State:
        for move in islice(self.moves, count):
            self.cloud, acceptance = apply(move, self.space, self.cloud, 1.0, generator)
        cloud = self.cloud
        return State(cloud.x, cloud.log_density(), cloud.keys, {}, np.full(len(cloud.x), acceptance))


class _Gibbs:
    """A conditional filter with backward sampling draws the path, and a random walk then the parameters.

    Given the path a parameter may be far narrower than its posterior, so each moves alone, by steps of many
    lengths.
    """

    def __init__(self, space: FilteredSpace, pilot: Pilot, cloud: Cloud, size: int) -> None:
        self.space, self.passes = space, Passes(space.model, Scheme(size, 1.0, is_conditional=True))
        self.scales = pilot.spread.scale.astype(space.dtype)
        path = space.passes.paths(cloud.keys, space.sites(cloud.x), space.runner)
        x = cloud.x.astype(space.dtype)
        state = State(x, np.zeros(len(x), x.dtype), cloud.keys, path, np.zeros(len(x), x.dtype))
        self.states = [jax.tree.map(itemgetter(chain), state) for chain in range(len(x))]
        self.update = compiled(self._update, self.states[0], self.scales, np.int32(0))

    def advance(self, count: int, generator: Generator) -> State:
        def run(chain: int) -> State:
            inputs = self.states[chain]._replace(keys=keys[chain]), self.scales, np.int32(count)
            return remember(partial(self.update, *inputs), inputs)

        keys = random_keys(generator, len(self.states))
        is_long = count * self.space.model.length > _LEAST_THREADED
        self.states = list((self.space.runner.map if is_long else map)(run, range(len(keys))))
        return jax.tree.map(lambda *rows: np.stack(rows), *self.states)

    def _update(self, state: State, scales: Array, count: Array) -> State:
        return lax.fori_loop(np.int32(0), count, partial(self._turn, scales), state)

    def _turn(self, scales: Array, turn: Array, state: State) -> State:
        space, roles = self.space, self.space.model.roles
        stream = noise.branch((state.keys[0], state.keys[1]), turn)
        values = space.coordinates.constrain(state.x)[0]
        path = self.passes.path(jnp.stack(noise.branch(stream, 0)), values, state.path, _SWAPS)

        def evaluate(x: Any) -> tuple[Array, Array]:
            prior, likelihood, values = space.log_parts(x)
            terms = space.program.log_terms(
                values | path, [node.name for node in roles.initial + roles.steps]
            )
            return x, prior + likelihood + sum(term.sum() for term in terms.values())

        def step(old: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[Any, Array]:
            direction, (length, sign, level) = inputs
            new = evaluate(old[0] + direction * jnp.exp(1 - 4 * length) * jnp.sign(sign - 0.5))
            accepted = level < jnp.exp(new[1] - old[1])
            return jax.tree.map(lambda *pair: jnp.where(accepted, *pair), new, old), accepted

        directions = jnp.tile(jnp.diag(scales), (_WALKS, 1))
        levels = jax.random.uniform(noise.key_of(noise.for_purpose(stream, 1)), (len(directions), 3))
        (x, log_density), accepted = lax.scan(step, evaluate(state.x), (directions, levels))
        return State(x, log_density, state.keys, path, accepted.sum(dtype=x.dtype) / max(len(levels), 1))
