"""Resolving the names that users type: of sites, states, labels and options."""

from collections.abc import Collection, Hashable, Iterable, Sequence

from ppl.core.errors import DataError, Error, ModelError


def as_names(names: str | Iterable[str]) -> list[str]:
    """A lone name is one name, not a sequence of letters."""
    return [names] if isinstance(names, str) else list(names)


def listing(items: Iterable[object], most: int = 12) -> str:
    """The items, quoted so that control characters stay text, and cut short after `most`."""
    shown = [repr(str(item) if isinstance(item, str) else item) for item in items]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def choices(name: object, known: Collection[object]) -> str:
    """A sentence offering the nearest of the known names, then one listing them."""
    from difflib import get_close_matches

    by_folded = {str(other).casefold(): other for other in known}
    nearest = [by_folded[match] for match in get_close_matches(str(name).casefold(), by_folded)]
    guess = f"Did you mean {listing(nearest)}? " if nearest else ""
    return guess + (f"Choose from {listing(known)}." if known else "There are none to choose from.")


def require_known(
    names: Iterable[object], known: Collection[object], what: str = "site", error: type[Error] = ModelError
) -> None:
    """Raise `error`, offering the nearest names, unless every one of `names` is known."""
    for name in names:
        if name not in known:
            raise error(f"There is no {what} named {name!r}. {choices(name, known)}")


def state_position(name: str, states: Sequence[Hashable], value: object) -> int:
    """Where `value` stands among the states of `name`. It is matched as text, never taken as a position."""
    texts = [str(state) for state in states]
    if str(value) in texts:
        return texts.index(str(value))
    # A column of integer codes turns into floats as soon as one cell is empty.
    if isinstance(value, float) and value.is_integer() and str(int(value)) in texts:
        return texts.index(str(int(value)))
    raise DataError(f"{name!r} has no state {listing([value])}. {choices(value, states)}")
