"""From terms to a plan: the order of each table's axes, the kernel of each product, and the memory needed."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from math import prod
from operator import attrgetter, itemgetter
from typing import NamedTuple

from ppl.core.contraction import steps
from ppl.core.contraction.semirings import Semiring
from ppl.core.contraction.steps import Plan, Shape, Step, View
from ppl.core.contraction.terms import Algebra, Constant, Product, Slice, Term, Weights

Order = Sequence[int]
Output = tuple[Term, Order]

ROW = -1  # the axis along which rows of evidence lie. It is kept innermost, where NumPy's loops are long.
_PRODUCT, _MATMUL, _LANES = map(Semiring._fields.index, ("product", "matmul", "lanes"))


class _Table(NamedTuple):
    """Where a term's value will be, how it is stored, and what computing it takes."""

    slot: int
    axes: Order
    shape: Shape
    entries: int
    live: bool
    operation: steps.Operation
    reads: tuple["_Table", ...]
    scratch: int
    work: int


# A kernel, the axes and the shape of its result, and the views of its operands.
_Form = tuple[int, Order, Shape, View | None, View | None]


def make_plan(algebra: Algebra, outputs: Sequence[Output], rows: int = 1, flat: bool = True) -> Plan:
    """A plan for some terms, each with its free axes in the given order, and then flattened if `flat`.

    If the algebra is for rows, every output gains a last axis for them, and sizes count `rows` at a time.
    """
    batched = algebra.rows is not None
    ends = [algebra.sliced(term, always=batched) for term, _ in outputs]
    writer = _Writer(algebra, rows)
    for term in sorted(_operands(ends), key=attrgetter("number")):
        writer.write(term)
    slots = []
    for term, (_, order) in zip(ends, outputs, strict=True):
        groups = [order] if flat else [[axis] for axis in order]
        slots.append(writer.grouped(writer.tables[term], [*groups, [ROW]] if batched else groups).slot)
    return _schedule(writer.written, slots)


def batch_size(outputs: Sequence[Output], rows: int) -> int:
    """How many rows to run at once: enough for long inner loops, few enough to stay in the cache."""
    largest = max((term.size for term in _operands(term for term, _ in outputs) if term.live), default=1)
    return min(rows, max(min(2**17 // largest, 2**12), min(2**20 // largest, 64), 1))


def _operands(ends: Iterable[Term]) -> set[Term]:
    found: set[Term] = set()
    stack = list(ends)
    while stack:
        term = stack.pop()
        if term not in found:
            found.add(term)
            if type(term.origin) is Product:
                stack += term.origin[:2]
            elif type(term.origin) is Slice:
                stack.append(term.origin.source)
    return found


class _Writer:
    """Writes the operations for each term in turn. Axes of length one are left out of every table."""

    def __init__(self, algebra: Algebra, rows: int) -> None:
        self.algebra = algebra
        self.tables: dict[Term, _Table] = {}
        self.written: list[_Table] = []
        self._sizes = [*algebra.sizes, rows].__getitem__
        self._lengths = [*algebra.sizes, -1].__getitem__

    def write(self, term: Term) -> None:
        origin = term.origin
        if type(origin) is Product:
            table = self._combine(term, origin)
        elif type(origin) is Constant:
            shape = tuple(map(self._lengths, origin.scope))
            table = self._emit(steps.Load(origin.table, origin.log), self._long(origin.scope), shape, False)
        elif type(origin) is Slice:
            table = self._pick(term, self.tables[origin.source])
        elif type(origin) is Weights:
            table = self._emit(steps.Weigh(origin.position), self._long(origin.scope), (term.size,), True)
        self.tables[term] = table

    def grouped(self, table: _Table, groups: Sequence[Order]) -> _Table:
        """`table` with an axis for each group of its axes."""
        order = self._long([axis for group in groups for axis in group])
        return self._arrange(table, self._view(table, order, tuple(map(self._length, groups))))

    def _length(self, group: Order) -> int:
        return max(prod(map(self._lengths, group)), -1)

    def _long(self, axes: Iterable[int]) -> list[int]:
        return [axis for axis in axes if self._lengths(axis) != 1]

    def _view(self, table: _Table, order: Order, shape: Shape, flip: bool = False) -> View | None:
        axes = table.axes
        if order != axes:
            return View(tuple(map(self._lengths, axes)), tuple(map(axes.index, order)), shape, flip)
        return View(None, (), shape, flip) if flip or shape != table.shape else None

    def _arrange(self, table: _Table, view: View | None) -> _Table:
        if view is None:
            return table
        return self._emit(steps.Arrange(table.slot, view), table.axes, view.shape, table.live, (table,))

    def _emit(
        self,
        operation: steps.Operation,
        axes: Order,
        shape: Shape,
        live: bool,
        reads: tuple[_Table, ...] = (),
        scratch: int = 0,
        work: int = 0,
    ) -> _Table:
        entries = prod(map(self._sizes, axes))
        table = _Table(len(self.written), axes, shape, entries, live, operation, reads, scratch, work)
        self.written.append(table)
        return table

    def _pick(self, term: Term, source: _Table) -> _Table:
        held = [axis for axis in source.axes if axis not in term.free]
        free = [axis for axis in source.axes if axis in term.free]
        positions = tuple([self.algebra.positions[axis] for axis in held])
        if self.algebra.rows is None:
            source = self.grouped(source, [*zip(held), free])
            codes = itemgetter(*positions) if held else lambda _: ()
            return self._emit(steps.Pick(source.slot, codes), free, (term.size,), True, (source,))
        source = self.grouped(source, [free, held])
        operation = steps.PickRows(source.slot, positions, tuple(map(self._sizes, held)))
        work = term.size * self._sizes(ROW)
        return self._emit(operation, [*free, ROW], (term.size, -1), True, (source,), work=work)

    def _combine(self, term: Term, product: Product) -> _Table:
        a, b = self.tables[product.left], self.tables[product.right]
        if (ROW in a.axes, a.entries) > (ROW in b.axes, b.entries):
            a, b = b, a  # the larger one, b, decides the order of the shared axes
        batch, inner, right = [], [], []
        for axis in b.axes:
            if axis not in a.axes:
                right.append(axis)
            elif axis in term.free or axis in term.held or axis == ROW:
                batch.append(axis)
            else:
                inner.append(axis)
        left = [axis for axis in a.axes if axis not in b.axes]
        if inner:
            kernel, axes, shape, x, y = self._as_matrices(a, b, batch, left, inner, right)
        else:
            kernel, axes, shape, x, y = self._as_broadcast(a, b, left, batch)

        if term.live and not a.live:
            a, x = self._arrange(a, x), None
        if term.live and not b.live:
            b, y = self._arrange(b, y), None
        copies = (a.entries if x and x.axes else 0) + (b.entries if y and y.axes else 0)
        work = a.entries + b.entries + b.entries * prod(map(self._sizes, left)) // (8 if inner else 1)
        operation = steps.Combine(a.slot, x, b.slot, y, kernel, product.maximise)
        return self._emit(operation, axes, shape, term.live, (a, b), copies, work)

    def _as_broadcast(self, a: _Table, b: _Table, left: Order, shared: Order) -> _Form:
        """A product that sums nothing leaves the larger table where it lies."""
        outer = [self._length(left)] if left else []
        whole, part = [], []
        for is_shared, run in groupby(b.axes, shared.__contains__):
            whole.append(self._length(list(run)))
            part.append(whole[-1] if is_shared else 1)
        x = self._view(a, [*left, *shared], (*outer, *part) or (1,))
        return _PRODUCT, [*left, *b.axes], (*outer, *whole) or (1,), x, self._view(b, b.axes, tuple(whole))

    def _as_matrices(self, a: _Table, b: _Table, batch: list, left: list, inner: list, right: list) -> _Form:
        count, m, k, n = map(self._length, (batch, left, inner, right))
        if n > 0 and prod(map(self._sizes, batch)) >= 128 and self._suits_lanes(count < 0, m, k, n):
            batch.sort(key=lambda axis: axis == ROW)
            x = self._view(a, left + inner + batch, (m, k, count))
            y = self._view(b, inner + right + batch, (k, n, count))
            return _LANES, left + right + batch, (m, n, count), x, y
        stack = (count,) if batch else ()
        views = []
        for table, rows, columns, shape in (a, left, inner, (m, k)), (b, inner, right, (k, n)):
            if rows and table.axes[-1] == rows[-1] and shape[1] != 1:  # keep the innermost axis innermost
                views.append(self._view(table, batch + columns + rows, stack + shape[::-1], flip=True))
            else:
                views.append(self._view(table, batch + rows + columns, stack + shape))
        return _MATMUL, batch + left + right, (*stack, m, n), views[0], views[1]

    def _suits_lanes(self, along_rows: bool, m: int, k: int, n: int) -> bool:
        """Whether each of many matrix products is too small or too thin to repay a call to BLAS."""
        if along_rows and self._sizes(ROW) >= 16:
            return min(m, n) < 6 or m * k * n <= 512
        return m * k * n <= 48


def _schedule(tables: list[_Table], outputs: list[int]) -> Plan:
    """Free each table after its last use, and add up what is in memory at every step."""
    needed = set(outputs)
    ahead: list[Step] = []
    live: list[Step] = []
    for stage in live, ahead:
        for table in reversed(tables):
            if table.live == (stage is live):
                spent = []
                for read in table.reads:
                    if read.slot not in needed:
                        needed.add(read.slot)
                        if read.live == table.live:
                            spent.append(read.slot)
                stage.append((table.operation.run, table.slot, tuple(spent)))
    plan = Plan(ahead[::-1], live[::-1], outputs)
    held = 0
    for steps_in_order in plan.ahead, plan.live:
        plan.kept, plan.setup, plan.work = held, plan.work, 0
        for _, slot, freed in steps_in_order:
            table = tables[slot]
            held += table.entries
            plan.work += table.work
            plan.peak = max(plan.peak, held + table.scratch)
            for other in freed:
                held -= tables[other].entries
    plan.largest = max((table.entries for table in tables), default=0)
    plan.yielded = sum(tables[slot].entries for slot in outputs)
    return plan
