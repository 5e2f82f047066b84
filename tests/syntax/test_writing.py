import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppl import DataError, ModelError, TooLarge
from ppl.networks import Decision, Network, NoisyMax, Table, Utility, read

NAMED = ["bif", "net", "xmlbif", "xdsl"]
AWKWARD = st.sampled_from([*"\"'\\,;|(){}[]<>&%#=/* \t\r\n_1aé名", "//", "/*", "table", "]]>", "\u2028"])
NAMES = st.lists(AWKWARD, max_size=4).map("".join)


def round_trip(network, path):
    network.write(path)
    return read(path)


def assert_same(first, second):
    assert first.nodes.keys() == second.nodes.keys()
    for name, node in first.nodes.items():
        for field in ("states", "parents", "probs", "values"):
            assert np.array_equal(getattr(node, field, None), getattr(second.nodes[name], field, None))


@st.composite
def networks(draw):
    rng, tables = np.random.default_rng(draw(st.integers(0, 99))), {}
    for name in draw(st.lists(NAMES, min_size=1, max_size=4, unique=True)):
        states = draw(st.lists(NAMES, min_size=1, max_size=3, unique=True))
        parents = [parent for parent in reversed(tables) if rng.random() < 0.7]
        shape = tuple(len(tables[parent].states) for parent in parents)
        tables[name] = Table(states, parents, rng.dirichlet(np.full(len(states), 0.05), shape))
    return Network(dict(reversed(tables.items())))


@pytest.mark.parametrize("suffix", NAMED)
@settings(max_examples=60)
@given(networks())
def test_names_and_every_bit_survive_a_round_trip(tmp_path_factory, suffix, network):
    copy = round_trip(network, tmp_path_factory.getbasetemp() / f"copy.{suffix}")
    assert_same(network, copy)
    assert all(copy.states(name) == network.states(name) for name in network.variables)


@pytest.mark.parametrize("suffix", [*NAMED, "uai", "BIFXML", "xml.gz", "Net.GZ"])
def test_a_file_converts_to_every_format(samples, read_text, tmp_path, suffix):
    network = read_text("uai", samples["uai"])
    assert_same(network, round_trip(network, tmp_path / f"copy.{suffix}"))


@pytest.mark.parametrize("suffix", NAMED[1:])
def test_decisions_and_utilities_are_kept(tmp_path, suffix):
    diagram = Network(
        {
            "net gain": Utility(["drill", "oil"], [[0, 0], [-30, 100]]),
            "fee": Utility([], -5),
            "drill": Decision(["no", "yes"], ["oil"]),
            "oil": Table(["dry", "wet"], [], [0.7, 0.3]),
        }
    )
    assert_same(diagram, round_trip(diagram, tmp_path / f"oil.{suffix}"))
    with pytest.raises(ModelError, match="cannot hold the decisions and utilities 'drill'"):
        diagram.write(tmp_path / "oil.bif")


def test_xdsl_keeps_noisy_nodes_and_the_order_of_their_states(tmp_path):
    levels, causes = ["none", "mild", "severe"], [f"c{i}" for i in range(40)]
    network = Network(
        {
            **{cause: Table(["off", "on"], [], [0.9, 0.1]) for cause in causes},
            "a": Table.noisy_max(levels, causes[:2], [{"on": [0.2, 0.3, 0.5]}, {"off": [0.5, 0.5, 0]}]),
            "b": Table.noisy_or(["no", "yes"], ["a"], [{"mild": 0.25, "severe": 0.75}], leak=0.125),
            "c": Table.noisy_or(["yes", "no"], ["b"], [0.5], absent="no"),
            "d": Table(["no", "yes"], ["c0", "b"], [[[1, 0], [0.5, 0.5]], [[0.25, 0.75], [0, 1]]]),
        }
    )
    assert_same(network, round_trip(network, tmp_path / "noisy.xdsl"))
    assert_same(network, round_trip(network, tmp_path / "noisy.bif"))
    wide = network.replace("b", Table.noisy_or(["no", "yes"], causes, [0.25] * 40))
    copy = round_trip(wide, tmp_path / "wide.xdsl").table("b")
    assert isinstance(copy, NoisyMax)
    assert np.array_equal(copy.effects, wide.table("b").effects)
    assert "<parameters>0.25 0.75 0.0 1.0 0.25" in (tmp_path / "wide.xdsl").read_text()
    with pytest.raises(TooLarge, match="full table of 'b'"):
        wide.write(tmp_path / "wide.bif")


def test_only_uai_holds_a_markov_network(tmp_path):
    network = Network.from_factors({"a": ["only"], "b": range(2)}, [(["b", "a"], [[1e-300], [3]]), ([], 2)])
    copy = round_trip(network, tmp_path / "field.uai")
    assert [(f.scope, f.values.tolist()) for f in copy.factors] == [(("1", "0"), [[1e-300], [3]]), ((), 2)]
    with pytest.raises(ModelError, match="Only UAI"):
        network.write(tmp_path / "field.net")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    network, path = Network({"a": Table(["\x07"], [], [1])}), tmp_path / "old.xmlbif"
    path.write_text("old")
    with pytest.raises(ModelError, match=r"control characters in '\\x07'"):
        network.write(path)
    with pytest.raises(ModelError, match="cannot hold the evidence on 'a'"):
        network.condition({"a": "\x07"}).write(path)
    with pytest.raises(DataError, match="Cannot write"):
        network.write(tmp_path / "absent" / "new.bif")
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_overwriting_keeps_the_permissions(tmp_path):
    path = tmp_path / "private.bif"
    path.touch(0o600)
    Network({"a": Table(["x"], [], [1])}).write(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_real_files_survive_every_format_that_can_hold_them(shared_data, tmp_path):
    paths = [path for suffix in NAMED for path in (shared_data / "formats").glob(f"*.{suffix}")]
    assert paths
    for path in paths:
        network = read(path)
        for suffix in NAMED[bool(network.decisions) :]:
            assert_same(network, round_trip(network, tmp_path / f"copy.{suffix}"))
