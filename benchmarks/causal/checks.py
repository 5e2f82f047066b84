"""Whether an answer on a graph too large to enumerate is right."""

from functools import cache

import networkx as nx
import numpy as np

from benchmarks.causal.problems import Question
from ppl import Estimand, Graph
from ppl.graphs.identification.formulas import Factor, Formula, Sum


def holds(estimand: Estimand, graph: Graph, question: Question) -> bool:
    """Whether the formula equals the truncated factorisation of a random linear-Gaussian model.

    A density is held as its precision matrix, so a product is a sum, and an integral a Schur complement.
    """
    number = {name: at for at, name in enumerate(graph.nodes)}
    seen, intervened = (_covariance(graph, number, names) for names in ([], question.treatments))

    def joint(covariance: np.ndarray, names: frozenset[str]) -> np.ndarray:
        precision, block = np.zeros_like(covariance), np.ix_(*[[number[name] for name in names]] * 2)
        precision[block] = np.linalg.inv(covariance[block])
        return precision

    @cache
    def value(factor: Factor) -> np.ndarray:
        if not isinstance(factor, Sum):
            return joint(seen, factor.free) - joint(seen, factor.given)
        body, bound = product(factor.body), [number[name] for name in factor.bound]
        return body - body[:, bound] @ np.linalg.solve(body[np.ix_(bound, bound)], body[bound])

    def product(formula: Formula) -> np.ndarray:
        return sum((power * value(factor) for factor, power in formula.items()), np.zeros_like(seen))

    ((_, derivation),) = estimand.terms
    given = frozenset(question.treatments + question.conditions)
    truth = joint(intervened, given | {question.outcome}) - joint(intervened, given)
    return np.allclose(product(derivation.formula), truth, rtol=0, atol=1e-10)


def _covariance(graph: Graph, number: dict[str, int], treatments: list[str]) -> np.ndarray:
    """Each treatment is drawn afresh, without its causes."""
    generator, size = np.random.default_rng(0), len(number)
    slopes, loadings = np.zeros((size, size)), np.zeros((size, len(graph.bidirected_edges)))
    for parent, child in graph.directed_edges:
        slopes[number[child], number[parent]] = generator.uniform(0.8, 1) / len(graph.parents(child))
    for cause, ends in enumerate(graph.bidirected_edges):
        loadings[[number[name] for name in ends], cause] = generator.uniform(0.5, 1, 2)
    cut = [number[name] for name in treatments]
    slopes[cut] = loadings[cut] = 0
    responses = np.linalg.solve(np.eye(size) - slopes, np.hstack([np.eye(size), loadings]))
    return responses @ responses.T


def is_hedge(hedge: Graph, graph: Graph, question: Question) -> bool:
    """Whether its nodes are one district, rooted in a smaller one of what still affects the outcome."""
    y, x, given = question.outcome, set(question.treatments), set(question.conditions)
    while moved := next((z for z in given if graph.rule_applies(2, y, z, do=x, given=given - {z})), None):
        x, given = x | {moved}, given - {moved}
    causes, ties = nx.DiGraph(list(graph.directed_edges)), nx.Graph(list(graph.bidirected_edges))
    ties.add_nodes_from(causes)

    def ancestors(nodes: set[str], within: set[str]) -> set[str]:
        return set().union(*nx.bfs_layers(causes.subgraph(within).reverse(), list(nodes)))

    outer, wanted = set(hedge.nodes), ancestors({y, *given}, set(causes) - x)
    return nx.is_connected(ties.subgraph(outer)) and any(
        inner < outer == ancestors(inner, outer) for inner in nx.connected_components(ties.subgraph(wanted))
    )
