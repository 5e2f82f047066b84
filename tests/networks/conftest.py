import numpy as np
import pytest


@pytest.fixture
def joint():
    """The product of a network's factors, with any auxiliary variables summed out."""

    def product(network):
        graph = network.factor_graph
        operands = [part for i, size in enumerate(graph.sizes) for part in (np.ones(size), [i])]
        operands += [part for factor in graph.factors for part in (factor.table, list(factor.scope))]
        return np.einsum(*operands, list(range(len(network.variables))), optimize="greedy")

    return product
