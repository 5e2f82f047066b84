"""A program as a sampler sees it: a log density over one vector, places to start, and the way back to sites."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from ppl.core.errors import DataError, Error, ModelError
from ppl.core.names import listing, require_known
from ppl.inference.mcmc.nuts import Point
from ppl.inference.rewrites.marginal import Marginal
from ppl.program import Node, Program
from ppl.program.audit import first_fault, require_sound
from ppl.program.compilation import run_batched, run_once
from ppl.program.evaluation import stage
from ppl.program.faults import nan_in_data, support_fault
from ppl.program.unconstrained import Unconstrained

_RADII = (2.0,) * 3 + (
    1.0,
    0.3,
    0.05,
    4.0,
    8.0,
    16.0,
    32.0,
)  # of the boxes that starts are drawn from, in turn
_TRIES_EACH = 24
_AUDITED_POINTS = 16


class Target:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.names = program.relevant
        if not program.unknowns(self.names):  # there is nothing to learn, so sample the prior as asked
            continuous = (
                name for name, node in program.nodes.items() if node.is_latent and not node.is_discrete
            )
            self.names |= program.ancestors(continuous)
        self.marginal = Marginal(program, self.names)
        self.unknowns = self.marginal.unknowns
        _require_continuous(self.unknowns)
        self.nodes = [node for name, node in program.nodes.items() if name in self.names]
        self.coordinates = Unconstrained(program, self.unknowns)
        if not self.coordinates.dimension:
            raise ModelError("NUTS has no continuous site to sample. Give no engine, or use `ppl.Exact()`.")
        self.block = stage(jax.value_and_grad(self.log_density), np.zeros(self.coordinates.dimension)).block

    def log_density(self, x: Any) -> Any:
        values, log_jacobian = self.coordinates.constrain(x)
        return self.marginal.log_density(values) + log_jacobian

    def sites(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        """The sites' values for each row of `positions`."""
        constrain = self.coordinates.constrain
        return constrain.layout.unflatten(run_batched(constrain.block, [positions], len(positions)))[0]

    def recovered(self, values: Mapping[str, np.ndarray], keys: np.ndarray) -> dict[str, np.ndarray]:
        """`values`, and for each of their rows a draw of the sites that were removed."""
        if not self.marginal.removals:
            return dict(values)

        def draw(key: Any, *row: Any) -> dict[str, Any]:
            return self.marginal.recover(dict(zip(values, row, strict=True)), jax.random.wrap_key_data(key))

        staged = stage(draw, keys[0], *(rows[0] for rows in values.values()))
        return {**values, **staged.layout.unflatten(run_batched(staged.block, [keys, *values.values()], len(keys)))}

    def audit(self, values: Mapping[str, np.ndarray]) -> None:
        """Raise if a parameter or index is invalid at some of these rows of values."""
        rows = np.linspace(0, len(next(iter(values.values()))) - 1, _AUDITED_POINTS).astype(int)
        points = self._with_observations({name: each[rows] for name, each in values.items()})
        require_sound(self.program, self.nodes, points, len(rows), tolerant=True)

    def audit_at_random(self, generator: np.random.Generator) -> None:
        self.audit(self.sites(generator.uniform(-2, 2, (_AUDITED_POINTS, self.coordinates.dimension))))

    def starts(
        self,
        count: int,
        evaluate: Callable[[np.ndarray], Point | None],
        generator: np.random.Generator,
        init: Mapping[str, Any],
    ) -> list[Point]:
        """Up to `count` random points with a finite density and gradient."""
        require_known(init, self.coordinates.slices, "continuous latent site")
        fixed = {name: self._coordinates_of(name, value) for name, value in init.items()}
        found: list[Point] = []
        for radius in _RADII:
            for _ in range(_TRIES_EACH):
                position = generator.uniform(-radius, radius, self.coordinates.dimension)
                for name, coordinates in fixed.items():
                    position[self.coordinates.slices[name]] = coordinates
                if point := evaluate(position):
                    found.append(point)
                if len(found) == count:
                    return found
        if found:
            return found
        position = generator.uniform(-1, 1, self.coordinates.dimension)
        for name, coordinates in fixed.items():
            position[self.coordinates.slices[name]] = coordinates
        raise self._why_not_finite(position)

    def _coordinates_of(self, name: str, value: Any) -> np.ndarray:
        node = self.program.nodes[name]
        try:
            value = np.broadcast_to(np.asarray(value, float), node.shape)
        except ValueError:
            raise DataError(
                f"The starting value of {name!r} must be numbers of shape {node.shape}."
            ) from None
        with np.errstate(all="ignore"):
            coordinates = self.coordinates.inverse(name, value)
        if not np.isfinite(coordinates).all():
            raise DataError(f"The starting value of {name!r} must lie strictly inside {node.law.fixed}.")
        return coordinates

    def _with_observations(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        count = len(next(iter(values.values())))
        seen = (node for node in self.nodes if node.observation is not None)
        return {node.name: np.broadcast_to(node.known_value, (count, *node.shape)) for node in seen} | values

    def _why_not_finite(self, position: np.ndarray) -> Error:
        point = {name: rows[0] for name, rows in self._with_observations(self.sites(position[None])).items()}
        advice = "Check the data against the model, or give `ppl.NUTS(init={name: value})`."
        for node in self.nodes:
            if error := first_fault(self.program, [node], point):
                return error
            if node.log_prob is None:
                continue
            block = self.program.block(list(point), [node.log_prob, *node.parameters])
            terms, *parameters = run_once(block, list(point.values()))
            if not np.isfinite(terms if node.missing is None else terms[~node.gaps]).all():
                if np.isnan(terms).any() and (error := nan_in_data(self.program, node)):
                    return error
                if node.observation is not None and not node.site.varying:
                    error = support_fault(node, node.layout.unflatten(parameters).support)
                return error or ModelError(
                    f"No starting point was found: the log density of {node.site.place} is not finite at any of "
                    f"{len(_RADII) * _TRIES_EACH} random points. {advice}"
                )
        return ModelError(
            f"No starting point was found: the gradient in {listing(self._rough_sites(position))} is not finite. "
            "A common cause is `jnp.where` around a NaN or infinite branch, or `sqrt` at zero. " + advice
        )

    def _rough_sites(self, position: np.ndarray) -> list[str]:
        _, gradient = run_once(self.block, [position])
        return [name for name, own in self.coordinates.slices.items() if not np.isfinite(gradient[own]).all()]


def _require_continuous(unknowns: list[Node]) -> None:
    for node in unknowns:
        place, family = node.site.place, node.law.family
        if node.is_finite:
            raise ModelError(
                f"NUTS needs gradients, but the latent site {place} is {family}, which is discrete. Sum it out with "
                "`dist.Mixture` or `dist.HiddenMarkov`, or observe it."
            )
        if node.is_discrete:
            raise ModelError(
                f"NUTS needs gradients, but the latent site {place} is {family}, whose support is discrete and "
                "unbounded. Bound it with `dist.Truncated`, or use a continuous distribution."
            )
        if not node.law.has_density:
            raise ModelError(
                f"NUTS cannot visit the point masses of the latent site {place}, which is {family}. Sample the "
                "underlying value, and derive this one with `ppl.deterministic`."
            )
