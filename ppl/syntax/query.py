"""The text of a query, as plain records. What its names mean is for the model to say."""

from __future__ import annotations

import re
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from ppl.core.errors import ModelError, ParseError
from ppl.core.text import unquote
from ppl.syntax.parsing import Grammar, error_at

MAX_LENGTH = 100_000
MAX_DEPTH = 200


class Word(NamedTuple):
    """A site, a state, a label or a number.

    After an equals sign it may be odd text, such as `5-12`. If that is also a formula, `reading` holds it.
    """

    text: str
    quoted: bool = False
    reading: Expression | None = None


class Operation(NamedTuple):
    """An operator or a function. Equality is always `=`, a power `^`, and a leading minus `negative`."""

    operator: str
    operands: tuple[Expression, ...]


class Slice(NamedTuple):
    start: Expression | None
    stop: Expression | None


class Index(NamedTuple):
    """`theta[2]`, `a["Leeds"]`, `m[:, 0]`."""

    base: Expression
    keys: tuple[Expression | Slice, ...]


class Setting(NamedTuple):
    """One part of an intervention. `do(x)` has no value."""

    target: Expression
    value: Expression | None


class Counterfactual(NamedTuple):
    """`y[x=1]`: what `base` would have been."""

    base: Expression
    settings: tuple[Setting, ...]


class Term(NamedTuple):
    """`P(targets | conditions, do(settings))`, or the same with `E`."""

    kind: str
    targets: tuple[Expression, ...]
    conditions: tuple[Expression, ...]
    settings: tuple[Setting, ...]


Expression = Word | Operation | Index | Counterfactual | Term


def parse_query(text: str) -> Expression:
    """Arithmetic on terms. Terms hold no further terms, and `and` is flattened into their lists."""
    if not isinstance(text, str):
        raise ModelError(f"A query is text, such as 'P(a=1 | do(b=0))', not a {type(text).__name__}.")
    return _parsed(text)


@lru_cache(maxsize=1024)
def _parsed(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        raise ParseError(
            f"The query has {len(text):,} characters, over the limit of {MAX_LENGTH:,}. Split it."
        )
    try:
        tree = _GRAMMAR.parse(text)
        _check_size(tree)
        return _outside_terms(tree)
    except _Misplaced as error:
        brackets, message = error.args
        raise error_at(text, brackets.offset, message) from None


class _Brackets(NamedTuple):
    """`head(items | conditions)` or `head[items | conditions]`, before its place gives it a meaning."""

    head: Any
    square: bool
    items: tuple[Any, ...]
    conditions: tuple[Any, ...]
    offset: int

    @property
    def name(self) -> str | None:
        return self.head.text if isinstance(self.head, Word) and not self.head.quoted else None


class _Misplaced(Exception):
    """Brackets, and why they cannot stand where they do."""


def _outside_terms(node: Any) -> Expression:
    match node:
        case _Brackets(name="P" | "E" as kind):
            return _term(kind, node)
        case _Brackets(name=str(name), square=False, conditions=()):
            return Operation(name, tuple(map(_outside_terms, _unsliced(node, node.items))))
        case _Brackets():
            raise _Misplaced(node, "Expected a term such as P(a=x | b=y) or E[y].")
        case Operation(operator, operands):
            return Operation(operator, tuple(map(_outside_terms, operands)))
    return node


def _term(kind: str, node: _Brackets) -> Term:
    targets = _unsliced(node, node.items)
    if kind == "E" and len(targets) > 1:
        raise _Misplaced(node, "An expectation is of one quantity. Write E[a] and E[b] apart.")
    conditions: list[Expression] = []
    settings: list[Setting] = []
    for clause in _conjuncts(_unsliced(node, node.conditions)):
        if isinstance(clause, _Brackets) and clause.name == "do" and not (clause.square or clause.conditions):
            settings += _settings(_conjuncts(_unsliced(clause, clause.items)))
        else:
            conditions.append(_inside_term(clause))
    if kind == "P":
        targets = _conjuncts(targets)
    return Term(kind, tuple(map(_inside_term, targets)), tuple(conditions), tuple(settings))


def _inside_term(node: Any) -> Any:
    match node:
        case _Brackets(name="P" | "E", square=False) | _Brackets(conditions=(_, *_)):
            raise _Misplaced(node, "One term cannot hold another. Put all the conditions after a single '|'.")
        case _Brackets(name="do", square=False):
            raise _Misplaced(node, "do(...) belongs after the '|', as in P(y=1 | do(x=1)).")
        case _Brackets(name=str(name), square=False):
            return Operation(name, tuple(map(_inside_term, _unsliced(node, node.items))))
        case _Brackets(square=False):
            raise _Misplaced(node, "Expected an operator or the name of a function before '('.")
        case _Brackets(head, items=items) if all(map(_is_equality, items)):
            return Counterfactual(_inside_term(head), _settings(items))
        case _Brackets(head, items=items):
            return Index(_inside_term(head), tuple(map(_inside_term, items)))
        case Operation(operator, operands):
            return Operation(operator, tuple(map(_inside_term, operands)))
        case Slice(start, stop):
            return Slice(_inside_term(start), _inside_term(stop))
    return node


def _settings(items: tuple[Any, ...]) -> tuple[Setting, ...]:
    pairs = (item.operands if _is_equality(item) else (item, None) for item in items)
    return tuple(Setting(*map(_inside_term, pair)) for pair in pairs)


def _is_equality(node: Any) -> bool:
    return isinstance(node, Operation) and node.operator == "="


def _conjuncts(nodes: tuple[Any, ...]) -> tuple[Any, ...]:
    parts: list[Any] = []
    for node in nodes:
        parts += (
            _conjuncts(node.operands) if isinstance(node, Operation) and node.operator == "and" else [node]
        )
    return tuple(parts)


def _unsliced(brackets: _Brackets, items: tuple[Any, ...]) -> tuple[Any, ...]:
    if any(isinstance(item, Slice) for item in items):
        raise _Misplaced(brackets, "':' belongs in an index, as in y[0:3]. Quote a name that holds it.")
    return items


def _check_size(tree: Any) -> None:
    level, size = [tree], 0
    for _ in range(2 * MAX_DEPTH):  # a record, then the tuple of its parts
        level = [part for node in level for part in node if isinstance(part, tuple)]
        if not level:
            return
        size += len(level)
        if size > 4 * MAX_LENGTH:  # a < b < c holds b twice, so nested chains double
            break
    raise ParseError(f"The query nests too deeply (the limit is {MAX_DEPTH}). Split it, or use sum(...).")


class _Builder:
    items = tuple

    def either(self, children: list[Any]) -> Operation:
        return Operation("or", tuple(children))

    def both(self, children: list[Any]) -> Operation:
        return Operation("and", tuple(children))

    def negate(self, children: list[Any]) -> Operation:
        return Operation("not", tuple(children))

    def binary(self, children: list[Any]) -> Operation:
        left, operator, right = children
        return Operation({"==": "=", "**": "^"}.get(operator, str(operator)), (left, right))

    def ordering(self, children: list[Any]) -> Operation:
        links = [self.binary(children[start : start + 3]) for start in range(0, len(children) - 1, 2)]
        return links[0] if len(links) == 1 else self.both(links)

    def sign(self, children: list[Any]) -> Any:
        sign, operand = children
        return Operation("negative", (operand,)) if sign == "-" else operand

    def brackets(self, children: list[Any]) -> _Brackets:
        head, bracket, items, conditions = children
        return _Brackets(head, bracket == "[", items, conditions or (), bracket.start_pos)

    def slice(self, children: list[Any]) -> Slice:
        return Slice(*children)

    def word(self, children: list[Any]) -> Word:
        (token,) = children
        return Word(unquote(token), quoted=True) if token.type == "QUOTED" else Word(str(token))

    def state(self, children: list[Any]) -> Word:
        text = str(children[0])
        try:
            reading = None if re.fullmatch(r"[\w.]+", text) else _GRAMMAR.parse(text)
        except ParseError:
            reading = None
        return Word(text, reading=reading)


_GRAMMAR = Grammar(
    Path(__file__).with_suffix(".lark").read_text("utf-8"),
    {
        **dict.fromkeys(["WORD", "QUOTED", "STATE"], "a name or a value"),
        **dict.fromkeys(["EQUALS", "ORDER"], "a comparison"),
        **dict.fromkeys(["SIGN", "TIMES", "POWER", "AND", "AMPERSAND", "OR", "NOT"], "an operator"),
    },
    _Builder(),
)
