"""The text of a causal question, as terms in the nodes of a graph."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.syntax.query import Expression, Operation, Term, Word, parse_query

Values = dict[str, str | None]  # each variable, with its value if the text gives one

_FORMS = "P(y | do(x)), P(y=1 | do(x=0), z=1) or E[y | do(x=1)] - E[y | do(x=0)]"


class Question(NamedTuple):
    """`sign` times P(targets | do(do), given), or with `is_mean` the expectation of the one target."""

    targets: Values
    do: Values
    given: Values
    is_mean: bool = False
    sign: int = 1

    @property
    def values(self) -> Values:
        return {**self.targets, **self.do, **self.given}


def read_questions(text: str) -> list[Question]:
    """The terms of a sum or difference."""
    return list(_questions(parse_query(text), 1))


def _questions(node: Expression, sign: int) -> Iterator[Question]:
    match node:
        case Operation("+" | "-" as operator, (left, right)):
            yield from _questions(left, sign)
            yield from _questions(right, sign if operator == "+" else -sign)
        case Term(kind, targets, conditions, settings):
            parts = [_values(map(_sides, targets)), _values(settings), _values(map(_sides, conditions))]
            names = [name for part in parts for name, _ in part]
            if repeated := sorted({name for name in names if names.count(name) > 1}):
                raise ModelError(f"The question names {listing(repeated)} twice in one term. Name it once.")
            outcomes, do, given = map(dict, parts)
            yield Question(outcomes, do, given, kind == "E" and None in outcomes.values(), sign)
        case _:
            raise ModelError(f"Only terms and their sums can be identified. Ask in the form {_FORMS}.")


def _sides(node: Expression) -> tuple[Expression, Expression | None]:
    match node:
        case Operation("=", (name, value)):
            return name, value
    return node, None


def _values(pairs: Iterable[tuple[Expression, Expression | None]]) -> list[tuple[str, str | None]]:
    values = []
    for name, value in pairs:
        if not (isinstance(name, Word) and isinstance(value, Word | None)):
            raise ModelError(
                f"To be identified, a term holds only names and their values, as in {_FORMS}. "
                "Ask `ppl.query` about counterfactuals, elements and functions."
            )
        values.append((name.text, None if value is None else value.text))
    return values
