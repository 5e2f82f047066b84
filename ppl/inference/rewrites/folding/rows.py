"""An array with an element for each row of data, as a sum of data columns times small unknown arrays."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ppl.inference.rewrites.folding.total import Known
from ppl.program.ir import Op, Value


class Pick(NamedTuple):
    """For each element, the flat position that it reads in `source`."""

    source: Value
    positions: np.ndarray


class Term(NamedTuple):
    """`column` times the product of the `picks`. With none it is data."""

    column: np.ndarray
    picks: tuple[Pick, ...] = ()

    def mapped(self, change: Callable[[np.ndarray], np.ndarray]) -> "Term":
        return Term(change(self.column), tuple(Pick(source, change(index)) for source, index in self.picks))

    @property
    def is_shared(self) -> bool:
        """Whether every row multiplies its column by the same unknown number."""
        return all(is_uniform(pick.positions) for pick in self.picks)

    def shared_factor(self, known: Known) -> Any:
        return math.prod(jnp.ravel(known[source])[int(index.flat[0])] for source, index in self.picks)

    def factor(self, known: Known) -> Any:
        """The product of the picks, for each row."""
        return math.prod(_picked(jnp.ravel(known[source]), index) for source, index in self.picks)


class Applied(NamedTuple):
    """A function of such sums, row by row."""

    op: Op
    operands: list["Form"]


Sum = list[Term]
Form = Sum | Applied


def is_uniform(array: np.ndarray) -> bool:
    return not any(array.strides) or bool((array == array.flat[0]).all())


def _picked(vector: Any, index: np.ndarray) -> Any:
    if is_uniform(index):
        return vector[int(index.flat[0])]
    return (
        vector
        if np.array_equal(index, np.arange(vector.size))
        else vector.at[index.astype(np.int32)].get(mode="promise_in_bounds")
    )


def terms_of(form: Form) -> Iterator[Term]:
    if isinstance(form, Applied):
        for operand in form.operands:
            yield from terms_of(operand)
    else:
        yield from form


def sources_of(*forms: Form) -> list[Value]:
    return list({pick.source: None for form in forms for term in terms_of(form) for pick in term.picks})


def mapped(form: Form, change: Callable[[np.ndarray], np.ndarray]) -> Form:
    if isinstance(form, Applied):
        return Applied(form.op, [mapped(operand, change) for operand in form.operands])
    return [term.mapped(change) for term in form]


def evaluated(form: Form, known: Known) -> Any:
    """The rows, whose columns are vectors. Columns with shared factors make one product, rows last."""
    if isinstance(form, Applied):
        pairs = zip(form.operands, form.op.inputs, strict=True)
        operands = jnp.broadcast_arrays(
            *(jnp.asarray(evaluated(each, known), like.dtype) for each, like in pairs)
        )
        return form.op.primitive.bind(*operands, **form.op.params)
    shared = [term for term in form if term.picks and term.is_shared]
    parts = [
        term.column * term.factor(known) if term.picks else term.column
        for term in form
        if not (term.picks and term.is_shared)
    ]
    if shared:
        parts.append(coefficients(shared, known) @ np.stack([term.column for term in shared]))
    return sum(parts[1:], parts[0])


def coefficients(terms: Sequence[Term], known: Known) -> Any:
    """The shared factors as a vector. A run of them that is one whole array is taken in one piece."""
    parts, done = [], 0
    while done < len(terms):
        source = terms[done].picks[0].source
        run = [
            [(each.source, each.positions.flat[0]) for each in term.picks]
            for term in terms[done:][: source.size]
        ]
        is_whole = run == [[(source, position)] for position in range(source.size)]
        parts.append(jnp.ravel(known[source] if is_whole else terms[done].shared_factor(known)))
        done += source.size if is_whole else 1
    return jnp.concatenate(parts)
