"""What is new in a longer scan, if all else is shown to be as it was.

A model may compute anything from its data, as in `y - y.mean()`, so new steps can change the old ones. Each
update therefore traces the model on all of the data, which compiles nothing and runs no step, and a filter
resumes only if the trace shows the same model with the same past.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from ppl.inference.arguments import read_data
from ppl.inference.problem import Problem
from ppl.inference.streaming.joining import History, join
from ppl.inference.variables import axes
from ppl.program.compilation import run_batched
from ppl.program.ir import Block, Value
from ppl.program.loops import Loop
from ppl.program.primitives import POINTWISE
from ppl.program.recording import Placeholders, record
from ppl.program.slicing import slice_between
from ppl.program.structure import Structure
from ppl.results import Variable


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
        problem, histories = join(self.problem, data, {}, sizes, sites, self._histories)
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
