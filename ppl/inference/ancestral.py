"""Draws from a network, parents first, on NumPy alone. The cost is linear in its size, whatever its width."""

from collections.abc import Callable, Collection, Mapping, Sequence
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


def network_variables(network: Network, observed: Collection[str] = ()) -> Mapping[str, Variable]:
    if "variables" not in network.cache:
        states = {name: network.states(name) for name in network.variables}
        network.cache["variables"] = {
            name: Variable(name, values=tuple(range(len(each))), states=each) for name, each in states.items()
        }
    variables = network.cache["variables"]
    return variables | {name: replace(variables[name], observed=True) for name in observed}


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
            codes[name] = Chooser(table.leak)([], stream.random(layout))
            for step, parent in zip(table.steps, parents, strict=True):
                codes[name] = Chooser(step)([parent, codes[name]], stream.random(layout))
        else:
            codes[name] = Chooser(table.probs)(parents, stream.random(layout))
    return codes


class Chooser:
    """Finds the state in which each uniform level falls, in its parents' row of `probs`, by bisection."""

    def __init__(self, probs: np.ndarray) -> None:
        *self.shape, size = probs.shape
        self.bits = (size - 1).bit_length()
        cumulative = probs.reshape(-1, size).cumsum(axis=1)
        bounds = np.full((len(cumulative), 1 << self.bits), np.inf)
        bounds[:, : size - 1] = cumulative[:, :-1] / cumulative[:, -1:]
        self.bounds = bounds.ravel()

    def __call__(self, parents: Sequence[np.ndarray], levels: np.ndarray) -> np.ndarray:
        places = (row_numbers(parents, self.shape) << self.bits) + np.zeros(levels.shape, np.intp)
        for half in 1 << np.arange(self.bits)[::-1]:
            is_above = self.bounds[half - 1 :].take(places) <= levels
            places += is_above * half if half > 1 else is_above
        return places & (1 << self.bits) - 1


def row_numbers(codes: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """Like `ravel_multi_index`, but several times as fast for trusting its input."""
    rows = codes[0].astype(np.intp) if codes else np.zeros((), np.intp)
    for column, size in zip(codes[1:], shape[1:], strict=True):
        rows *= size
        rows += column
    return rows
