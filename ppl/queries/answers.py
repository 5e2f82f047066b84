"""`ppl.query`: the value of each term, and the arithmetic between them."""

import math
from typing import Any

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.records import Bounds
from ppl.queries.binding import bare_number
from ppl.queries.clauses import is_counterfactual
from ppl.queries.intervals import combine, settled
from ppl.queries.terms import term_value
from ppl.queries.worlds import ModelSource, PosteriorSource, Source
from ppl.results import Posterior
from ppl.results.posterior import Assignments
from ppl.syntax.query import Expression, Operation, Term, Word, parse_query


def query(
    model: Any,
    text: str,
    data: Any = None,
    *,
    given: Assignments | None = None,
    do: Assignments | None = None,
    engine: Any = None,
    seed: int | None = None,
) -> Any:
    """Answer `P(a=x | b=y, do(c=z))`, `E[y]` or arithmetic on such terms, for a model or a posterior.

    The answer is a float, an array for a site with axes, or `{state: probability}` for `P(a)`. A
    counterfactual such as `y[x=1]` gives `Bounds` where the model states no mechanism. `given` and `do` hold
    for every term. All terms share one seed, 0 by default, so that differences are paired.
    """
    expression = parse_query(text)
    source: Source
    if not isinstance(model, Posterior):
        source = ModelSource(model, data, given or {}, do or {}, engine=engine, seed=seed or 0)
    elif given or engine is not None or seed is not None:
        raise ModelError(
            "`given`, `engine` and `seed` are for models. Put a condition after the query's '|'."
        )
    else:
        source = PosteriorSource(model if data is None else model.predict(data), {}, do or {})
    answer = (
        _term(source, expression)
        if isinstance(expression, Term)
        else settled(_arithmetic(source, expression))
    )
    if isinstance(answer, Bounds):
        return Bounds(*(_plain(end, text) for end in answer))
    return answer if isinstance(answer, dict) else _plain(answer, text)


def _plain(answer: Any, text: str) -> Any:
    if isinstance(answer, np.ndarray) and answer.ndim:
        return answer
    if math.isnan(answer):
        raise ModelError(
            f"{text!r} is undefined. "
            "It holds 0/0, the log of a negative number, or a site that some runs lack. "
            "Narrow it with a condition, as in E[log(x) | x > 0]."
        )
    return float(answer)


def _arithmetic(source: Source, node: Expression) -> Any:
    match node:
        case Operation(operator, operands):
            return combine(operator, [_arithmetic(source, operand) for operand in operands])
        case Word() if (number := bare_number(node)) is not None:
            return number
        case Term() if not isinstance(answer := _term(source, node), dict):
            return answer
        case Term():
            raise ModelError("Arithmetic needs numbers, but P(a) is a table. Name a state, as in P(a=x).")
    raise ModelError("A query is made of terms and numbers. Write a site inside P(...) or E[...].")


def _term(source: Source, term: Term) -> Any:
    if not is_counterfactual((term.targets, term.conditions)):
        return term_value(source.world(term), term)
    from ppl.queries.counterfactuals import counterfactual_value

    return counterfactual_value(source, term)
