"""The joint values of a program's discrete sites, given each of which the rest is linear-Gaussian."""

import math
from collections.abc import Sequence

import numpy as np

from ppl.core.names import listing
from ppl.inference.rewrites.gaussian.kinds import Unsuited
from ppl.inference.rewrites.gaussian.rows import Plate, ranks
from ppl.inference.rewrites.gaussian.static import MOST_ENTRIES, rows_along
from ppl.program import Node
from ppl.program.elements import NONE

MOST_CASES = 1024


class TooManyCases(Unsuited):
    def __init__(self, nodes: Sequence[Node], most: int = MOST_CASES) -> None:
        names = listing(node.name for node in nodes)
        super().__init__(
            f"the discrete sites {names} have more joint values than the limit of {most:,} cases"
        )


class Cases:
    """A grid with a digit for each shared element, and then for each element of one row of `plate`.

    Rows that do not interact can all take the same case at once, so a mixture of any length has K cases.
    """

    def __init__(self, nodes: Sequence[Node], plate: Plate | None = None) -> None:
        self.nodes, self.plate = nodes, plate
        self.rows = {node.name: rows_along(plate, node) for node in nodes}
        self.digits = {node.name: np.zeros(node.shape, int) for node in nodes}
        self.sizes: list[int] = []
        # The logarithm of how often a row meets each of its cases.
        self.repeats = np.zeros(plate.size + 1 if plate else 1)
        self._add_digits(shared=True)
        self.shared = len(self.sizes)
        self._add_digits(shared=False)
        self.count = math.prod(self.sizes)
        self.shape = math.prod(self.sizes[: self.shared]), math.prod(self.sizes[self.shared :])
        if self.count * (size := sum(node.value.size for node in nodes)) > MOST_ENTRIES:
            raise TooManyCases(nodes, MOST_ENTRIES // size)

    def _add_digits(self, shared: bool) -> None:
        for node in self.nodes:
            rows = self.rows[node.name]
            chosen = node.unseen & ((rows == NONE) == shared)
            slots = ranks(rows[chosen])
            width, size = int(slots.max(initial=-1)) + 1, len(node.span or ())
            self.digits[node.name][chosen] = len(self.sizes) + slots
            self.sizes += [size] * width
            if not size:
                raise Unsuited(f"the range of {node.site.place} depends on another site")
            if np.log(self.sizes).sum() > math.log(MOST_CASES + 0.5):
                raise TooManyCases(self.nodes)
            if width and not shared:
                spare = width - np.bincount(rows[chosen], minlength=len(self.repeats))
                self.repeats += spare * math.log(size)

    def values(self) -> dict[str, np.ndarray]:
        """Each site's value in each case."""
        grid = np.stack([*np.unravel_index(np.arange(self.count), [*self.sizes, 1])], axis=-1)
        return {
            node.name: np.where(
                node.unseen,
                grid[:, self.digits[node.name]] + (node.span or [0])[0],
                node.known_value,
            ).astype(node.value.dtype)
            for node in self.nodes
        }

    def weigh(self, log_joints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From log joints by case and row: ln P(shared case, evidence), and each row's P(case | shared)."""
        table = log_joints.reshape(*self.shape, -1)
        totals = np.logaddexp.reduce(table, axis=1, keepdims=True)
        conditional = np.exp(table - np.where(np.isneginf(totals), 0, totals))
        return (totals[:, 0] - self.repeats).sum(-1), conditional

    def best(self, log_joints: np.ndarray) -> tuple[np.ndarray, float]:
        """The most probable case of each row, and the log joint there."""
        table = log_joints.reshape(*self.shape, -1)
        totals = table.max(1).sum(-1)
        shared = totals.argmax()
        return shared * self.shape[1] + table[shared].argmax(0), float(totals[shared])
