"""One compiled chunk of sweeps, in each of which the discrete sites move and then NUTS moves the others."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.core.errors import ModelError
from ppl.core.runtime import ONE_KERNEL
from ppl.inference.functions import refuse_exact_equality
from ppl.inference.gibbs.counts import WINDOW, Counts, Noise
from ppl.inference.mcmc.kernel import Averaging
from ppl.inference.mcmc.metric import Metric
from ppl.inference.mcmc.nuts import Move, Point, transition
from ppl.inference.mcmc.target import require_movable
from ppl.inference.rewrites.summing.removal import require_support_apart
from ppl.program import Node, Program
from ppl.program.compilation import compile_around, work
from ppl.program.evaluation import stage
from ppl.program.unconstrained import Unconstrained

_DEPTH = 10
_MOST_DIRECTIONS = 32
_MOST_ROWS = 64
_MOST_CHUNK_ELEMENTS = 2**18


class Sweeps(NamedTuple):
    """Some sweeps of one chain, a row for each."""

    position: Any
    counts: Any
    gradient: Any
    log_density: Any
    acceptance: Any
    steps: Any
    diverged: Any
    energy: Any


@dataclass
class Chain:
    position: np.ndarray
    counts: np.ndarray
    averaging: Averaging
    generator: np.random.Generator


class Alternation:
    def __init__(self, program: Program) -> None:
        self.program, self.names = program, [name for name in program.nodes if name in program.relevant]
        unknowns = program.unknowns(self.names)
        discrete, continuous = (
            [node for node in unknowns if node.is_discrete is kind] for kind in (True, False)
        )
        for node in unknowns:
            _require_movable(node)
            require_support_apart(program, node, {each.name for each in discrete})
        refuse_exact_equality(program, [program.nodes[name] for name in self.names])
        self.counts, self.coordinates = (
            Counts(program, discrete, self.names),
            Unconstrained(program, continuous),
        )
        self.dimension = self.coordinates.dimension
        self.rows = int(np.clip(_MOST_CHUNK_ELEMENTS // (self.dimension + self.counts.length), 1, _MOST_ROWS))
        chain = self.scattered(np.random.default_rng(0))
        state, metric, noise = self._arguments(chain, Metric.diagonal(np.ones(self.dimension)), np.ones(1))
        block = stage(self._sweep, *state[:2], np.float64(1), *metric, *(rows[0] for rows in noise)).block
        self.work = work(block)
        self.compiled = compile_around(block, _chunk, state, metric, noise, options=ONE_KERNEL)

    def scattered(self, generator: np.random.Generator) -> Chain:
        position = generator.uniform(-2, 2, self.dimension)
        return Chain(position, self.counts.scattered(generator), Averaging.start(0.1), generator)

    def run(self, chain: Chain, metric: Metric, reach: np.ndarray) -> Sweeps:
        """Move the chain on by `rows` sweeps. Each count's window is spaced by up to its `reach`."""
        state, sweeps = jax.device_get(self.compiled(*self._arguments(chain, metric, reach)))
        chain.position, chain.counts, chain.averaging = state[0], state[1], Averaging(*state[2])
        return Sweeps(*sweeps)

    def _arguments(self, chain: Chain, metric: Metric, reach: np.ndarray) -> tuple[Any, Any, Any]:
        generator, shape = chain.generator, (self.rows, self.counts.length)
        rank = min(self.dimension, _MOST_DIRECTIONS)
        directions, stretches = np.zeros((rank, self.dimension)), np.ones(rank)
        directions[: len(metric.stretches)], stretches[: len(metric.stretches)] = (
            metric.directions[:rank],
            metric.stretches[:rank],
        )
        noise = (
            generator.standard_normal((self.rows, self.dimension)),
            generator.integers(2**32, size=self.rows, dtype=np.uint32),
            1 + (reach * generator.random(shape)).astype(int),
            generator.integers(WINDOW, size=shape),
            generator.random(shape),
        )
        state = chain.position, chain.counts, np.array(chain.averaging, float)
        return state, (metric.scale, directions, stretches), noise

    def _log_density(self, position: Array, counts: Array) -> Array:
        values, log_jacobian = self.coordinates.constrain(position)
        terms = self.program.log_terms({**values, **self.counts.values(counts)}, self.names)
        return sum(term.sum() for term in terms.values()) + log_jacobian

    def _sweep(self, origin: Array, counts: Array, step: Array, *others: Any) -> list[Any]:
        metric, (momentum, seed), noise = Metric(*others[:3]), others[3:5], Noise(*others[5:])
        counts = self.counts.update(self.coordinates.constrain(origin)[0], counts, noise)
        if not self.dimension:
            log_density = self._log_density(origin, counts)
            return [origin, counts, origin, log_density, *map(jnp.asarray, Move(1.0, 0, False, -log_density))]

        def evaluate(z: Any) -> Point:
            log_density, gradient = jax.value_and_grad(self._log_density)(
                origin + metric.displacement(z), counts
            )
            return Point(z, log_density, metric.whiten_gradient(gradient))

        start = evaluate(jnp.zeros_like(origin))
        point, move = transition(evaluate, start, momentum, step, seed, jnp.asarray(_DEPTH), _DEPTH)
        position = origin + metric.displacement(point.position)
        return [position, counts, metric.restore_gradient(point.gradient), point.log_density, *move]


def _chunk(sweep: Callable[..., list[Array]], state: Any, metric: Any, noise: Any) -> Any:
    def advance(state: Any, row: Any) -> Any:
        tuning = Averaging(*state[2])
        result = Sweeps(*sweep(*state[:2], jnp.exp(tuning.log_step), *metric, *row))
        return (result.position, result.counts, jnp.stack(tuning.updated(result.acceptance))), tuple(result)

    return lax.scan(advance, state, noise)


def _require_movable(node: Node) -> None:
    if node.law.family == "Multinomial":
        raise ModelError(
            f"Gibbs moves one element at a time, which would break the total of {node.site.place}. Draw a "
            "Categorical for each trial, or Binomial counts in turn."
        )
    require_movable([node], "Gibbs", gradients=False)
