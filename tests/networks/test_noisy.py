import itertools

import numpy as np
import pytest

from ppl import ModelError, TooLarge
from ppl.networks import Network, Table

SWITCH = ("off", "on")


def with_roots(sizes, table):
    roots = {name: Table(range(size), [], np.full(size, 1 / size)) for name, size in sizes.items()}
    return Network({**roots, "effect": table})


@pytest.mark.parametrize("absent", [0, 2])
@pytest.mark.parametrize("sizes", [(), (3,), (2, 3), (2, 3, 2, 4)])
def test_noisy_max_is_the_highest_of_independent_levels(sizes, absent, joint):
    rng = np.random.default_rng(0)
    effects, leak = [rng.dirichlet(np.ones(3), size) for size in sizes], rng.dirichlet(np.ones(3))
    expected = np.zeros((*sizes, 3))
    for given in np.ndindex(sizes):
        rows = [leak, *(effect[state] for effect, state in zip(effects, given, strict=True))]
        for levels in itertools.product(range(3), repeat=len(rows)):
            highest = min(levels) if absent else max(levels)
            expected[(*given, highest)] += np.prod([row[i] for row, i in zip(rows, levels, strict=True)])
    parents = {f"cause{i}": size for i, size in enumerate(sizes)}
    network = with_roots(parents, Table.noisy_max(range(3), parents, effects, leak, absent=absent))
    assert network.table("effect").probs == pytest.approx(expected)
    assert joint(network) * np.prod(sizes) == pytest.approx(expected)
    for factor in network.factor_graph.factors:
        assert factor.table.sum(factor.scope.index(factor.child)) == pytest.approx(1)


def test_noisy_or_takes_numbers_or_named_causes():
    table = Table.noisy_or(["yes", "no"], ["a", "b"], [0.8, {2: 0.5}], leak=0.1, absent="no")
    probs = with_roots({"a": 2, "b": 3}, table).table("effect").probs
    assert probs[..., 1] == pytest.approx(0.9 * np.outer([1, 0.2], [1, 1, 0.5]))


def test_tiny_probabilities_keep_their_digits():
    table = Table.noisy_or(SWITCH, ["a", "b"], [1e-20, 2e-20])
    assert table.probs[1, 1, 1] == pytest.approx(3e-20, rel=1e-14, abs=0)


def test_many_parents_are_a_chain_of_small_factors():
    parents = {f"cause{i}": 2 for i in range(100)}
    network = with_roots(parents, Table.noisy_or(SWITCH, parents, [0.1] * 100))
    assert max(factor.table.size for factor in network.factor_graph.factors) == 8
    with pytest.raises(TooLarge, match=r"2\*\*101 entries"):
        network.table("effect").probs.sum()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Table.noisy_or(SWITCH, ["a"], [0.5, 0.5]), "one entry for each parent"),
        (lambda: Table.noisy_or(SWITCH, ["a"], [{"on": 1.5}]), "'effect' given 'a' = 'on'"),
        (lambda: Table.noisy_or(SWITCH, ["a"], [{"on": 0.5}], leak=-1), "leak of 'effect'"),
        (lambda: Table.noisy_or(SWITCH, ["a"], [0.5]), "states are \\(off, on\\), but 'a' has 'on', 'off'"),
        (lambda: Table.noisy_or(range(3), ["a"], [0.5]), "two states"),
        (lambda: Table.noisy_max(range(3), ["a"], [np.eye(3)]), "needs \\(2, 3\\)"),
        (lambda: Table.noisy_max(range(3), [], [], absent=1), "first or the last"),
    ],
)
def test_a_faulty_noisy_table_is_named(build, message):
    with pytest.raises(ModelError, match=message):
        Network({"a": Table(["on", "off"], [], [0.5, 0.5]), "effect": build()})
