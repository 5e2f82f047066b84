"""Points for chains to start from, or the reason why there are none."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ppl.core.errors import DataError, Error, ModelError
from ppl.core.names import listing, require_known
from ppl.inference.mcmc.nuts import Point
from ppl.inference.mcmc.target import Target
from ppl.program.audit import first_fault, point_at
from ppl.program.compilation import run_once
from ppl.program.faults import nan_in_data, support_fault

Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # rows, to log densities and gradients

_RADII = (2.0, 2.0, 2.0, 1.0, 0.3, 0.05, 4.0, 8.0, 16.0, 32.0)  # of the boxes that are tried, in turn
_TRIES_EACH = 24
_ADVICE = "Check the data against the model, or give `ppl.NUTS(init={name: value})`."


def find_starts(
    target: Target, evaluate: Evaluate, count: int, init: Mapping[str, Any], generator: np.random.Generator
) -> Point:
    """A stack of up to `count` random points with a finite density and gradient, where sites have `init`."""
    require_known(init, target.coordinates.slices, "continuous latent site")
    fixed = {name: _coordinates(target, name, value) for name, value in init.items()}

    def propose(radii: np.ndarray) -> np.ndarray:
        positions = radii[:, None] * generator.uniform(-1, 1, (len(radii), target.coordinates.dimension))
        for name, coordinates in fixed.items():
            positions[:, target.coordinates.slices[name]] = coordinates
        return positions

    found, radii = list[Any](), np.repeat(_RADII, _TRIES_EACH)
    while len(radii) and (wanted := count - len(found)):
        positions, radii = propose(radii[:wanted]), radii[wanted:]
        found += [point for point in zip(positions, *evaluate(positions), strict=True) if point[1] > -np.inf]
    if not found:
        raise _why_not_finite(target, propose(np.ones(1))[0])
    return Point(*(np.array(each, float) for each in zip(*found, strict=True)))


def _coordinates(target: Target, name: str, value: Any) -> np.ndarray:
    node = target.program.nodes[name]
    try:
        value = np.broadcast_to(np.asarray(value, float), node.shape)
    except ValueError:
        raise DataError(f"The starting value of {name!r} must be numbers of shape {node.shape}.") from None
    with np.errstate(all="ignore"):
        coordinates = target.coordinates.inverse(name, value)
    if not np.isfinite(coordinates).all():
        raise DataError(f"The starting value of {name!r} must lie strictly inside {node.law.fixed}.")
    return coordinates


def _why_not_finite(target: Target, position: np.ndarray) -> Error:
    program = target.program
    point = point_at(target.nodes, target.sites(position[None]), 0)
    for node in target.nodes:
        if error := first_fault(program, [node], point):
            return error
        if node.log_prob is None:
            continue
        block = program.block(list(point), [node.log_prob, *node.parameters])
        terms, *parameters = run_once(block, list(point.values()))
        if np.isfinite(terms if node.missing is None else terms[~node.gaps]).all():
            continue
        if np.isnan(terms).any() and (error := nan_in_data(program, node)):
            return error
        if node.observation is not None and not node.site.varying:
            error = support_fault(node, node.layout.unflatten(parameters).support)
        return error or ModelError(
            f"No starting point was found: the log density of {node.site.place} is not finite at any of "
            f"{len(_RADII) * _TRIES_EACH} random points. {_ADVICE}"
        )
    _, gradient = run_once(target.block, [position])
    rough = [name for name, own in target.coordinates.slices.items() if not np.isfinite(gradient[own]).all()]
    return ModelError(
        f"No starting point was found: the gradient in {listing(rough)} is not finite. A common cause is "
        f"`jnp.where` around a NaN or infinite branch, or `sqrt` at zero. {_ADVICE}"
    )
