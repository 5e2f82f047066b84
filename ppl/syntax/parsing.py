"""LALR parsers that are built on first use, and whose errors say where and what was expected."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ppl.core.errors import ParseError

if TYPE_CHECKING:
    from lark import Lark


def error_at(text: str, offset: int, message: str, file: str | None = None) -> ParseError:
    """A `ParseError` at the line and column of `text[offset]`."""
    return ParseError(message, file, text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset))


def unexpected(text: str, offset: int, expected: str, file: str | None = None) -> ParseError:
    """A `ParseError` saying what was `expected` at `text[offset]`, and what stands there."""
    word = re.compile(r"\w{1,30}|.", re.DOTALL).match(text, offset)
    found = repr(word.group()) if word else "the end of the text"
    return error_at(text, offset, f"Expected {expected}, but found {found}.", file)


class Grammar:
    """A lark grammar. Nothing is imported or built before the first `parse`, and nothing is cached on disk.

    `words` says how messages call each terminal that is a regular expression, as in
    `{"NAME": "a name"}`; literals are quoted. `builder` is an object with a method for each rule, which is
    given the rule's children as they are parsed, so that no tree is built and nothing recurses. Without one,
    `parse` returns lark's tree. Other options go to `lark.Lark`.
    """

    def __init__(
        self, source: str, words: Mapping[str, str] | None = None, builder: object = None, **options: Any
    ) -> None:
        self._source = source
        self._words = {"$END": "the end of the text", **(words or {})}
        self._options = {"parser": "lalr", "transformer": builder, **options}

    @cached_property
    def _parser(self) -> "Lark":
        from lark import Lark

        return Lark(self._source, **self._options)

    def parse(self, text: str, file: str | None = None, start: str | None = None) -> Any:
        """What the builder makes of `text`. `file` is only named in errors."""
        from lark import UnexpectedInput, UnexpectedToken

        try:
            return self._parser.parse(text, start)
        except UnexpectedInput as error:
            ended = isinstance(error, UnexpectedToken) and error.token.type == "$END"
            offset = len(text) if ended else error.pos_in_stream or 0
            expected = self._describe(error.interactive_parser.accepts())  # type: ignore[attr-defined]
            raise unexpected(text, offset, expected, file) from None

    def _describe(self, terminals: Iterable[str]) -> str:
        *most, last = sorted({self._word(name) for name in terminals}) or ["something else"]
        return f"{', '.join(most)} or {last}" if most else last

    def _word(self, terminal: str) -> str:
        if terminal in self._words:
            return self._words[terminal]
        pattern = self._parser.get_terminal(terminal).pattern
        return repr(pattern.value) if pattern.type == "str" else terminal.strip("_").lower().replace("_", " ")
