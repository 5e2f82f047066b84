"""Linear-chain conditional random fields (Lafferty, McCallum and Pereira, 2001) with sparse attributes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from ppl.core.counting import spread
from ppl.core.errors import DataError, ModelError, warn
from ppl.core.names import require_known
from ppl.distributions.sequential.calling import call, pad, padded_size
from ppl.inference.runner import Runner, running
from ppl.learning.undirected.attributes import Items, Sequences, read_items, read_labels
from ppl.learning.undirected.whitening import Whitening
from ppl.results import Diagnostics
from ppl.sequences import markov

Labels = Iterable[Iterable[Hashable]]

_BATCH_ITEMS = 2**13
_MOST_ITERATIONS = 2000
_SETTLED, _PERIOD = 1e-7, 5  # a gain, for each unit of the objective, over so many iterations


@dataclass(frozen=True, eq=False, repr=False)
class CRF:
    """The log weight of a labelling adds, for each item, `weights[attribute, label]` times each attribute's
    value, and `transitions[label, next label]` for each pair of neighbours.

    `attributes` gives each attribute's row, and `labels` are in the order of the columns.
    """

    labels: tuple[Hashable, ...]
    attributes: Mapping[Hashable, int]
    weights: np.ndarray
    transitions: np.ndarray
    diagnostics: Diagnostics = field(default_factory=Diagnostics)

    @classmethod
    def fit(
        cls,
        sequences: Sequences,
        labels: Labels,
        *,
        l2: float = 1.0,
        all_pairs: bool = False,
        progress: bool | None = None,
    ) -> CRF:
        """Maximise the log likelihood less `l2` times the sum of the squared weights.

        An item lists its attributes, or maps them to numbers or text. Only an attribute and label, or two
        labels, that occur together get a weight, unless `all_pairs` is set.
        """
        if not 0 <= l2 < np.inf:
            raise ModelError(f"`l2` must be a finite number of at least zero, but is {l2!r}.")
        items = read_items(sequences)
        seen = read_labels(labels, items.lengths)
        if not seen:
            raise DataError("There is no labelled item to learn from. Give at least one sequence.")
        names = tuple(dict.fromkeys(seen))
        training = _Training(items, _codes(seen, names), len(names), l2, all_pairs)
        with running(progress) as runner:
            runner.begin("fitting")
            x, has_settled = training.search(runner)
        problems: tuple[str, ...] = ()
        if not has_settled:
            problems = (f"The likelihood was still rising after {_MOST_ITERATIONS} iterations. Raise `l2`.",)
            warn(problems[0])
        table = training.table(x)
        return cls(
            names, items.columns, table[: -len(names)], table[-len(names) :], Diagnostics(problems=problems)
        )

    def predict(self, sequences: Sequences) -> list[list[Hashable]]:
        """The most probable labelling of each sequence."""
        items = read_items(sequences, self.attributes)
        path = np.concatenate([np.zeros(0, int), *self._map(_Batch.decode, items)])
        return _by_sequence(items, np.fromiter(self.labels, object)[path].tolist())

    def marginals(self, sequences: Sequences) -> list[np.ndarray]:
        """For each sequence, the probabilities (item, label)."""
        items = read_items(sequences, self.attributes)
        parts = self._map(lambda batch, *weights: batch.smooth(*weights).probs[: batch.length], items)
        return _by_sequence(items, np.concatenate([np.zeros((0, len(self.labels))), *parts]))

    def log_likelihood(self, sequences: Sequences, labels: Labels) -> float:
        """ln P(labels | sequences), in total."""
        items = read_items(sequences, self.attributes)
        seen = read_labels(labels, items.lengths)
        require_known(set(seen), self.labels, "label", DataError)
        counts = _counts(items, _codes(seen, self.labels), len(self.labels))
        log_partitions = self._map(lambda batch, *weights: batch.smooth(*weights).log_likelihood, items)
        return float(np.vdot(counts, np.vstack([self.weights, self.transitions])) - sum(log_partitions))

    def __repr__(self) -> str:
        return f"<CRF of {len(self.labels)} labels and {len(self.attributes)} attributes>"

    def _map(self, work: Callable[..., Any], items: Items) -> list[Any]:
        batches = _batches(items)
        cost = items.matrix.shape[0] * self.transitions.size * (len(batches) > 1)
        return spread(lambda batch: work(batch, self.weights, self.transitions), batches, cost)


@dataclass(frozen=True)
class _Batch:
    """Whole sequences end to end, padded to the size that all batches share."""

    matrix: sparse.csr_array
    ends: np.ndarray
    length: int

    def smooth(self, weights: np.ndarray, transitions: np.ndarray) -> Any:
        run = partial(call, markov.smooth, self._chain(weights, transitions), self.length, pairs="total")
        result = run(hasty=True)
        return run() if np.isnan(result.log_likelihood) else result

    def decode(self, weights: np.ndarray, transitions: np.ndarray) -> np.ndarray:
        path, _ = call(markov.viterbi, self._chain(weights, transitions), self.length)
        return path[: self.length]

    def _chain(self, weights: np.ndarray, transitions: np.ndarray) -> markov.Chain:
        parts: tuple[Any, ...] = np.zeros(len(transitions)), transitions, self.matrix @ weights, self.ends
        return markov.Chain(*parts)


def _by_sequence(items: Items, whole: Any) -> list[Any]:
    return [whole[start:end] for start, end in pairwise([0, *np.cumsum(items.lengths).tolist()])]


def _batches(items: Items) -> list[_Batch]:
    matrix, is_last = items.matrix, items.is_last
    ends = np.append(0, np.flatnonzero(is_last) + 1)
    count = -(-ends[-1] // _BATCH_ITEMS)
    count += count % 2 * (count > 1)  # an even number shares out better
    cuts = sorted(set(ends[ends.searchsorted(np.arange(count + 1) * ends[-1] // max(count, 1))].tolist()))
    size = padded_size(max((stop - start for start, stop in pairwise(cuts)), default=1))
    batches = []
    for start, stop in pairwise(cuts):
        rows = matrix.indptr[np.minimum(np.arange(start, start + size + 1), stop)]
        own = slice(rows[0], rows[-1])
        part = sparse.csr_array(
            (matrix.data[own], matrix.indices[own], rows - rows[0]), (size, matrix.shape[1])
        )
        batches.append(_Batch(part, pad(is_last[start:stop], 0, size), stop - start))
    return batches


def _codes(seen: list[Hashable], names: tuple[Hashable, ...]) -> np.ndarray:
    return np.fromiter(map({name: code for code, name in enumerate(names)}.__getitem__, seen), int, len(seen))


def _counts(items: Items, codes: np.ndarray, size: int) -> np.ndarray:
    """The total of each attribute under each label, and below those the number of each transition."""
    chosen = np.eye(size)[codes]
    moves = np.bincount((codes[:-1] * size + codes[1:])[~items.is_last[:-1]], minlength=size**2)
    return np.vstack([items.matrix.T @ chosen, moves.reshape(size, size)])


class _Training:
    """The `active` entries of a table like that of `_counts`."""

    def __init__(self, items: Items, codes: np.ndarray, size: int, l2: float, all_pairs: bool) -> None:
        counts = _counts(items, codes, size)
        squares = _counts(items._replace(matrix=items.matrix.power(2)), codes, size)
        self.shape, self.l2 = counts.shape, l2
        self.active = np.arange(counts.size) if all_pairs else np.flatnonzero(squares)
        self.counts = counts.flat[self.active]
        self.whitening = Whitening(items, codes, size, self.active, l2)
        positions = np.full(self.shape, -1)
        positions.flat[self.active] = np.arange(len(self.active))
        # A batch works on the rows of the attributes that it has, so that the cost is linear in the items.
        self.batches = []
        for batch in _batches(items):
            used, columns = np.unique(batch.matrix.indices, return_inverse=True)
            own = positions[np.append(used, range(-size, 0))]
            parts = batch.matrix.data, columns.astype(np.int32), batch.matrix.indptr.astype(np.int32)
            matrix = sparse.csr_array(parts, (batch.matrix.shape[0], len(used)))
            self.batches.append((replace(batch, matrix=matrix), np.flatnonzero(own >= 0), own[own >= 0]))

    def table(self, x: np.ndarray) -> np.ndarray:
        table = np.zeros(self.shape)
        table.flat[self.active] = self.whitening.weights(x)
        return table

    def search(self, runner: Runner) -> tuple[np.ndarray, bool]:
        """The optimum by L-BFGS, and whether it was reached."""
        losses: list[float] = []

        def check(intermediate_result: Any) -> None:
            runner.advance(1)
            losses.append(intermediate_result.fun)
            if len(losses) > _PERIOD and losses[-1 - _PERIOD] - losses[-1] < _SETTLED * max(losses[-1], 1):
                raise StopIteration

        options = {"maxiter": _MOST_ITERATIONS, "maxcor": 6, "ftol": 1e-14, "gtol": 1e-7}
        start = np.zeros(len(self.active))
        result = minimize(self._loss, start, (runner,), "L-BFGS-B", jac=True, callback=check, options=options)
        return result.x, len(losses) < _MOST_ITERATIONS

    def _loss(self, x: np.ndarray, runner: Runner) -> tuple[float, np.ndarray]:
        weights = self.whitening.weights(x)
        value, gradient = weights @ (self.l2 * weights - self.counts), 2 * self.l2 * weights - self.counts
        results = runner.map(partial(self._expected, weights), self.batches)
        for (_, _, positions), (log_partition, expected) in zip(self.batches, results, strict=True):
            value += log_partition
            gradient[positions] += expected
        return value, self.whitening.slope(gradient)

    def _expected(
        self, weights: np.ndarray, job: tuple[_Batch, np.ndarray, np.ndarray]
    ) -> tuple[float, np.ndarray]:
        (batch, entries, positions), size = job, self.shape[1]
        table = np.zeros((batch.matrix.shape[1] + size, size))
        table.ravel()[entries] = weights[positions]
        probs, log_partition, pairs = batch.smooth(table[:-size], table[-size:])
        table[:-size], table[-size:] = batch.matrix.T @ probs, pairs
        return float(log_partition), table.ravel()[entries]
