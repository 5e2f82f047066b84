"""Graphs as DOT text, and as pictures through graphviz."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ppl.core.errors import DataError, Error
from ppl.core.text import printable, quote
from ppl.syntax.graph import Link

if TYPE_CHECKING:
    import graphviz

    from ppl.results import Posterior

_TEXT_SUFFIXES = (".dot", ".gv")
_PICTURE_SUFFIXES = (".svg", ".png", ".pdf")
_MOST_INLINE_EDGES = 500  # beyond this a layout can take minutes, which a mere display should not
_MOST_BARS = 12
_BAR_WIDTH = 60
_EDGE_STYLES = {"->": "", "<->": " [dir=both, style=dashed, constraint=false]", "--": " [dir=none]"}


def to_dot(nodes: Sequence[str], links: Iterable[Link], posterior: Posterior | None = None) -> str:
    cards = {} if posterior is None else _cards(nodes, posterior)
    lines = ['node [fontname="Helvetica", fontsize=11, color="#52606d"]', 'edge [color="#52606d"]']
    for node in nodes:
        look = f"shape=plain, label=<{cards[node]}>" if node in cards else f'label="{_escape(node)}"'
        lines.append(f"{_identifier(node)} [{look}]")
    lines += [
        f"{_identifier(tail)} -> {_identifier(head)}{_EDGE_STYLES[arrow]}" for tail, arrow, head in links
    ]
    return "digraph {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def draw(dot: str, path: str | PathLike[str] | None) -> graphviz.Source:
    import graphviz

    if path is not None:
        suffix = drawing_suffix(path)
        Path(path).write_bytes(dot.encode() if suffix in _TEXT_SUFFIXES else _render(dot, suffix[1:]))
    return graphviz.Source(dot)


def drawing_suffix(path: str | PathLike[str]) -> str:
    """The suffix of `path`, which must be that of a kind of drawing."""
    suffix, known = Path(path).suffix.lower(), _PICTURE_SUFFIXES + _TEXT_SUFFIXES
    if suffix not in known:
        raise DataError(f"Cannot draw to {str(path)!r}. End its name in one of {', '.join(known)}.")
    return suffix


def inline_svg(nodes: Sequence[str], links: Sequence[Link]) -> str | None:
    """A picture for a notebook, or None, so that it shows text instead."""
    try:
        return _render(to_dot(nodes, links), "svg").decode() if len(links) <= _MOST_INLINE_EDGES else None
    except Error:
        return None


def _render(dot: str, kind: str) -> bytes:
    import graphviz

    try:
        return graphviz.pipe("dot", kind, dot.encode(), quiet=True)
    except graphviz.ExecutableNotFound:
        raise Error(
            f"Drawing {kind.upper()} needs graphviz's program `dot`, which is not on the PATH. "
            "Install it (https://graphviz.org/download), or write a .dot file."
        ) from None
    except graphviz.CalledProcessError as error:
        raise Error(f"graphviz could not draw the graph: {error.stderr.decode(errors='replace')}") from None


def _cards(nodes: Sequence[str], posterior: Posterior) -> dict[str, str]:
    """An HTML label for each node that is one random number or state."""
    known = posterior.variables
    variables = [known[node] for node in nodes if node in known and not known[node].shape]
    marginals = posterior.marginals([variable.name for variable in variables if variable.values is not None])
    cards = {}
    for variable in variables:
        name = variable.name
        if name in marginals:
            rows = _bars(marginals[name])
        else:
            rows = f'<tr><td colspan="3">{posterior.mean(name):.3g} ± {posterior.sd(name):.2g}</td></tr>'
        shade = "#fce8b2" if variable.observed else "#e4e7eb"
        cards[name] = (
            '<table border="1" cellborder="0" cellspacing="0" cellpadding="2">'
            f'<tr><td colspan="3" bgcolor="{shade}"><b>{_escape(name)}</b></td></tr>{rows}</table>'
        )
    return cards


def _bars(marginal: Mapping[Any, Any]) -> str:
    """A row for each state. The least probable of very many share one."""
    shown = list(marginal.items())
    if len(shown) > _MOST_BARS:
        rest = dict(sorted(shown, key=lambda item: -item[1])[_MOST_BARS - 1 :])
        shown = [item for item in shown if item[0] not in rest]
        shown.append((f"({len(rest)} more)", sum(rest.values())))
    return "".join(
        f'<tr><td align="left">{_escape(state)}</td>'
        f"<td>{_bar(chance)}</td>"
        f'<td align="right">{chance:.1%}</td></tr>'
        for state, chance in shown
    )


def _bar(chance: float) -> str:
    filled = round(float(chance) * _BAR_WIDTH)
    cells = "".join(
        f'<td fixedsize="true" width="{width}" height="9" bgcolor="{colour}"></td>'
        for width, colour in ((filled, "#3e7cb1"), (_BAR_WIDTH - filled, "#eef1f4"))
        if width
    )
    return f'<table border="0" cellspacing="0" cellpadding="0"><tr>{cells}</tr></table>'


def _identifier(node: str) -> str:
    """graphviz copies identifiers into SVG as they are, so they too must be fit for XML."""
    return printable(quote(node.replace("&", "&amp;")))


def _escape(text: object) -> str:
    """graphviz reads entities and backslashes in both kinds of label, and refuses an empty `<b>`."""
    return html.escape(printable(text)).replace("\\", "\\\\") or " "
