"""Which of two states is the treatment, or the event. It decides the sign of an effect."""

import re

from ppl.causal.columns import States

_ABSENT = re.compile(
    r"absent|baseline|before|controls?|ctrl|fail(ed|ure)?|false|low|n|neg(ative)?|no|none|off|old|placebo|pre"
    r"|sham|standard.*|usual.*|without"
)
_PRESENT = re.compile(
    r"active|after|high|intervention|new|on|pos(itive)?|post|present|success|treat(ed|ment)?|true|with|y|yes"
)
_DENIAL = re.compile(r"(un|in|no[nt]?|never|without)[ _-]?")


def absent_then_present(states: States, order: States) -> tuple[int, int]:
    """By what the words mean, or failing that by their declared `order`, or else as they are sorted."""
    first, second = (str(state).casefold() for state in states)
    lean = _presence(second, first) - _presence(first, second)
    if not lean and set(states) <= set(order):
        lean = order.index(states[1]) - order.index(states[0])
    return (1, 0) if lean < 0 else (0, 1)


def _presence(word: str, other: str) -> int:
    is_denial = word.endswith(other) and _DENIAL.fullmatch(word.removesuffix(other))
    return -2 if is_denial else bool(_PRESENT.fullmatch(word)) - bool(_ABSENT.fullmatch(word))
