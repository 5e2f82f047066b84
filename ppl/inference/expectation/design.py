"""The sparse matrix of an affine function, from as few derivatives as its structure allows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from ppl.core.errors import TooLarge
from ppl.inference.rewrites.restaging import restaged, without_scans
from ppl.program.colouring import colour
from ppl.program.compilation import compile_block
from ppl.program.elements import NONE, Reads, element_reads
from ppl.program.evaluation import evaluate, stage
from ppl.program.ir import Block, Value

MOST_ENTRIES = 2**27
_BATCH_ENTRIES = 2**23
_FEW_ELEMENTS = 64  # of a site, which are quicker to vary one by one than to analyse


class Affine(NamedTuple):
    matrix: sparse.csr_array
    offset: np.ndarray
    others: list[np.ndarray]


def affine_form(
    function: Callable[..., Any], inputs: Sequence[Value], unseen: Sequence[np.ndarray]
) -> Affine:
    """Of the first result of `function`, a vector that is affine in the `unseen` elements of its inputs.

    Elements that no entry reads together share a colour, and one derivative serves for all of them.
    """
    block = without_scans(restaged(function, inputs))
    numbers, size = numbering(unseen), block.outputs[0].size
    unknowns = sum(int(mask.sum()) for mask in unseen)
    colours, slots, is_alone = _colours(block, numbers, unknowns)
    count = int(colours.max()) + 1
    if size * np.count_nonzero(is_alone) > 16 * MOST_ENTRIES:
        raise _too_large(size, unknowns)
    batch = int(np.clip(_BATCH_ENTRIES // (size + unknowns + 1), 1, max(count, 1)))

    def derivatives(chosen: Any) -> Any:
        def along(one: Any) -> Any:
            seeds = [(jnp.asarray(colours[own]) == one).astype(float) for own in numbers]
            return jax.jvp(lambda *x: evaluate(block, x), list(map(jnp.zeros_like, seeds)), seeds)

        values, slopes = jax.vmap(along, out_axes=(None, [0] + [None] * len(block.outputs[1:])))(chosen)
        return slopes[0], values

    run = compile_block(stage(derivatives, np.arange(batch)).block)
    member = np.full(count + 1, NONE)
    member[colours[is_alone]] = np.flatnonzero(is_alone)
    parts, entries = [], 0
    for start in range(0, max(count, 1), batch):
        slopes, offset, *others = map(np.asarray, run(np.arange(start, start + batch)))
        own, rows = np.nonzero(slopes[: count - start])
        if (entries := entries + len(rows)) > MOST_ENTRIES:
            raise _too_large(size, unknowns)
        columns = member[start + own]
        shared = np.flatnonzero(columns == NONE)
        for slot in slots.T:
            read = slot[rows[shared]]
            is_it = colours[read] == start + own[shared]
            columns[shared[is_it]] = read[is_it]
        real = columns != NONE  # a NaN slope is also found where nothing is read; the offset shows it
        parts.append((slopes[own, rows][real], rows[real], columns[real]))
    values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
    matrix = sparse.csr_array((values.astype(float), (rows, columns)), (size, unknowns))
    return Affine(matrix, offset.astype(float), others)


def numbering(unseen: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each unseen element's position in the vector of them all, and `NONE` for the others."""
    starts = np.cumsum([0, *(mask.sum() for mask in unseen)])
    return [
        np.where(mask, start + np.cumsum(mask).reshape(mask.shape) - 1, NONE)
        for mask, start in zip(unseen, starts, strict=False)
    ]


def _colours(block: Block, numbers: Sequence[np.ndarray], unknowns: int) -> tuple[np.ndarray, ...]:
    """Each unknown's colour, the unknowns that each entry may read, and those that any entry may."""
    named = {str(position): own for position, own in enumerate(numbers)}
    large = {name: own for name, own in named.items() if own.size > _FEW_ELEMENTS}
    found = element_reads(block, list(named), large)[0] if large else Reads()
    whole = found.whole | (named.keys() - large.keys())
    colouring = colour(Reads(whole, found.slots), block.outputs[0].shape, named)
    colours, is_alone, start = np.full(unknowns + 1, NONE), np.zeros(unknowns + 1, bool), 0
    for name, own in colouring.colours.items():
        colours[named[name]], is_alone[named[name]] = start + own, name in whole
        start += colouring.counts[name]
    colours[NONE], is_alone[NONE] = NONE, False
    return colours, colouring.slots, is_alone


def _too_large(rows: int, unknowns: int) -> TooLarge:
    return TooLarge(
        f"EP needs a matrix of {rows} terms by {unknowns} unknowns, and few entries are known to be zero: "
        f"the limit is {MOST_ENTRIES}. Let each term read fewer elements, or use `ppl.SVI()`."
    )
