"""Coordinate ascent on the ELBO of a product of blocks, each of which is solved exactly."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.core.contraction.buckets import Tree
from ppl.core.contraction.layout import make_plan
from ppl.core.contraction.terms import Algebra
from ppl.core.factors import NONE, Factor, FactorGraph
from ppl.core.grouping import colour_graph, grouped
from ppl.graphs.elimination import find_elimination
from ppl.inference.exact import assignments
from ppl.inference.exact.limits import CEILING, too_large
from ppl.inference.exact.planner import Planner, Scope
from ppl.inference.exact.structure import Structure
from ppl.inference.exact.sums import run_in_logs
from ppl.inference.messages.field import Field, Stack, averaged, joined


class _Pull(NamedTuple):
    """Some factors, whose expectation is wanted for each state of the variables on one axis."""

    logs: np.ndarray
    cells: list[np.ndarray]
    axis: int

    def expected(self, probs: np.ndarray) -> np.ndarray:
        weights = [own if at == self.axis else probs.take(own) for at, own in enumerate(self.cells)]
        return averaged(self.logs, weights, self.axis)


class _Blocks:
    """Blocks that share no factor. Each part of them is a variable, or a set that stands as one."""

    def __init__(self, field: Field, parts: dict[int, Scope]) -> None:
        self.sizes, self.scopes = field.sizes.tolist(), list(parts.values())
        self.cells = [field.cells(np.array(part), self.sizes[part]) for part in parts]
        elimination = find_elimination(self.scopes, self.sizes, ceiling=CEILING)
        if elimination.cost > CEILING:
            raise too_large("more memory than any machine has, for a block of MeanField")
        algebra = Algebra(self.sizes, ())
        terms = [algebra.weights(scope, at) for at, scope in enumerate(self.scopes)]
        tree = Tree(algebra, terms, elimination.order)
        joints = [algebra.contract(term, tree.outside(term), term.free) for term in terms]
        self.plan = make_plan(
            algebra, [*zip(joints, self.scopes, strict=True), *((root, ()) for root in tree.roots)]
        )

    def solve(self, logs: np.ndarray, probs: np.ndarray) -> float:
        """Set the parts' `probs` to those that their `logs` imply. Gives the blocks' entropy."""
        outputs = run_in_logs(self.plan, [logs[cells] for cells in self.cells], None)
        entropy = float(np.sum(outputs[len(self.cells) :]))
        for cells, joint in zip(self.cells, outputs, strict=False):
            weights = np.exp(joint - joint.max())
            probs[cells] = weights / weights.sum()
            entropy -= probs[cells] @ logs[cells]
        return entropy

    def draw(self, logs: np.ndarray, codes: np.ndarray, generator: np.random.Generator) -> None:
        members = sorted({variable for scope in self.scopes for variable in scope})
        numbers = {variable: at for at, variable in enumerate(members)}
        factors = [
            Factor(tuple(map(numbers.__getitem__, scope)), logs[cells].reshape(self._shape(scope)), log=True)
            for scope, cells in zip(self.scopes, self.cells, strict=True)
        ]
        planner = Planner(Structure(FactorGraph(self._shape(members), factors)), ())
        codes[members] = assignments.draw(planner, [], codes.shape[1], int(generator.integers(2**63)), None)

    def _shape(self, scope: Sequence[int]) -> list[int]:
        return [self.sizes[variable] for variable in scope]


class _Colour(NamedTuple):
    """What is updated at once: the cells (state, variable) of lone variables by size, and some blocks."""

    pulls: list[_Pull]
    lone: list[np.ndarray]
    blocks: _Blocks | None


class Ascent:
    """`blocks` gives each variable the least one of its block, and `probs` starts uniform or at the codes."""

    def __init__(self, field: Field, blocks: np.ndarray, start: np.ndarray | None) -> None:
        is_blocked = np.bincount(blocks, minlength=len(field))[blocks] > 1
        self.field, sets = _with_sets(field, blocks)
        self.is_lone = np.r_[~is_blocked, np.zeros(len(sets), bool)]
        parts = {variable: (variable,) for variable in np.flatnonzero(is_blocked).tolist()} | sets
        owners = np.r_[blocks, [blocks[scope[0]] for scope in sets.values()]].astype(int)
        turns = colour_graph(len(field), [owners[scopes] for scopes in self.field.scopes])[owners]
        self.colours = [self._colour(turns, turn, parts) for turn in np.unique(turns).tolist()]
        self.whole = [_Pull(stack.tables, self.field.cells_of(stack), 0) for stack in self.field.stacks]
        self.logs = self.field.unary.copy()
        self.probs = 1 / self.field.sizes.repeat(self.field.sizes)
        if start is not None:
            joints = [np.ravel_multi_index(start[list(own)], field.sizes[list(own)]) for own in sets.values()]
            self.probs = np.zeros(len(self.logs))
            self.probs[self.field.starts + np.r_[start, joints].astype(int)] = 1

    def step(self) -> tuple[float, float]:
        """Update each colour in turn. Gives the ELBO, and the largest change of a probability."""
        field, probs, before, entropy = self.field, self.probs, self.probs.copy(), 0.0
        self.logs = logs = field.unary.copy()
        for colour in self.colours:
            for pull in colour.pulls:
                np.add.at(logs, pull.cells[pull.axis].ravel(), pull.expected(probs).ravel())
            for cells in colour.lone:
                own = logs.take(cells)
                own -= own.max(0)
                weights = np.exp(own)
                totals = weights.sum(0)
                probs[cells] = weights = weights / totals
                entropy += np.log(totals).sum() - np.vdot(weights, own)
            if colour.blocks:
                entropy += colour.blocks.solve(logs, probs)
        energy = sum(np.vdot(pull.expected(probs), probs.take(pull.cells[0])) for pull in self.whole)
        elbo = field.constant + probs @ field.unary + energy + entropy
        return float(elbo), float(np.abs(probs - before).max(initial=0))

    def draw(self, codes: np.ndarray, generator: np.random.Generator) -> None:
        """Fill the columns of `codes` with independent draws."""
        for colour in self.colours:
            for cells in colour.lone:
                variables = np.searchsorted(self.field.starts, cells[0])
                for column in np.array_split(
                    np.arange(codes.shape[1]), 1 + cells.size * codes.shape[1] // 2**22
                ):
                    levels = generator.random((len(variables), len(column)))
                    codes[variables[:, None], column] = assignments.choose(
                        self.probs[cells][..., None], levels
                    )
            if colour.blocks:
                colour.blocks.draw(self.logs, codes, generator)

    def _colour(self, turns: np.ndarray, turn: int, parts: dict[int, Scope]) -> _Colour:
        field, pulls = self.field, []
        for stack in field.stacks:
            for axis, variables in enumerate(stack.scopes):
                if len(which := np.flatnonzero(turns[variables] == turn)):
                    part = stack.part(which)
                    pulls.append(_Pull(part.tables, field.cells_of(part), axis))
        lone = np.flatnonzero((turns == turn) & self.is_lone)
        cells = [field.cells(lone[own], field.sizes[lone[own[0]]]) for own in grouped(field.sizes[lone])]
        own = {part: scope for part, scope in parts.items() if turns[part] == turn}
        return _Colour(pulls, cells, _Blocks(field, own) if own else None)


def _with_sets(field: Field, blocks: np.ndarray) -> tuple[Field, dict[int, Scope]]:
    """A field in which the variables that a factor reads of one block stand as a single, further variable."""

    def is_within(stack: Stack) -> np.ndarray:
        return (np.diff(np.sort(blocks[stack.scopes], axis=0), axis=0) == 0).any(0)

    numbers: dict[Scope, int] = {}
    unary: dict[int, np.ndarray] = {}
    shapes = defaultdict(list)
    for factor in (factor for stack in field.select(is_within) for factor in stack.factors()):
        sets = list(_sets(factor.scope, blocks))
        order = [factor.scope.index(variable) for own in sets for variable in own]
        table = factor.table.transpose(order).reshape([field.sizes[list(own)].prod() for own in sets])
        scope = [numbers.setdefault(own, len(field) + len(numbers)) if own[1:] else own[0] for own in sets]
        for variable, size in zip(scope, table.shape, strict=True):
            if variable >= len(field):
                unary.setdefault(variable, np.zeros(size))
        if len(scope) == 1:
            unary[scope[0]] += table
        else:
            shapes[table.shape].append(Stack(np.array(scope)[:, None], table[..., None], np.array([NONE])))
    wider = replace(
        field,
        sizes=np.r_[field.sizes, list(map(len, unary.values()))].astype(int),
        unary=np.concatenate([field.unary, *unary.values()]),
        stacks=[*field.select(lambda stack: ~is_within(stack)), *map(joined, shapes.values())],
    )
    return wider, {number: scope for scope, number in numbers.items()}


def _sets(scope: Scope, blocks: np.ndarray) -> Iterator[Scope]:
    for block in dict.fromkeys(blocks[list(scope)].tolist()):
        yield tuple(sorted(variable for variable in scope if blocks[variable] == block))
