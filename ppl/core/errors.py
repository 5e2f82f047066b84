"""Everything that ppl raises or warns of. Each message names the cause and the remedy."""

import os
import sys
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Error(Exception):
    """The base of every error in ppl."""


class ModelError(Error):
    """The model, or the question asked of it, is ill-formed."""


class DataError(Error):
    """The data or the evidence does not fit the model."""


class ImpossibleEvidence(Error):
    """The evidence has probability zero."""


class TooLarge(Error):
    """The work would pass a stated limit. Raised before the memory is allocated."""


class NotIdentifiable(Error):
    """The observed variables do not determine the answer. `hedge` is the graph at fault, if there is one."""

    hedge: object = None


class ParseError(Error):
    """Malformed text. `line` and `column` count from 1."""

    def __init__(
        self, message: str, file: str | None = None, line: int | None = None, column: int | None = None
    ) -> None:
        super().__init__(message, file, line, column)
        self.message, self.file, self.line, self.column = message, file, line, column

    def __str__(self) -> str:
        parts = [self.file, self.line and f"line {self.line}", self.column and f"column {self.column}"]
        place = ", ".join(str(part) for part in parts if part)
        return f"{place}: {self.message}" if place else self.message


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped MCMC after its warm-up. `posterior` holds the draws so far, and is marked not ok."""

    def __init__(self, gather: Callable[[], Any]) -> None:
        super().__init__("The draws so far are in this exception's `.posterior`.")
        self._gather = gather

    @cached_property
    def posterior(self) -> Any:
        return self._gather()


class ConvergenceWarning(UserWarning):
    """A run failed its own checks, so its answers may be wrong."""


def warn(message: str) -> None:
    """Issue a `ConvergenceWarning` at the user's line. At a line of ours, Python would show it only once."""
    frame, level = sys._getframe(), 1
    while frame.f_back and (
        frame.f_code.co_filename.startswith(PACKAGE) or frame.f_globals.get("__name__") == "functools"
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, ConvergenceWarning, stacklevel=level)
