"""The Bayesian Interchange Format, as bnlearn, JavaBayes, aGrUM and pgmpy write it."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice, product

import numpy as np

from ppl.core.names import choices
from ppl.syntax.parsing import Grammar
from ppl.syntax.records import Catalogue, Node
from ppl.syntax.spans import STRING, Span, number_rows, quote, to_matrix, unquote, without_comments

# A closing parenthesis before a comma or another one is part of a state, as in the interval [0_1).
_LABEL = rf'(?:[^;")]++|{STRING}|\)(?=\s*+[,)]))*'
_ROW = re.compile(rf"\(({_LABEL})\)([^;(}}]*+)(;?)\s*")
_NAME = re.compile(rf'{STRING}|[^\s,"]+')
_HEAD = re.compile(rf'{STRING}|[^\s,"|]+')
_TYPE = re.compile(r"type\s+(\w+)[\s\[]*(\d*)", re.IGNORECASE)
_COMMENT = r"/(?<!:/)/.*|/\*[\s\S]*?(?:\*/|\Z)"  # the address in a property is no comment
_PLAIN_VARIABLE = re.compile(
    r'variable\s+([^\s{};"]++)\s*\{\s*type\s+discrete\s*\[\s*([0-9]{1,9})\s*\]\s*(\{[^{};"]*+\})\s*;\s*\}[\s;]*'
)
_PLAIN_ENTRIES = r'(?:\([^;"()]*+\)[^;(){}]*+;\s*)++|table\s[^;(){}]*+;\s*'
_BARE = re.compile(r"[\w.+<>=?-]+")

# The cost of lark is per token, so a token is a whole list or run of rows, with the space that follows it.
# A block of the plainest kind is a single token, which says nothing that the rule for that block could not.
_GRAMMAR = Grammar(
    rf"""
    start: (network | variable | probability | PLAIN_VARIABLE | PLAIN_PROBABILITY)+
    network: _NETWORK NAME* _OPEN _PROPERTY* _CLOSE
    variable: _VARIABLE NAME _OPEN (_PROPERTY | TYPE STATES? _END)* _CLOSE
    probability: _PROBABILITY HEAD _OPEN (_PROPERTY | ROWS | LIST _END)* _CLOSE

    PLAIN_VARIABLE.2: /{_PLAIN_VARIABLE.pattern}/
    PLAIN_PROBABILITY.2: /probability\s*\([^{{}};"()]*+\)\s*\{{\s*(?:{_PLAIN_ENTRIES})\}}[\s;]*/
    _NETWORK: /network\b\s*/i
    _VARIABLE: /variable\b\s*/i
    _PROBABILITY: /probability\b\s*/i
    _PROPERTY: /property\b(?:[^;"]++|{STRING})*+;\s*/i
    NAME: /(?:{STRING}|[^\s{{}};"]++)\s*/
    TYPE: /type\s+\w+\s*(?:\[\s*[0-9]{{1,9}}\s*\]\s*)?/i
    STATES: /\{{(?:[^{{}};"]++|{STRING})*+\}}\s*/
    HEAD: /\((?:[^{{}};")]++|{STRING}|\)(?=\s*+[,|)]))*+\)\s*/
    ROWS: /(?:\({_LABEL}\)[^;(}}]*+;?\s*)++/
    LIST: /(?:table|default)\b[^;}}]*+/i
    _OPEN: /\{{\s*/
    _CLOSE: /\}}[\s;]*/
    _END: /;\s*/
    %ignore /\s+/
    """,
    {
        "PLAIN_VARIABLE": "'variable'",
        "PLAIN_PROBABILITY": "'probability'",
        "_NETWORK": "'network'",
        "_VARIABLE": "'variable'",
        "_PROBABILITY": "'probability'",
        "_PROPERTY": "'property ...;'",
        "NAME": "a name",
        "TYPE": "'type discrete [n]'",
        "STATES": "states between '{' and '}'",
        "HEAD": "'(child | parents)'",
        "ROWS": "a row '(states) numbers;'",
        "LIST": "'table', 'default'",
        "_OPEN": "'{'",
        "_CLOSE": "'}'",
        "_END": "';'",
    },
)


def parse(text: str) -> list[Node]:
    blocks = _GRAMMAR.parse(without_comments(text, ("//", "/*"), _COMMENT)).children
    kinds = [getattr(block, "type", None) or block.data for block in blocks]  # of a token, or of a rule
    catalogue = Catalogue()
    for kind, block in zip(kinds, blocks, strict=True):
        if kind == "PLAIN_VARIABLE":
            whole, found = Span.of(block), next(_PLAIN_VARIABLE.finditer(block))
            _declare(catalogue, found[1], found[2], whole.part(*found.span(1)), whole.part(*found.span(3)))
        elif kind == "variable":
            _declare(catalogue, *_declaration(*map(Span.of, block.children)))
    plain = _PlainTables(catalogue)
    for kind, block in zip(kinds, blocks, strict=True):
        if kind == "PLAIN_PROBABILITY":
            plain.add(Span.of(block))
        elif kind == "probability":
            head, *entries = map(Span.of, block.children)
            node = _define(catalogue, head)
            _fill(catalogue, node, catalogue.shape(node), entries)
    plain.convert()
    return catalogue.finish()


def _names(text: str, count: int | None) -> list[str]:
    """The names in a list. Commas, where they give the right `count`, let bare names hold spaces."""
    if '"' not in text:
        names = [name.strip() for name in text.split(",")]
        if len(names) == count and all(names):
            return names
    return [unquote(name) for name in _NAME.findall(text)]


def _declaration(head: Span, *body: Span) -> tuple[str, str, Span, Span]:
    """A variable's name and count of states, and where its name and its states stand."""
    name = unquote(head.value.rstrip())
    kind, count = _TYPE.findall(body[0].value)[0] if body else ("discrete", "")
    if kind.lower() != "discrete":
        raise body[0].error(f"{name!r} is of type {kind!r}, and only discrete variables are supported.")
    if len(body) != 2 or not body[1].value.startswith("{"):
        raise head.error(f"Expected one 'type discrete [n] {{ states }};' for {name!r}.")
    return name, count, head, body[1]


def _declare(catalogue: Catalogue, name: str, count: str, head: Span, listed: Span) -> None:
    states = _names(listed.value.rstrip()[1:-1], int(count) if count else None)
    if count and len(states) != int(count):
        raise listed.error(f"Expected {count} states for {name!r}, but found {len(states)}.")
    catalogue.declare(name, "chance", states, head)


def _define(catalogue: Catalogue, head: Span) -> Node:
    names = _HEAD.findall(head.value.rstrip()[1:-1])
    if not names:
        raise head.error("Expected the name of a variable between the parentheses.")
    name, *parents = map(unquote, names) if '"' in head.value else names
    return catalogue.define(name, parents, head)


def _fill(catalogue: Catalogue, node: Node, shape: tuple[int, ...], entries: Sequence[Span]) -> None:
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


class _PlainTables:
    """Tables that list each row once, whose numbers are converted together. Any other goes to `_fill`."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._labels: dict[tuple[tuple[str, ...], ...], list[str]] = {}
        self._tables: dict[int, list[tuple[Node, tuple[int, ...], Span]]] = defaultdict(list)  # by width
        self._rows: dict[int, list[str]] = defaultdict(list)

    def add(self, block: Span) -> None:
        opening = block.value.index("{")
        node = _define(self._catalogue, block.part(block.value.index("("), opening))
        shape = self._catalogue.shape(node)
        if rows := self._in_order(node, shape, block.value[opening + 1 : block.value.rindex("}")]):
            self._tables[shape[-1]].append((node, shape, block))
            self._rows[shape[-1]] += rows
        else:
            self._fill_alone(node, shape, block)

    def convert(self) -> None:
        for width, tables in self._tables.items():
            values, end = to_matrix(self._rows[width], width), 0
            for node, shape, block in tables:
                if values is None:
                    self._fill_alone(node, shape, block)
                else:
                    start, end = end, end + math.prod(shape) // width
                    node.values = values[start:end].reshape(shape)
                    node.place_of_row = partial(self._place, node, shape, block)

    def _in_order(self, node: Node, shape: tuple[int, ...], body: str) -> list[str]:
        """The numbers of each row, with the last parent varying fastest, if all have their usual labels."""
        pieces = body.replace("(", ";").replace(")", ";").split(";")
        if len(pieces) == 2:
            return [] if node.parents else [pieces[0].lstrip().removeprefix("table")]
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

    def _fill_alone(self, node: Node, shape: tuple[int, ...], block: Span) -> None:
        body = block.part(block.value.index("{") + 1, block.value.rindex("}"))
        entry = body.part(len(body.value) - len(body.value.lstrip()))
        listed = entry if entry.value[0] == "(" else entry.part(0, entry.value.index(";"))
        _fill(self._catalogue, node, shape, [listed])

    def _place(self, node: Node, shape: tuple[int, ...], block: Span, row: int) -> Span:
        self._fill_alone(node, shape, block)
        return node.place_of_row(row) if node.place_of_row else node.place


class _Rows:
    """The labelled rows of one table, which may come in any order. Faults are located only once found."""

    def __init__(self, node: Node, parents: Sequence[Node], runs: Sequence[Span]) -> None:
        self.node, self.parents, self.runs = node, parents, runs
        self.rows = [row for run in runs for row in _ROW.findall(run.value)]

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
        labels = [_names(row[0], count) for row in self.rows]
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
                found = (word.start() for word in _NAME.finditer(row.value, 1) if unquote(word[0]) == state)
                raise row.part(next(found, 0)).error(
                    f"{parent.name!r} has no state {state!r}. {choices(state, parent.states)}"
                ) from None
        return positions

    def _matches(self) -> Iterator[tuple[Span, re.Match[str]]]:
        """Each row's match, against a span that starts with the row."""
        for run in self.runs:
            line, column = run.line, run.column
            for whole in _ROW.finditer(run.value):
                row = Span(whole[0], line, column)
                yield row, next(_ROW.finditer(row.value))
                _, line, column = row.part(len(row.value))

    def _place(self, index: int) -> Span:
        """The row of that number, up to the parenthesis that ends its label."""
        row, match = next(islice(self._matches(), index, None))
        return row.part(0, match.end(1))

    def _label(self, position: int) -> str:
        states = []
        for parent in reversed(self.parents):
            position, code = divmod(position, len(parent.states))
            states.append(_word(parent.states[code]))
        return f"({', '.join(reversed(states))})"


def render(nodes: Sequence[Node]) -> Iterator[str]:
    words = {node.name: [_word(state) for state in node.states] for node in nodes}
    yield "network unknown {\n}"
    for node in nodes:
        yield f"variable {_word(node.name)} {{"
        yield f"  type discrete [ {len(node.states)} ] {{ {', '.join(words[node.name])} }};\n}}"
    for node in nodes:
        given = " | " + ", ".join(map(_word, node.parents)) if node.parents else ""
        yield f"probability ( {_word(node.name)}{given} ) {{"
        labels = product(*(words[parent] for parent in node.parents))
        for label, row in zip(labels, number_rows(node.values, ", "), strict=True):
            yield f"  ({', '.join(label)}) {row};" if label else f"  table {row};"
        yield "}"


def _word(name: str) -> str:
    return name if _BARE.fullmatch(name) else quote(name)
