import numpy as np
import pytest

import ppl
from ppl import Network, Table
from ppl.inference.exact.derivatives import sensitivity_frame

XY = ("x", "y")
NETWORK = Network(
    {
        "a": Table([*XY, "z"], [], [0.2, 0.8, 0]),
        "b": Table(XY, ["a"], [[0.5, 0.5], [1, 0], [0.3, 0.7]]),
        "c": Table(XY, ["a", "b"], [[[1, 0], [0.4, 0.6]], [[0.1, 0.9], [0, 1]], [[0.5, 0.5], [0.2, 0.8]]]),
        "d": Table(XY, ["c"], [[0.9, 0.1], [0.25, 0.75]]),
        "apart": Table(XY, [], [0.6, 0.4]),
    }
)


def nudged(network, entry, step):
    table = network.table(entry.variable)
    probs = table.probs.copy()
    row = probs[tuple(network.states(name).index(state) for name, state in entry.parents.items())]
    chosen = np.eye(len(row))[table.states.index(entry.state)]
    rest = row * (1 - chosen) if entry.probability < 1 else 1 - chosen
    row += step * (chosen - rest / rest.sum())
    return network.replace(entry.variable, Table(table.states, table.parents, probs))


def check(network, target, given, do, most=None):
    def answer(model):
        marginal = ppl.infer(model, given=given, do=do).marginal(*target)
        states = tuple(target.values())
        return marginal[states if len(states) > 1 else states[0]]

    frame = sensitivity_frame(network, target, given, do)
    assert frame.derivative.abs().is_monotonic_decreasing
    assert set(frame.variable) == set(network.variables) - set(do)
    for entry in frame[:most].itertuples():
        step = 1e-7 if entry.probability < 0.5 else -1e-7
        slope = (answer(nudged(network, entry, step)) - answer(network)) / step
        assert entry.derivative == pytest.approx(slope, abs=1e-5), entry


@pytest.mark.parametrize(
    ("target", "given", "do"),
    [
        ({"b": "y"}, {"d": "y"}, {}),
        ({"a": "z"}, {"c": "x", "apart": "x"}, {}),
        ({"a": "x", "apart": "y"}, {"a": ppl.Likelihood([2, 1, 5])}, {}),
        ({"a": "y"}, {"d": "x"}, {"b": "x"}),
        ({"d": "x"}, {"d": "x"}, {}),
        ({"d": "y"}, {"d": "x"}, {}),
    ],
)
def test_derivatives_match_differences_even_at_zeros(target, given, do):
    check(NETWORK, target, given, do)


def test_a_noisy_table_is_differentiated_in_its_full_entries():
    causes = {f"c{at}": Table(XY, [], [0.7, 0.3]) for at in range(7)}
    network = Network(causes | {"effect": Table.noisy_or(XY, causes, [0.4] * 7)})
    check(network, {"c0": "y"}, {"effect": "y"}, {}, most=20)
