"""Hamiltonian Monte Carlo with a path that is fixed before it starts, under the identity metric."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ppl.inference.mcmc.nuts import MOST_ENERGY_ERROR, Move, Point, leapfrog, uniform


@dataclass(frozen=True)
class Paths:
    """A path of one length would return to its start on some targets, so the length is random.

    With no `steps`, it lasts up to half an orbit of a standard normal. With them, the step size varies.
    """

    steps: int | None = None

    def __call__(
        self,
        evaluate: Callable[[Array], Point],
        start: Point,
        momentum: Array,
        step: Array,
        seed: Array,
        depth: Array,
        _: int,
        curvature: Any = 0.0,
    ) -> tuple[Point, Move]:
        chance = uniform(seed, 0)
        if self.steps is None:
            count = jnp.clip(jnp.ceil(chance * jnp.pi / step), 1, 1 << depth).astype(int)
        else:
            count, step = jnp.asarray(self.steps), step * (0.7 + 0.6 * chance)

        def advance(_: Any, state: tuple[Point, Array]) -> tuple[Point, Array]:
            return leapfrog(evaluate, state[0].position, state[1], state[0].gradient, step, curvature)

        end, last_momentum = lax.fori_loop(0, count, advance, (start, momentum))
        before = 0.5 * momentum @ momentum - start.log_density
        after = 0.5 * last_momentum @ last_momentum - end.log_density
        gain = jnp.where(jnp.isfinite(after), before - after, -jnp.inf)
        acceptance = jnp.exp(jnp.minimum(gain, 0))
        accepted = uniform(seed, 1) < acceptance
        point, energy = jax.tree.map(
            lambda new, old: jnp.where(accepted, new, old), (end, after), (start, before)
        )
        return point, Move(acceptance, count, gain < -MOST_ENERGY_ERROR, energy)
