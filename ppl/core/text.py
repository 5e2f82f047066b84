"""Users' names, kept as plain text on their way in and out."""

import re

_ESCAPED = re.compile(r"\\(.)", re.DOTALL)


def quote(name: str) -> str:
    """`name` in double quotes, as graphs and queries spell an odd name."""
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'


def unquote(quoted: str) -> str:
    """The name inside a pair of quotes, where a backslash stands for the character after it."""
    return _ESCAPED.sub(r"\1", quoted[1:-1])


def printable(value: object) -> str:
    """`value` as one line of text, with control characters spelt out so that they control nothing."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(value))
