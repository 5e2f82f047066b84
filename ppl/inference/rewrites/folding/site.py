"""An observed site as rows of data."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ppl.inference.rewrites.folding.cells import Cells, find_cells
from ppl.inference.rewrites.folding.reading import Opaque, Reader
from ppl.inference.rewrites.folding.rows import Applied, Form, evaluated, mapped, sources_of, terms_of
from ppl.inference.rewrites.folding.total import Known, Total
from ppl.program import Node, Program
from ppl.program.ir import Value

_MOST_POOLED = 0.5  # the share of rows, above which pooling does not pay


class Predictor(NamedTuple):
    """`at` gives it for each cell of rows that share it, and `pool` adds up a column within those cells."""

    sources: list[Value]
    at: Callable[[Known], Any]
    pool: Callable[[np.ndarray], np.ndarray]
    explanation: str = ""  # empty if each row is a cell

    def total(self, function: Callable[[Any], Any]) -> Total:
        return Total(self.sources, lambda known: function(self.at(known)), self.explanation)


class Site:
    """The rows are its elements, flattened and without the gaps."""

    def __init__(self, program: Program, node: Node) -> None:
        self.node = node
        self.kept = slice(None) if node.missing is None else np.flatnonzero(~node.missing)
        self.seen = self.rows(node.known_value)
        random = [name for name in program.inputs_of(node) if name != node.name]
        covariates = (each for each in map(program.nodes.__getitem__, random) if not each.is_latent)
        seen = {each.value: each.known_value for each in covariates}
        self.reader = Reader(program.block(random, node.parameters), seen, node.value.size)

    def rows(self, array: Any, xp: Any = np) -> Any:
        return xp.broadcast_to(array, self.node.shape).reshape(-1)[self.kept]

    def column(self, value: Value) -> np.ndarray | None:
        """The value for each row, if it is finite data."""
        if value in self.reader.unknown:
            return None
        array = self.reader.data(value).astype(float)
        return self.rows(array) if np.isfinite(array).all() else None

    def form(self, value: Value) -> Form:
        """Data that is not finite is left to the plain terms, which report it, even beside a gap."""
        form = self.reader.form(value)
        if not all(np.isfinite(term.column).all() for term in terms_of(form)):
            raise Opaque
        return mapped(form, self.rows)

    def distinct(
        self, forms: Sequence[Form], columns: Sequence[np.ndarray], share: float
    ) -> tuple[Cells, list[Form], str] | None:
        """The cells of rows that agree in the forms and columns, the forms for each, and an explanation."""
        terms, rows = [term for form in forms for term in terms_of(form)], len(self.seen)
        positions = (pick.positions for term in terms for pick in term.picks)
        cells = find_cells([*columns, *(term.column for term in terms), *positions], rows, share * rows)
        if cells is None:
            return None
        count = np.count_nonzero(cells.total())
        text = f"The {rows} rows of {self.node.name!r} were counted as {count} distinct ones."
        return cells, [mapped(form, lambda array: array[cells.examples]) for form in forms], text

    def predictor(self, value: Value, pools: bool = True) -> Predictor:
        """Pooled where that pays. Otherwise a plain regression's columns become one product."""
        with suppress(Opaque):
            form = self.form(value)
            if pools and (found := self.distinct([form], [], _MOST_POOLED)):
                cells, (pooled,), text = found
                return Predictor(sources_of(form), lambda known: evaluated(pooled, known), cells.total, text)
            if not isinstance(form, Applied) and all(term.is_shared for term in form):
                return Predictor(sources_of(form), lambda known: evaluated(form, known), np.asarray)
        # Where there are no gaps the shape is kept, since broadcasting costs less than flattened rows.
        shape = self.node.shape if self.node.missing is None else self.seen.shape

        def at(known: Known) -> Any:
            array = jnp.asarray(known[value], float)
            return array if self.node.missing is None else self.rows(array, jnp)

        return Predictor([value], at, lambda column: column.reshape(shape))
