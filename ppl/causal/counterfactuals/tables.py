"""A finite program as a network, whose counterfactuals can be bounded exactly."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

import numpy as np

from ppl.causal.counterfactuals.programs import TwinProgram, unseen_in
from ppl.causal.counterfactuals.worlds import FACTUAL, World
from ppl.distributions import Delta
from ppl.handlers import Site
from ppl.handlers.named import Reexecution
from ppl.handlers.stack import Forward, isolated
from ppl.handlers.values import finite_range
from ppl.inference.exact.tabulation import Tabulation
from ppl.inference.problem import Problem
from ppl.networks import Network, Table

_MOST_PROBES = 1024


def as_network(twin: TwinProgram, asked: Iterable[str]) -> Network | None:
    """None unless every site that matters is one finite value, and the worlds set sites to such values."""
    seen, worlds = twin.factual, list(twin.branches)
    named = {name for world in worlds for name in world.changes}
    named |= {link.name for world in worlds for link in world.links.values()}
    if not named <= seen.nodes.keys() or not named.isdisjoint(twin.problem.data):
        return None
    needed = seen.ancestors([*asked, *named]) | seen.relevant
    for node in map(seen.nodes.__getitem__, needed):
        if node.shape or node.is_weighted or node.site.kind == "factor" or node.missing is not None:
            return None
        if node.is_latent and not (node.is_finite and node.law.is_proper):
            return None
    tabulation = Tabulation(unseen_in(twin.problem, FACTUAL).program.only(needed))
    sites = tabulation.sites
    if sites.keys() != needed:
        return None
    names = {int(site.ids): name for name, site in sites.items()}
    tables = {}
    for factor in tabulation.graph.factors:
        probs = np.exp(factor.table) if factor.log else factor.table
        if factor.child is None:
            return None
        probs = np.moveaxis(probs, factor.scope.index(factor.child), -1)
        if not np.allclose(probs.sum(-1), 1):  # a row that the factual world never meets may be invalid
            return None
        parents = [names[number] for number in factor.scope if number != factor.child]
        tables[names[factor.child]] = Table(sites[names[factor.child]].states, parents, probs)
    evidence = {
        name: sites[name].variable.named(node.known_value).item()
        for name, node in seen.nodes.items()
        if node.observation is not None and name in needed
    }
    return _conditioned(tables, evidence, worlds)


def probed_network(problem: Problem, worlds: Collection[World]) -> Network | None:
    """The same for a small model that branches in Python, by running it for all the values of its sites."""
    tables: dict[str, Table] = {}
    codes: dict[str, Sequence[Any]] = {}  # the model's own values
    evidence: dict[str, Any] = {}
    while (count := prod(map(len, codes.values()))) <= _MOST_PROBES:
        sites = [
            _next_site(problem, dict(zip(codes, case, strict=True))) for case in product(*codes.values())
        ]
        if not (found := [site for site in sites if site is not None]):
            is_set = {name for world in worlds for name in world.changes}
            return None if is_set & problem.data.keys() else _conditioned(tables, evidence, worlds)
        first, rows = found[0], [_chances(site) for site in found]
        if len(found) < count or first.name in tables or not all(rows):
            return None
        if any((site.name, site.states) != (first.name, first.states) for site in found):
            return None
        levels = range(len(first.states)) if first.states else sorted(set().union(*rows))
        probs = np.reshape(
            [[row.get(level, 0) for level in levels] for row in rows], [*map(len, codes.values()), -1]
        )
        parents = [name for axis, name in enumerate(codes) if np.ptp(probs, axis).any()]
        index = tuple(slice(None) if name in parents else 0 for name in codes)
        tables[first.name], codes[first.name] = Table(first.states or levels, parents, probs[index]), levels
        if first.observed and not np.isnan(seen := first.observation.item()):
            evidence[first.name] = first.states[int(seen)] if first.states else seen
    return None


def _conditioned(
    tables: Mapping[str, Table], evidence: Mapping[str, Any], worlds: Iterable[World]
) -> Network | None:
    pairs = [*evidence.items(), *(pair for world in worlds for pair in world.constants.items())]
    if any(name not in tables or value not in tables[name].states for name, value in pairs):
        return None
    states = {name: table.states for name, table in tables.items()}
    return Network(tables).condition(
        {name: states[name][states[name].index(v)] for name, v in evidence.items()}
    )


class _Reached(Exception):
    pass


class _Probe(Reexecution):
    """Gives sites these values, and stops at the first other one."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values

    def process(self, site: Site, forward: Forward) -> Site:
        if site.kind in ("param", "subsample"):
            return forward(site)
        if site.name not in self.values:
            raise _Reached(site)
        return replace(site, value=np.asarray(self.values.pop(site.name), site.dtype))


def _next_site(problem: Problem, values: dict[str, Any]) -> Site | None:
    try:
        with isolated(), _Probe(values):
            problem.bound()
    except _Reached as reached:
        return reached.args[0]
    return None


def _chances(site: Site) -> dict[Any, float]:
    """The probability of each value. None are listed unless the site is one finite value."""
    if site.shape or site.kind == "factor" or site.scale is not None or site.mask is not None:
        return {}
    point = Delta(site.value) if site.distribution is None else site.family
    if isinstance(point, Delta):
        return {np.asarray(point.v).item() * 1: 1.0}
    span = finite_range(site.law.support) if site.law.is_proper else None
    chances = np.exp(site.law.log_prob(np.array(span))).tolist() if span else []
    return dict(zip(span or (), chances, strict=True)) if np.isclose(sum(chances), 1) else {}
