"""Whether a program is linear-Gaussian, given its discrete sites, and how it is then solved."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.inference.gaussian.cases import Cases, TooManyCases
from ppl.inference.rewrites.gaussian.chain import Chain
from ppl.inference.rewrites.gaussian.kinds import Unsuited, is_flat, is_gaussian
from ppl.inference.rewrites.gaussian.rows import Entangled, Plate
from ppl.inference.rewrites.gaussian.sites import Linearity, Values
from ppl.inference.rewrites.gaussian.static import Static, static_system
from ppl.inference.rewrites.gaussian.system import Solution, System
from ppl.program import Node, Program
from ppl.program.compilation import compile_block, run_batched, work
from ppl.program.elements import NONE
from ppl.program.evaluation import Staged, stage
from ppl.program.ir import Block
from ppl.program.loops import Loop

_MOST_WORK = 2**31  # elements computed for all the cases together, if there are several
T = TypeVar("T")


class Plan:
    """For each of the `cases`, `system` integrates the continuous sites out of the terms of `names`.

    `points` are deterministic sites that the case alone decides.
    """

    def __init__(
        self,
        program: Program,
        system: System,
        cases: Cases,
        names: Collection[str],
        points: Sequence[Node] = (),
    ) -> None:
        self.program, self.system, self.cases, self.names = program, system, cases, names
        others = [node for node in program.among(names) if node.name not in system.absorbed]
        self._terms = {node: self._rows(node, node.log_prob) for node in others if node.log_prob is not None}
        self.rows = {node.name: np.broadcast_to(NONE, node.shape) for node in system.reported} | cases.rows
        if cases.plate:
            self.rows.update(system.rows)
        self.points = list(cases.nodes)
        for node in points:
            try:
                self.rows[node.name] = self._rows(node, node.value)
            except Entangled:
                continue
            self.points.append(node)

    def _rows(self, node: Node, value: Any) -> np.ndarray:
        if not (self.cases.plate and isinstance(self.system, Static)):
            return np.broadcast_to(NONE, value.shape)
        return self.system.rows_read(node, [value])[value]

    def log_joint(self, values: Values, integrated: Array) -> Array:
        """One case's ln P(case, evidence), by row, from the system's part of it."""
        terms = self.program.log_terms(values, [node.name for node in self._terms])
        if not self.cases.plate:
            return (integrated.sum() + sum(term.sum() for term in terms.values()))[None]
        count = len(integrated)
        return integrated + sum(
            jax.ops.segment_sum(terms[node.name].ravel(), rows.ravel() % count, count)
            for node, rows in self._terms.items()
        )

    def _solve(self, values: Values) -> tuple[Solution, Array]:
        solution = self.system.solve(values)
        points = self.program.evaluate(values, [node.value for node in self.points])
        moments = {
            node.name: (each, jnp.zeros(node.shape)) for node, each in zip(self.points, points, strict=True)
        }
        log_joint = self.log_joint(values, solution.log_evidence)
        own = self.log_joint(values, jnp.zeros_like(solution.log_evidence))
        is_impossible = own == -jnp.inf  # then the continuous sites may have no valid distribution
        log_joint = jnp.where(is_impossible, -jnp.inf, log_joint)
        return solution._replace(log_evidence=log_joint, moments=solution.moments | moments), is_impossible

    @cached_property
    def _staged(self) -> Staged:
        return _stage(self._solve, self.cases.values())

    def affordable(self) -> "Plan":
        if self.cases.count > 1:
            require_affordable(self.cases, self._staged.block)
        return self

    def solve(self) -> tuple[Solution, np.ndarray]:
        """The solution of every case, as NumPy arrays along a first axis, and its impossible rows."""
        return self._run(self._staged, self.cases.values())

    def peaks(self, fixed: Mapping[str, np.ndarray]) -> np.ndarray:
        """The log joint by case and row, where some continuous sites have the values `fixed` in each case."""
        latent = [node for node in self.system.latent if node.name not in fixed]
        plan = plan_over(self.program, self.cases, latent, {*self.names, *fixed}, self.program.among(fixed))
        values = {**self.cases.values(), **fixed}
        staged = _stage(lambda values: plan.log_joint(values, plan.system.solve(values).log_evidence), values)
        return np.nan_to_num(self._run(staged, values), nan=-np.inf, neginf=-np.inf)

    def _run(self, staged: Staged, values: Mapping[str, np.ndarray]) -> Any:
        return staged.layout.unflatten(run_batched(staged.block, list(values.values()), self.cases.count))


def _stage(function: Callable[[Values], Any], values: Mapping[str, np.ndarray]) -> Staged:
    examples = [rows[0] for rows in values.values()]
    return stage(lambda *arrays: function(dict(zip(values, arrays, strict=True))), *examples)


def require_affordable(cases: Cases, one_case: Block) -> None:
    if cases.count * work(one_case) > _MOST_WORK:
        raise Unsuited(f"solving each of {cases.count} discrete cases would take too long")


def plan_over(
    program: Program, cases: Cases, latent: Sequence[Node], names: Collection[str], given: Sequence[Node] = ()
) -> Plan:
    """For the sites `latent` alone. Any others that the terms read take their values as given."""
    return Plan(program, _first(_systems(program, cases, [(latent, [])], names, given)), cases, names)


def by_cases(
    program: Program, discrete: Sequence[Node], build: Callable[[Cases], T], *, rows_first: bool = False
) -> T:
    """What `build` makes of the sites' joint cases, or of those that each row of a plate takes on its own."""
    plates = [None, Plate.longest(discrete)] if discrete else [None]
    reasons = []
    for plate in reversed(plates) if rows_first else plates:
        try:
            return build(Cases(discrete, plate))
        except Unsuited as reason:
            reasons.append(reason)
    joint, *by_row = reversed(reasons) if rows_first else reasons
    # The rows were only a guess, so their fault matters only where they could have cut the cases down.
    has_scan = any(node.site.time_shape for node in program.nodes.values())
    if isinstance(joint, TooManyCases) and not (has_scan or isinstance(by_row[0], TooManyCases)):
        raise Unsuited(f"{joint}, and cannot be taken row by row, as {by_row[0]}")
    raise joint


def plan_exact(program: Program) -> Plan:
    """For unknowns that are finite, Gaussian or Flat. Raises `Unsuited` unless they can be found exactly."""
    latent = [node for node in program.nodes.values() if node.is_latent]
    everything = Linearity(program, [n.name for n in latent if is_gaussian(n) or is_flat(n)], program.nodes)
    for node in everything.nodes:
        if node.name in program.relevant and node.log_prob and (fault := everything.fault(node)):
            raise Unsuited(fault)
    discrete = [node for node in program.unknowns(program.relevant) if node.is_discrete]
    finite = [node for node in latent if node.is_finite]
    reached = _reached(everything, finite)
    choices = [[node for node in finite if node in discrete or node.name in reached], discrete]
    return _first(
        partial(by_cases, program, nodes, partial(_plan, everything))
        for nodes in choices[choices[0] == choices[1] :]
    )


def _reached(everything: Linearity, discrete: Sequence[Node]) -> set[str]:
    """The sites whose law is known in closed form, given those discrete ones."""
    program = everything.program
    lost = [
        node.name
        for node in everything.nodes
        if everything.fault(node)
        or (node.is_latent and node.name not in everything.latent and node not in discrete)
    ]
    return set(program.nodes) - program.descendants(lost)


def _plan(everything: Linearity, cases: Cases) -> Plan:
    program, discrete = everything.program, cases.nodes
    reached, read = _reached(everything, discrete), everything.read()
    needed = {node.name for node in program.unknowns(program.relevant) if not node.is_discrete}
    needed |= Linearity(program, everything.latent, program.relevant).read()
    chosen = needed | (read & reached)
    minimal, latent = program.among(needed), program.among(chosen)
    rest = [
        n for n in everything.nodes if n.name in reached and n.name not in chosen and n.site.kind != "factor"
    ]
    derived = [n for n in rest if everything.reads_latent(n) and (n.is_latent or not n.is_random)]
    points = [node for node in rest if not node.is_random and not everything.reads_latent(node)]
    names = program.relevant | {node.name for node in discrete}
    options = [(latent, derived), (latent, []), (minimal, [])]
    system = _first(_systems(program, cases, options, names))
    return Plan(program, system, cases, names | system.absorbed, points).affordable()


def _systems(
    program: Program,
    cases: Cases,
    options: Sequence[tuple[Sequence[Node], Sequence[Node]]],
    names: Collection[str],
    given: Sequence[Node] = (),
) -> Iterator[Callable[[], System]]:
    """Ways to integrate, the best first. An option lists latent sites, then others to report."""

    def build(is_chain: bool, latent: Sequence[Node], derived: Sequence[Node]) -> System:
        removed = {node.name for node in latent}
        linearity = Linearity(program, removed, {*names, *removed, *(node.name for node in derived)})
        terms = [node for node in linearity.terms() if node.name in names or node.name in removed]
        if is_chain:
            return Chain(linearity, loop_of(program, [*latent, *terms, *derived]), latent, terms, derived)
        if not cases.plate:
            return static_system(program, latent, terms, derived)
        system = Static(program, latent, terms, derived, cases.plate, [*cases.nodes, *given])
        if system.shared:
            raise Unsuited("rows with discrete sites of their own share a continuous one")
        return system

    has_scan = not cases.plate and any(node.site.time_shape for node in program.nodes.values())
    return (partial(build, is_chain, *each) for is_chain in [True] * has_scan + [False] for each in options)


def loop_of(program: Program, nodes: Sequence[Node]) -> Loop:
    stepped = next((node for node in nodes if node.site.time_shape), None)
    loop = Loop.around(stepped.name, program.nodes) if stepped else None
    if loop is None:
        raise Unsuited("no scan carries a latent site from step to step")
    return loop


def _first(attempts: Iterator[Callable[[], T]]) -> T:
    """The result of the first that suits, or else the last one's reason."""
    for attempt in attempts:
        try:
            return attempt()
        except Unsuited as error:
            reason = error
    raise reason


def compiled(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    """`function` for pytrees like `examples`."""
    staged = stage(function, *examples)
    run = compile_block(staged.block)
    return lambda *trees: staged.layout.unflatten(run(*jax.tree.leaves(trees)))
