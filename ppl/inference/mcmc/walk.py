"""Random-walk Metropolis under the identity metric. It reads no gradient."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ppl.inference.mcmc.nuts import Move, Point, uniform

_STEPS_TO_A_DIMENSION = 10  # the best walk on a Gaussian forgets its start in about three


@dataclass(frozen=True)
class Walks:
    """One transition makes `steps` proposals, each uniform in a cube around the current point."""

    steps: int | None = None

    def __call__(
        self,
        evaluate: Callable[[Array], Point],
        start: Point,
        momentum: Array,
        step: Array,
        seed: Array,
        depth: Array,
        *_: Any,
    ) -> tuple[Point, Move]:
        size = momentum.size
        count = jnp.where(depth > 1, self.steps or _STEPS_TO_A_DIMENSION * (size + 1), 1)

        def advance(turn: Any, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            position, log_density, total = state
            levels = uniform(seed, turn * (size + 1) + jnp.arange(size + 1))
            proposal = evaluate(position + step * (2 * levels[1:] - 1))
            gain = jnp.where(jnp.isfinite(proposal.log_density), proposal.log_density - log_density, -jnp.inf)
            acceptance = jnp.exp(jnp.minimum(gain, 0))
            accepted = levels[0] < acceptance
            return (
                jnp.where(accepted, proposal.position, position),
                jnp.where(accepted, proposal.log_density, log_density),
                total + acceptance,
            )

        position, log_density, total = lax.fori_loop(
            0, count, advance, (start.position, start.log_density, jnp.zeros(()))
        )
        return Point(position, log_density, start.gradient), Move(total / count, count, False, -log_density)
