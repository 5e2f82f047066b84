"""Columns as features, and design matrices of their products, made a block of rows at a time."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, groupby, pairwise
from math import prod
from typing import NamedTuple

import numpy as np

from ppl.causal.columns import States, coded, is_discrete
from ppl.core.errors import DataError, TooLarge
from ppl.core.names import listing

MOST_TERMS = 2000
_BLOCK = 2**16  # entries, to stay in the cache and in memory that the allocator keeps
_MOST_STRATA = 64


class Feature(NamedTuple):
    """A standardised column of numbers or, with a `level`, the indicator of a category.

    With `knots` it is a piece of a linear spline: 0 up to the first, and rising to 1 at the second.
    """

    name: str
    level: int = 0
    knots: tuple[float, ...] = ()


Term = tuple[Feature, ...]  # a product, sorted
Setting = Mapping[str, float | np.ndarray]  # values to stand in for those of some variables


class Variable(NamedTuple):
    """Positions among `states` if it is categorical, and otherwise (value - centre) / scale."""

    values: np.ndarray
    states: States = ()
    centre: float = 0.0
    scale: float = 1.0

    @classmethod
    def of(cls, column: np.ndarray, categorical: bool) -> Variable:
        if categorical or is_discrete(column):
            states, codes = coded(column)
            if categorical or column.dtype == object or len(states) <= 2:
                return cls(codes, states)
        values = column - (centre := column.mean())
        values /= (scale := np.sqrt(values @ values / len(values)))
        return cls(values, (), float(centre), float(scale))

    def categories(self) -> Variable | None:
        """The same as a categorical variable, if it has few values."""
        if self.states or not is_discrete(self.values):
            return self if self.states else None
        levels, codes = coded(self.values)
        return Variable(codes, tuple(f"{self.centre + self.scale * level:.6g}" for level in np.array(levels)))


@dataclass(frozen=True, eq=False)
class Sample:
    variables: Mapping[str, Variable]

    def __len__(self) -> int:
        return len(next(iter(self.variables.values())).values)

    def some_rows(self, count: int) -> tuple[slice | np.ndarray, Sample]:
        """A fixed random choice of `count` rows, or all if there are no more, and the sample of those."""
        if len(self) <= count:
            return slice(None), self
        rows = np.random.default_rng(0).choice(len(self), count, replace=False)
        chosen = {name: each._replace(values=each.values[rows]) for name, each in self.variables.items()}
        return rows, Sample(chosen)

    def terms(self, names: Iterable[str]) -> list[Term]:
        """The intercept, and the main effects of some variables. A category's first state is its baseline."""
        levels = (
            (name, range(1, len(states)) if (states := self.variables[name].states) else [0])
            for name in names
        )
        return [(), *((Feature(name, level),) for name, found in levels for level in found)]

    def strata(self, names: Collection[str]) -> Variable | None:
        """The combinations of some variables that occur, if they are few."""
        codes, labels = np.zeros(len(self), np.intp), [""]
        for name in names:
            if (variable := self.variables[name].categories()) is None:
                return None
            size = len(variable.states)
            codes = codes * size + variable.values
            present = np.bincount(codes) > 0
            if present.sum() > _MOST_STRATA:
                return None
            codes = (present.cumsum() - 1)[codes]
            labels = [
                f"{labels[at // size]}, {name}={variable.states[at % size]}" for at in np.flatnonzero(present)
            ]
        return Variable(codes, tuple(label.removeprefix(", ") for label in labels))

    def merged(self, names: Sequence[str], strata: Variable) -> Sample:
        """With `strata` in place of some variables, under the name of the first."""
        return Sample({n: v for n, v in self.variables.items() if n not in names} | {names[0]: strata})

    def column(self, term: Term) -> np.ndarray:
        return Design(self, [term]).times(np.ones(1))


@dataclass(frozen=True, eq=False)
class Design:
    """A matrix with a row for each term and a column for each row of the sample, under a `setting`."""

    sample: Sample
    terms: Sequence[Term]
    setting: Setting | None = None

    def require_room(self) -> None:
        if len(self.terms) < min(len(self.sample), MOST_TERMS):
            return
        names = named(self.terms)
        widest = max(names, key=lambda name: len(self.sample.variables[name].states))
        count = len(self.sample.variables[widest].states)
        cause = f"{widest!r} has {count:,} categories: merge some, or" if count > 2 else "Give more rows, or"
        is_short = len(self.terms) < MOST_TERMS
        limit = f"{len(self.sample):,} rows" if is_short else f"a limit of {MOST_TERMS:,}"
        raise (DataError if is_short else TooLarge)(
            f"The regression on {listing(names)} has {len(self.terms):,} terms, for {limit}. "
            f"{cause} choose a smaller set with `adjust=`."
        )

    def at(self, setting: Setting) -> Design:
        return replace(self, setting=setting)

    def blocks(self, dtype: type = float) -> Iterable[tuple[slice, np.ndarray]]:
        """Ranges of rows, each with its part of the matrix. One block of doubles is made only once."""
        count, step = len(self.sample), max(_BLOCK // max(len(self.terms), 1), 4096)
        if count <= step and dtype is float:
            return [self._whole]
        return (self._block(slice(start, min(start + step, count)), dtype) for start in range(0, count, step))

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """A value for each row of the sample."""
        values = np.empty(len(self.sample))
        for rows, block in self.blocks():
            np.dot(coefficients, block, out=values[rows])
        return values

    def against(self, values: np.ndarray) -> np.ndarray:
        """For each term, the mean of its product with `values`."""
        return np.sum([block @ values[rows] for rows, block in self.blocks()], axis=0) / len(self.sample)

    @cached_property
    def _whole(self) -> tuple[slice, np.ndarray]:
        return self._block(slice(0, len(self.sample)))

    def _block(self, rows: slice, dtype: type = float) -> tuple[slice, np.ndarray]:
        def feature(name: str, level: int, knots: tuple[float, ...]) -> np.ndarray | float:
            values = (self.setting or {}).get(name, self.sample.variables[name].values)
            values = values[rows] if isinstance(values, np.ndarray) else values
            if knots:
                return np.clip((values - knots[0]) / (knots[1] - knots[0]), 0, 1)
            return 1.0 * (values == level) if level else values

        features = {each: feature(*each) for each in set().union(*self.terms)}
        block = np.empty((len(self.terms), rows.stop - rows.start), dtype)
        for row, term in zip(block, self.terms, strict=True):
            row[:] = features[term[0]] if term else 1.0
            for other in term[1:]:
                row *= features[other]
        return rows, block


def fewest_rows(variables: Iterable[Variable]) -> int:
    """The rows in the rarest combination of states. Numbers are passed over, but not all may be numbers."""
    codes, shape = zip(*((each.values, len(each.states)) for each in variables if each.states), strict=True)
    if prod(shape) > len(codes[0]):
        return 0
    return int(np.bincount(np.ravel_multi_index(codes, shape), minlength=prod(shape)).min())


def crossed(left: Iterable[Term], right: Collection[Term]) -> list[Term]:
    """Every product of a term from each side, but for those that hold two indicators of one variable."""
    products = dict.fromkeys(tuple(sorted(a + b)) for a in left for b in right)
    return [term for term in products if not any(a.level and a.name == b.name for a, b in pairwise(term))]


def with_parts(terms: Iterable[Term]) -> list[Term]:
    """The terms and all their factors, so that a fit does not depend on where each variable is centred."""
    parts = (part for term in terms for size in range(len(term) + 1) for part in combinations(term, size))
    return list(dict.fromkeys(parts))


def named(terms: Iterable[Term]) -> list[str]:
    return list(dict.fromkeys(feature.name for term in terms for feature in term))


def mentions(term: Term, names: Collection[str]) -> bool:
    return any(feature.name in names for feature in term)


def is_spline(term: Term) -> bool:
    return any(feature.knots for feature in term)


def spelt(terms: Sequence[Term]) -> list[str]:
    """The products and splines among some terms, as in `age^2*sex` and `spline(age)`."""
    powers = (
        [(name, len(list(same))) for name, same in groupby(feature.name for feature in term)]
        for term in terms
        if len(term) > 1
    )
    products = dict.fromkeys("*".join(name + f"^{k}" * (k > 1) for name, k in each) for each in powers)
    return [*products, *(f"spline({name})" for name in named(filter(is_spline, terms)))]
