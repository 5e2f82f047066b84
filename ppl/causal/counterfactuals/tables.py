"""A finite program as a network, whose counterfactuals can be bounded exactly."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ppl.causal.counterfactuals.programs import TwinProgram
from ppl.inference.exact.tabulation import Tabulation
from ppl.inference.problem import Problem
from ppl.inference.simulation import without_observations
from ppl.networks import Network, Table


def as_network(twin: TwinProgram, asked: Iterable[str]) -> Network | None:
    """None unless every site that matters is one finite value, and the worlds set sites to such values."""
    seen, worlds = twin.factual, list(twin.branches)
    named = {name for world in worlds for name in (*world.constants, *world.links)}
    named |= {link.name for world in worlds for link in world.links.values()}
    if not named <= seen.nodes.keys() or not named.isdisjoint(twin.problem.data):
        return None
    needed = seen.ancestors([*asked, *named]) | seen.relevant
    for node in map(seen.nodes.__getitem__, needed):
        if node.shape or node.is_weighted or node.site.kind == "factor" or node.missing is not None:
            return None
        if node.is_latent and not (node.is_finite and node.law.is_proper):
            return None
    program = Problem(without_observations(twin.problem.edited), twin.problem.data, {}, {}).program
    tabulation = Tabulation(
        replace(program, nodes={n: node for n, node in program.nodes.items() if n in needed})
    )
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
    constants = [pair for world in worlds for pair in world.constants.items()]
    evidence = [
        (name, sites[name].variable.named(node.known_value).item())
        for name, node in seen.nodes.items()
        if node.observation is not None and name in needed
    ]
    if any(value not in sites[name].states for name, value in (*constants, *evidence)):
        return None
    return Network(tables).condition(
        {name: sites[name].states[sites[name].states.index(v)] for name, v in evidence}
    )
