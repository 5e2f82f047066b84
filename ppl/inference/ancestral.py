"""Draws from a network, parents first, on NumPy alone. The cost is linear in its size, whatever its width."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.inference.exact.limits import require_memory
from ppl.inference.problem import Problem
from ppl.networks import Network
from ppl.networks.noisy import NoisyMax
from ppl.networks.table import Weights
from ppl.results import Variable
from ppl.results.cases import SampledPosterior


def network_variables(network: Network) -> Mapping[str, Variable]:
    if "variables" not in network.cache:
        states = {name: network.states(name) for name in network.variables}
        network.cache["variables"] = {
            name: Variable(name, values=tuple(range(len(each))), states=each) for name, each in states.items()
        }
    return network.cache["variables"]


def is_generative(network: Network) -> bool:
    """Whether each variable has a distribution given its parents."""
    weights = [node for node in network.nodes.values() if isinstance(node, Weights)]
    return not network.is_markov and all(node.is_rounded for node in weights)


def simulate_network(problem: Problem, draws: int) -> SampledPosterior:
    if not is_generative(problem.model):
        raise ModelError(
            "This network's tables are not conditional distributions, so it cannot be drawn parents first. "
            "Use `ppl.infer`, which weighs them, and its `draws`."
        )
    if problem.model.evidence:
        problem = replace(problem, model=Network(problem.model.nodes).do(problem.model.interventions))
    network = problem.edited
    _ = network.factor_graph  # refuses decisions that are still open
    explanation = [f"{draws} independent draws from the prior, with nothing observed."]
    if problem.do:
        explanation.append(f"Set by do: {listing(problem.do)}.")
    return SampledPosterior(
        variables=network_variables(network),
        arrays=complete(network, {}, (1, draws), lambda name: problem.generator(f"forward {name}")),
        explanation=tuple(explanation),
        origin=problem,
    )


def complete(
    network: Network,
    known: Mapping[str, np.ndarray],
    layout: tuple[int, ...],
    generator: Callable[[str], np.random.Generator],
) -> dict[str, np.ndarray]:
    """Draw the variables that are not `known`. Each has its own stream, which pairs interventions."""
    require_memory(8 * len(network.variables) * np.prod(layout, dtype=float), None)
    codes = dict(known)
    for name in network.order:
        if name in codes:
            continue
        table, stream = network.table(name), generator(name)
        parents = [codes[parent] for parent in table.parents]
        if isinstance(table, NoisyMax):
            codes[name] = _choose(table.leak, [], stream.random(layout))
            for step, parent in zip(table.steps, parents, strict=True):
                codes[name] = _choose(step, [parent, codes[name]], stream.random(layout))
        else:
            codes[name] = _choose(table.probs, parents, stream.random(layout))
    return codes


def _choose(probs: np.ndarray, parents: list[np.ndarray], levels: np.ndarray) -> np.ndarray:
    """The state in which each level falls, in its parents' row."""
    rows = np.ravel_multi_index(parents, probs.shape[:-1]) if parents else 0
    cumulative = probs.reshape(-1, probs.shape[-1]).cumsum(axis=1)
    codes = np.zeros(levels.shape, int)
    for bounds in (cumulative[:, :-1] / cumulative[:, -1:]).T:
        codes += bounds[rows] <= levels
    return codes
