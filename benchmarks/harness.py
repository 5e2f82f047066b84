"""What every benchmark needs: environments for the peers, fresh timed processes, and tables.

A benchmark's standard output is its part of docs/performance.md. Progress and detail go to standard error.
"""

import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

CHECKOUT = Path(__file__).resolve().parent.parent
ENVIRONMENTS = CHECKOUT / "benchmarks" / ".envs"
RESULTS = CHECKOUT / "benchmarks" / ".results"

# These pin OpenBLAS to a portable kernel, which would slow whoever leans on BLAS most.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


class Run(NamedTuple):
    """What a fresh process reported, and what it cost from start to exit."""

    output: Any
    seconds: float
    peak_bytes: int


class RunFailed(RuntimeError):
    """A benchmarked process gave no result."""


class RunTimedOut(RunFailed):
    """A benchmarked process was stopped at its time limit."""


def shared_data() -> Path:
    """The folder of data sets beside the checkout. Without it the benchmark ends, saying why."""
    folder = CHECKOUT.parent / "shared" / "data"
    if not folder.is_dir():
        progress(f"Skipped: this benchmark reads its data from {folder}, which does not exist.")
        raise SystemExit(0)
    return folder


def environment(name: str, requirements: Sequence[str]) -> Path:
    """The interpreter of a virtual environment holding `requirements`, built on first use.

    It has the version of the running Python, and its packages have their bytecode compiled.
    """
    folder = ENVIRONMENTS / f"{name}-py{sys.version_info.major}{sys.version_info.minor}"
    python = folder / "bin" / "python"
    receipt = folder / "requirements.txt"  # written last, so an interrupted build is done again
    wanted = "\n".join(requirements)
    if python.exists() and receipt.exists() and receipt.read_text() == wanted:
        return python

    progress(f"Installing {', '.join(requirements)} in {folder}")
    if uv := shutil.which("uv"):
        create = [uv, "venv", "--quiet", "--clear", "--python", sys.executable]
        install = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", str(python)]
    else:
        create = [sys.executable, "-m", "venv", "--clear"]
        install = [str(python), "-m", "pip", "install", "--quiet"]
    subprocess.run([*create, folder], check=True)
    subprocess.run([*install, *requirements], check=True)
    receipt.write_text(wanted)
    return python


def compile_bytecode() -> None:
    """Compile the checkout's sources, as an installer would, so that no timed process has to."""
    for package in ("ppl", "models", "benchmarks"):
        for source in _sources(CHECKOUT / package):
            compileall.compile_file(source, quiet=2)


def _sources(package: Path) -> Iterable[Path]:
    for folder, subfolders, files in os.walk(package):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        yield from (Path(folder, name) for name in files if name.endswith(".py"))


def variables(more: Mapping[str, str] | None = None) -> dict[str, str]:
    """The environment variables of a timed process."""
    return {name: value for name, value in os.environ.items() if name not in _UNSET} | dict(more or {})


def run_json(
    python: str | Path,
    module: str,
    *args: object,
    timeout: float = 600,
    env: Mapping[str, str] | None = None,
) -> Run:
    """Run `python -m module args` from the checkout, and read the last line it prints as JSON.

    `env` adds environment variables. Raises `RunFailed`, or `RunTimedOut` after `timeout` seconds.
    """
    compile_bytecode()
    command = [str(python), "-m", module, *map(str, args)]
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=CHECKOUT, env=variables(env), stdout=stdout, stderr=stderr)
        watchdog = threading.Timer(timeout, process.kill)
        watchdog.start()
        try:
            _, status, usage = os.wait4(process.pid, 0)  # unlike `wait`, gives this child's own peak memory
            seconds = time.perf_counter() - started
            process.returncode = os.waitstatus_to_exitcode(status)
        finally:
            watchdog.cancel()
            process.kill()  # does nothing unless we were interrupted
        stdout.seek(0)
        stderr.seek(0)
        lines, complaint = stdout.read().splitlines(), stderr.read()

    if process.returncode and seconds >= timeout:
        raise RunTimedOut(f"`{' '.join(command)}` was stopped after {timeout:g} s.")
    if process.returncode or not lines:
        raise RunFailed(f"`{' '.join(command)}` ended with status {process.returncode}:\n{complaint[-2000:]}")
    return Run(json.loads(lines[-1]), seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def geometric_mean(values: Iterable[float]) -> float:
    """The geometric mean: zero if any value is zero, NaN if there are none."""
    ratios = list(values)
    if not ratios:
        return float("nan")
    return 0.0 if 0 in ratios else statistics.geometric_mean(ratios)


def progress(*cells: object) -> None:
    """Show a note, or the full figures of a case, on standard error."""
    print(*map(_cell, cells), sep=" | ", file=sys.stderr)


def with_ratio(value: object, ratio: float, *, is_bound: bool = False) -> str:
    """A cell such as `0.25 (3.1×)`. A `>` marks a ratio to a peer that was stopped."""
    return f"{_cell(value)} ({'>' * (is_bound and ratio > 0)}{_cell(ratio)}×)"


def summary(ratios: Sequence[float], what: str = "ratios") -> str:
    """The sentence below a table."""
    mean, lowest = _cell(geometric_mean(ratios)), _cell(min(ratios, default=float("nan")))
    losses = sum(ratio < 1 for ratio in ratios)
    return (
        f"The {what} have a geometric mean of {mean}. The lowest is {lowest}, "
        f"and ppl loses {losses} of {len(ratios)}."
    )


def pivot_table(corner: str, cells: Mapping[tuple[str, str], object]) -> str:
    """A table of `cells`, which are keyed by row and column. Both come in order of first mention."""
    rows, columns = (list(dict.fromkeys(key[axis] for key in cells)) for axis in (0, 1))
    return markdown_table(
        [corner, *columns], ([row, *(cells.get((row, column), "") for column in columns)] for row in rows)
    )


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table with its first column flush left and the rest flush right. Floats keep three figures."""
    cells = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = (
        [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        for first, *rest in (cells[0], rule, *cells[1:])
    )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value).replace("|", r"\|")
