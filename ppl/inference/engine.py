"""What an inference engine is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from numbers import Integral
from typing import TYPE_CHECKING

from ppl.core.errors import ModelError

if TYPE_CHECKING:
    from ppl.inference.problem import Problem
    from ppl.results import Posterior


class Engine(ABC):
    """A way to compute posteriors. Write one as a frozen dataclass of its settings."""

    @abstractmethod
    def run(self, problem: Problem) -> Posterior:
        """The posterior of `problem`, in which interventions and evidence have been applied already."""


def require_count(what: str, value: object, least: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ModelError(f"{what} must be a whole number of at least {least}, but is {value!r}.")
