"""Proposals from a model that branches on its sites, one run at a time."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from ppl.inference.importance.source import Rows
from ppl.inference.problem import Problem
from ppl.inference.reexecution import Abandoned, Weigher
from ppl.results import Variable
from ppl.results.weights import require_usable


class RunSource(Weigher):
    batch, size = 250, 2**12
    description = "from the prior, running the model once for each"
    affordable = 20_000

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.params: Mapping[str, Any] = {}
        self.is_discrete = False
        self.lock = threading.Lock()

    @property
    def evidence(self) -> list[str]:
        return list(self.weighed)

    def propose(self, count: int, generator: np.random.Generator) -> tuple[np.ndarray, Rows]:
        log_weights, runs = np.full(count, -np.inf), np.empty(count, object)
        with self.lock:
            self.generator = generator
            for row in range(count):
                self.log_weight = 0.0
                with suppress(Abandoned):
                    runs[row] = self.execute()
                    log_weights[row] = self.log_weight
        return log_weights, {"runs": runs}

    def completed(self, rows: Rows, count: int) -> tuple[Mapping[str, Variable], Mapping[str, np.ndarray]]:
        self.require_names_matched()
        variables, columns = self.columns(list(rows["runs"]))
        return variables, {name: column[None] for name, column in columns.items()}

    def add(self, log_weight: float, place: str) -> None:
        self.log_weight += log_weight
        if self.log_weight == -np.inf:
            raise Abandoned
        require_usable([self.log_weight], f" at the site {place}")
