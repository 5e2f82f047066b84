"""The unseen elements of finite sites as numbered variables, and the runs that meet all their cases."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.core.errors import TooLarge
from ppl.core.names import listing
from ppl.inference.rewrites import Unsummable
from ppl.inference.rewrites.summing.compact import evaluate_compactly
from ppl.program import Node, Program
from ppl.program.colouring import colour
from ppl.program.compilation import run_batched
from ppl.program.elements import NONE, element_reads, joined
from ppl.program.evaluation import lifted
from ppl.program.ir import Value
from ppl.program.slicing import used_by

MOST_CASES = 2**18  # joint values that one term, or one step of elimination, may range over
MOST_ENTRIES = 2**27  # of all the tables of one term or step


class Variables:
    """Variable `v` has `sizes[v]` codes, and code `k` means the value `lows[v] + k`.

    Both arrays have one more entry, for `NONE`.
    """

    def __init__(self, program: Program, unknowns: Sequence[Node]) -> None:
        self.program = program
        self.unknown = {node.name for node in unknowns}
        self.numbers: dict[str, np.ndarray] = {}
        self.lows, self.sizes = np.zeros(1, int), np.ones(1, int)
        # Fixed ranges go first, since a site in a scan may be read a step later by one before it.
        finite = (node for node in unknowns if node.is_finite)
        for node in sorted(finite, key=lambda node: node.law.fixed is None):
            self._declare(node)

    def __len__(self) -> int:
        return len(self.sizes) - 1

    def size_of(self, name: str) -> int:
        """The most codes that an element of the site has."""
        return int(self.sizes[self.numbers[name]].max(initial=1))

    def values(self, name: str, codes: Any) -> Any:
        """The site's value, seen entries included. Codes beyond an element's range mean its last value."""
        node, numbers = self.program.nodes[name], self.numbers[name]
        xp = np if isinstance(codes, np.ndarray) else jnp
        values = self.lows[numbers] + xp.minimum(codes, self.sizes[numbers] - 1)
        return values if node.missing is None else xp.where(node.missing, values, node.known_value)

    def _declare(self, node: Node) -> None:
        unseen = np.ones(node.shape, bool) if node.missing is None else node.missing
        low, high = (np.broadcast_to(end, node.shape)[unseen].astype(int) for end in self._range(node))
        self.numbers[node.name] = numbers = np.full(node.shape, NONE)
        numbers[unseen] = len(self) + np.arange(len(low))
        self.lows = np.insert(self.lows, -1, low)
        self.sizes = np.insert(self.sizes, -1, np.maximum(high - low + 1, 1))

    def _range(self, node: Node) -> tuple[Any, Any]:
        """For each element, the least and greatest values that any case of its parents allows."""
        if node.law.fixed is not None and node.law.fixed.bounds is not None:
            return node.law.fixed.bounds
        cases = Cases(self, node, node.bounds)
        latent = (name for name in cases.inputs if self.program.nodes[name].is_latent)
        if others := [name for name in latent if name not in self.numbers]:
            raise Unsummable(
                f"The range of {node.site.place} depends on {listing(others)}, and has no bound that is "
                "known beforehand, so it cannot be summed out. Use `ppl.SMC()`, or a "
                "Categorical over a fixed range."
            )
        low, high = run_batched(cases.block, list(cases.points(cases.inputs).values()), cases.count)
        return low.min(0), high.max(0)


class Cases:
    """Runs of the formulas `outputs`, in which each element of the first meets every case of what it reads.

    The other outputs are scalars, or have the same shape. A table has an axis for each colour, then one for
    the elements; `scopes` says which variable each colour is for each element.
    """

    def __init__(self, variables: Variables, node: Node, outputs: Sequence[Value]) -> None:
        self.variables, self.node, self.term_shape = variables, node, outputs[0].shape
        program = variables.program
        self.inputs = sites_read(program, program.inputs_of(node), outputs)
        self.block = program.block(self.inputs, outputs)
        numbers = {name: variables.numbers[name] for name in self.inputs if name in variables.numbers}
        found = joined(element_reads(self.block, self.inputs, numbers), self.term_shape)
        self.colouring = colour(found, self.term_shape, numbers)
        self.shape = tuple(variables.size_of(name) for name in self.colouring.owners)
        self.count = math.prod(self.shape)
        width = outputs[0].size + sum(each.size for each in numbers.values() if each.ndim)
        if self.count > MOST_CASES or self.count * width > MOST_ENTRIES:
            raise too_large(f"A term of {node.site.place} reads", self.colouring.counts, self.count, width)

    @property
    def scopes(self) -> np.ndarray:
        return self.colouring.scopes

    def table(self, values: Mapping[str, Any], combine: Callable[..., Any]) -> Any:
        """`combine(*outputs)` in every case, where the sites that are not variables have `values`."""
        nodes, coloured = self.variables.program.nodes, list(self.colouring.counts)

        def run(*chosen: Any) -> Any:
            given = {**values, **dict(zip(coloured, chosen, strict=True))}
            inputs = [
                given[name] if name in given else lifted(nodes[name].known_value) for name in self.inputs
            ]
            return combine(*evaluate_compactly(self.block, inputs))

        for position in reversed(range(len(coloured))):  # what reads one site is not repeated for the others
            run = jax.vmap(run, [0 if other == position else None for other in range(len(coloured))])
        runs = [self._runs(name) for name in coloured]
        table = jnp.broadcast_to(run(*map(_compact, runs)), (*map(len, runs), *self.term_shape))
        return table.reshape(*self.shape, math.prod(self.term_shape))

    def points(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """The values of the sites `names` in each run. Those that the runs leave alone have stand-ins."""
        runs = {name: self._runs(name) for name in self.colouring.counts}
        grid = dict(zip(runs, np.indices([len(each) for each in runs.values()]), strict=True))
        return {
            name: runs[name][grid[name].ravel()] if name in runs else self._stand_in(name) for name in names
        }

    def _runs(self, name: str) -> np.ndarray:
        return self.variables.values(name, self.colouring.codes(name, self.variables.size_of(name)))

    def _stand_in(self, name: str) -> np.ndarray:
        node = self.variables.program.nodes[name]
        is_variable = name in self.variables.numbers
        value = self.variables.values(name, np.zeros(node.shape, int)) if is_variable else node.known_value
        return np.broadcast_to(value, (self.count, *node.shape))


def sites_read(program: Program, names: Sequence[str], outputs: Sequence[Value]) -> list[str]:
    """Those of the sites `names` whose values the outputs need."""
    used = used_by(program.block(names, outputs))
    return [name for name in names if program.nodes[name].value in used]


def too_large(subject: str, counts: Mapping[str, int], cases: float, rows: int) -> TooLarge:
    elements = ", ".join(f"{count} of {name!r}" for name, count in list(counts.items())[:8])
    size = f"{cases:.3g}" if cases < 1e30 else "more than 1e30"
    return TooLarge(
        f"{subject} discrete elements together ({elements}), and summing them out needs {size} cases"
        f"{f' for each of {rows} rows' if rows > 1 else ''}. The limits are {MOST_CASES} cases, and "
        f"{MOST_ENTRIES} in all. Let each term read a few discrete values with short ranges, observe some of "
        "these sites, or make them continuous."
    )


def _compact(runs: np.ndarray) -> np.ndarray:
    for axis in range(1, runs.ndim):
        first = partial(np.take, indices=[0], axis=axis)
        if runs.size and (runs == first(runs)).all():
            runs = first(runs)
    return runs
