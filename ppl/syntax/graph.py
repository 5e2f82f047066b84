"""The text form of a graph: `x -> m -> y; x <-> y`."""

import os
import re
from collections.abc import Iterable
from itertools import product
from typing import Any, NamedTuple

from ppl.core.text import quote, unquote
from ppl.syntax.parsing import Grammar


class Link(NamedTuple):
    """An edge. `arrow` is `->`, `<->` or `--`."""

    tail: str
    arrow: str
    head: str


def parse_graph(text: str) -> tuple[list[str], list[Link]]:
    """The nodes in order of appearance, and the edges."""
    nodes, links = [], []
    for path in _GRAMMAR.parse(text):
        groups, arrows = path[::2], path[1::2]
        nodes += [node for group in groups for node in group]
        for left, arrow, right in zip(groups, arrows, groups[1:], strict=False):
            for a, b in product(left, right):
                links.append(Link(b, "->", a) if arrow == "<-" else Link(a, str(arrow), b))
    return list(dict.fromkeys(nodes)), links


def format_graph(nodes: Iterable[str], links: Iterable[Link]) -> str:
    """Text that `parse_graph` reads back."""
    links = list(links)
    linked = {end for link in links for end in (link.tail, link.head)}
    edges = [f"{_spell(tail)} {arrow} {_spell(head)}" for tail, arrow, head in links]
    return "; ".join(edges + [_spell(node) for node in nodes if node not in linked])


def _spell(name: str) -> str:
    return name if re.fullmatch(r"[\w.]+", name) else quote(name)


class _Builder:
    start = path = group = list

    def name(self, children: list[Any]) -> str:
        (token,) = children
        return unquote(token) if token.type == "QUOTED" else str(token)


with open(os.path.join(os.path.dirname(__file__), "graph.lark"), encoding="utf-8") as _file:
    _SOURCE = _file.read()

_GRAMMAR = Grammar(
    _SOURCE,
    {
        "ARROW": "an arrow (->, <-, <-> or --)",
        "WORD": "a name",
        "QUOTED": "a name in quotes",
        "_SEPARATOR": "';'",
    },
    _Builder(),
)
