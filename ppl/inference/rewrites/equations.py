"""Evidence on a continuous `deterministic` site, which no sampler could hit, as an equation to solve.

If the site is provably `a + b * u`, element by element, for a latent `u`, then it has the distribution of `u`
shifted and scaled, Jacobian included, and `u` becomes the function `(value - a) / b`. The new model is an
ordinary one, and is linear-Gaussian if the old one was. An `exp` or `sigmoid` may join two such lines.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.distributions import Transformed
from ppl.distributions.transforms import Affine, Compose, Exp, Sigmoid, Transform
from ppl.handlers import Handler, Site, trace
from ppl.handlers.stack import Forward
from ppl.inference.rewrites.gaussian.kinds import family
from ppl.program import Node, Program
from ppl.program.affine import Degree, Degrees
from ppl.program.elements import element_reads
from ppl.program.evaluation import evaluate, lifted
from ppl.program.ir import Value
from ppl.program.slicing import slice_between

Unknowns = Mapping[str, str]  # for each site that was seen, the latent one that is solved for
_BENDS = {"exp": Exp, "logistic": Sigmoid}


def solve_equations(program: Program) -> tuple[Callable[[], None], Unknowns] | None:
    """The rewritten model and what it solves for, or None if there is nothing that can be solved."""
    unknowns: dict[str, str] = {}
    for node in program.nodes.values():
        if node.observation is not None and node.law.family == "Delta" and not node.is_discrete:
            for name in _candidates(program, node):
                if name not in unknowns.values() and _rounds(program, unknowns | {node.name: name}):
                    unknowns[node.name] = name
                    break
    rounds = _rounds(program, unknowns) if unknowns else None
    if not rounds:
        return None

    def model() -> None:
        values: dict[str, Any] = {}
        lines: dict[str, _Line] = {}
        for number in sorted(set(rounds.values())):
            due = {name for name in rounds if rounds[name] == number}
            for seen in due.intersection(unknowns):
                lines[seen] = _line(program, program.nodes[seen], unknowns[seen], values)
            with _Round(program, due, values, lines), trace() as sites:
                program.model()
            values |= {name: sites[name].value for name in due}

    return model, unknowns


def _formula(node: Node) -> Value:
    return node.parameters[family(node, range(len(node.parameters))).v]


def _candidates(program: Program, node: Node) -> list[str]:
    """The latent sites that would do: unbounded ones first, and otherwise the latest."""
    found = [name for name in reversed(program.inputs_of(node)) if _legs(program, node, program.nodes[name])]
    return sorted(found, key=lambda name: not _is_location_scale(program.nodes[name]))


def _legs(program: Program, node: Node, latent: Node) -> list[tuple[Value, Value]]:
    """The ends of each affine leg of the way from `latent` to the site. Empty if it has other parts."""
    law, names, formula = latent.law, program.inputs_of(node), _formula(node)
    if latent.observation is not None or law.is_discrete or latent.is_weighted or not law.has_density:
        return []
    if not (latent.shape == formula.shape == node.shape == latent.site.time_shape + law.free_shape):
        return []
    if latent.site.time_shape != node.site.time_shape or latent.name in node.lagged:
        return []
    block = program.block(names, [formula])
    degree, legs = Degrees(block, [latent.value]), [(latent.value, formula)]
    if degree(formula) != Degree.AFFINE:
        bend = next(
            (op for op in block.ops if op.name in _BENDS and degree(*op.inputs) == Degree.AFFINE), None
        )
        if bend is None or bend.outputs[0].shape != node.shape:
            return []
        rest = slice_between([*block.inputs, *bend.outputs], [formula])
        if Degrees(rest, [latent.value])(formula) or Degrees(rest, bend.outputs)(formula) != Degree.AFFINE:
            return []
        legs = [(latent.value, bend.inputs[0]), (bend.outputs[0], formula)]
    if latent.value.size > 1:
        numbers = np.arange(latent.value.size).reshape(latent.shape)
        ends = program.block(names, [end for _, end in legs])
        for whole, slots in element_reads(ends, names, {latent.name: numbers}):
            if whole or slots is None or (slots != numbers[..., None]).any():
                return []
    return legs


def _is_location_scale(node: Node) -> bool:
    return bool(family(node, range(len(node.parameters))).is_location_scale)


def _rounds(program: Program, unknowns: Unknowns) -> dict[str, int] | None:
    """In which run of the model each site can be stated, or None if the equations wait for each other.

    An equation needs all its other inputs, even those that the model samples after the unknown.
    """
    nodes = program.nodes
    waits = {name: [(parent, 0) for parent in node.parents] for name, node in nodes.items()}
    for seen, latent in unknowns.items():
        causes = program.ancestors(nodes[seen].parents) - {latent}  # in a scan, its own past may be one
        others = [(name, 1) for name in program.inputs_of(nodes[seen]) if name in causes]
        waits[seen] = [*others, *waits[latent]]
        waits[latent] = waits[seen] if nodes[seen].missing is None else [(seen, 1)]
    is_known = {name: node.is_random and not node.is_latent for name, node in nodes.items()}
    rounds = dict.fromkeys(nodes, 0)
    while max(rounds.values()) <= 2 * len(unknowns):
        before = dict(rounds)
        for name, earlier in waits.items():
            rounds[name] = max((rounds[each] + lag for each, lag in earlier if not is_known[each]), default=0)
        if rounds == before:
            return rounds
    return None


class _Line(NamedTuple):
    """The intercept and slope of each leg from `latent`, for whole sites, and the function between two."""

    latent: str
    legs: list[tuple[Any, Any]]
    bend: str

    def transform(self, site: Site) -> Transform:
        first, *rest = (Affine(*map(site.this_step, leg)) for leg in self.legs)
        return Compose([first, _BENDS[self.bend](), *rest]) if rest else first


def _line(program: Program, node: Node, latent: str, values: Mapping[str, Any]) -> _Line:
    inputs = [program.nodes[name] for name in program.inputs_of(node)]
    known = {
        each.value: values[each.name] if each.is_latent and each.name in values else lifted(each.known_value)
        for each in inputs
    }

    def leg(start: Value, end: Value) -> tuple[Any, Any]:
        others = {value: array for value, array in known.items() if value is not start}
        block = slice_between([start, *others], [end])
        ends = [jnp.zeros(node.shape)], [jnp.ones(node.shape)]
        return jax.jvp(lambda value: evaluate(block, [value, *others.values()])[0], *ends)

    legs = _legs(program, node, program.nodes[latent])
    bend = legs[-1][0].op
    return _Line(latent, [leg(*each) for each in legs], bend.name if bend else "")


class _Round(Handler):
    """Passes on the sites that are `due`. The others get their earlier values, or stand-ins."""

    def __init__(
        self, program: Program, due: set[str], values: Mapping[str, Any], lines: Mapping[str, _Line]
    ) -> None:
        self.nodes, self.due, self.values, self.lines = program.nodes, due, values, lines
        self.solved = {line.latent: seen for seen, line in lines.items()}
        self.laws: dict[str, Any] = {}

    def process(self, site: Site, forward: Forward) -> Site:
        if site.name not in self.nodes:
            return forward(site)
        if site.name in self.solved:
            self.laws[site.name] = site.law
        if site.name not in self.due:
            if site.name in self.values:
                return replace(site, value=site.this_step(self.values[site.name]))
            if site.kind != "sample":
                return site
            return replace(site, value=site.this_step(jnp.asarray(self.nodes[site.name].known_value)))
        if site.name in self.lines:
            return forward(replace(site, distribution=self._law(site)))
        if site.name in self.solved:
            seen = self.solved[site.name]
            whole = self.values.get(seen, self.nodes[seen].known_value)
            value = self.lines[seen].transform(site).inverse(site.this_step(whole))
            return forward(replace(site, kind="deterministic", distribution=None, value=value))
        return forward(site)

    def _law(self, site: Site) -> Any:
        latent = self.lines[site.name].latent
        law, change = self.laws[latent], self.lines[site.name].transform(site)
        if isinstance(change, Affine) and self.nodes[latent].law.family == "Normal":  # for Gaussian algebra
            return law.replace(loc=change.forward(law.loc), scale=jnp.abs(change.scale) * law.scale)
        return Transformed(law, change)
