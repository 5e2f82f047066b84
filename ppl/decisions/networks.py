"""Influence diagrams given by their tables."""

from collections.abc import Iterable

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.factors import Factor
from ppl.core.records import Likelihood
from ppl.decisions.diagrams import Diagram
from ppl.decisions.policy import Solution
from ppl.decisions.schedule import Parents, Tip, require_settled, schedule
from ppl.inference.exact.networks import numbered
from ppl.networks import Network, Table


def solve_network(network: Network, tip: Tip) -> Solution:
    if not network.utilities:
        raise ModelError("The network has no utility, so there is nothing to maximise. Add a `ppl.Utility`.")
    knows = {name: node.parents for name, node in network.decisions.items()}
    undecided = open_decisions(network)
    stages = schedule(causes(network), knows, undecided, tip)
    require_settled(causes(network), network.evidence, undecided, "The evidence on")
    random = at_random(network)
    numbers, graph = numbered(random), random.factor_graph
    utilities = [
        Factor(tuple(numbers.numbers[name] for name in node.parents), node.values)
        for node in network.utilities.values()
    ]
    evidence = numbers.findings(network.evidence)
    return Diagram(list(graph.sizes), list(graph.factors), utilities, numbers.sites, evidence).solve(
        stages, tip
    )


def open_decisions(network: Network) -> list[str]:
    """Evidence on a decision says that it has been made."""
    evidence = network.evidence
    return [name for name in network.decisions if name not in evidence or type(evidence[name]) is Likelihood]


def causes(network: Network) -> Parents:
    """What a decision knows does not cause it."""
    decisions = network.decisions
    return {name: () if name in decisions else network.nodes[name].parents for name in network.variables}


def at_random(network: Network) -> Network:
    """The network in which every option of a decision is as likely as the others."""
    nodes = dict(network.nodes)
    for name, node in network.decisions.items():
        nodes[name] = Table(node.states, (), np.full(len(node.states), 1 / len(node.states)))
    return Network(nodes).do(network.interventions).condition(network.evidence)


def settled_part(network: Network, names: Iterable[str]) -> Network:
    """A network that answers for `names`, unless they depend on decisions that have not been made."""
    if not network.decisions:
        return network
    require_settled(causes(network), [*names, *network.evidence], open_decisions(network), "The site")
    return at_random(network)
