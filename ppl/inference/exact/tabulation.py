"""The tables of a program's discrete sites: a variable for each element, and a factor for each term."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppl.core.errors import ModelError, TooLarge
from ppl.core.factors import Batch, FactorGraph
from ppl.core.grouping import distinct_rows
from ppl.core.names import listing
from ppl.inference.checkpoints.fingerprints import block_description, digest
from ppl.inference.exact.limits import in_units
from ppl.inference.exact.posterior import DiscreteSite, exact_posterior
from ppl.inference.exact.structure import PlanCache
from ppl.inference.exact.summed import not_a_weight
from ppl.inference.rewrites.summing.terms import summands
from ppl.inference.variables import describe
from ppl.program import Node, Program
from ppl.program.audit import first_fault, survey
from ppl.program.colouring import Colouring, colour
from ppl.program.elements import NONE, Reads, element_reads, joined
from ppl.program.ir import Value

MOST_ENTRIES = 2**27  # that tabulating one site may compute
_MOST_OPTIONAL_ENTRIES = 2**22  # for a site that could be drawn instead
_MOST_OPTIONAL_ELEMENTS = 2**14
_FEW_RUNS = 64  # of a formula, which are not worth making fewer
_WORTH_KEEPING = 256  # elements of a site that a formula reads

_recent = PlanCache(2**26, fewest=0)


class _Tables(NamedTuple):
    batches: list[Batch]

    @property
    def nbytes(self) -> int:
        return sum(each.tables.nbytes + each.scopes.nbytes + each.children.nbytes for each in self.batches)


class Tabulation:
    """The factor graph of every site that the evidence bears on, and of the others where that is cheap."""

    def __init__(self, program: Program, most_optional: float = _MOST_OPTIONAL_ELEMENTS) -> None:
        self.program, self.most_optional = program, most_optional
        self.sizes: list[int] = []
        self.batches: list[Batch] = []
        self.sites: dict[str, DiscreteSite] = {}
        self.evidence: dict[int, Any] = {}
        self.numbers: dict[str, np.ndarray] = {}  # of the elements that formulas read, if unseen
        self.levels: dict[str, np.ndarray] = {}
        self.required = program.relevant | _finite_loops(program)
        self.unknown = {node.name for node in program.unknowns(self.required)}
        for node in program.nodes.values():
            self._declare_if_fixed(node)
        for node in program.nodes.values():
            self._add(node)

    @property
    def graph(self) -> FactorGraph:
        return FactorGraph(self.sizes, [factor for batch in self.batches for factor in batch.factors()])

    def values(self, node: Node) -> Batch:
        """Each element of a deterministic site, as a table over the variables that it reads."""
        colouring = self._colour(node, [node.value])
        (values,) = self._tabulate(node, [node.value], colouring, MOST_ENTRIES)
        return Batch(colouring.scopes, values, np.full(node.value.size, NONE))

    def _declare_if_fixed(self, node: Node) -> None:
        """A site in a scan may be read, a step later, by one that comes before it."""
        if node.site.time_shape and node.name in self.unknown and (span := node.span) is not None:
            self._declare(node, np.array(span))

    def _add(self, node: Node) -> None:
        is_required = node.name in self.required and node.site.kind != "deterministic"
        if node.name in self.unknown:
            self._add_latent(node, MOST_ENTRIES)
        elif (is_required and not node.is_latent) or (not self._add_if_cheap(node) and is_required):
            self._add_terms(node, MOST_ENTRIES)

    def _add_if_cheap(self, node: Node) -> bool:
        """Tabulate a site that could be drawn afterwards instead, and say whether that was done."""
        inputs = (self.program.nodes[name] for name in self.program.inputs_of(node, self.numbers))
        at_hand = all(each is node or each.name in self.numbers or not each.is_latent for each in inputs)
        if not at_hand or node.value.size > self.most_optional or (node.is_random and not node.is_finite):
            return False
        variables, batches = len(self.sizes), len(self.batches)
        try:
            (self._add_latent if node.is_random else self._add_function)(node, _MOST_OPTIONAL_ENTRIES)
        except TooLarge:
            del self.sizes[variables:], self.batches[batches:]
            for table in (self.sites, self.numbers, self.levels):
                table.pop(node.name, None)
            self.evidence = {number: code for number, code in self.evidence.items() if number < variables}
            return False
        return True

    def _declare(self, node: Node, levels: np.ndarray) -> np.ndarray:
        ids = np.arange(len(self.sizes), len(self.sizes) + node.value.size).reshape(node.shape)
        self.sizes += [len(levels)] * ids.size
        self.sites[node.name] = DiscreteSite(replace(describe(node), values=tuple(levels.tolist())), ids)
        self.levels[node.name] = levels
        if node.missing is not None:
            codes = np.searchsorted(levels, node.known_value)
            self.evidence.update(zip(ids[~node.missing].tolist(), codes[~node.missing].tolist(), strict=True))
        if node.is_random or not node.shape:  # other deterministic sites are read through
            self.numbers[node.name] = ids if node.missing is None else np.where(node.missing, ids, NONE)
        return ids

    def _add_latent(self, node: Node, limit: int) -> None:
        if node.name not in self.sites:
            span = node.span
            if span is None:
                colouring = self._colour(node, node.bounds, own=False)
                low, high = self._tabulate(node, node.bounds, colouring, limit, own=False)
                span = range(int(low.min()), int(high.max()) + 1)
            if len(span) > limit:
                raise self._too_large(node, [node.name], len(span))
            self._declare(node, np.array(span))
        if node.law.family == "Flat" and node.law.fixed and not node.is_weighted:  # not worth compiling
            ids = self.sites[node.name].ids.reshape(-1, 1)
            zeros = np.broadcast_to(0.0, (len(self.levels[node.name]), len(ids)))
            self.batches.append(Batch(ids, zeros, np.full(len(ids), NONE), log=True))
        else:
            self._add_terms(node, limit)

    def _add_terms(self, node: Node, limit: int) -> None:
        """The tables of arrays are kept, so that new evidence on the same graph tabulates only itself."""
        names = self.program.inputs_of(node, self.numbers)
        is_ready = self.numbers.keys() >= self.unknown.intersection(names)
        if is_ready and any(np.size(self.numbers.get(name, ())) >= _WORTH_KEEPING for name in names):
            kept = _recent.get(self._key(node, names, limit), lambda: _Tables(list(self._terms(node, limit))))
            self.batches += kept.batches
        else:
            self.batches += list(self._terms(node, limit))

    def _key(self, node: Node, names: list[str], limit: int) -> Hashable:
        """All that decides a site's terms, and whether its parameters are valid."""
        assert node.log_prob is not None
        formula, constants = block_description(self.program.block(names, [node.log_prob, *node.parameters]))
        arrays: list[Any] = [node.missing, *constants]
        for each in map(self.program.nodes.__getitem__, names):
            arrays += [self.numbers.get(each.name), self.levels.get(each.name)]
            arrays.append(None if each.observation is None else each.known_value)
        law = node.support and (node.is_weighted, node.law.event_dim, node.law.is_proper, node.layout)
        return node.name, *names, formula, law, node.site.time_shape, node.site.varying, limit, digest(arrays)

    def _terms(self, node: Node, limit: int) -> Iterator[Batch]:
        assert node.log_prob is not None
        parts = summands(node, node.missing is not None) if not node.is_random or node.law.event_dim else []
        for output in [part.scaled() for part in parts if part.array is not node.log_prob] or [node.log_prob]:
            children, gaps = np.full(output.size, NONE), np.zeros(output.size, bool)
            if node.name in self.numbers:
                if not (node.is_weighted or node.law.event_dim) and node.law.is_proper:
                    children = self.numbers[node.name].ravel()
            elif node.missing is not None:
                gaps = node.gaps.ravel()
            whole = self._colour(node, [output])
            is_dear = math.prod(len(self.levels[name]) for name in whole.owners) > _FEW_RUNS and output.size
            for colouring, served in whole.folded() if is_dear else [(whole, slice(None))]:
                (terms,) = self._tabulate(node, [output], colouring, limit)
                terms = np.where(gaps, 0.0, terms) if gaps.any() else terms
                yield _merged(colouring.scopes, terms[..., served], children[served])

    def _add_function(self, node: Node, limit: int) -> None:
        colouring = self._colour(node, [node.value])
        (values,) = self._tabulate(node, [node.value], colouring, limit)
        values = values.astype(int) if values.dtype == bool else values
        levels = np.unique(values) if node.site.states is None else np.arange(len(node.site.states))
        if node.value.dtype == bool:
            levels = np.arange(2)
        if len(levels) * values.size > limit or np.isnan(levels).any():
            raise self._too_large(node, colouring.owners, len(levels) * values.size)
        ids = self._declare(node, levels).ravel()
        tables = (values[..., None, :] == levels[:, None]).astype(float)
        self.batches.append(Batch(np.column_stack([colouring.scopes, ids]), tables, ids))

    def _colour(self, node: Node, outputs: Sequence[Value], own: bool = True) -> Colouring:
        program = self.program
        names = program.inputs_of(node, self.numbers)
        numbers = {name: self.numbers[name] for name in names if name in self.numbers}
        if pending := [
            name
            for name in names
            if name in self.unknown
            and name not in numbers
            and (own or name != node.name or name in node.parents)
        ]:
            raise ModelError(
                f"The range of {listing(pending)} depends on earlier steps of its scan, so no table can "
                "hold it. Use `ppl.Enumerate()`, or a Categorical over a fixed range."
            )
        found = Reads(frozenset(numbers))
        if any(each.ndim for each in numbers.values()):
            reads = element_reads(program.block(names, outputs), names, numbers)
            found = joined(reads, outputs[0].shape)
        return colour(found, outputs[0].shape, numbers)

    def _tabulate(
        self, node: Node, outputs: Sequence[Value], colouring: Colouring, limit: int, own: bool = True
    ) -> list[np.ndarray]:
        """The outputs in every case, with an axis for each colour and then one for their elements."""
        program, numbers = self.program, colouring.numbers
        names = program.inputs_of(node, self.numbers)
        shape = [len(self.levels[name]) for name in colouring.owners]
        count = math.prod(shape)
        if count * (outputs[0].size + sum(each.size for each in numbers.values())) > limit:
            raise self._too_large(node, colouring.owners, count * outputs[0].size)
        runs = {name: colouring.codes(name, len(self.levels[name])) for name in colouring.counts}
        grid = np.indices([len(each) for each in runs.values()]).reshape(len(runs), count)
        codes = {name: runs[name][rows] for name, rows in zip(runs, grid, strict=True)}
        points = {name: self._values(program.nodes[name], codes.get(name), count) for name in names}
        results, verdicts = survey(program, [node] if own else [], points, count, outputs)
        results = [result.reshape(count, -1) for result in results]
        if own and node.log_prob is not None:
            verdicts = verdicts | ~(results[0] < np.inf).all(1)
        if verdicts.any():
            self._refuse_if_possible(node, codes, points, verdicts > 0)
            fill = results[0][verdicts.argmin()] if node.log_prob is None else -np.inf
            results[0][verdicts > 0] = fill
        return [result.reshape(*shape, -1) for result in results]

    def _values(self, node: Node, codes: np.ndarray | None, count: int) -> np.ndarray:
        if node.name not in self.numbers:
            return np.broadcast_to(node.known_value, (count, *node.shape))
        values = self.levels[node.name][np.zeros((count, *node.shape), int) if codes is None else codes]
        return values if node.missing is None else np.where(node.missing, values, node.known_value)

    def _refuse_if_possible(
        self, node: Node, codes: Mapping[str, np.ndarray], points: Mapping[str, Any], bad: np.ndarray
    ) -> None:
        """A fault in a case that the parents can never be in is no fault."""
        parents = [name for name in codes if name != node.name]
        if parents and not node.shape and not any(self.program.nodes[name].shape for name in parents):
            prior = FactorGraph(
                self.sizes, [factor for factor in self.graph.factors if factor.child is not None]
            )
            joint = exact_posterior(prior, {name: self.sites[name] for name in parents}, {})
            columns = joint.outcomes([(name, 0) for name in parents]).columns
            possible = set(zip(*(column.tolist() for column in columns), strict=True))
            cases = zip(*(points[name].tolist() for name in parents), strict=True)
            bad = bad & np.array([case in possible for case in cases])
        if bad.any():
            point = {name: rows[bad.argmax()] for name, rows in points.items()}
            raise first_fault(self.program, [node], point) or not_a_weight(node)

    def _too_large(self, node: Node, names: Sequence[str], entries: int) -> TooLarge:
        need = f"about {in_units(8 * entries)}" if entries < 2**64 else "more than any machine's"
        remedy = (
            "Break the formula into steps with `ppl.deterministic`, so that each reads few discrete values."
        )
        if any(self.program.nodes[name].site.time_shape for name in names):  # naming does not help there
            remedy = (
                "Let each term read few sampled values. A state that a scan computes in its carry reads "
                "every earlier step: sample the state itself, with its transition probabilities, or use "
                "`ppl.SMC()`."
            )
        return TooLarge(
            f"The table of {node.site.place} over {listing(dict.fromkeys(names))} needs {need} of memory. "
            f"{remedy}"
        )


def _finite_loops(program: Program) -> set[str]:
    """The small, finite sites that are read before they are drawn, with their ancestors. They go together."""
    found: set[str] = set()
    for node in program.nodes.values():
        for name in node.lagged - {node.name} - found:
            ancestors = [program.nodes[each] for each in program.ancestors([name])]
            latent = [each for each in ancestors if each.is_latent]
            if all(
                each.is_finite and each.law.fixed and each.value.size <= _MOST_OPTIONAL_ELEMENTS
                for each in latent
            ):
                found.update(each.name for each in ancestors)
    return found


def _merged(scopes: np.ndarray, terms: np.ndarray, children: np.ndarray) -> Batch:
    """Terms that read the same elements make one factor, unless they are conditional distributions."""
    if len(scopes) and (children == NONE).all():
        distinct, groups = distinct_rows(scopes)
        if len(distinct) < len(scopes):
            counts = np.bincount(groups)
            terms = np.add.reduceat(
                terms[..., np.argsort(groups, kind="stable")], counts.cumsum() - counts, -1
            )
            scopes, children = distinct, children[: len(distinct)]
    return Batch(scopes, terms, children, log=True)
