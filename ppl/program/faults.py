"""The wording of what the audit finds."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ppl.core.errors import DataError, Error, ModelError
from ppl.core.names import listing
from ppl.distributions import Distribution
from ppl.distributions.arrays import brief, is_concrete
from ppl.distributions.constraints import Constraint
from ppl.handlers import Site
from ppl.program.indexing import Index
from ppl.program.program import Node, Program


def index_fault(site: Site, index: Index, entries: np.ndarray) -> Error:
    value, place = _first(entries, index.outside(entries))
    remedy = (
        "A negative index would wrap around, and -1 is often a code for missing: drop those rows, or write "
        "`index % size` if wrapping is meant."
        if value < 0
        else "Indices count from 0, so subtract 1 from codes that start at 1, or use `ppl.index` with labels."
    )
    return DataError(
        f"The site {site.place} uses the index {value}{place} on an axis of size {index.size}. {remedy}"
    )


def support_fault(node: Node, support: Constraint) -> Error | None:
    """An observation outside `support`, which is concrete."""
    assert node.observation is not None
    inside = support.check(node.observation)
    gaps = np.isnan(node.observation).any(tuple(range(np.ndim(inside), node.observation.ndim)))
    if np.all(inside | gaps):
        return None
    value, place = _first(node.observation, ~(inside | gaps))
    return DataError(
        f"The site {node.site.place} is observed as {brief(value)}{place}, which is outside its support, "
        f"{support}. Correct the data (NaN marks a missing value), or choose a distribution that allows it."
    )


def parameter_fault(program: Program, node: Node, distribution: Distribution) -> Error | None:
    """An invalid parameter among those that are concrete, traced to a gap in the data if there is one."""
    error = distribution_fault(node.site, distribution, node.parents)
    leaves = (leaf for leaf in jax.tree.leaves(distribution) if is_concrete(leaf))
    if error and any(np.isnan(leaf).any() for leaf in leaves):
        return nan_in_data(program, node) or error
    return error


def distribution_fault(site: Site, distribution: Distribution, parents: Sequence[str] = ()) -> Error | None:
    for part in distribution.nested():
        for name, value, rule in part.arguments():
            if is_concrete(value) and not np.all(valid := rule.check(value)):
                entry, place = _first(np.asarray(value), ~valid)
                return ModelError(
                    f"The site {site.place} gives {type(part).__name__} the {name} {brief(entry)}{place}, "
                    f"but it must lie in {rule}. {_remedy(parents)}"
                )
        if is_concrete(part) and not any(0 in axes for axes in site.varying):
            for description, holds in part.relations():
                if not np.all(holds):
                    return ModelError(
                        f"The site {site.place} has {part!r}, which needs {description}. {_remedy(parents)}"
                    )
    return None


def nan_in_data(program: Program, node: Node) -> Error | None:
    """A gap in an argument that is not itself an observation."""
    observations = [other.observation for other in program.nodes.values() if other.observation is not None]
    for name, array in program.data.items():
        if getattr(array, "dtype", np.dtype(int)).kind == "f" and np.isnan(array).any():
            is_observed = any(np.array_equal(array, seen, equal_nan=True) for seen in observations)
            if not is_observed:
                _, place = _first(np.asarray(array), np.isnan(array))
                return DataError(
                    f"The argument {name!r} is NaN{place}, and the site {node.site.place} depends on it. "
                    "Drop or fill such rows, or model the covariate with "
                    f"`{name} = ppl.observe({name!r}, ..., {name})`."
                )
    return None


def partly_missing(site: Site) -> ModelError:
    return ModelError(
        f"Some vectors of {site.place} are partly missing, and this engine cannot weigh what is seen of "
        "them. Call `ppl.infer` with no engine."
    )


def _remedy(parents: Sequence[str]) -> str:
    if not parents:
        return "Correct the parameter."
    return (
        f"It is computed from {listing(parents)}: keep it valid for all their values, with a prior of "
        "the right support (such as HalfNormal for a scale) or a link such as `jnp.exp` or `logits=`."
    )


def _first(array: np.ndarray, chosen: Any) -> tuple[Any, str]:
    """The first chosen entry, and where it stands."""
    if np.ndim(chosen) == 0:
        return array[()], ""
    position = tuple(map(int, np.argwhere(chosen)[0]))
    place = position[0] if len(position) == 1 else position
    return np.broadcast_to(array, chosen.shape + array.shape[chosen.ndim :])[
        position
    ], f" at position {place}"
