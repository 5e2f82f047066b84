"""Finding the sites whose spread other sites decide, whichever way a hierarchy is written."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ppl.distributions import LogNormal, MultivariateNormal
from ppl.distributions.continuous.location_scale import LocationScale
from ppl.distributions.wrappers.reshaped import unwrapped
from ppl.inference.mcmc.target import Target
from ppl.program import Node
from ppl.program.ir import Op, Value
from ppl.program.slicing import reads

_MOST_LEVELS = 8
_LONGEST_VECTOR = 6  # each entry is compiled apart
_MATRICES = ("covariance_matrix", "precision_matrix", "scale_tril")
_KEEP_ORDER = ("broadcast_in_dim", "name", "reshape", "squeeze")


class Operand(NamedTuple):
    operation: str  # add, mul or div; or the name of a Gaussian vector's parameter
    value: Value
    shape: tuple[int, ...]  # to which it is broadcast, with as many elements as the site has


class Effect(NamedTuple):
    """A site that has a location and a scale, or else a standard one that the model scales and shifts."""

    node: Node
    operands: Sequence[Operand]  # all that scale it, and then all that shift it
    is_standard: bool
    level: int  # effects of lower levels may decide its operands

    @property
    def is_vector(self) -> bool:
        return self.operands[0].operation in _MATRICES

    def loc_and_root(self, arrays: Mapping[Value, Any]) -> tuple[Any, Any]:
        """Of a Gaussian vector: its mean, and the Cholesky factor of its covariance."""
        (name, matrix, _), (_, loc, shape) = self.operands
        root = MultivariateNormal(**{name: jnp.asarray(arrays[matrix], float)}).scale_tril
        return jnp.broadcast_to(arrays[loc], shape), jnp.broadcast_to(root, (*shape, shape[-1]))

    def loc_and_scale(self, arrays: Mapping[Value, Any]) -> tuple[Any, Any]:
        """Both are flat."""
        flat = defaultdict[str, list[Any]](list)
        for operation, value, shape in self.operands:
            flat[operation].append(jnp.broadcast_to(jnp.asarray(arrays[value], float), shape).ravel())
        scale = math.prod([*flat["mul"], *(1 / each for each in flat["div"])])
        loc = sum(flat["add"], jnp.zeros(self.node.value.size))
        if self.is_standard and flat["add"]:  # a shift may be infinite, as the log of no exposure is
            loc = jnp.where(jnp.isfinite(loc), loc, 0)
        return loc, scale


def find_effects(target: Target) -> list[Effect]:
    """Those outside scans that read no removed site, by level."""
    located = sorted(_located(target), key=lambda each: each.level)
    return [*_multiplied(target, {each.node.name for each in located}), *located]


def is_standard(node: Node) -> bool:
    family = _family(node)
    return isinstance(family, LocationScale) and bool(
        np.all(family.loc.constant == 0) and np.all(family.scale.constant == 1)
    )


def _family(node: Node) -> Any:
    return unwrapped(node.layout.unflatten(node.parameters))


def _is_plain(node: Node) -> bool:
    return not node.site.time_shape and node.observation is None and node.value.size > 0


def _located(target: Target) -> Iterator[Effect]:
    """Each level costs a pass over all the sites, so the far end of a long chain of them is left out."""
    moving, levels = {node.name for node in target.unknowns}, dict[str, int]()
    for name, node in target.program.nodes.items():
        levels[name] = level = max((levels.get(parent, 0) for parent in node.parents), default=0)
        if not (name in moving and _is_plain(node) and level < _MOST_LEVELS):
            continue
        if not (operands := _scale_and_loc(node)):
            continue
        scale, loc = (each.value for each in operands)
        if target.latent_read(node, [scale]) and target.latent_read(node, [loc, scale]) <= moving:
            levels[name] += 1
            yield Effect(node, operands, False, level)


def _scale_and_loc(node: Node) -> list[Operand]:
    family = _family(node)
    if isinstance(family, LocationScale | LogNormal):
        return [Operand("mul", family.scale, node.shape), Operand("add", family.loc, node.shape)]
    if type(family) is MultivariateNormal and node.shape[-1] <= _LONGEST_VECTOR:
        given = vars(family)
        return [Operand(name, given[name], node.shape) for name in (*_MATRICES, "loc") if name in given]
    return []


def _multiplied(target: Target, located: set[str]) -> Iterator[Effect]:
    """Their operands may read no other effect, so these come first."""
    standard = [node for node in target.unknowns if _is_plain(node) and is_standard(node)]
    if not standard:
        return
    users, latent = _flow(target)
    operands = {node.name: list(_operands(node.value, users)) for node in standard}
    scaled = {
        name
        for name, own in operands.items()
        if any(latent[each.value] for each in own if each.operation != "add")
    }
    fixed = {node.name for node in target.unknowns} - scaled - located
    for node in standard:
        usable = list(takewhile(lambda each: latent[each.value] <= fixed, operands[node.name]))
        if any(latent[each.value] for each in usable if each.operation != "add"):
            yield Effect(node, usable, True, -1)


def _flow(target: Target) -> tuple[Mapping[Value, list[Op]], Mapping[Value, set[str]]]:
    """For each value behind the sites' parameters: the operations that use it, and the unknowns it reads."""
    users, latent = defaultdict[Value, list[Op]](list), defaultdict[Value, set[str]](set)
    sites = [node for node in target.nodes if node.is_random]
    unseen = {node.name for node in sites if node.is_latent}
    for node in target.program.among(unseen):  # a site moves with whatever moves its bounds
        latent[node.value] = {node.name} if node.law.fixed else target.program.ancestors([node.name]) & unseen
    outputs = [value for node in target.nodes for value in node.parameters or [node.log_prob] if value]
    for op in target.program.block([node.name for node in sites], outputs).ops:
        inputs = reads(op)
        latent.update(dict.fromkeys(op.outputs, set().union(*(latent[value] for value in inputs))))
        for value in inputs:
            users[value].append(op)
    return users, latent


def _operands(value: Value, users: Mapping[Value, list[Op]]) -> Iterator[Operand]:
    """What scales the value and then shifts it, element by element, before it has any other use."""
    operations = ["mul", "div", "add"]
    while len(users[value]) == 1 and (op := users[value][0]).outputs[0].size == value.size:
        is_first = bool(op.inputs) and op.inputs[0] is value
        if op.name in operations and (is_first or op.name != "div"):
            yield Operand(op.name, op.inputs[is_first], op.outputs[0].shape)
            operations = ["add"] if op.name == "add" else operations
        elif op.name not in _KEEP_ORDER:
            return
        (value,) = op.outputs
