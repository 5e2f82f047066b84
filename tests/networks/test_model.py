import numpy as np
import pytest

from ppl import ModelError, dist, handlers
from ppl.networks import Network, Table

ANSWER = ("no", "yes")
FEVER = Network(
    {
        "fever": Table.noisy_or(ANSWER, ["flu", "cold"], [0.8, 0.4], leak=0.1),
        "flu": Table(ANSWER, [], [0.9, 0.1]),
        "cold": Table(ANSWER, ["flu"], [[0.7, 0.3], [0.6, 0.4]]),
    }
)
PAIR = Network.from_factors({"a": ANSWER, "b": [0, 1, 2]}, [(["b", "a"], [[1, 2], [0, 4], [5, 6]])])


@pytest.mark.parametrize("network", [FEVER, PAIR])
def test_running_a_network_gives_the_density_of_its_tables(network, joint):
    for codes, expected in np.ndenumerate(joint(network)):
        given = {name: network.states(name)[i] for name, i in zip(network.variables, codes, strict=True)}
        with handlers.trace() as sites:
            values = network.condition(given)()
        assert tuple(values[name] for name in network.variables) == codes
        assert np.exp(sum(site.log_prob() for site in sites.values())) == pytest.approx(expected)


def test_do_takes_a_finite_distribution_by_the_names_of_its_values():
    named = dist.Categorical(np.array([0.75, 0.25]), states=["yes", "no"])
    assert FEVER.do({"cold": named}).table("cold").probs == pytest.approx([0.25, 0.75])
    bit = Network({"x": Table(["1", "0"], [], [0.5, 0.5])})
    assert bit.do({"x": dist.Bernoulli(0.75)}).table("x").probs == pytest.approx([0.75, 0.25])
    for network, name, unfit in [
        (FEVER, "cold", dist.Bernoulli(0.75)),
        (bit, "x", dist.Categorical(np.full(3, 1 / 3))),
        (bit, "x", dist.Flat()),
    ]:
        with pytest.raises(ModelError, match="not one distribution over its states"):
            network.do({name: unfit})
