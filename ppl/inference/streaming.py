"""More steps for a problem that has been solved: joining the data, and resuming a scan where it stopped.

A model may compute anything from its data, as in `y - y.mean()`, so new steps can change the old ones. Each
update therefore traces the model on all of the data, which compiles nothing and runs no step, and a filter
resumes only if the trace shows the same model with the same past.
"""

from __future__ import annotations

import threading
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from ppl.core.errors import DataError, ModelError
from ppl.core.records import Mode
from ppl.inference.arguments import read_data
from ppl.inference.problem import Problem
from ppl.inference.variables import axes
from ppl.program import RandomControlFlow
from ppl.program.compilation import Structure, run_batched
from ppl.program.ir import Block, Value
from ppl.program.loops import Loop
from ppl.program.primitives import POINTWISE
from ppl.program.recording import Placeholders, record
from ppl.program.slicing import slice_between
from ppl.results import Posterior, Variable
from ppl.results.posterior import Element, Marginal, Outcomes


class History:
    """An array that grows along its first axis, at a constant cost for each row. It never changes."""

    def __init__(self, array: np.ndarray, store: np.ndarray | None = None) -> None:
        self.array, self._store = array, array if store is None else store
        self._spare_rows = threading.Lock()  # taken for good by the first to grow into them

    def grown(self, rows: np.ndarray) -> History:
        start, stop, store = len(self.array), len(self.array) + len(rows), self._store
        dtype = np.result_type(store, rows)
        if stop > len(store) or dtype != store.dtype or not self._spare_rows.acquire(blocking=False):
            store = np.empty((2 * stop, *store.shape[1:]), dtype)
            store[:start] = self.array
        store[start:stop] = rows
        return History(store[:stop], store)


def joined(problem: Problem, data: Mapping[str, Any], given: Mapping[str, Any]) -> Problem:
    """The problem with more steps, or with more rows if it has no scan. `given` is about the new ones."""
    try:
        nodes = list(problem.program.nodes.values())
    except RandomControlFlow:
        sizes = {len(value) for value in problem.data.values() if getattr(value, "ndim", 0)}
        return _joined(problem, data, given, sizes, (), {})[0]
    stepped = {node.name: node.shape[0] for node in nodes if node.site.time_shape}
    rows = {node.name: node.shape[0] for node in nodes if node.observation is not None and node.shape}
    return _joined(problem, data, given, set((stepped or rows).values()), stepped or rows, {})[0]


def _joined(
    problem: Problem,
    data: Mapping[str, Any],
    given: Mapping[str, Any],
    sizes: Collection[int],
    growing: Collection[str],
    histories: Mapping[str, History],
) -> tuple[Problem, dict[str, History]]:
    arguments, grown, counts = {**problem.data, **data}, {}, set()
    repeated = {name: problem.data[name] for name in data if problem.data.get(name) is not None}
    for name, old in repeated.items():
        was, now = np.shape(old), np.shape(data[name])
        axis = next((axis for axis, size in enumerate(was) if size in sizes), None)
        if axis is None:
            continue
        if len(was) != len(now) or np.delete(was, axis).tolist() != np.delete(now, axis).tolist():
            raise DataError(
                f"The new part of {name!r} has shape {now}, which does not continue the shape {was} along "
                f"axis {axis}. Give a single step as an array of length one."
            )
        history = histories.get(name) or History(np.moveaxis(np.asarray(old), axis, 0))
        grown[name] = history.grown(np.moveaxis(np.asarray(data[name]), axis, 0))
        arguments[name] = np.moveaxis(grown[name].array, 0, axis)
        counts.add((was[axis], now[axis]))
    for name in repeated.keys() - grown.keys():
        old, new = repeated[name], data[name]
        if isinstance(old, Integral) and old in sizes and (not grown or (old, new) in counts):
            arguments[name] = old + new
            counts.add((old, new))
        elif not np.array_equal(old, new):
            raise ModelError(
                f"`update` adds steps or rows, but {name!r} has no entry for each, and differs from what "
                "was given before. To replace it, call `ppl.infer`."
            )
    evidence = {**problem.given, **given}
    for name in evidence.keys() & growing if counts else ():
        evidence[name] = _continued(problem.given.get(name), given.get(name), *min(counts))
    return replace(problem, data=arguments, given=evidence), grown


def _continued(old: Any, new: Any, before: int, added: int) -> np.ndarray:
    """Evidence on old steps and on new ones, with gaps where there is none."""
    like = np.asarray(new if old is None else old)
    dtype = float if like.dtype.kind in "biuf" else object
    return np.concatenate(
        [
            np.full((count, *like.shape[1:]), np.nan, dtype) if part is None else np.asarray(part, dtype)
            for part, count in ((old, before), (new, added))
        ]
    )


class Steps(NamedTuple):
    """What is new in a longer scan. Each array has a row for each new step."""

    count: int  # type: ignore[assignment]
    columns: list[np.ndarray | None]  # in the order of `Loop.columns`; None for one that no step reads
    observations: dict[str, np.ndarray]


class Stream:
    """A problem whose scan, the one around the site `site`, may be given more steps."""

    def __init__(self, problem: Problem, site: str, histories: Mapping[str, History] | None = None) -> None:
        self.problem, self.site, self._histories = problem, site, histories or {}

    def extended(self, data: Any, given: Mapping[str, Any] | None) -> tuple[Stream, Steps | None]:
        """The longer stream, and its new steps unless anything else about the model changed with them."""
        before = self._trace
        if given or before is None or not (data := read_data(self.problem.model, data)):
            return Stream(self.problem.extended(data, given), self.site), None
        sizes, sites = [before.loop.length], before.loop.sites
        problem, histories = _joined(self.problem, data, {}, sizes, sites, self._histories)
        longer = Stream(problem, self.site, histories)
        return longer, longer._trace.steps_since(before) if longer._trace else None

    def variables(self, before: Mapping[str, Variable], steps: Steps) -> dict[str, Variable]:
        """The sites of the shorter stream, as they are after the steps that led to this one."""
        assert self._trace is not None
        nodes = self._trace.nodes
        gaps = {name for name, seen in steps.observations.items() if np.isnan(seen).any()}
        return {
            name: replace(
                old,
                axes=axes(nodes[name].shape, nodes[name].axes),
                observed=old.observed and name not in gaps,
            )
            for name, old in before.items()
        }

    @cached_property
    def _trace(self) -> _Trace | None:
        try:
            recording = record(self.problem.bound, Placeholders())
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError):  # Python reads a value
            return None
        loop = Loop.around(self.site, recording.nodes)
        return _Trace(loop, recording.nodes, recording.observations) if loop else None


@dataclass
class _Trace:
    loop: Loop
    nodes: Mapping[str, Any]
    observations: Mapping[str, Sequence[Value]]

    @cached_property
    def step(self) -> Block:
        return self.loop.cut((), self.loop.body.outputs)

    @cached_property
    def form(self) -> Hashable:
        """All that the posterior depends on, but for the columns of the scan."""
        loop, step = self.loop, self.step
        outside = [*filter(loop.is_outer, step.inputs), *loop.initial.values()]
        for name, node in self.nodes.items():
            own = [*node.parameters, *self.observations.get(name, ())[name in loop.sites :]]
            outside += [node.value] if node.site.kind == "factor" else []
            outside += [value for value in own if value not in loop.at_step]
        sites = [node.value for node in self.nodes.values() if node.is_random and not node.site.time_shape]
        structures = Structure(step), Structure(slice_between(sites, outside))
        constants = [value.constant.tobytes() for each in structures for value in each.constants]
        return (
            tuple(self.nodes),
            tuple(self.observations),
            len(loop.columns),
            *(each.key for each in structures),
            *constants,
        )

    def steps_since(self, before: _Trace) -> Steps | None:
        loop, start = self.loop, before.loop.length
        if loop.length <= start or self.form != before.form:
            return None
        seen = {name: each[0] for name, each in self.observations.items() if name in loop.sites}
        computed = {name: loop.at_step[value] for name, value in seen.items() if value in loop.at_step}
        observing = loop.cut((), list(computed.values()))
        forwarded = [loop.at_step.get(value) for node in self.nodes.values() for value in node.parameters]
        used = {*self.step.inputs, *observing.inputs, *forwarded}
        pairs = zip(loop.columns.items(), before.loop.columns.values(), strict=True)
        rows = {row: _tail(whole, earlier, start) for (row, whole), earlier in pairs if row in used}
        observations = {
            name: _tail(value, before.observations[name][0], start)
            for name, value in seen.items()
            if name not in computed
        }
        is_new = all(each is not None for each in (*rows.values(), *observations.values()))
        if not is_new or not rows.keys() >= set(observing.inputs):
            return None
        count, inputs = loop.length - start, [rows[value] for value in observing.inputs]
        if computed:
            observations.update(zip(computed, run_batched(observing, inputs, count), strict=True))
        return Steps(count, [rows.get(row) for row in loop.columns], observations)


def _tail(value: Value, earlier: Value, start: int) -> Any:
    """The rows of `value` from `start` on, if those before are shown to be the rows of `earlier`."""
    op, old = value.op, earlier.op
    grew = value.shape != earlier.shape
    if value.shape[1:] != earlier.shape[1:] or value.dtype != earlier.dtype:
        return None
    if value.constant is not None and earlier.constant is not None:
        past, rest = (value.constant[:start], value.constant[start:]) if grew else (value.constant,) * 2
        is_same = past.__array_interface__ == earlier.constant.__array_interface__
        return rest if is_same or np.array_equal(past, earlier.constant, equal_nan=True) else None
    if op is None or old is None or op.name != old.name:
        return None
    if op.name == "iota" and value.ndim == 1:
        return np.arange(start if grew else 0, value.size, dtype=value.dtype)
    if op.name in POINTWISE | {"device_put"} and op.name != "name" and op.params == old.params:
        parts = [_tail(*pair, start) for pair in zip(op.inputs, old.inputs, strict=True)]
        if all(part is not None for part in parts):
            return np.asarray(jax.tree.leaves(op.primitive.bind(*parts, **op.params))[0])
    return None


@dataclass(eq=False, repr=False, kw_only=True)
class Resumed(Posterior):
    """What a filter gives after more steps. Subclasses add `filtered`, `update` and `log_evidence`.

    Every other question needs the past smoothed again, which is done when one is first asked.
    """

    stream: Stream
    origin: Any = field(init=False, default=None)

    def __post_init__(self) -> None:
        self.origin = self.stream.problem

    @cached_property
    def whole(self) -> Posterior:
        from ppl.inference.router import solve

        return solve(self.stream.problem)

    def marginal(self, name: str, *others: str) -> Marginal:
        return self.whole.marginal(name, *others)

    def mean(self, name: str) -> np.ndarray:
        return self.whole.mean(name)

    def sd(self, name: str) -> np.ndarray:
        return self.whole.sd(name)

    def quantile(self, name: str, q: ArrayLike) -> np.ndarray:
        return self.whole.quantile(name, q)

    def values(self, name: str) -> np.ndarray:
        return self.whole.values(name)

    def outcomes(self, elements: Sequence[Element]) -> Outcomes:
        return self.whole.outcomes(elements)

    def monte_carlo_statistics(self, name: str) -> dict[str, np.ndarray]:
        return self.whole.monte_carlo_statistics(name)

    def mode(self, names: Iterable[str] | None = None) -> Mode:
        return self.whole.mode(names)
