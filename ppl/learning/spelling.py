"""Names of columns and states that differ only by a slip, and must not pass for different things."""

import unicodedata
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

from ppl.core.errors import DataError

_ALIKE = 0.82  # as smoke and smoker are, and age and agent are not
_UNSEEN = " \t\n\r\f\v\0\u200b\ufeff"


class Wanted(dict[str, None]):
    """The names of the columns to read. It remembers which ones the table offered."""

    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(dict.fromkeys(names))
        self.offered: list[str] = []

    def __contains__(self, name: Any) -> bool:
        self.offered.append(name)
        return super().__contains__(name)

    def check_spelling(self, found: Collection[str], declared: Collection[str]) -> None:
        """A node that is only spelt differently from its column must not pass for a hidden one."""
        for name in (name for name in self if name not in found):
            for column in self.offered:
                if column not in found and _is_misspelt(name, column, 1 if name in declared else _ALIKE):
                    raise DataError(
                        f"The table has the column {column!r}, not {name!r}. Rename one of them, "
                        "or drop the column if the node is meant to be hidden."
                    )


def _is_misspelt(name: str, column: str, likeness: float) -> bool:
    """Names that differ in their digits, as x10 and x100 do, are different names."""
    from difflib import SequenceMatcher

    digits, others = (list(filter(str.isdigit, each)) for each in (name, column))
    return digits == others and SequenceMatcher(None, _squeezed(name), _squeezed(column)).ratio() >= likeness


def _squeezed(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def check_spellings(columns: Mapping[str, Sequence[Hashable]]) -> None:
    """No column may have two states that differ only in case, padding or a final stop."""
    plain = {
        state: unicodedata.normalize("NFKC", state).casefold().strip(_UNSEEN).removesuffix(".")
        for state in set().union(*columns.values())
        if isinstance(state, str)
    }
    if len({*plain.values()}) == len(plain):
        return
    for name, states in columns.items():
        spellings: dict[str, Hashable] = {}
        for state in states:
            if not isinstance(state, str) or len(set(plain[state])) < 2:  # AA and Aa are genotypes
                continue
            if (other := spellings.setdefault(plain[state], state)) != state:
                raise DataError(
                    f"The column {name!r} has both {other!r} and {state!r}. "
                    "Spell each state in one way, or list them in `states=` if they do differ."
                )
