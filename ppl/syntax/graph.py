"""The text form of a graph: `x -> m -> y; x <-> y`."""

import os
import re
from collections.abc import Iterable
from itertools import product
from typing import Any, NamedTuple

from ppl.core.text import quote, unquote
from ppl.syntax.parsing import Grammar

_ARROWS = {"->", "<-", "<->", "--"}
_BARE = r"[\w.]+"


class Link(NamedTuple):
    """An edge. `arrow` is `->`, `<->` or `--`."""

    tail: str
    arrow: str
    head: str


def parse_graph(text: str) -> tuple[list[str], list[Link]]:
    """The nodes in order of appearance, and the edges."""
    nodes, links = [], []
    for path in _plain_paths(text) or _GRAMMAR.parse(text):
        groups, arrows = path[::2], path[1::2]
        nodes += [node for group in groups for node in group]
        for left, arrow, right in zip(groups, arrows, groups[1:], strict=False):
            for a, b in product(left, right):
                links.append(Link(b, "->", a) if arrow == "<-" else Link(a, str(arrow), b))
    return list(dict.fromkeys(nodes)), links


def _plain_paths(text: str) -> list[list[Any]]:
    """Bare names and spaced arrows need no parser, which takes longer to load than a command takes to run."""
    paths = [part.split() for part in re.split(r"[;,\n]", text)]
    for words in filter(None, paths):
        names, arrows = words[::2], words[1::2]
        if len(names) == len(arrows) or {*arrows} - _ARROWS or not re.fullmatch(_BARE, "".join(names)):
            return []
    return [[word if word in _ARROWS else [word] for word in words] for words in paths]


def format_graph(nodes: Iterable[str], links: Iterable[Link]) -> str:
    """Text that `parse_graph` reads back."""
    links = list(links)
    linked = {end for link in links for end in (link.tail, link.head)}
    edges = [f"{_spell(tail)} {arrow} {_spell(head)}" for tail, arrow, head in links]
    return "; ".join(edges + [_spell(node) for node in nodes if node not in linked])


def _spell(name: str) -> str:
    return name if re.fullmatch(_BARE, name) else quote(name)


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
