"""XML as elements that know their place. Entities are refused, so nothing is expanded or fetched."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NoReturn
from xml.parsers import expat

from ppl.core.errors import ModelError, ParseError
from ppl.core.names import listing
from ppl.syntax.spans import Span, blank

MOST_DEPTH = 100
SPACE = " \t\r\n"
DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'

_FORBIDDEN = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_ESCAPES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "\t": "&#9;", "\n": "&#10;", "\r": "&#13;"}
)


@dataclass(slots=True)
class Element:
    """Tags and the names of attributes are in lower case, without any namespace prefix on tags."""

    tag: str
    attributes: dict[str, str]
    place: Span
    children: list["Element"] = field(default_factory=list)
    pieces: list[Span] = field(default_factory=list)

    @property
    def text(self) -> str:
        self.allow(())
        text = "".join([piece.value for piece in self.pieces if not isinstance(piece, _Comment)])
        return text if self.attributes.get("xml:space") == "preserve" else text.strip(SPACE)

    @property
    def content(self) -> Span:
        """The text, with spaces for its comments so that each word keeps its place."""
        self.allow(())
        start = self.pieces[0] if self.pieces else self.place
        return Span("".join([piece.value for piece in self.pieces]), start.line, start.column)

    def all(self, *tags: str) -> list["Element"]:
        return [child for child in self.children if child.tag in tags]

    def optional(self, *tags: str) -> "Element | None":
        found = self.all(*tags)
        if len(found) > 1:
            raise found[1].place.error(f"Expected only one <{tags[0]}> in <{self.tag}>.")
        return found[0] if found else None

    def one(self, *tags: str) -> "Element":
        found = self.optional(*tags)
        if found is None:
            raise self.place.error(f"Expected <{tags[0]}> in <{self.tag}>.")
        return found

    def attribute(self, name: str) -> str:
        if name not in self.attributes:
            raise self.place.error(f"Expected the attribute {name!r} in <{self.tag}>.")
        return self.attributes[name]

    def allow(self, tags: Collection[str]) -> None:
        """Refuse any other child, since skipping it might change the model."""
        for child in self.children:
            if child.tag not in tags:
                expected = f"one of {listing(tags)}" if tags else "only text"
                raise child.place.error(f"Expected {expected} in <{self.tag}>, but found <{child.tag}>.")


class _Comment(Span):
    pass


def parse(content: bytes) -> Element:
    parser = expat.ParserCreate()
    path = [Element("", {}, Span(""))]

    def here(text: str = "", kind: type[Span] = Span) -> Span:
        return kind(text, parser.CurrentLineNumber, parser.CurrentColumnNumber + 1)

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(path) > MOST_DEPTH:
            raise here().error(f"Elements are nested more than {MOST_DEPTH} deep, which is the limit.")
        lowered = {name.lower(): value for name, value in attributes.items()}
        element = Element(tag.rpartition(":")[2].lower(), lowered, here())
        path[-1].children.append(element)
        path.append(element)

    def add_text(text: str) -> None:
        if not path[-1].children:  # what stands between elements is never read
            path[-1].pieces.append(here(text))

    def refuse(name: str, *_: object) -> NoReturn:
        raise here().error(f"The XML entity {name!r} is not expanded. Write its text in its place.")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: path.pop()
    parser.CharacterDataHandler = add_text
    parser.CommentHandler = lambda text: path[-1].pieces.append(here(blank(f"<!--{text}-->"), _Comment))
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse
    try:
        parser.Parse(content, True)
    except expat.ExpatError as error:
        message = f"Expected well-formed XML: {expat.ErrorString(error.code)}."
        raise ParseError(message, None, error.lineno, error.offset + 1) from None
    except (LookupError, ValueError) as error:
        raise here().error(f"The declared encoding cannot be read ({error}). Save it as UTF-8.") from None
    return path[0].children[0]


def escape(text: str) -> str:
    """`text` for an element or a quoted attribute."""
    if _FORBIDDEN.search(text):
        raise ModelError(f"XML cannot hold the control characters in {text!r}. Write a .bif or .net file.")
    return text.translate(_ESCAPES)


def leaf(tag: str, text: str) -> str:
    kept = ' xml:space="preserve"' if text != text.strip(SPACE) else ""
    return f"<{tag}{kept}>{escape(text)}</{tag}>"
