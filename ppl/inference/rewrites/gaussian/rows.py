"""Splitting elements into rows that do not interact: those of a plate, or the steps of a scan."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ppl.inference.rewrites.gaussian.kinds import Unsuited, is_vector, location_and_spread
from ppl.inference.rewrites.gaussian.sites import formula
from ppl.program import Node
from ppl.program.elements import NONE, element_reads
from ppl.program.ir import Block, Value

Numbers = Mapping[Value, np.ndarray]  # the row of each element, or NONE


class Entangled(Unsuited):
    def __init__(self) -> None:
        super().__init__("some term joins different rows of a plate, or distant steps of a scan")


@dataclass(frozen=True)
class Plate:
    """A guess at an axis along which sites are independent. `rows_read` has to bear it out."""

    size: int
    name: str | None = None

    @classmethod
    def longest(cls, nodes: Sequence[Node], *, within_step: bool = False) -> "Plate":
        """The longest plate, or else the first axis, of the largest site."""
        shapes = {node: node.shape[len(node.site.time_shape) * within_step :] for node in nodes}
        node = max(nodes, key=lambda node: np.prod(shapes[node]))
        plates = [cls(frame.extent, frame.name) for frame in node.axes.values() if frame.dim is not None]
        return max(plates, key=lambda plate: plate.size, default=cls((*shapes[node], 1)[0]))

    def axis(self, shape: tuple[int, ...], node: Node | None = None) -> int | None:
        """Where the plate lies in `shape`, which is that of the site `node` or of one of its steps."""
        for axis, frame in node.axes.items() if node else ():
            if node and frame.name == self.name:
                return axis - len(node.shape) + len(shape)
        return shape.index(self.size) if self.size in shape else None


def numbered(shape: tuple[int, ...], axis: int | None) -> np.ndarray:
    """Each element's position along `axis`."""
    if axis is None:
        return np.full(shape, NONE)
    return np.broadcast_to(np.indices(shape, sparse=True)[axis], shape)


def agreed(*parts: np.ndarray) -> np.ndarray:
    """The row that each element has in any of the parts, which broadcast. Raises if there are two."""
    rows = np.asarray(reduce(np.maximum, parts, np.array(NONE)))
    if any(((part != NONE) & (part != rows)).any() for part in parts):
        raise Entangled
    return rows


def agreed_along(rows: np.ndarray, count: int) -> np.ndarray:
    """The one row in the last `count` axes."""
    merged = rows.max(tuple(range(-count, 0)), initial=NONE, keepdims=True)
    agreed(rows, merged)
    return merged.reshape(rows.shape[: rows.ndim - count])


def rows_read(block: Block, numbers: Numbers) -> dict[Value, np.ndarray]:
    """The row that each element of each output depends on. Raises if one depends on several."""
    names = [f"ppl input: {position}" for position in range(len(block.inputs))]
    named = {
        name: numbers[value] for name, value in zip(names, block.inputs, strict=True) if value in numbers
    }
    found = {}
    for value, (whole, slots) in zip(block.outputs, element_reads(block, names, named), strict=True):
        parts = [agreed_along(named[name], named[name].ndim) for name in whole]
        parts += [] if slots is None else [agreed_along(slots, 1)]
        found[value] = np.broadcast_to(agreed(*parts), value.shape)
    return found


def rows_of(node: Node, found: Numbers, own: np.ndarray) -> np.ndarray:
    """The row of each element of a site, from `own` and those that its formula reads. A vector has one."""
    if not is_vector(node):
        return agreed(own, *(found[value] for value in formula(node)))
    location, spread = location_and_spread(node)
    rows = agreed(agreed_along(own, 1), agreed_along(found[location], 1), agreed_along(found[spread], 2))
    return np.broadcast_to(rows[..., None], own.shape)


def ranks(groups: np.ndarray) -> np.ndarray:
    """How many earlier entries have the same group."""
    order = np.argsort(groups, kind="stable")
    found = np.empty(len(groups), int)
    found[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return found
