"""Answers for people and for programs. Users' text stays text in the terminal, in JSON and in CSV."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.core.records import Bounds
from ppl.core.text import printable

if TYPE_CHECKING:
    from pathlib import Path

    import pandas as pd

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Report(NamedTuple):
    """What a command found: as values for `--json`, and as lines to read."""

    values: Mapping[str, Any]
    lines: Iterable[str]

    def show(self, as_json: bool) -> None:
        if as_json:
            import json

            print(json.dumps(_plain(self.values), allow_nan=False))
        else:
            for line in self.lines:
                print(printable(line))


def complain(kind: str, message: object) -> None:
    """One line on standard error."""
    print(f"{kind}: {printable(' '.join(str(message).splitlines()))}", file=sys.stderr)


def table(rows: Iterable[Sequence[object]]) -> Iterable[str]:
    """Aligned columns, never wrapped or cut, so that they can be searched."""
    from rich.cells import cell_len

    cells = [[printable(_cell(value)) for value in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        yield "  ".join(padded).rstrip()


def answer_lines(answer: Any) -> Iterable[str]:
    """A number alone on its line, and anything larger as a table."""
    if isinstance(answer, Mapping):
        return table((state, *_numbers(probs)) for state, probs in answer.items())
    if shape := np.shape(answer.low if isinstance(answer, Bounds) else answer):
        return table(zip(map(list, np.ndindex(shape)), _numbers(answer), strict=True))
    return _numbers(answer)


def _numbers(answer: Any) -> list[str]:
    if isinstance(answer, Bounds):
        return list(map("{} to {}".format, _numbers(answer.low), _numbers(answer.high)))
    return [f"{value:.12g}" for value in np.ravel(answer)]


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """A spreadsheet would run a cell such as =1+1, unless an apostrophe marks it as text."""
    from ppl.queries.binding import as_number

    def defused(cell: Any) -> Any:
        risky = isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) and as_number(cell) is None
        return f"'{cell}" if risky else cell

    frame = frame.reset_index(drop=frame.index.names == [None], allow_duplicates=True)
    for position in np.flatnonzero([dtype.kind not in "biuf" for dtype in frame.dtypes]).tolist():
        frame.isetitem(position, frame.iloc[:, position].map(defused))  # type: ignore[arg-type]
    frame.rename(columns=defused).to_csv(path, index=False)


def _cell(value: object) -> object:
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"
    return value


def _plain(value: Any) -> Any:
    """Strict JSON has no NaN, which becomes null, and only text for keys, so a joint becomes a list."""
    if type(value) is str:
        return value
    if isinstance(value, np.ndarray | np.generic):
        is_plain = value.dtype == float and np.isfinite(np.asarray(value)).all()
        return value.tolist() if is_plain else _plain(value.tolist())
    if isinstance(value, Bounds):
        return _plain(value._asdict())
    if isinstance(value, Mapping):
        if any(isinstance(key, tuple) for key in value):
            return [{"states": _plain(key), "probability": _plain(item)} for key, item in value.items()]
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)
