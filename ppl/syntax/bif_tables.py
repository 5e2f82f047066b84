"""The tables of a BIF file: labelled rows in any order, a default, or one list of numbers."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice, product

import numpy as np

from ppl.core.names import choices
from ppl.syntax.records import Catalogue, Node
from ppl.syntax.spans import STRING, Span, quote, to_matrix, unquote

# A closing parenthesis before a comma or another one is part of a state, as in the interval [0_1).
LABEL = rf'(?:[^;")]++|{STRING}|\)(?=\s*+[,)]))*'
_ROW = rf"\(({LABEL})\)([^;(}}]*+)(;?)\s*"
_NAME = rf'{STRING}|[^\s,"]+'


def names_in(text: str, count: int | None) -> list[str]:
    """The names in a list. Commas, where they give the right `count`, let bare names hold spaces."""
    if '"' not in text:
        names = list(map(str.strip, text.split(",")))
        if len(names) == count and all(names):
            return names
    return [unquote(name) for name in re.findall(_NAME, text)]


def spelt(name: str) -> str:
    return name if re.fullmatch(r"[\w.+<>=?-]+", name) else quote(name)


def fill(catalogue: Catalogue, node: Node, shape: tuple[int, ...], entries: Sequence[Span]) -> None:
    """Give a node the numbers of its runs of rows, its 'table' and its 'default'."""
    runs = [entry for entry in entries if entry.value[0] == "("]
    lists: dict[str, Span] = {}
    for entry in entries:
        if entry.value[0] != "(":
            keyword = "table" if entry.value[0] in "tT" else "default"
            if keyword in lists or (keyword == "table" and runs):
                raise entry.error(f"This {keyword} gives {node.name!r} some probabilities twice.")
            lists[keyword] = entry.part(len(keyword))
    if table := lists.get("table"):  # the child varies slowest
        node.values = table.numbers(math.prod(shape), repr(node.name)).reshape(shape[-1], -1).T.reshape(shape)
        node.place_of_row = table.word
    else:
        parents = [catalogue[parent] for parent in node.parents]
        node.values = _Rows(node, parents, runs).table(lists.get("default")).reshape(shape)


class PlainTables:
    """Tables that list each row once, whose numbers are converted together. Any other goes to `fill`."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._labels: dict[tuple[tuple[str, ...], ...], list[str]] = {}
        self._tables: dict[int, list[tuple[Node, tuple[int, ...], Span]]] = defaultdict(list)  # by width
        self._rows: dict[int, list[str]] = defaultdict(list)

    def add(self, node: Node, body: Span) -> None:
        shape = self._catalogue.shape(node)
        if rows := self._in_order(node, shape, body.value):
            self._tables[shape[-1]].append((node, shape, body))
            self._rows[shape[-1]] += rows
        else:
            self._fill_alone(node, shape, body)

    def convert(self) -> None:
        for width, tables in self._tables.items():
            values, end = to_matrix(self._rows[width], width), 0
            for node, shape, body in tables:
                if values is None:
                    self._fill_alone(node, shape, body)
                else:
                    start, end = end, end + math.prod(shape) // width
                    node.values = values[start:end].reshape(shape)
                    node.place_of_row = partial(self._place, node, shape, body)

    def _in_order(self, node: Node, shape: tuple[int, ...], body: str) -> list[str]:
        """The numbers of each row, with the last parent varying fastest, if all have their usual labels."""
        pieces = body.replace("(", ";").replace(")", ";").split(";")
        if len(pieces) == 2:
            return [] if node.parents else [pieces[0].removeprefix("table")]
        if not node.parents or len(pieces) // 3 != math.prod(shape) // shape[-1]:
            return []
        axes = tuple([self._catalogue[parent].states for parent in node.parents])
        if axes not in self._labels:
            is_bare = all(state and "," not in state and state == state.strip() for state in chain(*axes))
            self._labels[axes] = list(map(", ".join, product(*axes))) if is_bare else []
        rows = dict(zip(map(str.strip, pieces[1::3]), pieces[2::3], strict=True))
        try:
            return list(map(rows.__getitem__, self._labels[axes]))
        except KeyError:
            return []

    def _fill_alone(self, node: Node, shape: tuple[int, ...], body: Span) -> None:
        listed = body if body.value[0] == "(" else body.part(0, body.value.index(";"))
        fill(self._catalogue, node, shape, [listed])

    def _place(self, node: Node, shape: tuple[int, ...], body: Span, row: int) -> Span:
        self._fill_alone(node, shape, body)
        return node.place_of_row(row) if node.place_of_row else node.place


class _Rows:
    """The labelled rows of one table, which may come in any order. Faults are located only once found."""

    def __init__(self, node: Node, parents: Sequence[Node], runs: Sequence[Span]) -> None:
        self.node, self.parents, self.runs = node, parents, runs
        self.rows = [row for run in runs for row in re.findall(_ROW, run.value)]

    def table(self, default: Span | None) -> np.ndarray:
        node, values, positions = self.node, self._values(), self._positions()
        table = np.empty((math.prod([len(parent.states) for parent in self.parents]), len(node.states)))
        given = set(positions)
        if len(given) < len(positions):
            first = {position: index for index, position in reversed(list(enumerate(positions)))}
            again = next(index for index, position in enumerate(positions) if first[position] != index)
            raise self._place(again).error(f"{node.name!r} has two rows for {self._label(positions[again])}.")
        if default:
            table[:] = default.numbers(len(node.states), f"the default of {node.name!r}")
        elif len(given) < len(table):
            missing = next(position for position in range(len(table)) if position not in given)
            what = f"a row for {self._label(missing)} or a default" if self.parents else "a 'table'"
            raise node.place.error(f"Expected {what} in the probabilities of {node.name!r}.")
        table[positions] = values
        node.place_of_row = lambda row: (
            self._place(positions.index(row)) if row in given else default or node.place
        )
        return table

    def _values(self) -> np.ndarray:
        width = len(self.node.states)
        values = to_matrix([row[1] for row in self.rows], width)
        if values is not None and all(row[2] for row in self.rows):
            return values
        rows = []
        for run, match in self._matches():
            listed = run.part(*match.span(2))
            if not match[3]:
                raise listed.word(len(listed.value)).error("Expected ';' at the end of the row.")
            rows.append(listed.numbers(width, f"this row of {self.node.name!r}"))
        return np.reshape(rows, (-1, width))

    def _positions(self) -> list[int]:
        count = len(self.parents)
        labels = [names_in(row[0], count) for row in self.rows]
        if set(map(len, labels)) - {count}:
            index = next(index for index, label in enumerate(labels) if len(label) != count)
            raise self._place(index).error(
                f"Expected a state for each of the {count} parents of {self.node.name!r}, "
                f"but found {len(labels[index])}."
            )
        positions = [0] * len(labels)
        for parent, column in zip(self.parents, zip(*labels, strict=True), strict=False):
            size, codes = len(parent.states), {state: code for code, state in enumerate(parent.states)}
            try:
                positions = [row * size + codes[state] for row, state in zip(positions, column, strict=True)]
            except KeyError as error:
                state = error.args[0]
                row = self._place(column.index(state))
                found = (
                    word for word in re.compile(_NAME).finditer(row.value, 1) if unquote(word[0]) == state
                )
                raise row.part(next((word.start() for word in found), 0)).error(
                    f"{parent.name!r} has no state {state!r}. {choices(state, parent.states)}"
                ) from None
        return positions

    def _matches(self) -> Iterator[tuple[Span, re.Match[str]]]:
        return ((run, match) for run in self.runs for match in re.finditer(_ROW, run.value))

    def _place(self, index: int) -> Span:
        """The row of that number, up to the parenthesis that ends its label."""
        run, match = next(islice(self._matches(), index, None))
        return run.part(match.start(), match.end(1))

    def _label(self, position: int) -> str:
        states = []
        for parent in reversed(self.parents):
            position, code = divmod(position, len(parent.states))
            states.append(spelt(parent.states[code]))
        return f"({', '.join(reversed(states))})"
