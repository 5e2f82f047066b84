"""The Bayesian Interchange Format, as bnlearn, JavaBayes, aGrUM and pgmpy write it."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from ppl.syntax.bif_tables import LABEL, PlainTables, fill, names_in, spelt
from ppl.syntax.parsing import Grammar
from ppl.syntax.records import Catalogue, Node
from ppl.syntax.spans import STRING, Span, number_rows, unquote, without_comments

_COMMENT = r"/(?<!:/)/.*|/\*[\s\S]*?(?:\*/|\Z)"  # the address in a property is no comment

# A block of the plainest kind is a single token, which says nothing that the rule for that block could not.
_PLAIN = re.compile(
    r'(?:network\s+(?:[^\s{};"]++|"[^"\\]*+")\s*\{\s*'
    r'|variable\s+(?P<name>[^\s{};"]++)\s*\{\s*'
    r'type\s+discrete\s*\[\s*(?P<count>[0-9]{1,9})\s*\]\s*(?P<states>\{[^{};"]*+\})\s*;\s*'
    r'|probability\s*(?P<head>\([^{};"()]*+\))\s*\{\s*'
    r'(?P<body>(?:\([^;"()]*+\)[^;(){}]*+;\s*)++|table\s[^;(){}]*+;\s*)'
    r")\}[\s;]*"
)

# The cost of lark is per token, so a token is a whole list or run of rows, with the space that follows it.
_GRAMMAR = Grammar(
    rf"""
    start: (network | variable | probability | PLAIN)+
    network: _NETWORK NAME* _OPEN _PROPERTY* _CLOSE
    variable: _VARIABLE NAME _OPEN (_PROPERTY | TYPE STATES? _END)* _CLOSE
    probability: _PROBABILITY HEAD _OPEN (_PROPERTY | ROWS | LIST _END)* _CLOSE

    PLAIN.2: /{_PLAIN.pattern}/
    _NETWORK: /network\b\s*/i
    _VARIABLE: /variable\b\s*/i
    _PROBABILITY: /probability\b\s*/i
    _PROPERTY: /property\b(?:[^;"]++|{STRING})*+;\s*/i
    NAME: /(?:{STRING}|[^\s{{}};"]++)\s*/
    TYPE: /type\s+\w+\s*(?:\[\s*[0-9]{{1,9}}\s*\]\s*)?/i
    STATES: /\{{(?:[^{{}};"]++|{STRING})*+\}}\s*/
    HEAD: /\((?:[^{{}};")]++|{STRING}|\)(?=\s*+[,|)]))*+\)\s*/
    ROWS: /(?:\({LABEL}\)[^;(}}]*+;?\s*)++/
    LIST: /(?:table|default)\b[^;}}]*+/i
    _OPEN: /\{{\s*/
    _CLOSE: /\}}[\s;]*/
    _END: /;\s*/
    %ignore /\s+/
    """,
    {
        "PLAIN": "'variable'",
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
    text = without_comments(text, ("//", "/*"), _COMMENT)
    blocks, catalogue, span = _blocks(text), Catalogue(), Span.group
    for block in blocks:
        if type(block) is re.Match:
            if name := block["name"]:
                _declare(catalogue, name, block["count"], span(block, "name"), span(block, "states"))
        elif block.data == "variable":
            _declare(catalogue, *_declaration(*map(Span.of, block.children)))
    plain = PlainTables(catalogue)
    for block in blocks:
        if type(block) is re.Match:
            if block["head"]:
                plain.add(_define(catalogue, span(block, "head")), span(block, "body"))
        elif block.data == "probability":
            head, *entries = map(Span.of, block.children)
            node = _define(catalogue, head)
            fill(catalogue, node, catalogue.shape(node), entries)
    plain.convert()
    return catalogue.finish()


def _blocks(text: str) -> list[Any]:
    """A match for each plain block, and a tree for each other.

    A run of plain tokens leaves the rules nothing to do, and building them takes longer than most queries.
    """
    tokens, end = [], len(text) - len(text.lstrip())
    while token := _PLAIN.match(text, end):
        tokens.append(token)
        end = token.end()
    if tokens and end == len(text):
        return tokens
    blocks: list[Any] = _GRAMMAR.parse(text).children
    return [block if hasattr(block, "data") else _PLAIN.match(text, block.start_pos) for block in blocks]


def _declaration(head: Span, *body: Span) -> tuple[str, str, Span, Span]:
    """A variable's name and count of states, and where its name and its states stand."""
    name = unquote(head.value.rstrip())
    kind, count = re.findall(r"(?i)type\s+(\w+)[\s\[]*(\d*)", body[0].value)[0] if body else ("discrete", "")
    if kind.lower() != "discrete":
        raise body[0].error(f"{name!r} is of type {kind!r}, and only discrete variables are supported.")
    if len(body) != 2 or not body[1].value.startswith("{"):
        raise head.error(f"Expected one 'type discrete [n] {{ states }};' for {name!r}.")
    return name, count, head, body[1]


def _declare(catalogue: Catalogue, name: str, count: str, head: Span, listed: Span) -> None:
    states = names_in(listed.value.rstrip()[1:-1], int(count) if count else None)
    if count and len(states) != int(count):
        raise listed.error(f"Expected {count} states for {name!r}, but found {len(states)}.")
    catalogue.declare(name, "chance", states, head)


def _define(catalogue: Catalogue, head: Span) -> Node:
    listed = head.value.rstrip()[1:-1]
    if '"' in listed:
        names = [unquote(name) for name in re.findall(rf'{STRING}|[^\s,"|]+', listed)]
    else:
        names = listed.replace("|", " ").replace(",", " ").split()
    if not names:
        raise head.error("Expected the name of a variable between the parentheses.")
    return catalogue.define(names[0], names[1:], head)


def render(nodes: Sequence[Node]) -> Iterator[str]:
    words = {node.name: [spelt(state) for state in node.states] for node in nodes}
    yield "network unknown {\n}"
    for node in nodes:
        yield f"variable {spelt(node.name)} {{"
        yield f"  type discrete [ {len(node.states)} ] {{ {', '.join(words[node.name])} }};\n}}"
    for node in nodes:
        given = " | " + ", ".join(map(spelt, node.parents)) if node.parents else ""
        yield f"probability ( {spelt(node.name)}{given} ) {{"
        labels = product(*(words[parent] for parent in node.parents))
        for label, row in zip(labels, number_rows(node.values, ", "), strict=True):
            yield f"  ({', '.join(label)}) {row};" if label else f"  table {row};"
        yield "}"
