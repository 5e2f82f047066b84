"""A state-space model as two functions of one particle: its start, and a step with its weight.

The model is traced under a handler that draws each site and labels what a filter needs. Its scan is then
cut open at those labels, so that masks, gaps, interventions and guides need no code of their own.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name

from ppl.core.errors import ModelError
from ppl.core.names import require_known
from ppl.handlers import Handler, Site
from ppl.handlers.site import is_traced
from ppl.handlers.stack import Forward, isolated
from ppl.inference.checkpoints import require_same
from ppl.inference.checkpoints.fingerprints import block_description
from ppl.inference.particles import noise
from ppl.inference.particles.structure import Roles
from ppl.inference.streaming import Steps
from ppl.program import Program
from ppl.program.evaluation import evaluate, stage
from ppl.program.ir import Op, Value, convert
from ppl.program.loops import Loop
from ppl.program.slicing import slice_between

Arrays = dict[str, Any]
_MOST_SORTED = 4


class Draw(NamedTuple):
    """What decides one particle's sites: its noise, unless it is `pinned` to the values `reference`."""

    stream: noise.Stream
    index: Any  # type: ignore[assignment]
    pinned: Any
    reference: Arrays


class Start(NamedTuple):
    carries: list[Any]
    values: Arrays  # of the initial sites
    shared: list[Any]  # what the steps read from outside
    columns: list[Any]  # those that are computed


class Step(NamedTuple):
    carries: list[Any]
    values: Arrays
    log_weights: Arrays  # by site
    log_density: Any


class Traced:
    """A function of pytrees, as a block that can be evaluated inside another trace or compiled around."""

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        self.staged = stage(function, *examples)

    def __call__(self, *arguments: Any) -> Any:
        return self.staged(*jax.tree.leaves(arguments))


class _Labelled(Handler):
    """Draws the sites `drawn`, gives others their `fixed` values, and labels all that happens in the scan."""

    def __init__(self, role: str, draw: Draw, fixed: Arrays, roles: Roles, program: Program) -> None:
        self.role, self.draw, self.fixed, self.program = role, draw, fixed, program
        self.inside = {node.name for node in roles.steps}
        self.values: Arrays = {}
        self.dimensions: Counter[bool] = Counter()  # of the lattice that are taken, in the scan and before

    def process(self, site: Site, forward: Forward) -> Site:
        if site.kind in ("subsample", "param"):
            return forward(site) if site.kind == "param" else site
        seen = site.filled(0) if site.observed and site.value is None else site
        if site.value is None:
            value = site.this_step(self.fixed[site.name]) if site.name in self.fixed else self._drawn(site)
            site = site.filled(value)
        if site.name not in self.inside:
            self.values[site.name] = site.value
            return forward(site)
        site = replace(site, value=self._label("value", site, site.value))
        if site.kind != "deterministic":
            weight = site.log_prob().sum() if site.kind == "factor" else _log_weight(site, seen)
            self._label("weight", site, weight)
            self._label(
                "density", site, site.log_prob().sum() if site.name in self.draw.reference else weight
            )
        return forward(site)

    def _drawn(self, site: Site) -> Any:
        if site.name not in self.inside and site.name not in self.draw.reference:
            return jnp.zeros(site.shape, site.dtype)  # nothing in the scan reads it
        stream = noise.for_purpose(self.draw.stream, list(self.program.nodes).index(site.name))
        is_inside, size = site.name in self.inside, math.prod(site.shape)
        other_steps, dimension = site.steps[is_inside:], self.dimensions[is_inside]
        for step in other_steps:
            stream = noise.branch(stream, step)
        if site.observed or other_steps or dimension + size > noise.LATTICE_DIMENSIONS:
            value = noise.draw(site, noise.for_particle(stream, self.draw.index))
        else:
            value = noise.draw(site, stream, self.draw.index, dimension)
            self.dimensions[is_inside] += size
        if (reference := self.draw.reference.get(site.name)) is None:
            return value
        return jnp.where(self.draw.pinned, reference if is_inside else site.this_step(reference), value)

    def _label(self, what: str, site: Site, value: Any) -> Any:
        if not is_traced(value):  # arithmetic on constants may be running eagerly, which would lose the label
            value = jnp.where(self.draw.pinned, value, value)
        return checkpoint_name(value, f"{self.role} {what} {site.name}")


def _log_weight(site: Site, seen: Site) -> Any:
    """The site's density over that of the draw. It is NaN if the draw had an invalid parameter."""
    if site.observed and seen.value is seen.observation:
        return site.log_prob().sum()
    if site.observed:
        gaps = jnp.isnan(site.observation).any(tuple(range(-site.event_dim, 0)))
        return jnp.where(gaps, 0, seen.log_prob()).sum()
    plain = site.law.log_prob(site.value).sum()
    if site.scale is None and site.mask is None:
        return jnp.where(jnp.isnan(plain), plain, 0)
    return site.log_prob().sum() - plain


class _Opened:
    """The scan that holds the labels of one role."""

    def __init__(self, op: Op, role: str) -> None:
        self.loop = loop = Loop(op, {})
        self.labels: dict[str, dict[str, Value]] = {"value": {}, "weight": {}, "density": {}}
        for (what, name), value in _labels(op, role).items():
            self.labels[what][name] = value
        self.reads = loop.needs(value for each in self.labels.values() for value in each.values())
        self.carries = [value for value in loop.carries if value in self.reads]
        self.rows = [value for value in loop.columns if value in self.reads]

    def run(self, known: Mapping[Value, Any]) -> Step:
        outputs = Step([self.loop.successors[value] for value in self.carries], *self.labels.values())
        leaves, layout = jax.tree.flatten(outputs)
        return jax.tree.unflatten(layout, self.loop.run(known, leaves))


def _labels(op: Op, role: str) -> dict[tuple[str, str], Value]:
    named = (inner for inner in (op.bodies[0].ops if op.name == "scan" else ()) if inner.name == "name")
    words = ((inner.params["name"].split(" ", 2), inner.outputs[0]) for inner in named)
    return {(label[1], label[2]): value for label, value in words if label[0] == role}


class _Proposing(_Labelled):
    """For a guide, whose sites must be the model's."""

    def process(self, site: Site, forward: Forward) -> Site:
        if site.kind == "deterministic":
            return forward(site)
        if site.kind in ("sample", "factor"):
            latent = [name for name, node in self.program.nodes.items() if node.is_latent]
            require_known([site.name], [*latent, *self.fixed], "latent site")
            shape = self.program.nodes[site.name].shape
            if site.observed or site.kind == "factor" or site.time_shape + site.shape != shape:
                raise ModelError(f"The guide must `sample` {site.place} with the model's shape, {shape}.")
        return super().process(site, forward)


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
            with isolated(), _Labelled("model", draw, parameters, self.roles, self.program) as handler:
                self.program.model()
            if guide:
                with isolated(), _Proposing("guide", draw, handler.values, self.roles, self.program):
                    guide()
            return {name: handler.values[name] for name in self.initial}

        examples = _still(self.initial | self.latent), self.parameters
        block = convert(jax.make_jaxpr(run)(*examples), lift=True)
        self._draw, self._parameters = jax.tree.unflatten(jax.tree.structure(examples), block.inputs)
        self._initial = dict(zip(sorted(self.initial), block.outputs, strict=True))
        self._scans = [
            _Opened(op, role) for op in block.ops for role in ("model", "guide") if _labels(op, role)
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
        """The carries that the noise reaches, if they hold so few numbers that sorting by them pays."""
        model = self._scans[0]
        reached = [
            position
            for position, value in enumerate(model.carries)
            if self._draw.stream[0] in model.loop.needs([model.loop.successors[value]])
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
