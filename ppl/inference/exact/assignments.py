"""Whole assignments, found by retracing an elimination: the most probable one, and exact draws."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from graphlib import TopologicalSorter
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ppl.core.contraction.buckets import eliminate_singly
from ppl.core.contraction.layout import Output, make_plan
from ppl.core.contraction.steps import Plan
from ppl.inference.exact.limits import require_memory
from ppl.inference.exact.planner import Planner, Scope
from ppl.inference.exact.sums import bytes_cached, run_in_logs


class Retrace(NamedTuple):
    """A plan that gives each part's total, and then the tables of each choice to be made.

    A choice is a variable and, for each of its tables, the other variables, which were chosen before it.
    """

    plan: Plan
    parts: int
    choices: list[tuple[int, list[Scope]]]

    @property
    def nbytes(self) -> int:
        return bytes_cached([self.plan])


def most_probable(
    planner: Planner, variables: Scope, evidence: Sequence[Any], max_bytes: int | None
) -> tuple[dict[int, Any], float]:
    """The best codes of some unobserved variables, the rest summed out, and their scaled log weight."""
    retrace = planner.structure.cache.get((planner, "mode", variables), _plan, planner, variables)
    codes = dict(zip(planner.observed, evidence, strict=False))
    return codes, _follow(planner, retrace, evidence, max_bytes, codes, lambda logs: int(logs.argmax()))


def draw(
    planner: Planner,
    evidence: Sequence[Any],
    count: int,
    seed: int | None,
    max_bytes: int | None,
) -> np.ndarray:
    """Independent joint draws of every variable's code, of shape (variable, draw)."""
    structure, generator = planner.structure, np.random.default_rng(seed)
    dtype = np.min_scalar_type(max(structure.sizes, default=1))
    require_memory(len(structure.sizes) * count * dtype.itemsize, max_bytes)
    codes = np.zeros((len(structure.sizes), count), dtype)
    for variable, code in zip(planner.observed, evidence, strict=False):
        codes[variable] = code

    retrace = structure.cache.get((planner, "draw"), _plan, planner, None)
    _follow(planner, retrace, evidence, max_bytes, codes, partial(_choose_by_logs, generator, (count,)))

    # Whatever the evidence does not descend from is drawn from its own table, parents first.
    done = set(planner.framer.needed())
    rest = {child: structure.factors[at] for child, at in structure.conditional.items() if at not in done}
    parents = {child: [other for other in factor.scope if other != child] for child, factor in rest.items()}
    for child in TopologicalSorter(parents).static_order():
        if factor := rest.get(child):
            table = np.moveaxis(factor.table, factor.scope.index(child), 0)
            weights = _columns(table, child, parents[child], structure.sizes, codes)
            codes[child] = choose(np.exp(weights) if factor.log else weights, generator.random(count))
    return codes


def plan_redraw(planner: Planner, rows: int) -> Retrace:
    """For about so many rows of codes. With nothing observed, one set of tables serves them all."""
    return _plan(planner, None, rows if planner.observed else None)


def redraw(planner: Planner, retrace: Retrace, codes: np.ndarray, generator: np.random.Generator) -> None:
    """In each column of `codes`, draw the unobserved variables afresh given the observed ones."""
    pick, rows = partial(_choose_by_logs, generator, codes.shape[1:]), codes.shape[1]
    evidence = codes[list(planner.observed)].astype(np.intp)
    _follow(planner, retrace, evidence, None, codes, pick, rows if planner.observed else 0)


def choose(weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The state, along the first axis of the weights, in which each level between 0 and 1 falls."""
    *cumulative, total = accumulate(weights)
    levels, codes = levels * total, np.zeros(levels.shape, np.min_scalar_type(len(weights)))
    for below in cumulative:
        codes += below <= levels
    return codes


def _choose_by_logs(generator: np.random.Generator, shape: tuple[int, ...], logs: np.ndarray) -> np.ndarray:
    return choose(np.exp(logs - logs.max(axis=0)), generator.random(shape))


def _plan(planner: Planner, maximised: Scope | None, rows: int | None = None) -> Retrace:
    last = frozenset(maximised or ())
    problem = planner.framer.frame(planner.framer.needed([maximised or ()]), last=last)
    algebra, terms = planner.terms(problem, rows)
    roots, buckets = eliminate_singly(algebra, terms, problem.elimination.order, last)
    outputs: list[Output] = [(root, ()) for root in roots]
    choices = []
    for variable, members in reversed(buckets):
        if maximised is None or variable in last:
            scopes = [tuple(term.free - {variable}) for term in members]
            outputs += [(term, (variable, *scope)) for term, scope in zip(members, scopes, strict=True)]
            choices.append((variable, scopes))
    return Retrace(make_plan(algebra, outputs, rows or 1), len(roots), choices)


def _columns(
    table: np.ndarray, variable: int, others: Sequence[int], sizes: Sequence[int], codes: Any, rows: int = 0
) -> np.ndarray:
    """The entries for each state of a table's first variable, at the codes of the others."""
    index = np.zeros(1, dtype=np.intp)
    for other in others:
        index = index * sizes[other] + codes[other]
    return table.reshape(sizes[variable], -1).take(index * rows + np.arange(rows) if rows else index, axis=1)


def _follow(
    planner: Planner,
    retrace: Retrace,
    evidence: Iterable[Any],
    max_bytes: int | None,
    codes: Any,
    choose: Callable[[Any], Any],
    rows: int = 0,
) -> float:
    """Fill in `codes`, choosing each from its log weights. Gives the logarithm of the total."""
    outputs = run_in_logs(retrace.plan, evidence, max_bytes)
    tables, sizes = iter(outputs[retrace.parts :]), planner.structure.sizes
    for variable, scopes in retrace.choices:
        terms = (_columns(next(tables), variable, scope, sizes, codes, rows) for scope in scopes)
        codes[variable] = choose(sum(terms))
    return float(np.sum(outputs[: retrace.parts]))
