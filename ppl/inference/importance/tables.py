"""Proposals from a network, parents first, on NumPy alone.

To look ahead, a variable's table is multiplied by the weights that become known with it, and normalised. What
that divides by is a weight on its parents in turn, so the evidence reaches as far up as tables stay small.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from ppl.core.factors import Factor
from ppl.graphs.sets import closure
from ppl.inference.ancestral import Chooser, network_variables, row_numbers
from ppl.inference.exact.networks import numbered
from ppl.inference.importance.source import Rows
from ppl.inference.problem import Problem
from ppl.results import Variable

_MOST_MERGED_ENTRIES = 2**14
_AFFORDABLE_LOOKUPS = 2**29
_BATCH = 2**15

Codes = dict[int, np.ndarray]


class TableSource:
    is_discrete = True
    batch = _BATCH

    def __init__(self, problem: Problem, looks_ahead: bool) -> None:
        self.problem, self.network = problem, problem.edited
        self.params: Mapping[str, Any] = {}
        self.evidence = list(self.network.evidence)
        self.description = "by likelihood weighting" if looks_ahead else "from the prior"
        self.is_bounded = self.network.is_normalised
        sites = numbered(self.network)
        found = sites.findings({**self.network.interventions, **self.network.evidence})
        self.fixed = {variable: code for variable, code in found.items() if not np.ndim(code)}
        self.sizes = self.network.factor_graph.sizes
        tables, weights = self._split()
        for variable in found.keys() - self.fixed.keys():
            weights.append(Factor((variable,), found[variable]))
            self.is_bounded &= bool(found[variable].max() <= 1)
        order = list(
            TopologicalSorter({own: table.scope[:-1] for own, table in tables.items()}).static_order()
        )
        needed = closure((each for factor in weights for each in factor.scope), lambda own: tables[own].scope)
        self.log_constant = 0.0
        self.weights = self._absorbed(tables, weights, order, _MOST_MERGED_ENTRIES if looks_ahead else 0)
        self.choosers = {
            variable: (tables[variable].scope, Chooser(tables[variable].table)) for variable in order
        }
        self.needed = [variable for variable in order if variable in needed]
        self.size = 1 + len(order) // 8  # codes take a byte
        lookups = sum(len(tables[variable].scope) + 2 for variable in self.needed)
        self.affordable = _AFFORDABLE_LOOKUPS // (4 + lookups + sum(len(each.scope) for each in self.weights))

    def propose(self, count: int, generator: np.random.Generator) -> tuple[np.ndarray, Rows]:
        codes = self._draw({}, self.needed, count, generator)
        log_weights = np.full(count, self.log_constant)
        for factor in self.weights:
            rows = row_numbers([codes[variable] for variable in factor.scope], factor.table.shape)
            log_weights += factor.table.take(rows)
        return log_weights, {str(variable): column for variable, column in codes.items()}

    def completed(self, rows: Rows, count: int) -> tuple[Mapping[str, Variable], Mapping[str, np.ndarray]]:
        codes = {int(variable): column for variable, column in rows.items()}
        rest = [variable for variable in self.choosers if variable not in codes]
        codes = self._draw(codes, rest, count, self.problem.generator("forward"))
        codes |= {variable: np.broadcast_to(code, count) for variable, code in self.fixed.items()}
        names = self.network.variables
        variables = network_variables(self.network, [names[variable] for variable in self.fixed])
        return variables, _Widened({name: codes[variable] for variable, name in enumerate(names)})

    def _draw(self, codes: Codes, order: Sequence[int], count: int, generator: np.random.Generator) -> Codes:
        for variable in order:
            scope, choose = self.choosers[variable]
            chosen = choose([codes[parent] for parent in scope[:-1]], generator.random(count))
            codes[variable] = chosen.astype(np.min_scalar_type(self.sizes[variable]))
        return codes

    def _split(self) -> tuple[dict[int, Factor], list[Factor]]:
        """A conditional table for each variable that is not fixed, and the weights that are left over."""
        network, tables, weights = self.network, {}, []
        set_by_do = {network.variables.index(name) for name in network.interventions}
        for factor in network.factor_graph.factors:
            own = None if network.is_markov else factor.scope[-1]
            at = tuple(self.fixed.get(variable, slice(None)) for variable in factor.scope)
            part = Factor(tuple(each for each in factor.scope if each not in self.fixed), factor.table[at])
            if own is None or own in self.fixed:
                weights += [] if own in set_by_do else [part]
            elif factor.child is None:
                tables[own], total = _normalised(part)
                weights.append(total)
            else:
                tables[own] = part
        for variable, size in enumerate(self.sizes):
            if variable not in tables and variable not in self.fixed:
                tables[variable], total = _normalised(Factor((variable,), np.ones(size)))
                weights.append(total)
        return tables, weights

    def _absorbed(
        self, tables: dict[int, Factor], weights: Sequence[Factor], order: Sequence[int], most: int
    ) -> list[Factor]:
        """Move weights into `tables` while these have at most `most` entries. The rest come back as logs."""
        position = {variable: place for place, variable in enumerate(order)}
        waiting, left = defaultdict(list), []

        def file(factor: Factor) -> None:
            peak = float(np.max(factor.table))
            self.log_constant += math.log(peak) if peak else -math.inf
            if peak and np.min(factor.table) < peak:
                waiting[max(factor.scope, key=position.__getitem__)].append(
                    Factor(factor.scope, factor.table / peak)
                )

        for factor in weights:
            file(factor)
        for variable in reversed(order):
            merged = table = tables[variable]
            for factor in sorted(waiting[variable], key=lambda each: each.table.size):
                scope = (*(each for each in factor.scope if each not in merged.scope), *merged.scope)
                room = max(most, table.table.size) if most else 0
                if math.prod(self.sizes[each] for each in scope) <= room:
                    merged = Factor(scope, merged.aligned(scope) * factor.aligned(scope))
                    self.log_constant += _rescale(merged)
                else:
                    with np.errstate(divide="ignore"):
                        left.append(Factor(factor.scope, np.log(factor.table, order="C"), log=True))
            if merged is not table:
                tables[variable], total = _normalised(merged)
                file(total)
        return left


def _rescale(factor: Factor) -> float:
    """Divide by the largest entry, in place, so that many weights cannot underflow. Gives its logarithm."""
    peak = float(factor.table.max()) or 1.0
    np.divide(factor.table, peak, out=factor.table)
    return math.log(peak)


def _normalised(factor: Factor) -> tuple[Factor, Factor]:
    """The table of the last variable given the others, and what it was divided by."""
    totals = factor.table.sum(-1, keepdims=True)
    uniform = np.full(factor.table.shape, 1 / factor.table.shape[-1])
    table = np.divide(factor.table, totals, out=uniform, where=totals > 0)
    return Factor(factor.scope, table), Factor(factor.scope[:-1], totals[..., 0])


class _Widened(Mapping[str, np.ndarray]):
    """Codes are stored in bytes, but arithmetic on those would wrap round."""

    def __init__(self, columns: Rows) -> None:
        self.columns = columns

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name].astype(int)[None]

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)
