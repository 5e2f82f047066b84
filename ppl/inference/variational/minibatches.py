"""Minibatches in compiled code, for models that index NumPy data.

NumPy cannot take traced indices. So a model is traced on all its rows and on one real batch, and the two
traces' constants are compared. Those of the batch that are rows of the whole's become gathers from data that
stays on the device. If any other differs, the model is not split, which is slower and never wrong.
"""

import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ppl.core.errors import Error
from ppl.core.names import listing
from ppl.handlers import Site
from ppl.handlers.plates import Minibatch
from ppl.inference.rewrites.marginal import Marginal
from ppl.program import Node, Program, read_program
from ppl.program.ir import Block, Value
from ppl.program.program import Support
from ppl.program.structure import Structure

_DATA = Support("data", False, False, True, True, False, False, 0, (), None)


class Unsplittable(Exception):
    """Why a batch would not give an unbiased estimate."""

    @property
    def explanation(self) -> str:
        return f"Every step took all the rows, and no minibatch, because {self}."


@dataclass(frozen=True)
class Plates:
    """For each subsampled plate, its size and its batch's."""

    sizes: Mapping[str, tuple[int, int]]

    @classmethod
    def of(cls, *programs: Program, least: int = 1) -> "Plates":
        """Those that the programs ask for, with batches of at least `least` where that still saves work."""
        sizes: dict[str, tuple[int, int]] = {}
        for frame in (
            frame for each in programs for node in each.nodes.values() for frame in node.site.frames
        ):
            if frame.batch_size:
                sizes[frame.name] = frame.size, max(frame.batch_size, least, sizes.get(frame.name, (0, 0))[1])
        return cls({name: pair for name, pair in sizes.items() if pair[1] < pair[0]})

    @property
    def explanation(self) -> list[str]:
        return [
            f"The plate {name!r} was taken in minibatches of {count} from {size}."
            for name, (size, count) in self.sizes.items()
        ]

    @property
    def epoch(self) -> int:
        return max((size // count for size, count in self.sizes.values()), default=1)

    def choose(self, generator: np.random.Generator) -> list[np.ndarray]:
        """One batch of each plate."""
        return [
            np.sort(generator.choice(*pair, replace=False)).astype(np.int32) for pair in self.sizes.values()
        ]

    def epochs(self, generator: np.random.Generator) -> Callable[[int], list[np.ndarray]]:
        """A source of batches, a row for each. They go through shuffled plates, so their errors cancel."""
        waiting = {name: np.zeros((0, count), np.int32) for name, (_, count) in self.sizes.items()}

        def take(name: str, steps: int) -> np.ndarray:
            size, count = self.sizes[name]
            if (rounds := -((len(waiting[name]) - steps) // (size // count))) > 0:
                orders = generator.permuted(np.tile(np.arange(size, dtype=np.int32), (rounds, 1)), axis=1)
                waiting[name] = np.vstack([waiting[name], orders[:, size % count :].reshape(-1, count)])
            taken, waiting[name] = np.split(waiting[name], [steps])
            return taken

        return lambda steps: [take(name, steps) for name in self.sizes]

    @property
    def example(self) -> list[np.ndarray]:
        return self.choose(np.random.default_rng(0))


class Rows(NamedTuple):
    """Data with, on some of its axes, the rows of the plates in those positions."""

    whole: np.ndarray
    axes: Mapping[int, int]

    def take(self, indices: Sequence[Any], xp: Any = jnp) -> Any:
        array = self.whole
        for axis, plate in self.axes.items():
            array = xp.take(array, indices[plate], axis, mode="clip")
        return array

    def equals(self, other: "Rows") -> bool:
        is_alike = self.axes == other.axes and self.whole.dtype == other.whole.dtype
        return is_alike and np.array_equal(self.whole, other.whole)


def row_constants(batch: Block, whole: Block, plates: Plates, place: str) -> dict[Value, Rows]:
    """The constants of a trace on `plates.example` that change with the batch."""
    ours, theirs = Structure(batch).constants, Structure(whole).constants
    if len(ours) != len(theirs):
        raise Unsplittable(f"{place} is computed differently for a batch")
    found = {
        one: _rows(one.constant, other.constant, plates, place)
        for one, other in zip(ours, theirs, strict=True)
    }
    return {value: rows for value, rows in found.items() if rows.axes}


def _rows(part: np.ndarray, whole: np.ndarray, plates: Plates, place: str) -> Rows:
    options = {
        axis: [plate for plate, own in enumerate(plates.sizes.values()) if own == pair]
        for axis, pair in enumerate(zip(whole.shape, part.shape, strict=False))
        if pair[0] != pair[1]
    }
    for chosen in itertools.product(*options.values()):
        rows = Rows(whole.astype(part.dtype, copy=False), dict(zip(options, chosen, strict=True)))
        if np.array_equal(rows.take(plates.example, np), part, equal_nan=True):
            return rows
    raise Unsplittable(f"{place} reads a value that depends on the batch as a whole")


@dataclass(frozen=True)
class Batched:
    """A program on one batch, in which the batch's data are observed sites. With no `rows` it is whole."""

    program: Program
    rows: Mapping[str, Rows] = field(default_factory=dict)
    weights: Mapping[str, float] = field(default_factory=dict)  # that scale each site's terms to its plates
    within: Mapping[str, frozenset[int]] = field(default_factory=dict)  # each site's subsampled plates

    def data(self, indices: Sequence[Any]) -> dict[str, Any]:
        return {name: rows.take(indices) for name, rows in self.rows.items()}

    def marginal(self, names: Collection[str], rewrites: Any) -> Marginal:
        marginal = Marginal(self.program, {*names, *self.rows}, rewrites)
        for removal in marginal.removals:
            if len({self.within.get(name) for name in removal.absorbed}) > 1:
                raise Unsplittable(f"summing out {listing(removal.removed)} joins the rows")
        return marginal

    def terms(self, marginal: Marginal, values: Mapping[str, Any]) -> dict[str, Any]:
        """Each site's scaled terms. Those of a sum go by the name of the first site that it removes."""
        terms = self.program.log_terms(values, marginal.terms)
        terms |= {removal.removed[0]: removal.log_marginal(values) for removal in marginal.removals}
        return {name: self.scaled(name, term) for name, term in terms.items()}

    def scaled(self, name: str, term: Any) -> Any:
        return term * self.weights[name] if self.within.get(name) else term


def split(whole: Program, names: Collection[str], plates: Plates) -> Batched:
    """The sites `names` of the program, on any batch of the plates."""
    example = dict(zip(plates.sizes, plates.example, strict=True))
    shared = plates.sizes.keys() - Plates.of(whole).sizes.keys()
    try:
        batch = read_program(Minibatch(example, shared).wrap(whole.model), whole.data)
    except (Error, IndexError, TypeError, ValueError) as error:
        raise Unsplittable(f"a batch fails where the whole does not ({str(error).rstrip('.')})") from error
    if batch.nodes.keys() != whole.nodes.keys() or batch.opaque:
        raise Unsplittable("the sites depend on the batch")
    within = {
        name: frozenset(
            plate
            for plate, indices in enumerate(example.values())
            if any(frame.subsample is indices for frame in node.site.frames)
        )
        for name, node in batch.nodes.items()
    }
    nodes, data, rows, labels = dict(batch.nodes), {}, {}, dict[Value, str]()
    for name, node in batch.nodes.items():
        other, place, inputs = whole.nodes[name], f"the site {node.site.place}", batch.inputs_of(node)
        if name not in names or node.log_prob is None or other.log_prob is None:
            continue
        if other.missing is not None and within[name]:
            raise Unsplittable(f"{place} has gaps")
        blocks = batch.block(inputs, [node.log_prob]), whole.block(inputs, [other.log_prob])
        read = row_constants(*blocks, plates, place)
        reach = [*(each.axes.values() for each in read.values()), *map(within.__getitem__, inputs)]
        if not all(map(within[name].issuperset, reach)):
            raise Unsplittable(f"{place} reads the batch from outside its plate")
        support = node.support and replace(node.support, is_finite=other.is_finite)  # as it was marked
        if node.observation is not None and within[name]:
            rows[name] = _rows(node.known_value, other.known_value, plates, place)
        for value, own in read.items():
            label = labels.setdefault(value, f"(data {len(labels)})")
            rows[label] = own
            data[label] = Node(Site(label, "sample"), {}, value, support=_DATA, observation=value.constant)
        nodes[name] = replace(node, support=support, parents=(*node.parents, *map(labels.__getitem__, read)))
    ratios = [size / count for size, count in plates.sizes.values()]
    weights = {name: math.prod(ratios[plate] for plate in own) for name, own in within.items()}
    return Batched(replace(batch, nodes=data | nodes), rows, weights, within)
