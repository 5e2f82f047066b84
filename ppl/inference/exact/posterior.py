"""The exact posterior of a discrete network or program. Each answer is computed when it is asked for."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ppl.core.errors import ImpossibleEvidence, ModelError, TooLarge
from ppl.core.factors import FactorGraph
from ppl.core.names import as_names, listing, require_known
from ppl.core.records import Mode
from ppl.inference.exact.evidence import Findings, at_fault, encode, is_possible, pattern
from ppl.inference.exact.limits import require_memory
from ppl.inference.exact.planner import Marginals, Planner, Scope
from ppl.inference.exact.sites import DiscreteSite, TabulatedPosterior, elementwise
from ppl.inference.exact.structure import Structure
from ppl.results.posterior import CHAINS, DRAWS, Element, Marginal, Outcomes

__all__ = ["DiscreteSite", "ExactPosterior", "exact_posterior"]

_ASKED_SINGLY = 8  # after this many separate marginals, all of them may be found in one pass
_BYTES_PER_STATE = 200  # of a key and a float in a dict


class _Reading(NamedTuple):
    """The plan for some sites' marginals, and for each site its states and its place among the sums.

    The place is a slice for an unobserved scalar. For any other site it is an array of starts.
    """

    plan: Marginals | None
    places: list[tuple[str, Sequence[Hashable], Any]]
    nbytes: int


@dataclass(eq=False, repr=False, kw_only=True)
class ExactPosterior(TabulatedPosterior):
    """Make one with `exact_posterior`, which checks that the evidence is possible."""

    sites: Mapping[str, DiscreteSite]
    planner: Planner
    evidence: list[Any]
    shift: float = 0.0
    seed: int | None = None
    max_bytes: int | None = None
    direct: bool = False  # whether to answer small questions without a plan

    plans_each_question = True
    _asked = 0
    _spent = 0
    _known = None  # every marginal, once they have been found together

    def marginal(self, name: str, *others: str) -> Marginal:
        if others:
            return self._joint([name, *others])
        if self._known is not None and name in self._known:
            return self._known[name].copy()
        self._asked += 1
        if self.direct and self._asked < _ASKED_SINGLY and (found := self._directly((name,))):
            return found[name]
        reading = self._reading((name,))
        self._spent += reading.plan.sums.first_cost if reading.plan else 0
        if self._asked >= _ASKED_SINGLY and self._known is None:
            self._consider_all()
        return self._read(reading)[name]

    def marginals(self, names: Iterable[str] | None = None) -> dict[str, Marginal]:
        """`{name: marginal}`, in one pass; by default, of every unobserved site."""
        chosen = None if names is None else tuple(as_names(names))
        return (self.direct and self._directly(chosen)) or self._read(self._reading(chosen))

    def outcomes(self, elements: Sequence[Element]) -> Outcomes:
        sites = [self._site(name) for name, _ in elements]
        ids = [int(site.ids.flat[position]) for site, (_, position) in zip(sites, elements, strict=True)]
        ((codes, weights),) = self._cases([ids], 8 * len(ids) + 24)
        possible = weights > 0
        columns = [site.values(column[possible]) for site, column in zip(sites, codes, strict=True)]
        return Outcomes(columns, weights[possible], exact=True)

    def mode(self, names: Iterable[str] | None = None) -> Mode:
        from ppl.inference.exact.assignments import most_probable

        sites = {
            name: self._site(name) for name in (self._unobserved() if names is None else as_names(names))
        }
        free = self._free(variable for site in sites.values() for variable in site.ids.ravel().tolist())
        codes, log_weight = most_probable(self.planner, free, self.evidence, self.max_bytes)
        values: dict[str, Any] = {}
        for name, site in sites.items():
            if site.ids.ndim:
                best = np.array([codes[variable] for variable in site.ids.ravel().tolist()], dtype=np.intp)
                values[name] = site.variable.named(site.values(best.reshape(site.ids.shape)))
            else:
                values[name] = site.states[codes[int(site.ids)]]
        return Mode(values, log_weight + self.shift + self.planner.structure.shift)

    def values(self, name: str) -> np.ndarray:
        site = self._site(name)
        codes = np.moveaxis(self._draws[site.ids], -1, 0)
        return site.values(codes).reshape(CHAINS, DRAWS, *site.ids.shape)

    def bytes_needed(self, names: Iterable[str] | None = None) -> int:
        """The memory that the plan for `marginals(names)` expects to take."""
        plan = self._reading(None if names is None else tuple(as_names(names))).plan
        return max(self.planner.support().bytes_needed, plan.sums.bytes_needed if plan else 0)

    @property
    def log_evidence(self) -> float:
        return self._log_evidence

    @cached_property
    def _log_evidence(self) -> float:
        log_totals = self.planner.totals().log_totals(self.evidence, self.max_bytes)
        return math.fsum([*log_totals.tolist(), self.shift, self.planner.structure.shift])

    @cached_property
    def _draws(self) -> np.ndarray:
        from ppl.inference.exact.assignments import draw

        return draw(self.planner, self.evidence, CHAINS * DRAWS, self.seed, self.max_bytes)

    def _site(self, name: str) -> DiscreteSite:
        if name not in self.sites:
            require_known([name], self.variables)
            raise ModelError(
                f"{name!r} is not a discrete site of this posterior. Ask about {listing(self.sites)}."
            )
        return self.sites[name]

    def _unobserved(self) -> list[str]:
        return [name for name in self.sites if not self.variables[name].observed]

    def _free(self, ids: Iterable[int]) -> Scope:
        return tuple(variable for variable in dict.fromkeys(ids) if variable not in self.planner.positions)

    def _directly(self, names: Iterable[str] | None) -> dict[str, Marginal] | None:
        """For the sites of a network, which are scalars."""
        sites = {name: self._site(name) for name in (self._unobserved() if names is None else names)}
        targets = tuple([site.ids.item() for site in sites.values()])
        if not (targets and self.planner.framer.observed.isdisjoint(targets)):
            return None
        if not (found := self.planner.directly(targets, self.evidence)):
            return None
        return {
            name: dict(zip(site.states, probs, strict=True))
            for (name, site), probs in zip(sites.items(), found, strict=True)
        }

    def _reading(self, names: tuple[str, ...] | None) -> _Reading:
        return self.planner.structure.cache.get((self.planner, "sites", names), self._plan_reading, names)

    def _plan_reading(self, names: tuple[str, ...] | None) -> _Reading:
        sites = {name: self._site(name) for name in (self._unobserved() if names is None else names)}
        ids = {name: site.ids.ravel().tolist() for name, site in sites.items()}
        free = self._free(variable for variables in ids.values() for variable in variables)
        plan = self.planner.plan_marginals([(variable,) for variable in free]) if free else None
        places = []
        for name, site in sites.items():
            starts = [plan.starts.get((variable,), -1) if plan else -1 for variable in ids[name]]
            plain = not site.ids.ndim and starts[0] >= 0
            place = (
                slice(starts[0], starts[0] + len(site.states)) if plain else np.array(starts, dtype=np.intp)
            )
            places.append((name, site.states, place))
        return _Reading(plan, places, (plan.nbytes if plan else 0) + _BYTES_PER_STATE * (1 + len(places)))

    def _read(self, reading: _Reading) -> dict[str, Marginal]:
        probs = (
            reading.plan.sums.probabilities(self.evidence, self.max_bytes) if reading.plan else np.empty(0)
        )
        floats = probs.tolist()
        return {
            name: dict(
                zip(  # noqa: B905  (the keyword would cost a third of the time)
                    states, floats[place] if type(place) is slice else self._gather(name, place, probs)
                )
            )
            for name, states, place in reading.places
        }

    def _gather(self, name: str, starts: np.ndarray, probs: np.ndarray) -> Iterable[Any]:
        """Each state's probability for a site with a shape, or with observed elements."""
        site = self.sites[name]
        table = np.zeros((len(site.states), starts.size))
        free = starts >= 0
        table[:, free] = probs[starts[free] + np.arange(len(table))[:, None]]
        codes = [self.evidence[self.planner.positions[variable]] for variable in site.ids.ravel()[~free]]
        table[codes, ~free] = 1.0
        return table.reshape(len(table), *site.ids.shape) if site.ids.ndim else table[:, 0].tolist()

    def _consider_all(self) -> None:
        """Someone is asking for the marginals one at a time. Find the rest together, once that pays."""
        try:
            reading = self._reading(None)
            if reading.plan and reading.plan.sums.first_cost <= 8 * self._spent:
                self._known = self._read(reading)
        except TooLarge:
            self._known = {}

    def _joint(self, names: list[str]) -> Marginal:
        sites = [self._site(name) for name in names]
        ids = elementwise(sites)
        counts = [len(site.states) for site in sites]
        shape = ids.shape[:-1]
        require_memory(math.prod(counts) * (_BYTES_PER_STATE + 8 * math.prod(shape)), self.max_bytes)
        table = np.zeros((*counts, math.prod(shape)))
        for element, (codes, weights) in enumerate(self._cases(ids.reshape(-1, len(sites)).tolist(), 8)):
            table[..., element][*codes] = weights
        probs = table.reshape(math.prod(counts), *shape)
        keys = product(*(site.states for site in sites))
        return dict(zip(keys, probs if shape else probs.tolist(), strict=True))

    def _cases(
        self, groups: Sequence[Sequence[int]], bytes_per_case: int
    ) -> Iterable[tuple[list[np.ndarray], np.ndarray]]:
        """For each group of variables, a column of codes for each, and the probability of each row."""
        sizes, positions = self.planner.structure.sizes, self.planner.positions
        scopes = [self._free(group) for group in groups]
        shapes = [[sizes[variable] for variable in scope] for scope in scopes]
        require_memory(bytes_per_case * max(map(math.prod, shapes), default=0), self.max_bytes)
        if any(scopes):
            plan = self.planner.marginals(tuple(filter(None, scopes)))
            probs = plan.sums.probabilities(self.evidence, self.max_bytes)
        for group, scope, shape in zip(groups, scopes, shapes, strict=True):
            count = math.prod(shape)
            free = dict(zip(scope, np.unravel_index(np.arange(count), shape) if scope else (), strict=True))
            codes = [free[v] if v in free else np.full(count, self.evidence[positions[v]]) for v in group]
            yield codes, probs[plan.starts[scope] :][:count] if scope else np.ones(1)

    def require_possible(self, evidence_names: Sequence[str] = ()) -> None:
        """Raise `ImpossibleEvidence`, naming as few sites as can be found, unless the evidence can occur."""
        if is_possible(self.planner, self.evidence, self.max_bytes, self.direct):
            return
        findings = dict(zip(self.planner.observed, self.evidence, strict=False))
        weights = zip(self.planner.weighted, self.evidence[len(findings) :], strict=True)
        findings |= {variable: logs > -np.inf for variable, logs in weights}
        faulty = set(at_fault(self.planner.structure, findings, self.max_bytes))
        found, explicit = [], set()
        for name, site in self.sites.items():
            for element, variable in zip(site.variable.element_names(), site.ids.flat, strict=True):
                if variable in findings:
                    explicit.add(name)
                if variable in faulty:
                    hard = not np.ndim(findings[variable])
                    state = (
                        f"= {listing([site.states[findings[variable]]])}" if hard else "with its likelihood"
                    )
                    found.append(f"{listing([element])} {state}")
        claims = ", ".join(found[:12]) + (f" and {len(found) - 12} more" if len(found) > 12 else "")
        if folded := [name for name in evidence_names if name not in explicit]:
            claims += f"{' together with ' if found else ''}what was seen of {listing(folded)}"
        raise ImpossibleEvidence(
            f"The evidence is impossible: the model gives probability zero to {claims or 'everything'}. "
            "Correct or drop one of these findings, or replace the zeros in the model that rule them out."
        )


def exact_posterior(
    graph: FactorGraph,
    sites: Mapping[str, DiscreteSite],
    evidence: Findings,
    *,
    seed: int | None = None,
    evidence_names: Sequence[str] = (),
    max_bytes: int | None = None,
    **posterior_fields: Any,
) -> ExactPosterior:
    """The posterior of a graph's sites, given a code or likelihood weights for some variables.

    `evidence_names` are the observed sites, for the message if their data, held in factors, is impossible.
    """
    planner = Planner(Structure(graph), *pattern(evidence))
    sites = {name: DiscreteSite(site.variable, np.asarray(site.ids)) for name, site in sites.items()}
    variables = dict(posterior_fields.pop("variables", {}))
    for name, (variable, ids) in sites.items():
        pinned = ids.size and all(element in planner.positions for element in ids.flat)
        variables[name] = replace(variable, observed=True) if pinned else variable
    encoded, shift = encode(planner, evidence)
    posterior = ExactPosterior(
        variables=variables,
        sites=sites,
        planner=planner,
        evidence=encoded,
        shift=shift,
        seed=seed,
        max_bytes=max_bytes,
        **posterior_fields,
    )
    posterior.require_possible(evidence_names)
    return posterior
