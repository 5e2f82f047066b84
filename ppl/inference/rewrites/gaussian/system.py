"""What the static and the sequential way of integrating Gaussian sites out have in common."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from ppl.inference.rewrites.gaussian.sites import Values
from ppl.inference.rewrites.removal import Removal
from ppl.program import Node


class Solution(NamedTuple):
    log_evidence: Any  # a part for each row, then one for the rest; infinite if the posterior is improper
    moments: dict[str, tuple[Any, Any]]  # the mean and variance of each element of each reported site
    posterior: Any  # what `draw` needs
    surprise: Any = None  # of a filter that linearises: the sum of its squared errors, and their number


class System(Removal):
    """Gaussian sites `latent`, and the `terms` that hold them. Other sites take their values as given."""

    reported: Sequence[Node]  # the latent sites, and those others whose moments it gives
    rows: Mapping[str, np.ndarray] = {}  # the row that each of their elements depends on, if rows are split

    def __init__(self, latent: Sequence[Node], terms: Sequence[Node]) -> None:
        self.latent, self.terms = latent, terms
        self.removed = tuple(node.name for node in latent)
        self.absorbed = frozenset(node.name for node in terms)

    @abstractmethod
    def solve(self, values: Values) -> Solution: ...

    @abstractmethod
    def draw(self, posterior: Any, key: Array, count: int) -> dict[str, Array]:
        """Joint draws of the latent sites, along a first axis."""
