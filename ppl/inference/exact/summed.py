"""The exact posterior of a discrete program with long plates or scans, each of which is eliminated whole."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.core.errors import ImpossibleEvidence, ModelError, TooLarge
from ppl.core.grouping import packed
from ppl.core.names import as_names, listing
from ppl.core.records import Mode
from ppl.inference.exact.limits import require_memory
from ppl.inference.exact.sites import DiscreteSite, TabulatedPosterior, elementwise
from ppl.inference.forward import random_keys
from ppl.inference.rewrites.summing.filtering import Filtering
from ppl.inference.rewrites.summing.planning import plan_elimination
from ppl.inference.rewrites.summing.sums import Sum
from ppl.inference.rewrites.summing.tables import Layout, Rows
from ppl.inference.rewrites.summing.variables import MOST_ENTRIES, Cases
from ppl.inference.variables import describe
from ppl.program import Node, Program
from ppl.program.compilation import run_batched, run_once
from ppl.program.elements import NONE
from ppl.program.evaluation import stage
from ppl.results.posterior import CHAINS, DRAWS, Element, Marginal, Outcomes

_BYTES_PER_ENTRY = 32  # of a table, its working copies and its derivative


class Formula(NamedTuple):
    """A batch of tables: each element of an array, in each case of the variables that it reads."""

    scopes: np.ndarray
    table: np.ndarray

    def at(self, codes: np.ndarray) -> np.ndarray:
        """The elements' values, given a code for each variable along a last axis."""
        chosen = self.table[*(codes[..., column] for column in self.scopes.T), np.arange(len(self.scopes))]
        return np.broadcast_to(chosen, (*codes.shape[:-1], len(self.scopes)))


@dataclass(eq=False, repr=False, kw_only=True)
class SummedPosterior(TabulatedPosterior):
    """Make one with `summed_posterior`. The `ids` of its sites are positions among their own elements."""

    total: Sum
    tables: list[np.ndarray]
    formulas: Mapping[str, Formula]
    sites: Mapping[str, DiscreteSite]
    seed: int
    max_bytes: int | None

    def __post_init__(self) -> None:
        self._marginals: dict[tuple[str, ...], np.ndarray] = {}
        self._filtered: dict[str, np.ndarray] = {}

    def marginal(self, name: str, *others: str) -> Marginal:
        names = (name, *others)
        if names not in self._marginals:
            self._marginals[names] = self._joint(names)
        probs = self._marginals[names].copy()
        keys = product(*(self.sites[each].states for each in names)) if others else self.sites[name].states
        return dict(zip(keys, probs if probs.ndim > 1 else probs.tolist(), strict=True))

    def outcomes(self, elements: Sequence[Element]) -> Outcomes:
        probs, columns = self.cases([(self.formulas[name], np.array([at])) for name, at in elements])
        return Outcomes([column[probs > 0] for column in columns], probs[probs > 0], exact=True)

    def values(self, name: str) -> np.ndarray:
        return self.formulas[name].at(self._draws).reshape(CHAINS, DRAWS, *self.sites[name].ids.shape)

    def mode(self, names: Iterable[str] | None = None) -> Mode:
        """The most probable case of all the variables together, of which `names` are reported."""
        plan, tables = self.total.plan, self.tables
        codes, log_prob = computed(lambda: (plan.choose(tables, None), plan.total(tables, maximise=True)))
        values = {}
        for name in self.sites if names is None else as_names(names):
            variable, ids = self.sites[name]
            best = variable.named(self.formulas[name].at(codes).reshape(ids.shape))
            values[name] = np.array(best) if ids.ndim else np.asarray(best).item()
        return Mode(values, float(log_prob))

    @cached_property
    def log_evidence(self) -> float:
        return float(computed(lambda: self.total.plan.total(self.tables)))

    def filtered(self, name: str) -> Marginal:
        return dict(zip(self.sites[name].states, self.filtered_table(name).copy(), strict=True))

    def filtered_table(self, name: str) -> np.ndarray:
        """With a leading axis for the states."""
        if name not in self._filtered:
            formula, (variable, ids) = self.formulas[name], self.sites[name]
            filtering = Filtering(self.total, name)
            probs = computed(lambda: filtering.probabilities(self.tables)).reshape(-1, ids.size)
            probs = probs / probs.sum(0)
            codes = np.searchsorted(np.array(variable.values), formula.table)
            self._filtered[name] = _totals(codes, probs, len(variable.values or ())).reshape(-1, *ids.shape)
        return self._filtered[name]

    def cases(self, wanted: Sequence[tuple[Formula, np.ndarray]]) -> tuple[np.ndarray, list[np.ndarray]]:
        """For rows of elements, one of each formula: the probability of each case and row, and their values.

        The probabilities are the derivatives of the log evidence in one more batch of tables, all zeros.
        """
        variables, count = self.total.variables, len(wanted[0][1]) if wanted else 1
        rows = [Rows(i, at, formula.scopes[at]) for i, (formula, at) in enumerate(wanted)]
        read = np.hstack([np.empty((count, 0), int), *(each.scopes for each in rows)])
        scopes = packed(np.nonzero(read != NONE)[0], read[read != NONE], count, most=read.shape[1])
        assert scopes is not None
        shape = tuple(variables.sizes[scopes].max(0).tolist())
        require_memory(_BYTES_PER_ENTRY * math.prod(shape) * count, self.max_bytes)
        plan = plan_elimination(variables, [*self.total.scopes, scopes])
        layout = Layout(scopes, shape, [(each, np.arange(count)) for each in rows])

        def find() -> tuple[Any, list[Any]]:
            probs = jax.grad(lambda probe: plan.total([*self.tables, probe]))(jnp.zeros((*shape, count)))
            return probs, layout.parts([formula.table for formula, _ in wanted])

        probs, columns = computed(find)
        return probs.reshape(-1, count), [np.broadcast_to(c, probs.shape).reshape(-1, count) for c in columns]

    def _site(self, name: str) -> DiscreteSite:
        return self.sites[name]

    def _joint(self, names: Sequence[str]) -> np.ndarray:
        sites = [self.sites[name] for name in names]
        ids, levels = elementwise(sites), [np.array(site.variable.values) for site in sites]
        count = math.prod(map(len, levels))
        require_memory(8 * count * ids[..., 0].size, self.max_bytes)
        wanted = [(self.formulas[name], ids[..., i].ravel()) for i, name in enumerate(names)]
        probs, columns = self.cases(wanted)
        codes = np.ravel_multi_index(
            list(map(np.searchsorted, levels, columns)), list(map(len, levels)), mode="clip"
        )
        return _totals(codes, probs, count).reshape(count, *ids.shape[:-1])

    @cached_property
    def _draws(self) -> np.ndarray:
        plan, keys = self.total.plan, random_keys(np.random.default_rng(self.seed), CHAINS * DRAWS)
        dtype = np.min_scalar_type(plan.sizes.max())
        draw = stage(
            lambda key: plan.choose(self.tables, jax.random.wrap_key_data(key)).astype(dtype), keys[0]
        )
        return run_batched(draw.block, [keys], len(keys))[0]


def summed_posterior(program: Program, seed: int, max_bytes: int | None) -> SummedPosterior:
    """Of the sites that the evidence bears on, which must be finite, and of others where that is cheap."""
    total = _widest_sum(program)
    require_memory(_BYTES_PER_ENTRY * total.plan.entries, max_bytes)
    variables, derived = total.variables, _derived(total)
    total.audit({}, list(derived.values()))
    tables, values = computed(
        lambda: (total.tables({}), {name: cases.table({}, jnp.asarray) for name, cases in derived.items()})
    )
    for terms, table in zip(total.terms, tables, strict=True):
        if not (table < np.inf).all():
            raise not_a_weight(terms.node)
    formulas = {name: Formula(derived[name].scopes, table + 0) for name, table in values.items()}
    for name, own in variables.numbers.items():
        codes = np.arange(variables.size_of(name)).reshape(-1, *[1] * own.ndim)
        formulas[name] = Formula(own.reshape(-1, 1), variables.values(name, codes).reshape(len(codes), -1))
    sites = {name: site for name in formulas if (site := _listed(program.nodes[name], formulas[name].table))}
    posterior = SummedPosterior(
        variables={name: site.variable for name, site in sites.items()},
        total=total,
        tables=tables,
        formulas=formulas,
        sites=sites,
        seed=seed,
        max_bytes=max_bytes,
    )
    if posterior.log_evidence == -np.inf:
        seen = listing(node.name for node in total.nodes if node.is_evidence)
        raise ImpossibleEvidence(
            f"The evidence is impossible: the model gives probability zero to what was seen of {seen}. "
            "Correct or drop some of it, or replace the zeros in the model that rule it out."
        )
    return posterior


def computed(function: Callable[[], Any]) -> Any:
    """The arrays that `function` gives, by compiled code that other arrays of the same shapes can share."""
    staged = stage(function)
    return staged.layout.unflatten(run_once(staged.block))


def not_a_weight(node: Node) -> ModelError:
    return ModelError(
        f"The site {node.site.place} has a log weight of NaN or infinity. Check how it is computed."
    )


def _widest_sum(program: Program) -> Sum:
    """Over every finite site that has only such ancestors, or failing that, over those that must be."""
    latent = [node for node in program.nodes.values() if node.is_latent]
    barred = program.descendants(node.name for node in latent if not node.is_finite)
    finite = [node for node in latent if node.name not in barred]
    with suppress(TooLarge, ModelError):
        total = Sum(program, program.relevant | program.ancestors(n.name for n in finite), finite, whole=True)
        if {node.name for node in program.unknowns(program.relevant)}.isdisjoint(barred) and total.plan:
            return total
    return Sum(program, program.relevant, program.unknowns(program.relevant), whole=True)


def _derived(total: Sum) -> dict[str, Cases]:
    """The deterministic sites that are functions of a few variables each."""
    program, found = total.program, {}
    for name, node in program.nodes.items():
        if node.site.kind == "deterministic" and node.value.size:
            latent = (each for each in program.inputs_of(node) if program.nodes[each].is_latent)
            if all(each in total.variables.numbers for each in latent):
                with suppress(TooLarge):
                    found[name] = Cases(total.variables, node, [node.value])
    return found


def _listed(node: Node, table: np.ndarray) -> DiscreteSite | None:
    """The site with all its values, unless they are too many to give a probability for each element."""
    variable = describe(node)
    levels = np.array(variable.values) if variable.values else np.unique(table)
    levels = np.arange(2) if node.value.dtype == bool else levels
    if not node.is_random and (len(levels) * node.value.size > MOST_ENTRIES // 16 or np.isnan(levels).any()):
        return None
    ids = np.arange(node.value.size).reshape(node.shape)
    return DiscreteSite(replace(variable, values=tuple(levels.tolist())), ids)


def _totals(codes: np.ndarray, probs: np.ndarray, count: int) -> np.ndarray:
    """From (case, row) to (code, row)."""
    rows = probs.shape[-1]
    return np.bincount((codes * rows + np.arange(rows)).ravel(), probs.ravel(), count * rows).reshape(
        count, rows
    )
