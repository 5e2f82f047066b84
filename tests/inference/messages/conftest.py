from itertools import product

import numpy as np
import pytest

import ppl


def _random_field(seed, count=7, extra=0, zeros=0.0, scale=1.0):
    """A tree of factors over two or three variables, and `extra` more that close loops."""
    generator = np.random.default_rng(seed)
    sizes = generator.integers(2, 4, count)
    scopes, known = [[variable] for variable in range(count)], 1
    while known < count:
        fresh = list(range(known, min(count, known + generator.integers(1, 3))))
        scopes.append(generator.permutation([generator.integers(known), *fresh]))
        known += len(fresh)
    scopes += [generator.choice(count, 2, replace=False) for _ in range(extra)]
    factors = []
    for scope in scopes:
        table = np.exp(scale * generator.normal(size=sizes[scope]))
        table.flat[1:] *= generator.random(table.size - 1) >= zeros * (len(scope) > 1)
        factors.append(([f"x{variable}" for variable in scope], table))
    return ppl.Network.from_factors({f"x{at}": range(size) for at, size in enumerate(sizes)}, factors)


def _joint(network):
    """The unnormalised weight of every assignment, by brute force."""
    names = list(network.variables)
    joint = np.ones([len(network.states(name)) for name in names])
    for codes in product(*map(range, joint.shape)):
        for factor in network.factors:
            joint[codes] *= factor.values[tuple(codes[names.index(name)] for name in factor.scope)]
    return joint


def _worst_error(posterior, exact):
    found, wanted = posterior.marginals(), exact.marginals()
    assert found.keys() == wanted.keys()
    return max(np.abs(found[name][state] - p).max() for name in wanted for state, p in wanted[name].items())


@pytest.fixture
def random_field():
    return _random_field


@pytest.fixture
def joint():
    return _joint


@pytest.fixture
def worst_error():
    return _worst_error
