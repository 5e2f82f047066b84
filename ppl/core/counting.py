"""Contingency tables of coded columns, many to a call of `bincount` or BLAS."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, chain, pairwise, zip_longest
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ppl.core.runtime import available_cores

T = TypeVar("T")
R = TypeVar("R")

_BLOCK = 2**16  # keys counted at once: enough to hide the call, few enough to stay in the cache
_ROWS_AT_ONCE = 2**12
_WORTH_THREADS = 2**20
_WORTH_TURNS = 5  # tables, from which their keys are counted row by row
_WORD = 64
_FEW_WORDS = 10**5  # up to which counting bits beats the greater number of calls that keys take
_FEW_PAIRED_WORDS = 2**20  # up to which it beats waiting for the threads of BLAS
_COVER_WINDOW = 2**11  # scopes that one cover chooses among
_COVER_BITS = 15.99  # the joint states of a cover fit in two bytes


def spread(function: Callable[[T], R], items: Iterable[T], work: float) -> list[R]:
    """Map on all cores, if `work` array entries repay starting the threads."""
    if work < _WORTH_THREADS or available_cores() == 1:
        return list(map(function, items))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(available_cores()) as pool:
        return list(pool.map(function, items))


def _times_log(counts: np.ndarray) -> np.ndarray:
    return counts * np.log(counts + 1e-300)


def joint_codes(codes: np.ndarray | Sequence[np.ndarray], sizes: Sequence[int], rows: int) -> np.ndarray:
    """Each row's place in the flattened table of some columns, in the smallest type that holds it."""
    kind = np.min_scalar_type(prod(sizes))
    keys = codes[0].astype(kind) if len(sizes) else np.zeros(rows, kind)
    for column, size in zip(codes[1:], sizes[1:], strict=True):
        keys *= size
        keys += column.astype(kind, copy=False)
    return keys


def distinct_rows(codes: np.ndarray, sizes: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """For codes of shape (variable, row): one row of each kind, by number, and each row's kind."""
    rows, sizes = codes.shape[1], [int(size) for size in sizes]
    keys, span = np.zeros(rows, dtype=np.int64), 1
    for group in _groups(sizes, 2**16 - 1):
        size = prod(sizes[group])
        if span * size >= 2**63:
            keys, span = np.unique(keys, return_inverse=True)[1], rows
        keys *= size
        keys += joint_codes(codes[group], sizes[group], rows)
        span *= size
    distinct, kinds = np.unique(keys, return_inverse=True)
    examples = np.empty(len(distinct), np.intp)
    examples[kinds[::-1]] = np.arange(rows)[::-1]
    return examples, kinds


def _groups(sizes: Sequence[int], most: int) -> list[slice]:
    """Runs of neighbouring variables with at most `most` joint states, or of one that has more."""
    starts, span = [], most + 1
    for variable, size in enumerate(sizes):
        if span * size > most:
            starts.append(variable)
            span = 1
        span *= size
    return list(map(slice, starts, [*starts[1:], len(sizes)]))


def covers(scopes: np.ndarray, sizes: Sequence[int]) -> Iterator[tuple[np.ndarray, list[int] | None]]:
    """Some of the scopes, by number, and a set of variables with few joint states that holds them all.

    Scopes that alone have too many joint states come first, with None.
    """
    bits = np.log2(np.maximum(sizes, 2))
    fits = bits[scopes].sum(axis=1) <= _COVER_BITS
    if not fits.all():
        yield np.flatnonzero(~fits), None
    left = np.flatnonzero(fits)
    while len(left):
        near, left = left[:_COVER_WINDOW], left[_COVER_WINDOW:]
        members, outside = scopes[near].T.copy(), np.ones(len(sizes), bool)
        chosen = members[:, 0].tolist()
        while True:  # add the variable that does most to complete scopes, for its size
            outside[chosen] = False
            missing = outside.take(members).sum(axis=0)
            nearness = np.tile(0.125**missing, len(members))
            gains = np.bincount(members.ravel(), nearness, len(sizes)) / bits
            gains *= outside & (bits <= _COVER_BITS - bits[chosen].sum())
            if not gains.any():
                break
            chosen.append(int(gains.argmax()))
        yield near[missing == 0], sorted(chosen)
        left = np.concatenate([near[missing > 0], left])


@lru_cache(maxsize=256)
def _memberships(shape: tuple[int, ...]) -> np.ndarray:
    """For each state of each variable, which joint states hold it."""
    codes = np.indices(shape).reshape(len(shape), -1)
    return np.concatenate([own == np.arange(size)[:, None] for own, size in zip(codes, shape, strict=True)])


class _Batch(NamedTuple):
    """Columns joined in groups, so that one pass over the rows counts several of them."""

    keys: np.ndarray  # (group, row), offset by the group's place in the batch
    margins: np.ndarray  # (group, state, joint state): ones where a joint state holds a member's state


class _Packing(NamedTuple):
    batches: list[_Batch]
    span: int  # of the keys of a batch
    used: np.ndarray  # the (group, state) pairs that are not padding


class Sample:
    """Weighted rows of discrete variables. `codes[v]` runs from 0 to `sizes[v] - 1`.

    The states of all the variables are also numbered end to end, those of `v` from `starts[v]`.
    """

    def __init__(self, codes: np.ndarray, sizes: Sequence[int], weights: np.ndarray | None = None) -> None:
        self.codes, self.sizes, self.weights = codes, [int(size) for size in sizes], weights
        self.rows: int = codes.shape[1]
        self.total = float(self.rows if weights is None else weights.sum())
        *starts, self.states = 0, *accumulate(self.sizes)
        self.starts, self._words = np.array(starts, np.intp), -(-self.rows // _WORD)
        self._batch = max(1, _BLOCK // max(self.rows, 1))
        self._repeats: dict[int, np.ndarray] = {}
        self._packings: dict[int, _Packing] = {}

    @cached_property
    def merged(self) -> "Sample":
        """The same counts from the distinct rows, weighted."""
        examples, kinds = distinct_rows(self.codes, self.sizes)
        weights = np.bincount(kinds, self.weights).astype(float)
        return Sample(self.codes.take(examples, axis=1), self.sizes, weights)

    def times_log(self, counts: np.ndarray) -> np.ndarray:
        """n ln n, for counts of these rows. Whole ones are looked up."""
        if self.weights is not None:
            return _times_log(counts)
        return self._times_logs.take(counts.astype(np.intp, copy=False))

    def margin(self, scope: Sequence[int]) -> "Sample":
        """The distinct rows of a few variables, weighted."""
        counts = self.table(scope)
        cells = np.flatnonzero(counts > 0)
        codes = np.array(np.unravel_index(cells, counts.shape), self.codes.dtype)
        return Sample(codes, counts.shape, counts.take(cells))

    def take(self, rows: np.ndarray) -> "Sample":
        """The rows that a mask picks."""
        weights = None if self.weights is None else self.weights[rows]
        return Sample(self.codes.compress(rows, axis=1), self.sizes, weights)

    def table(self, scope: Sequence[int]) -> np.ndarray:
        """The counts, with an axis for each variable of `scope`."""
        shape = [self.sizes[variable] for variable in scope]
        return self._tally(self._keys(scope), prod(shape)).reshape(shape)

    def joined_tables(self, scopes: Sequence[Sequence[int]]) -> np.ndarray:
        """The flattened counts of scopes of any shapes, end to end."""
        batches = [scopes[at : at + self._batch] for at in range(0, len(scopes), self._batch)]
        return np.concatenate(spread(self._joined_batch, batches, len(scopes) * self.rows))

    def seen(self, scope: Sequence[int]) -> np.ndarray:
        """The counts of `scope` in no order, perhaps without their zeros, so that it may be of any size."""
        sizes = [self.sizes[variable] for variable in scope]
        if prod(sizes) <= 8 * self.rows:
            return self.table(scope).ravel()
        return np.bincount(distinct_rows(self.codes[list(scope)], sizes)[1], self.weights)

    def tables(self, scopes: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        """The flattened counts of each row of `scopes`, end to end, padded with zeros to one `shape`."""
        cells, words = prod(shape), self._words
        by_bits = self.effort(cells) < self.rows
        step = max(1, _BLOCK // (cells * words)) if by_bits else self._batch
        sizes = np.array(self.sizes)

        def count_bits(part: np.ndarray) -> np.ndarray:
            held: Any = None
            for variables, size in zip(part.T, shape, strict=True):
                codes = np.arange(size)[:, None]
                states = self._bits[np.where(codes < sizes[variables], self.starts[variables] + codes, -1)]
                held = states if held is None else (held[:, None] & states).reshape(-1, len(part), words)
            ones = np.bitwise_count(held).reshape(-1, words)
            return np.einsum("ij->i", ones.astype(np.uint32)).reshape(cells, -1).T.ravel()

        def count_keys(part: np.ndarray) -> np.ndarray:
            kind = np.min_scalar_type(len(part) * cells)
            keys = joint_codes(self.codes.take(part.T, axis=0), shape, self.rows).astype(kind, copy=False)
            keys += np.arange(0, len(part) * cells, cells, dtype=kind)[:, None]
            return self._tally(keys, len(part) * cells)

        count = count_bits if by_bits else count_keys
        return np.concatenate(
            [count(scopes[at : at + step]) for at in range(0, len(scopes), step)], dtype=float
        )

    def effort(self, cells: Any) -> Any:
        """What `tables` spends on one of so many cells, in rows. A word of bits costs half a row."""
        by_bits = cells * self._words / 2 if self.weights is None else np.inf
        return np.minimum(by_bits, self.rows)

    def against(self, scope: Sequence[int]) -> np.ndarray:
        """The counts of `scope` beside every state of every variable, of shape (state, *scope)."""
        shape = [self.sizes[variable] for variable in scope]
        cells = prod(shape)
        if self.weights is None and cells * self.states * self._words <= _FEW_WORDS:
            first, *others = [self._bits_by_word[1][variable] for variable in scope]
            for other in others:
                first = (first[:, :, None] & other[:, None]).reshape(self._words, -1)
            counts = self._common(first[:, :, None], self._bits_by_word[0])
            return counts.T.astype(np.intp, "C").reshape(-1, *shape)
        batches, span, used = self._packing(self.rows // cells)
        shared = self._keys(scope).astype(np.min_scalar_type(cells * span)) * span

        def count(batch: _Batch) -> np.ndarray:
            keys, margins = batch
            joint = self._tally(keys + shared, cells * span).reshape(cells, -1, margins.shape[2])
            return margins @ joint.transpose(1, 2, 0)[: len(keys)]

        parts = spread(count, batches, len(batches) * batches[0].keys.size)
        return (np.concatenate(parts) if len(parts) > 1 else parts[0]).reshape(-1, *shape).take(used, axis=0)

    @cached_property
    def pairs(self) -> np.ndarray:
        """How often each two states occur together."""
        weights, counts = self.weights, np.zeros((self.states, self.states))
        if weights is None and counts.size * self._words <= _FEW_PAIRED_WORDS:
            bits, step = self._bits_by_word[0], 1 + _BLOCK // (2 * counts.size)
            for at in range(0, self._words, step):
                counts += self._common(bits[at : at + step].mT, bits[at : at + step])
            return counts
        whole = weights is None or (self.total < 2**24 and not (weights % 1).any())  # so exact in float32
        for rows, marks in self._one_hot():
            held = marks.astype(np.float32 if whole else float)
            counts += held @ (held if weights is None else held * weights[rows].astype(held.dtype)).T
        return counts

    @cached_property
    def _times_logs(self) -> np.ndarray:
        return _times_log(np.arange(self.rows + 1.0))

    @cached_property
    def _bits(self) -> np.ndarray:
        """For each state, and last for one that never occurs, a bit for each row."""
        bits = np.zeros((self.states + 1, self._words * 8), np.uint8)
        for rows, marks in self._one_hot():
            packed = np.packbits(marks, axis=1)
            bits[:-1, rows.start // 8 :][:, : packed.shape[1]] = packed
        return bits.view(np.uint64)

    @cached_property
    def _bits_by_word(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """All the states with shape (word, 1, state), and each variable's with shape (word, state)."""
        bits = self._bits[:-1].T.copy()
        return bits[:, None], [
            bits[:, a : a + size] for a, size in zip(self.starts.tolist(), self.sizes, strict=True)
        ]

    def _common(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """How many bits are set in both, over the words along the first axis."""
        return np.add.reduce(np.bitwise_count(first & second), dtype=np.min_scalar_type(self.rows))

    def _one_hot(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Some rows at a time, and which of them hold each state."""
        owners = np.arange(len(self.sizes)).repeat(self.sizes)
        states = (np.arange(self.states) - self.starts[owners]).astype(self.codes.dtype)[:, None]
        for at in range(0, self.rows, _ROWS_AT_ONCE):
            yield (rows := slice(at, at + _ROWS_AT_ONCE)), self.codes[owners, rows] == states

    def _keys(self, scope: Sequence[int]) -> np.ndarray:
        return joint_codes([self.codes[v] for v in scope], [self.sizes[v] for v in scope], self.rows)

    def _joined_batch(self, scopes: Sequence[Sequence[int]]) -> np.ndarray:
        """Horner's rule for all the scopes at once. The longest go first, so each step takes a slice."""
        size_of = self.sizes.__getitem__
        bounds = [0, *accumulate([prod(map(size_of, scope)) for scope in scopes])]
        kind = np.min_scalar_type(bounds[-1])
        order = sorted(range(len(scopes)), key=list(map(len, scopes)).__getitem__, reverse=True)
        axes = [axis[: len(axis) - axis.count(None)] for axis in zip_longest(*map(scopes.__getitem__, order))]
        variables = np.fromiter(chain.from_iterable(axes), np.intp)
        codes = self.codes.take(variables, axis=0).astype(kind)
        sizes, keys = np.take(self.sizes, variables).astype(kind)[:, None], codes[: len(scopes)]
        for start, end in pairwise(accumulate(map(len, axes))):
            longer = keys[: end - start]
            longer *= sizes[start:end]
            longer += codes[start:end]
        keys += np.array(list(map(bounds.__getitem__, order)), kind)[:, None]
        return self._tally(keys, bounds[-1])

    def _tally(self, keys: np.ndarray, length: int) -> np.ndarray:
        """`keys` has a row for each table, or is one row."""
        tables = keys.size // max(self.rows, 1)
        weights = self.weights if self.weights is None or tables < 2 else self._repeated(self.weights, tables)
        if tables >= _WORTH_TURNS:  # a count must wait for the last of its cell, which is then further back
            return np.bincount(keys.T.astype(np.intp, "C").ravel(), weights, length).astype(float, copy=False)
        keys, step = keys.ravel(), max(2 * _BLOCK, 8 * length)  # the widened keys stay in the cache

        def tally(part: slice) -> np.ndarray:
            return np.bincount(keys[part].astype(np.intp), None if weights is None else weights[part], length)

        counts = tally(slice(step))
        for at in range(step, len(keys), step):
            counts += tally(slice(at, at + step))
        return counts.astype(float, copy=False)

    def _repeated(self, weights: np.ndarray, tables: int) -> np.ndarray:
        """In the order in which `_tally` takes the keys. Those for the latest few numbers are kept."""
        if (repeated := self._repeats.get(tables)) is None:
            repeated = weights.repeat(tables) if tables >= _WORTH_TURNS else np.tile(weights, tables)
            self._repeats = dict([*self._repeats.items(), (tables, repeated)][-4:])
        return repeated

    def _packing(self, room: int) -> _Packing:
        """One of a few packings, whose groups have about as many joint states as there is `room` for."""
        most = next((most for most in (2048, 512, 128) if 2 * most <= room), 32 if room > 8 else 8)
        if most not in self._packings:
            groups = _groups(self.sizes, most)
            shapes = [self.sizes[group] for group in groups]
            width, states = max(map(prod, shapes)), max(map(sum, shapes))
            batch = min(self._batch, len(groups))
            keys = np.empty((len(groups), self.rows), np.min_scalar_type(batch * width))
            margins = np.zeros((len(groups), states, width))
            for at, (group, shape) in enumerate(zip(groups, shapes, strict=True)):
                keys[at] = joint_codes(self.codes[group], shape, self.rows)
                keys[at] += at % batch * width
                margins[at, : sum(shape), : prod(shape)] = _memberships(tuple(shape))
            batches = [
                _Batch(keys[at : at + batch], margins[at : at + batch]) for at in range(0, len(keys), batch)
            ]
            self._packings[most] = _Packing(batches, batch * width, np.flatnonzero(margins.any(axis=2)))
        return self._packings[most]
