"""The value of a formula. NaN marks what the distribution leaves undefined."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ppl.causal.columns import position
from ppl.causal.identification.sources import Source, read_source
from ppl.core import factors
from ppl.core.contraction.buckets import Tree
from ppl.core.contraction.layout import make_plan
from ppl.core.contraction.semirings import SUM
from ppl.core.contraction.terms import Algebra
from ppl.core.errors import ModelError, NotIdentifiable, TooLarge
from ppl.core.names import listing
from ppl.graphs.elimination import find_elimination
from ppl.graphs.identification.formulas import Factor, Formula, Probability, Sum, free_variables
from ppl.graphs.identification.questions import Question

MOST_ENTRIES = 2**26

Codes = Mapping[str, int]
Terms = Sequence[tuple[Question, Formula]]


class _Table(NamedTuple):
    names: list[str]
    array: np.ndarray


def evaluate(terms: Terms, source: Any, settings: Mapping[str, Hashable]) -> Any:
    """The signed total of some terms: a number, or `{state: number}` over the outcomes left open."""
    names = {name: None for question, formula in terms for name in [*question.values, *variables(formula)]}
    averaged = [name for question, _ in terms if question.is_mean for name in question.targets]
    distribution = read_source(source, names, averaged)
    answers = [_answer(question, formula, distribution, settings) for question, formula in terms]
    if len({tuple(answer.names) for answer in answers}) > 1:
        raise ModelError(
            "The terms leave different outcomes open, so they cannot be added. Give their values."
        )
    left_open, total = answers[0].names, sum(answer.array for answer in answers)
    if not left_open:
        return float(total)
    keys = product(*(distribution.states[name] for name in left_open))
    pairs = zip(keys, np.ravel(total).tolist(), strict=True)
    return {key if len(key) > 1 else key[0]: value for key, value in pairs}


def variables(formula: Formula) -> list[str]:
    """All that it mentions, free or summed."""
    seen, waiting = set(formula), list(formula)
    while waiting:
        if isinstance(factor := waiting.pop(), Sum):
            waiting += factor.body.keys() - seen
            seen.update(factor.body)
    return sorted(free_variables(seen))


def _answer(question: Question, formula: Formula, source: Source, settings: Mapping[str, Hashable]) -> _Table:
    codes = {}
    for name, written in question.values.items():
        found = {
            position(name, source.states[name], v) for v in (written, settings.get(name)) if v is not None
        }
        if len(found) > 1:
            raise ModelError(f"The question already sets {name!r} to {written}. Leave it out of `evaluate`.")
        if found and question.is_mean and name in question.targets:
            raise ModelError(f"The question asks for the mean of {name!r}, so it takes no value.")
        if found:
            codes[name] = found.pop()
        elif name not in question.targets and name in free_variables(formula):
            example = source.states[name][0]
            raise ModelError(f"Give a value for {name!r}, as in evaluate(..., {name}={example!r}).")
    left_open = [name for name in question.targets if name not in codes]
    array = question.sign * Evaluator(source).table(formula, codes, left_open)
    if not question.is_mean:
        return _Table(left_open, array)
    states = source.states[left_open[0]]
    try:
        return _Table([], array @ np.array(states, dtype=float))
    except ValueError:
        raise ModelError(
            f"The states of {left_open[0]!r} ({listing(states)}) are not numbers, so it has no mean. "
            "Ask for a probability instead."
        ) from None


class Evaluator:
    """Works out each factor once."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._tables: dict[tuple[Factor, frozenset[tuple[str, int]]], _Table] = {}
        self._unseen: list[str] = []

    def table(self, formula: Formula, codes: Codes, names: list[str]) -> np.ndarray:
        """The formula over `names`, with its other free variables at `codes`."""
        array = self._total(formula, codes, names)
        if np.isnan(array).any():
            raise NotIdentifiable(
                f"The formula conditions on what never occurs, such as {' or '.join(self._unseen[:3])}. "
                "Without such overlap (positivity), the observed variables do not determine the answer. "
                "Merge rare states, or assume a regression with `ppl.effect`."
            )
        return array

    def _factor(self, factor: Factor, codes: Codes) -> _Table:
        codes = {name: code for name, code in codes.items() if name in factor.free}
        key = factor, frozenset(codes.items())
        if key not in self._tables:
            if isinstance(factor, Sum):
                names = sorted(factor.free - codes.keys())
                self._tables[key] = _Table(names, self._total(factor.body, codes, names))
            else:
                self._tables[key] = self._conditional(factor, codes)
        return self._tables[key]

    def _conditional(self, factor: Probability, codes: Codes) -> _Table:
        given = sorted(factor.given)
        names = given + sorted(factor.targets)
        _require_room(prod(len(self.source.states[name]) for name in names))
        joint = self.source.joint(names)
        mass = joint.sum(axis=tuple(range(len(given), len(names))), keepdims=True)
        with np.errstate(invalid="ignore"):
            table = (joint / mass)[tuple(codes.get(name, slice(None)) for name in names)]
        names = [name for name in names if name not in codes]
        if np.isnan(table).any():
            place: dict[str, Any] = {
                **codes,
                **dict(zip(names, np.argwhere(np.isnan(table))[0], strict=True)),
            }
            self._unseen.append(
                ", ".join(f"{name}={self.source.states[name][place[name]]!r}" for name in given)
            )
        return _Table(names, table)

    def _total(self, formula: Formula, codes: Codes, names: list[str]) -> np.ndarray:
        """An undefined conditional is harmless where its weight is zero; an undefined divisor never is."""
        tables, broken = [], []
        for factor, power in formula.items():
            scope, array = self._factor(factor, codes)
            if power < 0 and (undefined := ~(array > 0)).any():
                broken.append(_Table(scope, undefined))
                self._unseen.append(f"some values of {listing(sorted(factor.free))}")
                array = np.where(undefined, 1, array)
            tables.append(_Table(scope, array**power))
        if not (broken or any(np.isnan(array).any() for _, array in tables)):
            return self._contract(tables, names)
        low, high = (
            self._contract([_Table(scope, np.nan_to_num(array, nan=fill)) for scope, array in tables], names)
            for fill in (0.0, 1.0)
        )
        doubt = sum(self._contract([table], names) for table in broken) + (high > low * (1 + 1e-12))
        return np.where(doubt, np.nan, low)

    def _contract(self, tables: list[_Table], names: list[str]) -> np.ndarray:
        """The product of the tables, summed over all but `names`."""
        if len(tables) == 1 and tables[0].names == names:
            return tables[0].array
        axes = list(dict.fromkeys([*names, *(name for table in tables for name in table.names)]))
        number = {name: axis for axis, name in enumerate(axes)}
        algebra = Algebra([len(self.source.states[name]) for name in axes], ())
        scopes = [tuple(map(number.__getitem__, table.names)) for table in tables]
        kept = tuple(range(len(names)))
        elimination = find_elimination([*scopes, kept], algebra.sizes, ceiling=2**10 * MOST_ENTRIES)
        _require_room(elimination.cost / 2**10)
        terms = [
            algebra.factor(factors.Factor(s, table.array)) for s, table in zip(scopes, tables, strict=True)
        ]
        probe = algebra.ones(kept)
        tree = Tree(algebra, [*terms, probe], elimination.order)
        tree.join_roots()
        plan = make_plan(algebra, [(algebra.contract(probe, tree.outside(probe), probe.free), kept)])
        _require_room(plan.largest)
        return plan.run((), SUM)[0].reshape(algebra.sizes[: len(names)])


def _require_room(entries: float) -> None:
    if entries > MOST_ENTRIES:
        raise TooLarge(
            f"The formula needs a table of more than {MOST_ENTRIES:,} entries. "
            "Ask a model with `ppl.query`, or estimate from a table with `ppl.effect`."
        )
