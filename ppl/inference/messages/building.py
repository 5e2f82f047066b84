"""From batches of factors and the evidence to a field."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ppl.core.factors import NONE, Batch, Factor
from ppl.core.grouping import distinct_rows, grouped
from ppl.inference.messages.field import BARRED, Field, Stack, joined


def batched(factors: Iterable[Factor]) -> list[Batch]:
    kinds = defaultdict(list)
    for factor in factors:
        kinds[np.shape(factor.table), factor.log].append(factor)
    return [
        Batch(
            np.array([factor.scope for factor in members], int),
            np.stack([factor.table for factor in members], -1),
            np.array([NONE if factor.child is None else factor.child for factor in members]),
            log,
        )
        for (_, log), members in kinds.items()
    ]


def make_field(
    sizes: Sequence[int], batches: Iterable[Batch], findings: Mapping[int, Any], constant: float = 0.0
) -> Field:
    """The product of the batches, given a code or likelihood weights for some variables."""
    field = Field(np.array(sizes, int), np.zeros(sum(sizes)), [], 0.0, np.zeros(len(sizes), bool))
    codes = np.append(np.where(field.sizes == 1, 0, NONE), 0)  # an axis of `NONE` is read at any code
    for variable, found in findings.items():
        if np.ndim(found):
            field.unary[field.cells(np.array(variable), len(found))] = _logs(found)
        else:
            codes[variable] = found
    seen = codes[:-1].repeat(field.sizes)
    field.unary[(seen != NONE) & (np.arange(len(seen)) != seen + field.starts.repeat(field.sizes))] = BARRED
    shapes = defaultdict(list)
    for stack in (stack for batch in batches for stack in _sliced(batch, codes)):
        if not stack.shape:
            constant += float(stack.logs.sum())
        elif len(stack.shape) == 1:
            np.add.at(field.unary, field.cells_of(stack)[0].ravel(), stack.logs.ravel())
        else:
            shapes[stack.shape].append(stack)
    stacks = list(map(joined, shapes.values()))
    return Field(field.sizes, field.unary, stacks, constant, field.totals(field.unary != 0) > 0)


def _sliced(batch: Batch, codes: np.ndarray) -> Iterator[Stack]:
    """The factors at the observed codes, with their other axes in order of size so that more are alike."""
    is_free = codes[batch.scopes] == NONE
    logs = np.maximum(batch.tables, BARRED) if batch.log else _logs(batch.tables)
    children = np.where(codes[batch.children] == NONE, batch.children, NONE)
    groups: list[Any] = (
        [slice(None)] if len(is_free) and is_free.all() else grouped(distinct_rows(is_free)[1])
    )
    for rows in groups:
        free = sorted(np.flatnonzero(is_free[rows][0]), key=logs.shape.__getitem__)
        fixed, scopes = np.flatnonzero(~is_free[rows][0]), batch.scopes[rows].T
        tables = logs.transpose(*free, *fixed, -1)[..., *codes[scopes[fixed]], rows]
        yield Stack(scopes[free], tables, children[rows])


def _logs(weights: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.maximum(np.log(weights), BARRED)
