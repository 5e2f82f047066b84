"""The `ppl` command."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence

from ppl.core.errors import Error
from ppl.core.garbage import collector_paused

with collector_paused():
    from ppl.cli.app import Mistyped, run
    from ppl.cli.inputs import is_model_file
    from ppl.cli.output import complain

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit: with 1 if it failed, and with 2 if it was mistyped."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # spares a last search for garbage among everything that was imported
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: complain("warning", message)
        try:
            run(sys.argv[1:] if arguments is None else arguments)
            sys.stdout.flush()
        except KeyboardInterrupt:
            sys.exit(130)
        except BrokenPipeError:  # as under `head`. Python flushes once more on its way out.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(1)
        except Exception as error:
            complain("error", error if isinstance(error, Error | Mistyped) else _foreign(error))
            sys.exit(2 if isinstance(error, Mistyped) else 1)
    sys.exit(0)


def _foreign(error: Exception) -> str:
    """An error that is not ppl's own, with the last line of the user's file that led to it."""
    import traceback

    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_model_file(frame.filename)]
    place = f"{frames[-1].filename}, line {frames[-1].lineno}: " if frames else ""
    return f"{place}{type(error).__name__}: {error}"
