"""Decomposable scores, with the gain from every change to a family worked out at once.

A score that is equal for equivalent DAGs is a difference of a function of sets: a family scores
f(parents and child) - f(parents). What is cached is f, so a set that two families share is counted once.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from math import log, prod

import numpy as np

from ppl.core.counting import Sample
from ppl.core.errors import ModelError, TooLarge
from ppl.core.names import require_known
from ppl.learning.dataset import Dataset

Members = frozenset[int]

SCORES = ("bic", "bdeu", "log_likelihood")

_MOST_CELLS = 2**15  # a search adds no parent to a table that has more
_MOST_STATES = 2**14  # since every two of them are counted together
_WORTH_MERGING = 2**12
_NEVER = 1e-6  # stands for a share of zero


class SetFunction(ABC):
    def __init__(self) -> None:
        self._values: dict[Members, float] = {}
        self._changes: dict[Members, np.ndarray] = {}

    def value(self, members: Members) -> float:
        if members not in self._values:
            self._values[members] = self._evaluate(sorted(members))
        return self._values[members]

    def gains(self, child: int, parents: Members) -> np.ndarray:
        family = parents | {child}
        if family not in self._changes or parents not in self._changes:
            self._explore(sorted(parents), child)
        return self._changes[family] - self._changes[parents]

    @abstractmethod
    def _evaluate(self, members: list[int]) -> float: ...

    @abstractmethod
    def _explore(self, parents: list[int], child: int) -> None:
        """Note how f changes as each variable joins or leaves the parents, and the whole family."""


class _Counted(SetFunction):
    """f is a sum of `times_log` over the cells of the set's table, less a `penalty` for each cell."""

    def __init__(self, sample: Sample, penalty: float, times_log: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__()
        self.sample, self.penalty, self._times_log = sample, penalty, times_log
        self.sizes = np.array(sample.sizes, dtype=float)
        self._state_sizes = self.sizes.repeat(sample.sizes)[:, None]
        self._scales: dict[int, tuple[np.ndarray, ...]] = {}  # cells, starts and penalties with each variable

    def _terms(self, counts: np.ndarray, cells: float | np.ndarray) -> np.ndarray:
        """Of counts in a table with so many `cells`."""
        return self._times_log(counts)

    def _evaluate(self, members: list[int]) -> float:
        """It is known already if it is one variable more than a set that was explored."""
        for variable in members:
            if (rest := Members(members) - {variable}) in self._changes:
                return self._values[rest] + self._changes[rest].item(variable)
        cells = prod(self.sample.sizes[v] for v in members)
        return float(self._terms(self.sample.seen(members), cells).sum()) - self.penalty * cells

    def _explore(self, parents: list[int], child: int) -> None:
        scope = [*parents, child]
        if not parents:
            singles, changes = self._least_sets
            self._values.setdefault(Members(scope), singles.item(child))
            self._changes[Members(scope)] = changes[child]
            return
        counts = self.sample.against(scope)
        if (others := Members(parents)) not in self._changes:
            self._note(others, counts.reshape(-1, counts.shape[-1]) @ np.ones(counts.shape[-1], counts.dtype))
        if (family := Members(scope)) not in self._changes:
            self._note(family, counts)

    @cached_property
    def _least_sets(self) -> tuple[np.ndarray, np.ndarray]:
        """f of each variable, and how it changes as each other one joins. This explores the empty set too."""
        counts, starts, sizes = self.sample.pairs, self.sample.starts, self._state_sizes
        step = max(1, _MOST_CELLS // len(counts))
        blocks = (
            self._terms(counts[at : at + step], sizes[at : at + step] * sizes.T)
            for at in range(0, len(counts), step)
        )
        pairs = np.add.reduceat(np.concatenate([np.add.reduceat(each, starts, 1) for each in blocks]), starts)
        pairs -= self.penalty * np.outer(self.sizes, self.sizes)
        np.fill_diagonal(pairs, self.value(Members()))
        singles = (
            np.add.reduceat(self._terms(counts.diagonal(), sizes[:, 0]), starts) - self.penalty * self.sizes
        )
        self._changes[Members()] = singles - self.value(Members())
        return singles, pairs - singles[:, None]

    def _note(self, members: Members, counts: np.ndarray) -> None:
        """From the counts of the set beside each state."""
        counts = counts.reshape(len(self._state_sizes), -1)
        if (cells := counts.shape[1]) not in self._scales:
            scaled = self._state_sizes, self.sample.starts, self.penalty * self.sizes
            self._scales[cells] = tuple([cells * each for each in scaled])
        widened, starts, penalties = self._scales[cells]
        values = np.add.reduceat(self._terms(counts, widened).ravel(), starts)
        values -= penalties
        for variable in members:
            values[variable] = self.value(members - {variable})
        values -= self.value(members)
        self._changes[members] = values


class _Dirichlet(_Counted):
    def __init__(self, sample: Sample, equivalent_sample_size: float) -> None:
        super().__init__(sample, 0.0, sample.times_log)
        self.prior = equivalent_sample_size

    def _terms(self, counts: np.ndarray, cells: float | np.ndarray) -> np.ndarray:
        from scipy.special import gammaln

        share = self.prior / cells
        return gammaln(counts + share) - gammaln(share)


class _Gaussian(SetFunction):
    """f is the highest log likelihood of a normal distribution over the set, less a `penalty` a parameter.

    A covariance that only a share of the rows show is noisier, and so costs as many times more.
    """

    def __init__(
        self, rows: float, covariance: np.ndarray, penalty: float, seen_together: np.ndarray
    ) -> None:
        super().__init__()
        self.costs = penalty / np.maximum(seen_together, _NEVER)
        np.fill_diagonal(self.costs, 0)
        self.rows, self.covariance, self.penalty = rows, covariance, penalty
        self.variances = np.diag(self.covariance)

    def _of_variances(self, variances: np.ndarray) -> np.ndarray:
        return -self.rows / 2 * (np.log(2 * np.pi * variances) + 1)

    def _evaluate(self, members: list[int]) -> float:
        root = np.linalg.cholesky(self.covariance[np.ix_(members, members)])
        cost = 2 * self.penalty * len(members) + self.costs[np.ix_(members, members)].sum() / 2
        return float(self._of_variances(np.diag(root) ** 2).sum() - cost)

    def _explore(self, parents: list[int], child: int) -> None:
        for scope in parents, [*parents, child]:
            if frozenset(scope) not in self._changes:
                beside = self.covariance[scope]
                whitening = np.linalg.inv(np.linalg.cholesky(beside[:, scope]))
                left = np.maximum(
                    self.variances - ((whitening @ beside) ** 2).sum(axis=0), 1e-14 * self.variances
                )
                costs = 2 * self.penalty + self.costs[scope].sum(axis=0)
                changes = self._of_variances(left) - costs
                own = 1 / (whitening**2).sum(axis=0)
                changes[scope] = costs[scope] - self._of_variances(own)
                self._changes[frozenset(scope)] = changes


class Score:
    """The score of each family on a dataset. A child is scored on the rows in which it was not set."""

    def __init__(
        self, data: Dataset, name: str, equivalent_sample_size: float = 1, searched: bool = True
    ) -> None:
        require_known([name], SCORES, "score")
        if not 0 < equivalent_sample_size < np.inf:
            raise ModelError(f"equivalent_sample_size is {equivalent_sample_size!r}. Give a positive number.")
        if name == "bdeu" and data.states is None:
            raise ModelError("BDeu is for columns of states. Use 'bic', or give kind='discrete'.")
        if searched and sum(data.sizes) > _MOST_STATES:
            raise TooLarge(
                f"The columns have {sum(data.sizes):,} states in all, and the limit is {_MOST_STATES:,}. "
                "Use fewer columns, or group their values."
            )
        penalty = max(log(data.total), 0) / 2 if name == "bic" else 0.0

        def counted(rows: Dataset) -> SetFunction:
            sample = whole = rows.sample()
            if searched and sample.rows >= _WORTH_MERGING and sample.merged.rows < 0.8 * sample.rows:
                sample = sample.merged
            if name == "bdeu":
                return _Dirichlet(sample, equivalent_sample_size)
            return _Counted(sample, penalty, whole.times_log)

        self.size, self._sizes = len(data.names), data.sizes
        self.least_gain = 1e-7 + 1e-11 * data.total  # anything less may be rounding
        self._grain = np.array(self.least_gain)  # which NumPy need not convert each time
        moments = None
        if data.states is None:
            from ppl.learning.parameters.regressions import saturated_moments

            moments = saturated_moments(data)
        functions: dict[int | None, SetFunction] = {}
        self._functions = []
        for child in range(self.size):
            if (key := child if child in data.forced else None) not in functions:
                functions[key] = (
                    _Gaussian(moments[child].rows, moments[child].covariance, penalty, data.seen_together)
                    if moments
                    else counted(data.natural(child))
                )
            self._functions.append(functions[key])
        self._gains: dict[tuple[int, Members], np.ndarray] = {}

    def local(self, child: int, parents: Members) -> float:
        function = self._functions[child]
        return function.value(parents | {child}) - function.value(parents)

    def total(self, parents: Sequence[Collection[int]]) -> float:
        return sum(self.local(child, frozenset(others)) for child, others in enumerate(parents))

    def gain(self, before: Sequence[Members], after: Sequence[Members]) -> float:
        changes = enumerate(zip(before, after, strict=True))
        return sum(
            self.local(child, new) - self.local(child, old) for child, (old, new) in changes if old != new
        )

    def gains(self, child: int, parents: Members) -> np.ndarray:
        """For each variable, what the family gains if it joins the parents, or leaves them if it is one."""
        if (gains := self._gains.get((child, parents))) is None:
            if self._sizes and prod([self._sizes[v] for v in (*parents, child)]) > _MOST_CELLS:
                gains, members = np.full(self.size, -np.inf), list(parents)
                gains[members] = [
                    self.local(child, parents - {v}) - self.local(child, parents) for v in members
                ]
            else:
                gains = self._functions[child].gains(child, parents)
                gains = np.rint(gains / self._grain) * self._grain  # so that ties fall by name
                gains[child] = -np.inf
            self._gains[child, parents] = gains
        return gains
