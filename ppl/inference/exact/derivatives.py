"""How a probability changes with each entry of a network's tables, from the pass down the junction tree."""

import math
from collections.abc import Mapping
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.core.contraction.buckets import Tree
from ppl.core.contraction.layout import Output, make_plan
from ppl.core.errors import ModelError
from ppl.core.names import require_known, state_position
from ppl.inference.exact.evidence import Findings, encode, pattern
from ppl.inference.exact.networks import infer_network, numbered
from ppl.inference.exact.planner import Planner
from ppl.inference.exact.structure import Structure
from ppl.inference.exact.sums import run_in_logs
from ppl.networks import Network, Table

if TYPE_CHECKING:
    import pandas as pd


def log_derivatives(
    structure: Structure, findings: Findings, numbers: list[int], max_bytes: int | None = None
) -> tuple[float, list[np.ndarray]]:
    """The logarithms of the total of some factors under the findings, and of its derivative in each."""
    planner = Planner(structure, *pattern(findings))
    problem = planner.framer.frame(numbers)
    algebra, terms = planner.terms(problem)
    tree = Tree(algebra, terms, problem.elimination.order)
    outputs: list[Output] = [(tree.join_roots(), ())]
    for number, term in zip(numbers, terms, strict=False):
        scope = tuple(variable for variable in structure.factors[number].scope if variable in term.free)
        outputs.append((algebra.contract(algebra.ones(scope), tree.outside(term), term.free), scope))
    evidence, shift = encode(planner, findings)
    total, *slices = run_in_logs(make_plan(algebra, outputs, flat=False), evidence, max_bytes)
    codes = dict(zip(planner.observed, evidence, strict=False))
    derivatives = []
    for number, values in zip(numbers, slices, strict=True):
        factor = structure.factors[number]
        derivatives.append(np.full(factor.table.shape, -np.inf))
        derivatives[-1][tuple(codes.get(variable, slice(None)) for variable in factor.scope)] = values + shift
    return float(total) + shift, derivatives


def sensitivity_frame(
    network: Network, target: Mapping[str, Any], given: Mapping[str, Any], do: Mapping[str, Any]
) -> "pd.DataFrame":
    """The derivative of P(target | given, do) in each table entry, the rest of its row being rescaled.

    A row of the frame gives the `variable`, its `state`, the `parents` as `{name: state}`, the entry's
    `probability` and the `derivative`. The largest in size come first.
    """
    import pandas as pd

    if not network.is_normalised:
        raise ModelError(
            "Sensitivity rescales the rows of conditional tables, and this network's are not such."
        )
    network = network.do(do).condition(given)
    require_known(target, network.variables, "variable")
    infer_network(network)  # raises if the evidence is impossible
    gradients = _gradients(network, target)
    records = []
    for name in network.variables:
        if name not in network.interventions and name not in do:
            table = network.table(name)
            slopes = _along_rows(table.probs, gradients.get(name, np.zeros(table.probs.shape)))
            rows = product(*map(network.states, table.parents))
            labels = product((dict(zip(table.parents, row, strict=True)) for row in rows), table.states)
            entries = zip(labels, table.probs.ravel().tolist(), slopes.ravel().tolist(), strict=True)
            records += [(name, state, parents, prob, slope) for (parents, state), prob, slope in entries]
    frame = pd.DataFrame(records, columns=["variable", "state", "parents", "probability", "derivative"])
    return frame.sort_values("derivative", key=abs, ascending=False, kind="stable", ignore_index=True)


def _gradients(network: Network, target: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The partial derivatives of P(target | evidence) in the tables that it depends on."""
    if len(network.factor_graph.sizes) > len(network.variables):  # a noisy table is held as a chain
        for name in network.variables:
            if type(table := network.table(name)) is not Table:
                network = network.replace(name, Table(table.states, table.parents, table.probs))
    whole = numbered(network)
    structure, findings = whole.structure, whole.findings(network.interventions | network.evidence)
    numbers = structure.needed([*findings, *(whole.numbers[name] for name in target)])
    log_evidence, below = log_derivatives(structure, findings, numbers)
    both = dict(findings)
    for name, state in target.items():
        variable, states = whole.numbers[name], whole.sites[name].states
        chosen, found = np.eye(len(states))[state_position(name, states, state)], findings.get(variable)
        if found is not None and not np.ndim(found):
            if not chosen[found]:
                return {}
        else:
            both[variable] = chosen if found is None else chosen * found
    log_joint, above = log_derivatives(structure, both, numbers)
    answer = math.exp(log_joint - log_evidence)
    return {
        network.variables[child]: np.exp(top - log_evidence) - answer * np.exp(bottom - log_evidence)
        for number, top, bottom in zip(numbers, above, below, strict=True)
        if (child := structure.factors[number].child) is not None
    }


def _along_rows(probs: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    """Each entry's slope when the others of its row give way in proportion, or evenly if they are zero."""
    others = 1 - np.eye(probs.shape[-1])
    rest = probs @ others
    evenly = gradient @ others / (len(others) - 1) if len(others) > 1 else gradient.copy()
    return gradient - np.divide((probs * gradient) @ others, rest, out=evenly, where=rest > 0)
