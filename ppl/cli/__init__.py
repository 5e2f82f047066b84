"""The `ppl` command."""

import io
import sys
import traceback
import warnings
from collections.abc import Sequence

from ppl.cli import causal, commands, decisions, learning  # noqa: F401  (each registers its commands)
from ppl.cli.app import app
from ppl.cli.inputs import is_model_file
from ppl.cli.output import complain
from ppl.core.errors import Error

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit: with 1 if it failed, and with 2 if it was mistyped."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain("warning", message)
        try:
            app(arguments, prog_name="ppl")
        except Exception as error:
            complain("error", error if isinstance(error, Error) else _foreign(error))
            sys.exit(1)


def _foreign(error: Exception) -> str:
    """An error that is not ppl's own, with the last line of the user's file that led to it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_model_file(frame.filename)]
    place = f"{frames[-1].filename}, line {frames[-1].lineno}: " if frames else ""
    return f"{place}{type(error).__name__}: {error}"
