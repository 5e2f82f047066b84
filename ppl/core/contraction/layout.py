"""From terms to a plan: the order of each table's axes, the kernel of each product, and the memory needed."""

from collections.abc import Iterable, Sequence
from math import prod
from operator import attrgetter, itemgetter
from typing import NamedTuple

from ppl.core.contraction import steps
from ppl.core.contraction.semirings import Semiring
from ppl.core.contraction.steps import Plan, Step, View
from ppl.core.contraction.terms import Algebra, Constant, Product, Slice, Term

Order = Sequence[int]
Output = tuple[Term, Order]

ROW = -1  # the axis along which rows of evidence lie. It is kept innermost, where NumPy's loops are long.
_PRODUCT, _MATMUL, _LANES = map(Semiring._fields.index, ("product", "matmul", "lanes"))


class _Table(NamedTuple):
    """Where a term's value will be, and how it is stored."""

    slot: int
    axes: Order
    entries: int
    live: bool


class _Entry(NamedTuple):
    operation: steps.Operation
    table: _Table
    reads: tuple[int, ...]
    scratch: int
    work: int


def make_plan(
    algebra: Algebra, outputs: Sequence[Output], rows: int = 1, flat: bool = True
) -> Plan:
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
        table = writer.tables[term]
        groups = [order] if flat else [[axis] for axis in order]
        slots.append(writer.arrange(table, writer.view(table, [*groups, [ROW]] if batched else groups)).slot)
    return _schedule(writer.entries, slots)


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
        self.entries: list[_Entry] = []
        self._sizes = [*algebra.sizes, rows].__getitem__
        self._lengths = [*algebra.sizes, -1].__getitem__

    def write(self, term: Term) -> None:
        origin = term.origin
        if isinstance(origin, Product):
            table = self._combine(term, origin)
        elif isinstance(origin, Slice):
            table = self._pick(term, self.tables[origin.source])
        elif isinstance(origin, Constant):
            table = self._emit(steps.Load(origin.table, origin.log), self._long(origin.scope), False)
        else:
            table = self._emit(steps.Weigh(origin.position), self._long(term.free), True)
        self.tables[term] = table

    def view(self, table: _Table, groups: Sequence[Order], flip: bool = False) -> View:
        """`table` with an axis for each group of its axes."""
        lengths, axes = self._lengths, table.axes
        shape = tuple([max(prod(map(lengths, group)), -1) for group in groups])
        order = [axis for group in groups for axis in group if lengths(axis) != 1]
        if order == axes:
            return View(None, (), shape, flip)
        return View(tuple(map(lengths, axes)), tuple(map(axes.index, order)), shape, flip)

    def arrange(self, table: _Table, view: View) -> _Table:
        operation = steps.Arrange(table.slot, view)
        return self._emit(operation, table.axes, table.live, (table.slot,))

    def _long(self, axes: Iterable[int]) -> list[int]:
        return [axis for axis in axes if self._lengths(axis) != 1]

    def _emit(
        self,
        operation: steps.Operation,
        axes: Order,
        live: bool,
        reads: tuple[int, ...] = (),
        scratch: int = 0,
        work: int = 0,
    ) -> _Table:
        table = _Table(len(self.entries), axes, prod(map(self._sizes, axes)), live)
        self.entries.append(_Entry(operation, table, reads, scratch, work))
        return table

    def _pick(self, term: Term, source: _Table) -> _Table:
        held = [axis for axis in source.axes if axis not in term.free]
        free = [axis for axis in source.axes if axis in term.free]
        positions = tuple([self.algebra.positions[axis] for axis in held])
        if self.algebra.rows is None:
            slot = self.arrange(source, self.view(source, [*([axis] for axis in held), free])).slot
            codes = itemgetter(*positions) if held else lambda _: ()
            return self._emit(steps.Pick(slot, codes), free, True, (slot,))
        slot = self.arrange(source, self.view(source, [free, held])).slot
        operation = steps.PickRows(slot, positions, tuple(map(self._sizes, held)))
        return self._emit(operation, [*free, ROW], True, (slot,), work=term.size * self._sizes(ROW))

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
        count, m, k, n = [prod(map(self._sizes, group)) for group in (batch, left, inner, right)]

        if not inner:
            kernel, axes = _PRODUCT, [*left, *b.axes]
            views = [self.view(t, [[axis] * (axis in t.axes) for axis in axes] or [[]]) for t in (a, b)]
        elif count >= 128 and m * k * n <= _lane_limit(m, n, ROW in batch and self._sizes(ROW) >= 16):
            batch.sort(key=lambda axis: axis == ROW)
            kernel, axes = _LANES, left + right + batch
            views = [self.view(a, [left, inner, batch]), self.view(b, [inner, right, batch])]
        else:
            kernel, axes = _MATMUL, batch + left + right
            views = [self._matrices(a, batch, left, inner), self._matrices(b, batch, inner, right)]

        operands: list = []
        scratch = 0
        for table, view in zip((a, b), views, strict=True):
            if term.live and not table.live:
                operands += [self.arrange(table, view).slot, None]
            else:
                operands += [table.slot, view]
                scratch += 0 if view.axes is None else table.entries
        operation = steps.Combine(*operands, kernel, product.maximise)  # type: ignore[call-arg]
        work = a.entries + b.entries + count * m * n + count * m * k * n // 8
        return self._emit(operation, axes, term.live, (operands[0], operands[2]), scratch, work)

    def _matrices(self, table: _Table, batch: Order, rows: Order, columns: Order) -> View:
        """A stack of matrices, stored whichever way leaves the table's innermost axis innermost."""
        flip = table.axes[-1] in rows
        groups = [columns, rows] if flip else [rows, columns]
        return self.view(table, [batch, *groups] if batch else groups, flip)


def _lane_limit(m: int, n: int, along_rows: bool) -> int:
    """The work in each of many matrix products, below which calling BLAS for each does not pay."""
    if along_rows:
        return 2**62 if min(m, n) < 6 else 512
    return 48


def _schedule(entries: list[_Entry], outputs: list[int]) -> Plan:
    """Free each table after its last use, and add up what is in memory at every step."""
    ahead = [entry for entry in entries if not entry.table.live]
    live = [entry for entry in entries if entry.table.live]
    needed = set(outputs)
    stages: list[list[Step]] = []
    for stage in live, ahead:
        stages.append([])
        for operation, table, reads, _, _ in reversed(stage):
            spent = [slot for slot in reads if slot not in needed and entries[slot].table.live == table.live]
            needed.update(reads)
            stages[-1].append(Step(operation.run, table.slot, tuple(spent)))
    plan = Plan(stages[1][::-1], stages[0][::-1], outputs)
    held = 0
    for stage_steps in plan.ahead, plan.live:
        plan.kept = held
        for _, slot, freed in stage_steps:
            entry = entries[slot]
            held += entry.table.entries
            plan.peak = max(plan.peak, held + entry.scratch)
            for other in freed:
                held -= entries[other].table.entries
    plan.setup, plan.work = (sum(entry.work for entry in stage) for stage in (ahead, live))
    plan.largest = max((entry.table.entries for entry in entries), default=0)
    return plan
