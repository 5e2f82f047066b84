"""Hugin's NET language: discrete nodes, decisions and utilities."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ppl.syntax.parsing import Grammar
from ppl.syntax.records import Catalogue, Kind, Node, identifiers, renamed
from ppl.syntax.spans import STRING, Span, number_rows, quote, unquote, without_comments

_KINDS: dict[str, Kind] = {
    "node": "chance",
    "discrete node": "chance",
    "decision": "decision",
    "discrete decision": "decision",
    "utility": "utility",
}
_ITEM = re.compile(rf'{STRING}|[^\s,()"]+')
_VALUE = rf'(?:[^;"{{}}=]++|{STRING}|==|(?<=[!<>])=)++'
_ATTRIBUTE = re.compile(rf"(\w++)\s*+=\s*+({_VALUE});\s*")
_READ = "states", "state_values", "subtype", "data", "model_data", "ppl_name"

# As in BIF, a token is a whole run of attributes, with the space that follows it. The rule for a single one
# is reached only by one that is malformed, and says what it lacks.
_GRAMMAR = Grammar(
    rf"""
    start: _item+ | _CLASS NAME _OPEN (_item | attribute)* _CLOSE
    _item: net | node | potential
    net: _NET _OPEN attribute* _CLOSE
    node: KIND NAME _OPEN attribute* _CLOSE
    potential: _POTENTIAL HEAD _OPEN attribute* _CLOSE
    ?attribute: RUN | KEY VALUE _END

    _CLASS: /class\b\s*/i
    _NET: /net\b\s*/i
    _POTENTIAL: /potential\b\s*/i
    KIND: /(?:(?:discrete|continuous|temporal)\s+)*+(?:node|decision|utility|function|instance)\b\s*/i
    NAME: /[^\s{{}}()|;=:]++\s*(?::[^{{}}]*+)?/
    HEAD: /\([^(){{}}]*+\)\s*/
    RUN.3: /(?:\w++\s*+=\s*+{_VALUE};\s*)++/
    KEY.2: /\w++\s*+=\s*/
    VALUE: /{_VALUE}/
    _OPEN: /\{{\s*/
    _CLOSE: /\}}[\s;]*/
    _END: /;\s*/
    %ignore /\s+/
    """,
    {
        "_CLASS": "'class'",
        "_NET": "'net'",
        "_POTENTIAL": "'potential'",
        "KIND": "'node', 'decision', 'utility'",
        "NAME": "a name",
        "HEAD": "'(child | parents)'",
        "RUN": "'attribute ='",
        "KEY": "'attribute ='",
        "VALUE": "a value",
        "_OPEN": "'{'",
        "_CLOSE": "'}'",
        "_END": "';'",
    },
)


def parse(text: str) -> list[Node]:
    blocks = _GRAMMAR.parse(without_comments(text, ("%", "//"), "(?:%|//).*")).children
    catalogue, names = Catalogue(), {}
    for kind, head, *body in _children(blocks, "node"):
        name, words = head.partition(":")[0].strip(), " ".join(kind.lower().split())
        if words not in _KINDS:
            raise Span.of(kind).error(
                f"{name!r} is of type {words!r}, and only discrete nodes, decisions and utilities "
                "are supported."
            )
        attributes = _attributes(body)
        catalogue.declare(name, _KINDS[words], _states(attributes), Span.of(head))
        if original := _items(attributes.get("ppl_name")):
            names[name] = original[0]
    for head, *body in _children(blocks, "potential"):
        place = Span.of(head)
        child, _, parents = head.rstrip()[1:-1].replace(",", " ").partition("|")
        if len(child.split()) != 1:
            raise place.error(f"Expected one node before any '|', but found {child.strip()!r}.")
        node = catalogue.define(child.strip(), parents.split(), place)
        if node.kind != "decision":
            _fill(catalogue, node, _attributes(body))
    return renamed(catalogue.finish(), names)


def _children(blocks: list[Any], rule: str) -> list[list[Any]]:
    return [block.children for block in blocks if getattr(block, "data", None) == rule]


def _attributes(body: list[Any]) -> dict[str, Span]:
    attributes = {}
    for run in map(Span.of, body):
        for match in _ATTRIBUTE.finditer(run.value):
            if (name := match[1].lower()) in attributes and name in ("states", "data"):
                raise run.part(match.start()).error(f"Expected {name!r} only once.")
            if name in _READ:
                attributes[name] = run.part(*match.span(2))
    return attributes


def _items(value: Span | None) -> list[str]:
    return [unquote(item) for item in _ITEM.findall(value.value)] if value else []


def _states(attributes: dict[str, Span]) -> list[str]:
    """The labels. Hugin leaves them empty where a state's number, interval or position stands for it."""
    labels = _items(attributes.get("states"))
    if any(labels) or labels == [""]:
        return labels
    values, subtype = _items(attributes.get("state_values")), _items(attributes.get("subtype"))
    if subtype == ["interval"]:
        return [f"{low} - {high}" for low, high in pairwise(values)]
    if subtype == ["boolean"]:
        return ["false", "true"]
    return values or [str(position) for position in range(len(labels))]


def _fill(catalogue: Catalogue, node: Node, attributes: dict[str, Span]) -> None:
    if data := attributes.get("data"):
        if data.value.count("(") != data.value.count(")"):
            raise data.error(f"Expected as many ')' as '(' in the data of {node.name!r}.")
        catalogue.fill(node, data)
    elif _items(attributes.get("model_data")):
        raise attributes["model_data"].error(
            f"{node.name!r} is given by expressions, which are not supported. Save it with its table."
        )
    else:
        raise node.place.error(f"Expected 'data' in the potential of {node.name!r}.")


def render(nodes: Sequence[Node]) -> Iterator[str]:
    words = identifiers((node.name for node in nodes), r"[A-Za-z_]\w*")
    yield "net\n{\n}"
    for node in nodes:
        yield f"{'node' if node.kind == 'chance' else node.kind} {words[node.name]}\n{{"
        if words[node.name] != node.name:
            yield f"  label = {quote(node.name)};\n  ppl_name = {quote(node.name)};"
        if node.states:
            yield f"  states = ( {' '.join(map(quote, node.states))} );"
        yield "}"
    for node in nodes:
        given = " | " + " ".join(words[parent] for parent in node.parents) if node.parents else ""
        yield f"potential ( {words[node.name]}{given} )\n{{"
        if node.kind != "decision":
            yield f"  data = {_nested(node.values)};"
        yield "}"


def _nested(values: np.ndarray) -> str:
    groups = [f"({row})" for row in number_rows(values)]
    for size in reversed(values.shape[:-1]):
        groups = ["(" + "\n    ".join(groups[i : i + size]) + ")" for i in range(0, len(groups), size)]
    return groups[0]
