"""What the samplers need of a model."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from ppl.results import Variable

Rows = dict[str, np.ndarray]  # a proposal to each position along the first axis


class Source(Protocol):
    batch: int  # proposals that are best made at a time
    affordable: int  # proposals that are some seconds' work. A measured time would make results vary
    size: int  # numbers in one proposal
    is_bounded: bool  # whether every weight is a probability
    is_discrete: bool
    description: str
    params: Mapping[str, Any]

    @property
    def evidence(self) -> list[str]:
        """The names of the sites that weigh a proposal."""

    def propose(self, count: int, generator: np.random.Generator) -> tuple[np.ndarray, Rows]:
        """Log weights whose exponential has the evidence as its mean, and the proposals."""

    def completed(self, rows: Rows, count: int) -> tuple[Mapping[str, Variable], Mapping[str, np.ndarray]]:
        """Every site's description, and its values in these proposals, of shape (1, count, ...)."""
