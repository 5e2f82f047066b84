"""A state-space model as two functions of one particle: its start, and a step with its weight."""

from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from ppl.core.errors import ModelError
from ppl.handlers.stack import isolated
from ppl.inference.checkpoints import require_same
from ppl.inference.checkpoints.fingerprints import block_description
from ppl.inference.particles.labels import Arrays, Draw, Labelled, Opened, Proposing, Step, labels_in
from ppl.inference.particles.structure import Roles
from ppl.inference.streaming import Steps
from ppl.program import Program
from ppl.program.evaluation import evaluate, stage
from ppl.program.ir import Value, convert
from ppl.program.slicing import slice_between

_MOST_SORTED = 4


class Start(NamedTuple):
    carries: list[Any]
    values: Arrays  # of the initial sites
    shared: list[Any]  # what the steps read from outside
    columns: list[Any]  # those that are computed


class Traced:
    """A function of pytrees, as a block that can be evaluated inside another trace or compiled around."""

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        self.staged = stage(function, *examples)

    def __call__(self, *arguments: Any) -> Any:
        return self.staged(*jax.tree.leaves(arguments))


class StateSpace:
    """`start` maps (Draw, parameters) to a `Start`; `step`, (Draw, carries, rows, shared) to a `Step`."""

    def __init__(self, program: Program, roles: Roles, guide: Callable[[], Any] | None) -> None:
        self.program, self.roles, self.length = program, roles, roles.loop.length
        self.initial = {node.name: np.zeros(node.shape, node.value.dtype) for node in roles.initial}
        self.parameters = {node.name: np.zeros(node.shape, node.value.dtype) for node in roles.parameters}
        self.latent = {
            node.name: np.zeros(node.shape[1:], node.value.dtype) for node in roles.steps if node.is_latent
        }
        self.reported = [
            node.name for node in roles.steps if node.is_latent or node.site.kind == "deterministic"
        ]
        self._trace(guide)
        self.start = Traced(self._start, _still(self.initial), self.parameters)
        inputs = [_like(self.carries), _like(self.rows), _like(self._shared)]
        self.step = Traced(self._step, _still(self.latent), *inputs)
        require_same(
            "guide", lambda: [block_description(each.staged.block) for each in (self.start, self.step)]
        )

    def _trace(self, guide: Callable[[], Any] | None) -> None:
        def run(draw: Draw, parameters: Arrays) -> Arrays:
            with isolated(), Labelled("model", draw, parameters, self.roles, self.program) as handler:
                self.program.model()
            if guide:
                with isolated(), Proposing("guide", draw, handler.values, self.roles, self.program):
                    guide()
            return {name: handler.values[name] for name in self.initial}

        examples = _still(self.initial | self.latent), self.parameters
        block = convert(jax.make_jaxpr(run)(*examples), lift=True)
        self._draw, self._parameters = jax.tree.unflatten(jax.tree.structure(examples), block.inputs)
        self._initial = dict(zip(sorted(self.initial), block.outputs, strict=True))
        self._scans = [
            Opened(op, role) for op in block.ops for role in ("model", "guide") if labels_in(op, role)
        ]
        if len(self._scans) != 1 + bool(guide):
            raise ModelError(
                "The guide must propose sites of the model's scan, in one `ppl.scan` of its own."
            )
        self.carries = [value for scan in self._scans for value in scan.carries]
        self.rows = [value for scan in self._scans for value in scan.rows]
        own = jax.tree.leaves(self._draw)
        outer = (value for scan in self._scans for value in scan.reads if scan.loop.is_outer(value))
        self._shared = [value for value in dict.fromkeys(outer) if value not in own]
        self._columns = [scan.loop.columns[row] for scan in self._scans for row in scan.rows]
        self._positions = {next(iter(scan.loop.columns.values())) for scan in self._scans}
        self._computed = [
            value for value in self._columns if value.constant is None and value not in self._positions
        ]
        if self._is_random([*self._shared, *self._computed]):
            raise ModelError("A guide's steps may read the start of the scan only through their carry.")

    def _is_random(self, values: Collection[Value]) -> bool:
        block = slice_between([], list(values))
        return any(self._draw.stream[0] in op.inputs for op in block.all_ops())

    def _start(self, draw: Draw, parameters: Arrays) -> Start:
        carries = [scan.loop.initial[value] for scan in self._scans for value in scan.carries]
        outputs, layout = jax.tree.flatten(Start(carries, self._initial, self._shared, self._computed))
        known = self._bound(draw) | {self._parameters[name]: value for name, value in parameters.items()}
        return jax.tree.unflatten(layout, evaluate(slice_between(list(known), outputs), list(known.values())))

    def _step(self, draw: Draw, *arrays: list[Any]) -> Step:
        known = self._bound(draw)
        for values, given in zip((self.carries, self.rows, self._shared), arrays, strict=True):
            known.update(zip(values, given, strict=True))
        model, *guides = self._scans
        proposed = guides[0].run(known) if guides else Step([], {}, {}, {})
        known |= {model.labels["value"][name]: value for name, value in proposed.values.items()}
        step = model.run(known)
        ratios = {name: step.log_density[name] - each for name, each in proposed.log_density.items()}
        return Step(
            step.carries + proposed.carries,
            {name: step.values[name] for name in self.reported},
            step.log_weights | ratios,
            sum(step.log_density.values()),
        )

    def _bound(self, draw: Draw) -> dict[Value, Any]:
        inputs = self._draw._replace(reference={name: self._draw.reference[name] for name in draw.reference})
        return dict(zip(jax.tree.leaves(inputs), jax.tree.leaves(draw), strict=True))

    def columns(self, computed: list[Any]) -> list[np.ndarray]:
        """A row of each goes into a step. `computed` comes from `start`."""
        found = dict(zip(self._computed, computed, strict=True))
        found |= {value: np.arange(self.length, dtype=value.dtype) for value in self._positions}
        return [found.get(value, value.constant) for value in self._columns]

    def continued(self, first: int, steps: Steps) -> list[np.ndarray] | None:
        """The same for new steps from `first` on, if what a stream gives of them is all it takes."""
        found = []
        for value, (column, site) in zip(self._columns, self._sources, strict=True):
            rows = None if column is None else steps.columns[column]
            if value in self._positions:
                rows = np.arange(first, first + steps.count)
            elif rows is None and (rows := steps.observations.get(site)) is None:
                return None
            found.append(rows.astype(value.dtype))
        return found

    @cached_property
    def _sources(self) -> list[tuple[int | None, str]]:
        """For each column, its place among the model's own, and the site whose observation it is."""
        own = list(self._scans[0].loop.columns.values())
        seen = {node.name: node.observation for node in self.roles.steps}
        sources = []
        for value in self._columns:
            equal = [place for place, other in enumerate(own) if _is_equal(value.constant, other.constant)]
            sites = [name for name, each in seen.items() if _is_equal(value.constant, each)]
            column = own.index(value) if value in own else equal[0] if len(equal) == 1 else None
            sources.append((column, sites[0] if len(sites) == len(equal) == 1 else ""))
        return sources

    @property
    def blank_path(self) -> Arrays:
        steps = {name: np.zeros((self.length, *each.shape), each.dtype) for name, each in self.latent.items()}
        return self.initial | steps

    @property
    def state(self) -> tuple[int, ...]:
        """The carries in which particles differ, if they hold so few numbers that sorting by them pays."""
        model = self._scans[0]
        reached = [
            position
            for position, value in enumerate(model.carries)
            if self._draw.stream[0] in model.loop.needs([model.loop.successors[value]])
            or self._is_random([model.loop.initial[value]])
        ]
        return tuple(reached) if sum(self.carries[place].size for place in reached) <= _MOST_SORTED else ()

    @property
    def is_markov(self) -> bool:
        """Whether a step's own sites and data say all that it hands on."""
        for scan in self._scans:
            drawn = [
                value for name, value in scan.labels["value"].items() if self.program.nodes[name].is_random
            ]
            after = scan.loop.cut(drawn, [scan.loop.successors[value] for value in scan.carries])
            if not set(scan.carries).isdisjoint(after.inputs):
                return False
        return True


def _is_equal(one: np.ndarray | None, other: np.ndarray | None) -> bool:
    return one is not None and other is not None and np.array_equal(one, other, equal_nan=True)


def _still(reference: Arrays) -> Draw:
    return Draw((np.uint32(0), np.uint32(0)), np.uint32(0), np.False_, reference)


def _like(values: list[Value]) -> list[np.ndarray]:
    return [np.zeros(value.shape, value.dtype) for value in values]
