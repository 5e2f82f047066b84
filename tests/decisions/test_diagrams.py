import json
import subprocess
import sys
from itertools import product

import numpy as np
import pytest

import ppl
from ppl import Decision, Network, Table, Utility
from ppl.cli import main


def venture(cost=5, knows=("test", "result"), test_knows=(), **more):
    results = [[[0, 0.9, 0.1], [0, 0.2, 0.8]], [[1, 0, 0], [1, 0, 0]]]
    return Network(
        {
            "quality": Table(["good", "bad"], [], [0.4, 0.6]),
            "test": Decision(["yes", "no"], test_knows),
            "result": Table(["none", "pos", "neg"], ["test", "quality"], results),
            "act": Decision(["invest", "pass"], knows),
            "cost": Utility(["test"], [-cost, 0]),
            "gain": Utility(["act", "quality"], [[100, -50], [0, 0]]),
            **more,
        }
    )


def test_impossible_states_of_knowledge_do_no_harm():
    solution = ppl.solve(venture())
    act = solution.policy["act"]
    assert solution.expected_utility == pytest.approx(25)
    assert solution.alternatives == pytest.approx({"yes": 25, "no": 10})
    assert solution.policy["test"] == "yes" == solution.policy["test"][()]
    assert act == {("yes", "pos"): "invest", ("yes", "neg"): "pass", ("no", "none"): "invest"}
    assert act["yes", "neg"] == act({"result": "neg", "test": "yes"}) == act(test="yes", result="neg")
    assert ("no", "pos") not in act and act["no", "pos"] in act.options
    assert "pass if test=yes, result=neg" in str(solution)
    dear = ppl.solve(venture(cost=25))
    assert (dear.expected_utility, dear.policy["test"]) == (pytest.approx(10), "no")
    poor = ppl.solve(venture(debt=Utility([], -200)))
    assert (poor.expected_utility, poor.policy) == (pytest.approx(-175), solution.policy)


def test_a_policy_with_one_option_stands_for_it():
    network = Network({"go": Decision([False, True], []), "gain": Utility(["go"], [0, -1])})
    policy = ppl.solve(network).policy["go"]
    assert not policy and policy in {False}
    assert policy.get(()) is False and policy.get("other") is None


def test_a_decision_sees_what_its_arcs_show():
    network = venture()
    assert ppl.query(network, "P(quality=good)") == pytest.approx(0.4)
    assert [ppl.solve(network).expected_utility for _ in range(2)] == pytest.approx([25, 25])
    assert ppl.solve(venture(knows=["test"])).expected_utility == pytest.approx(10)
    assert ppl.solve(venture(knows=["test", "result", "quality"])).expected_utility == pytest.approx(40)
    with pytest.raises(ppl.ModelError, match=r"'test' -> 'result'.*cycle"):
        venture(test_knows=["result"])


def test_what_follows_an_open_decision_has_no_probability():
    network = venture()
    assert ppl.query(network, "P(quality=good | do(test=yes), result=pos)") == pytest.approx(0.75)
    assert ppl.query(network, "P(result=pos | test=yes)") == pytest.approx(0.48)
    assert ppl.solve(network, given={"test": "yes", "result": "neg"}).expected_utility == pytest.approx(-5)
    with pytest.raises(ppl.ModelError, match=r"'result' depends on the decisions 'test'"):
        ppl.query(network, "P(result=pos)")
    with pytest.raises(ppl.ModelError, match=r"'result' depends on the decisions 'test'"):
        ppl.solve(network, given={"result": "pos"})
    with pytest.raises(ppl.ImpossibleEvidence):
        ppl.solve(network, given={"test": "no", "result": "pos"})


def test_information_is_worth_what_it_changes():
    network = venture().do({"test": "no"})
    assert ppl.value_of_information(network, "quality", before="act") == pytest.approx(30)
    assert ppl.value_of_information(network, "quality", accuracy=[[0.9, 0.1], [0.2, 0.8]]) == pytest.approx(
        20
    )
    assert ppl.value_of_information(network, "quality", accuracy=0.5) == pytest.approx(0)
    joint = np.array([[0.36, 0.04], [0.12, 0.48]])
    nats = (joint * np.log(joint / np.outer(joint.sum(1), joint.sum(0)))).sum()
    found = ppl.value_of_information(venture(), "result", target="quality", given={"test": "yes"})
    assert found == pytest.approx(nats)
    with pytest.raises(ppl.ModelError, match="'result' cannot be seen before 'test'"):
        ppl.value_of_information(venture(), "result", before="test")
    with pytest.raises(ppl.DataError, match="accuracy"):
        ppl.value_of_information(network, "quality", accuracy=1.5)


def random_diagram(generator):
    nodes, sizes = {}, {}
    for name in [*generator.permutation(["a", "b", "c", "d", "D", "E", "F"]).tolist(), "u", "v"]:
        parents = [each for each in sizes if generator.random() < 0.4]
        shape, size = [sizes[each] for each in parents], int(generator.integers(2, 4))
        if name in "uv":
            nodes[name] = Utility(parents, generator.normal(size=shape))
            continue
        probs = (
            generator.random([*shape, size]) * (generator.random([*shape, size]) < 0.7) + np.eye(size)[0] / 9
        )
        table = Table(range(size), parents, probs / probs.sum(-1, keepdims=True))
        nodes[name], sizes[name] = Decision(range(size), parents) if name.isupper() else table, size
    return Network(nodes)


@pytest.mark.parametrize("seed", range(40))
def test_random_diagrams_agree_with_their_decision_trees(seed):
    network = random_diagram(np.random.default_rng(seed))
    solution = ppl.solve(network)
    names = [*(name for each in solution.policy for name in (*network.nodes[each].parents, each))]
    names = list(dict.fromkeys([*names, *network.variables]))
    tree, followed = np.zeros([len(network.states(name)) for name in names]), 0.0
    for case in product(*map(range, tree.shape)):
        at = dict(zip(names, case, strict=True))
        tables = {name: node for name, node in network.nodes.items() if isinstance(node, Table)}
        chance = np.prod([node.probs[*map(at.get, node.parents), at[name]] for name, node in tables.items()])
        tree[case] = chance * sum(u.values[tuple(map(at.get, u.parents))] for u in network.utilities.values())
        if chance and all(policy[at] == at[name] for name, policy in solution.policy.items()):
            followed += tree[case]
    for name in reversed(names):
        tree = tree.max(-1) if name in network.decisions else tree.sum(-1)
    assert solution.expected_utility == pytest.approx(tree) == followed


def test_a_long_sequence_of_decisions_is_dynamic_programming():
    generator = np.random.default_rng(0)
    moves, rewards = generator.dirichlet(np.ones(3), (3, 2)), generator.normal(size=(3, 2))
    nodes, value = {"s0": Table(range(3), [], [1, 0, 0])}, np.zeros(3)
    for t in range(100):
        nodes[f"a{t}"] = Decision(range(2), [f"s{t}"])
        nodes[f"r{t}"] = Utility([f"s{t}", f"a{t}"], rewards)
        nodes[f"s{t + 1}"] = Table(range(3), [f"s{t}", f"a{t}"], moves)
        value = (rewards + moves @ value).max(1)
    solution = ppl.solve(Network(nodes))
    assert solution.expected_utility == pytest.approx(value[0])
    assert solution.policy["a50"].knows == ("s50",)


@pytest.mark.parametrize("file", ["asia_decision.xmlbif", "oil_wildcatter.xmlbif", "pinball.xdsl"])
def test_files_give_their_expected_utility(shared_data, file):
    path = shared_data / "formats" / file
    reference, solution = json.loads(path.with_suffix(".ref.json").read_text()), ppl.solve(ppl.read(path))
    assert solution.expected_utility == pytest.approx(reference["meu"], abs=1e-9)
    assert list(solution.policy) == reference["decision_order"]
    assert solution.alternatives == pytest.approx(reference["first_decision_expected_utility"], abs=1e-9)


def test_the_command_prints_policies(tmp_path, capsys):
    venture().write(path := tmp_path / "venture.xmlbif")
    with pytest.raises(SystemExit, match="0"):
        main(["solve", str(path), "--value-of", "quality", "--json"])
    report = json.loads(capsys.readouterr().out)
    assert report["expected_utility"] == pytest.approx(25)
    assert report["value_of_information"] == pytest.approx({"quality": 15})
    assert {"knows": {"test": "yes", "result": "neg"}, "choice": "pass"} in report["policy"]["act"]


def test_questions_on_files_import_no_jax(tmp_path):
    venture().write(path := tmp_path / "venture.xmlbif")
    code = f"""import sys, ppl
network = ppl.read({str(path)!r})
ppl.value_of_information(network, "quality")
assert ppl.query(network, "P(result[quality=good]=pos | test=yes, quality=bad, result=neg)").high > 0.99
assert "jax" not in sys.modules"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
