"""The format of the UAI inference competitions, and its evidence files."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ppl.core.errors import ParseError
from ppl.syntax.records import MOST_PARENTS
from ppl.syntax.spans import Span, blank, number_rows

MOST_STATES = 10_000_000


class Model(NamedTuple):
    """Factors as (scope, table) pairs. If `is_directed`, each is meant for the last variable of its scope."""

    is_directed: bool
    sizes: Sequence[int]
    factors: Sequence[tuple[tuple[int, ...], np.ndarray]]


class _Numbers:
    """A cursor over a file's numbers, which are all converted at once."""

    def __init__(self, text: Span) -> None:
        self.text, self.values, self.position = text, text.numbers(), 0

    def error(self, expected: str, position: int) -> ParseError:
        word = self.text.word(position)
        found = repr(word.value[:30]) if position < len(self.values) else "the end of the file"
        return word.error(f"Expected {expected}, but found {found}.")

    def whole(self, what: str, low: int = 0, high: int = MOST_STATES) -> int:
        value = self.values.item(self.position) if self.position < len(self.values) else math.nan
        if not (low <= value <= high and value.is_integer()):
            raise self.error(f"{what} ({low if low == high else f'{low} to {high:,}'})", self.position)
        self.position += 1
        return int(value)

    def weights(self, count: int, what: str) -> np.ndarray:
        start, self.position = self.position, self.position + count
        if self.position > len(self.values):
            raise self.error(f"{count} entries for {what}", len(self.values))
        values = self.values[start : self.position]
        if values.min() < 0:
            raise self.error(f"an entry of {what} that is not negative", start + int((values < 0).argmax()))
        return values

    def end(self) -> None:
        if self.position < len(self.values):
            raise self.error("the end of the file", self.position)


def parse(text: str) -> Model:
    whole = _uncommented(text)
    first = next(whole.words(), None)
    if first is None or first[0].upper() not in ("BAYES", "MARKOV"):
        found = repr(first[0][:30]) if first else "an empty file"
        raise whole.word(0).error(f"Expected 'BAYES' or 'MARKOV', but found {found}.")
    numbers = _Numbers(whole.part(first.end()))
    sizes = [
        numbers.whole("a number of states", 1) for _ in range(numbers.whole("the number of variables", 1))
    ]
    if sum(sizes) > MOST_STATES:
        raise numbers.text.word(1).error(
            f"The variables have more than {MOST_STATES:,} states, which is the limit."
        )
    scopes = [_scope(numbers, len(sizes)) for _ in range(numbers.whole("the number of factors"))]
    factors = []
    for index, scope in enumerate(scopes):
        shape = [sizes[variable] for variable in scope]
        count = numbers.whole(f"the number of entries of factor {index}", math.prod(shape), math.prod(shape))
        factors.append((scope, numbers.weights(count, f"factor {index}").reshape(shape)))
    numbers.end()
    return Model(first[0].upper() == "BAYES", sizes, factors)


def _scope(numbers: _Numbers, variables: int) -> tuple[int, ...]:
    scope: list[int] = []
    for _ in range(numbers.whole("the size of a scope", 0, MOST_PARENTS + 1)):
        scope.append(numbers.whole("a variable", 0, variables - 1))
        if scope[-1] in scope[:-1]:
            raise numbers.error("a variable that is not yet in this scope", numbers.position - 1)
    return tuple(scope)


def parse_evidence(text: str, sizes: Sequence[int]) -> dict[int, int]:
    """The state of each observed variable. The older layout starts with a count of samples."""
    numbers = _Numbers(_uncommented(text))
    values = numbers.values
    if not len(values):
        return {}
    if len(values) != 1 + 2 * values.item(0):
        if len(values) > 1 and values[0] == 1:
            numbers.position = 1
        elif _is_several_samples(values):
            raise numbers.text.word(0).error(
                f"The file holds {values[0]:.0f} samples. Keep one in each file."
            )
    seen: dict[int, int] = {}
    for _ in range(numbers.whole("the number of observed variables")):
        variable = numbers.whole("a variable", 0, len(sizes) - 1)
        state = numbers.whole(f"a state of variable {variable}", 0, sizes[variable] - 1)
        if seen.setdefault(variable, state) != state:
            raise numbers.error(f"the state that variable {variable} was given before", numbers.position - 1)
    numbers.end()
    return seen


def _is_several_samples(values: np.ndarray) -> bool:
    position, samples = 1, 0
    while position < len(values) and values[position] >= 0:
        position, samples = position + 1 + 2 * int(values[position]), samples + 1
    return position == len(values) and samples == values[0] > 1


def _uncommented(text: str) -> Span:
    return Span(re.sub("#.*", lambda comment: blank(comment[0]), text))


def render(model: Model) -> Iterator[str]:
    yield "BAYES" if model.is_directed else "MARKOV"
    yield f"{len(model.sizes)}\n{' '.join(map(str, model.sizes))}\n{len(model.factors)}"
    for scope, _ in model.factors:
        yield " ".join(map(str, (len(scope), *scope)))
    for _, values in model.factors:
        yield f"\n{values.size}"
        yield from number_rows(values)
