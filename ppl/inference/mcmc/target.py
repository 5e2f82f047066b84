"""A program as a sampler sees it: a log density over one vector, and the way back to sites."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np

from ppl.core.errors import ModelError
from ppl.inference.functions import refuse_exact_equality
from ppl.inference.rewrites.marginal import Marginal
from ppl.program import Node, Program
from ppl.program.audit import AUDITED_DRAWS, audit_draws
from ppl.program.compilation import run_batched
from ppl.program.evaluation import stage
from ppl.program.gradients import stage_gradient
from ppl.program.ir import Block, Value
from ppl.program.slicing import used_by
from ppl.program.unconstrained import Unconstrained

_MOST_REHEARSED = 2**22


class Target:
    """`engine` is for messages. Without `gradients`, counts may be among the unknowns."""

    def __init__(self, program: Program, engine: str = "NUTS", gradients: bool = True) -> None:
        self.program = program
        self.names = program.relevant
        if not program.unknowns(self.names):  # there is nothing to learn, so sample the prior as asked
            continuous = (
                name for name, node in program.nodes.items() if node.is_latent and not node.is_discrete
            )
            self.names |= program.ancestors(continuous)
        self.marginal = Marginal(program, self.names)
        self.unknowns = self.marginal.unknowns
        require_movable(self.unknowns, engine, gradients)
        self.nodes = [node for name, node in program.nodes.items() if name in self.names]
        refuse_exact_equality(program, self.nodes)
        self.coordinates = Unconstrained(program, self.unknowns)
        if not self.coordinates.dimension:
            raise ModelError(
                f"{engine} has no continuous site to sample. Give no engine, or use `ppl.Exact()`."
            )
        self.gradients = gradients
        self.key = self.names, gradients  # all that it depends on, beside the program

    @cached_property
    def block(self) -> Block:
        """From a position to the log density and its gradient."""
        return self.program.memory.block(("target", self.key), self._staged)

    def _staged(self) -> Block:
        origin = np.zeros(self.coordinates.dimension)
        if self.gradients:
            return stage_gradient(self.log_density, origin)
        return stage(self._with_zero_gradient, origin).block

    def log_density(self, x: Any) -> Any:
        values, log_jacobian = self.coordinates.constrain(x)
        return self.marginal.log_density(values) + log_jacobian

    def _with_zero_gradient(self, x: Any) -> tuple[Any, Any]:
        return self.log_density(x), jax.numpy.zeros_like(x)

    def sites(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        return self.coordinates.sites(positions)

    def recovered(self, values: Mapping[str, np.ndarray], keys: np.ndarray) -> dict[str, np.ndarray]:
        """`values`, and for each of their rows a draw of the sites that were removed."""
        if not self.marginal.removals:
            return dict(values)

        def draw(key: Any, *row: Any) -> dict[str, Any]:
            return self.marginal.recover(dict(zip(values, row, strict=True)), jax.random.wrap_key_data(key))

        staged = stage(draw, keys[0], *(rows[0] for rows in values.values()))
        return {
            **values,
            **staged.layout.unflatten(run_batched(staged.block, [keys, *values.values()], len(keys))),
        }

    def audit(self, values: Mapping[str, np.ndarray]) -> None:
        audit_draws(self.program, self.nodes, values)

    def audit_at_random(self, count: int) -> None:
        """Audit the model before sampling. Mapping `count` rows compiles what the draws will need.

        No seed moves the points, so once is enough.
        """

        def audit() -> None:
            rows = np.random.default_rng(0).uniform(-2, 2, (AUDITED_DRAWS, self.coordinates.dimension))
            if count * self.coordinates.dimension <= _MOST_REHEARSED:
                rows = np.repeat(rows, -(-count // len(rows)), 0)[:count]
            self.audit(self.sites(rows))

        self.program.memory.recall(("audit", self.key), audit)

    def latent_read(self, node: Node, values: Sequence[Value]) -> set[str]:
        """The latent sites on which some of a node's parameters depend."""
        nodes, inputs = self.program.nodes, self.program.inputs_of(node)
        used = used_by(self.program.block(inputs, values))
        return {name for name in inputs if nodes[name].is_latent and nodes[name].value in used}

    def moving_elements(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A column for each element that can move: not one that was seen, or that a constraint fixes."""
        columns = {}
        for node in self.unknowns:
            rows = values[node.name]
            rows = rows.reshape(len(rows), -1) if node.missing is None else rows[:, node.missing]
            if node.law.event_dim and (moves := rows.std(0) > 1e-12 * np.abs(rows).max(0)).any():
                rows = rows[:, moves]
            columns[node.name] = rows
        return columns


def require_movable(unknowns: list[Node], engine: str, gradients: bool) -> None:
    for node in unknowns:
        place, family = node.site.place, node.law.family
        if node.is_discrete and gradients:
            raise ModelError(
                f"{engine} needs gradients, but the latent site {place} is {family}, whose support is "
                "discrete and unbounded. Bound it with `dist.Truncated`, or use `ppl.Gibbs()` or `ppl.SMC()`."
            )
        if not (node.is_discrete or node.law.has_density):
            raise ModelError(
                f"{engine} cannot visit the point masses of the latent site {place}, which is {family}. "
                "Sample the underlying value, and derive this one with `ppl.deterministic`."
            )
