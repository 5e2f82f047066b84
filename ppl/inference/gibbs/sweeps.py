"""One Gibbs sweep over a field, for many chains at once, and finding states to start from."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.core.grouping import colour_graph
from ppl.inference.exact.assignments import choose
from ppl.inference.gibbs.blocks import Block, cover_ties, is_narrow
from ppl.inference.gibbs.updates import Update, plan_updates
from ppl.inference.messages.field import Field, Stack, at, is_barred

_MOST_WHOLE = 2**26  # table entries of a block that has no blanket, which are computed only once
_MOST_REPAIRS = 200
_PATIENCE = 20  # repairs after which half of the chains are enough


class Sweep:
    """Blocks come first, then each colour, and last the variables that no evidence bears on, parents first.

    If the sweep `is_whole`, one block holds all that the evidence bears on, and sweeps are independent.
    """

    def __init__(self, field: Field, with_blocks: bool = True) -> None:
        self.field, (self.core, barren) = field, field.without_barren()
        turns = colour_graph(len(field), self.core.scopes)
        self.colours = int(turns.max(initial=0)) + 1
        reads = [(stack, axis) for stack in self.core.stacks for axis in range(len(stack.shape))]
        updates = plan_updates(field, reads + forward_reads(barren, turns, self.colours), turns)
        self.updates = [update for update in updates if turns[update.variables[0]] < self.colours]
        self.forward = updates[len(self.updates) :]
        stacks = self.core.stacks
        self.is_whole = not stacks or (with_blocks and is_narrow(field, stacks, _MOST_WHOLE))
        self.members: list[np.ndarray] = []
        if stacks and with_blocks:
            self.members = [field.involved(stacks)] if self.is_whole else cover_ties(self.core)
        self.blocks: list[Block] = []

    def prepare(self, chains: int) -> None:
        """Plan the blocks for so many chains at a time."""
        self.blocks = [Block(self.core, members, chains) for members in self.members]

    def seconds(self, chains: int) -> float:
        """An estimate, since a measured time would make the draws depend on the machine."""
        nanoseconds = 1e4
        for update in (*self.updates, *self.forward):
            nanoseconds += 3e4 + chains * update.cells.size * (12 + 3 * len(update.offsets))
        for block in self.blocks:
            plan = block.retrace.plan
            nanoseconds += 1.5e4 * len(plan.live) + 8 * plan.work + len(block.members) * (3e4 + 50 * chains)
        return 1e-9 * nanoseconds

    def apply(self, codes: np.ndarray, generator: np.random.Generator, totals: Any = None) -> None:
        """`totals` has an array for each update. Without it, the barren variables are left as they are."""
        for block in self.blocks:
            block.apply(codes, generator)
        updates = self.updates if totals is None else self.updates + self.forward
        for update, own in zip(updates, totals or [None] * len(updates), strict=True):
            update.apply(codes, generator, own)

    def scattered(self, chains: int, generator: np.random.Generator) -> np.ndarray:
        """Codes that are uniform over each variable's cells that are not barred."""
        codes = np.zeros((len(self.field), chains), np.min_scalar_type(self.field.sizes.max(initial=0)))
        for update in self.updates:
            levels = generator.random((len(update.variables), chains))
            codes[update.variables] = choose(1.0 * ~is_barred(update.unary), levels)
        return codes

    def repair(self, codes: np.ndarray, generator: np.random.Generator) -> np.ndarray:
        """Sweep until the chains break no zero, shaking what is broken in between. Gives which are sound."""
        for attempt in range(_MOST_REPAIRS):
            broken = np.zeros(codes.shape, bool)
            for stack in self.core.zeros:
                factors, chains = np.nonzero(is_barred(at(stack, codes)))
                broken[stack.scopes[:, factors], chains] = True
            is_sound = np.logical_not(broken.any(0))
            is_enough = is_sound.mean() >= (1 if attempt < _PATIENCE else 0.5)
            if is_enough or attempt + 1 == (2 if self.is_whole else _MOST_REPAIRS):
                break
            if attempt % 2:
                np.copyto(codes, self.scattered(codes.shape[1], generator), where=broken)
            self.apply(codes, generator)
        return np.asarray(is_sound)

    def loose_zeros(self) -> np.ndarray:
        """The variables of the factors with zeros that no block holds."""
        stacks = []
        for stack in self.core.zeros:
            is_held = sum(
                (np.isin(stack.scopes, members).all(0) for members in self.members), 0 * stack.children
            )
            stacks.append(stack.part(np.flatnonzero(is_held == 0)))
        return self.field.involved(stacks)


def forward_reads(
    barren: Sequence[Sequence[Stack]], turns: np.ndarray, first: int
) -> list[tuple[Stack, int]]:
    """Each conditional with its child's axis. The children get `turns` from `first` on, parents first."""
    reads = []
    for turn, stacks in enumerate(reversed(barren), first):
        for stack in stacks:
            turns[stack.children] = turn
            for axis, is_child in enumerate(stack.scopes == stack.children):
                if is_child.any():
                    reads.append((stack.part(np.flatnonzero(is_child)), axis))
    return reads


def draw_forward(updates: Sequence[Update], codes: np.ndarray, generator: np.random.Generator) -> None:
    for update in updates:
        update.apply(codes, generator, None)
