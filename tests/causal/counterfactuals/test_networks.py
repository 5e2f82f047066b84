import json
from itertools import product

import numpy as np
import pytest

import ppl
from ppl import Bounds, Network, Table
from ppl.causal.counterfactuals import couplings, networks
from ppl.cli import main

BINARY = (0, 1)


def coin(parents, heads):
    return Table(BINARY, parents, np.stack([1 - np.array(heads), heads], -1))


PAIR = Network({"x": coin([], 0.5), "y": coin(["x"], [0.3, 0.6])})


def test_a_table_states_no_mechanism():
    found = ppl.query(PAIR, "P(y[x=1]=1 | x=0, y=0)")
    assert isinstance(found, Bounds) and found == pytest.approx((3 / 7, 6 / 7))
    assert ppl.query(PAIR, "P(y[x=1] | x=0, y=0)")[0] == pytest.approx((1 / 7, 4 / 7))
    assert ppl.query(ppl.infer(PAIR, given={"x": 0}), "E[y[x=1] | y=0]") == pytest.approx(found)
    assert ppl.query(PAIR, "1 - 7 * P(y[x=1]=1 | x=0, y=0)") == pytest.approx((-5, -2))
    assert ppl.query(PAIR, "P(y[x=0]=0 | x=0, y=0)") == pytest.approx((1, 1))
    assert ppl.query(PAIR, "P(x[y=1]=1 | y=0)") == pytest.approx(4 / 11)
    assert float(ppl.query(PAIR, "E[y[x=1] - y[x=0]]")) == pytest.approx(0.3)
    with pytest.raises(ppl.NotIdentifiable):
        float(found)


def test_necessity_and_sufficiency_have_the_bounds_of_tian_and_pearl():
    assert ppl.query(PAIR, "P(y[x=0]=0 | x=1, y=1)") == pytest.approx((0.3 / 0.6, 1))
    assert ppl.query(PAIR, "P(y[x=1]=1, y[x=0]=0)") == pytest.approx((0.3, 0.6))
    assert ppl.query(PAIR, "P(y[x=1]=1 | y[x=0]=0)") == pytest.approx((3 / 7, 6 / 7))


class Structural:
    """Four variables, each a random function of its parents and of a noise of its own."""

    def __init__(self, seed):
        generator = np.random.default_rng(seed)
        self.parents = {
            "z": [],
            "x": ["z"],
            "m": ["z", "x"][seed % 2 :],
            "y": ["m", "x", "z"][: 1 + seed % 3],
        }
        self.sizes = {"z": 2, "x": 2, "m": 2 + (seed % 5 == 0), "y": 2}
        self.noises = {name: generator.dirichlet(np.ones(4)) for name in self.sizes}
        self.functions = {}
        for name, size in self.sizes.items():
            function = generator.integers(size, size=[*map(self.sizes.get, self.parents[name]), 4])
            function[..., :size] = generator.permuted(np.arange(size) + 0 * function[..., :size], axis=-1)
            self.functions[name] = np.eye(size)[function]

    def network(self, with_noise):
        nodes = {}
        for name, function in self.functions.items():
            states, parents, noise = range(self.sizes[name]), self.parents[name], self.noises[name]
            nodes[name] = Table(states, parents, noise @ function)
            if with_noise:
                nodes[f"u{name}"] = Table(range(4), [], noise)
                nodes[name] = Table(states, [*parents, f"u{name}"], function)
        return Network(nodes)

    def mean(self, value, condition):
        total = mass = 0
        for noise in product(range(4), repeat=4):

            def world(noise=noise, **values):
                for (name, function), u in zip(self.functions.items(), noise, strict=True):
                    values.setdefault(name, function[*map(values.get, self.parents[name]), u].argmax())
                return values

            chance = np.prod([each[u] for each, u in zip(self.noises.values(), noise, strict=True)])
            total, mass = total + chance * condition(world) * value(world), mass + chance * condition(world)
        return total / mass


QUESTIONS = {
    "P(y[x=1]=1 | x=0, y=0)": (lambda w: w(x=1)["y"], lambda w: w()["x"] == w()["y"] == 0),
    "E[y[x=1, m=m[x=0]] | y=1]": (lambda w: w(x=1, m=w(x=0)["m"])["y"], lambda w: w()["y"]),
    "E[y[x=1, m=m[x=0]]]": (lambda w: w(x=1, m=w(x=0)["m"])["y"], lambda w: 1),
    "P(y[x=1] > y[x=0] | m[z=1]=0)": (lambda w: w(x=1)["y"] > w(x=0)["y"], lambda w: w(z=1)["m"] == 0),
    "P(y[x=z]=y | m != 1)": (lambda w: w(x=w()["z"])["y"] == w()["y"], lambda w: w()["m"] != 1),
}


@pytest.mark.parametrize("seed", range(6))
def test_mechanisms_give_the_answer_and_tables_bound_it(seed):
    model = Structural(seed)
    for text, (value, condition) in QUESTIONS.items():
        truth, (low, high) = model.mean(value, condition), ppl.query(model.network(False), text)
        assert ppl.query(model.network(True), text) == pytest.approx(truth)
        assert low - 1e-9 <= truth <= high + 1e-9


def test_the_bounds_of_a_chain_are_those_of_its_extreme_mechanisms():
    def joints(p, q):
        return [np.array([[1 - p - q + b, q - b], [p - b, b]]) for b in (max(0, p + q - 1), min(p, q))]

    values = [
        m[0, 1] * y[0, 1] + m[1, 0] * y[1, 0] for m, y in product(joints(0.2, 0.7), joints(0.4, 0.9))
    ] / np.float64(0.8 * 0.6 + 0.2 * 0.1)
    chain = Network({"x": coin([], 0.5), "m": coin(["x"], [0.2, 0.7]), "y": coin(["m"], [0.4, 0.9])})
    assert ppl.query(chain, "P(y[x=1]=1 | x=0, y=0)") == pytest.approx((min(values), max(values)))


def test_a_twin_too_large_for_a_linear_program_is_still_bounded(monkeypatch):
    network, text = Structural(5).network(False), "P(y[x=1]=1 | x=0, y=0, z=1)"
    tight = ppl.query(network, text)
    monkeypatch.setattr(networks, "_MOST_CASES", 2)
    seen, forced = (ppl.query(network, f"P(y=1 | z=1, do(x={x}))") for x in BINARY)
    loose = ppl.query(network, text)
    assert loose == pytest.approx((max(0, forced - seen) / (1 - seen), min(1, forced / (1 - seen))))
    assert loose.low <= tight.low + 1e-9 and tight.high <= loose.high + 1e-9


@pytest.mark.parametrize("seed", [1, 2, 5])
def test_beyond_a_linear_program_unseen_common_causes_narrow_the_bounds(seed, monkeypatch):
    network, text = Structural(seed).network(False), "P(y[m=1]=1 | m=0, y=0)"
    tight = ppl.query(network, text)
    monkeypatch.setattr(couplings, "_MOST_UNKNOWNS", 0)
    assert ppl.query(network, text) == pytest.approx(tight)  # in each stratum, one pair of rows


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("P(y[xx=1]=1)", ppl.ModelError, "Did you mean 'x'"),
        ("P(yy[x=1]=1)", ppl.ModelError, "Did you mean 'y'"),
        ("P(y[x=2]=1)", ppl.DataError, "no state"),
        ("P(y[x=1, x=0]=1)", ppl.ModelError, "twice"),
        ("P(y[x=1-y]=1)", ppl.ModelError, "whole site"),
        ("P(y[x=1]=1 | x=0, y=0, y[x=0]=1)", ppl.ImpossibleEvidence, "impossible"),
        ("P(y[x=1]=1 | y=0) > 0.5", ppl.ModelError, "cannot take bounds"),
    ],
)
def test_slips_are_named(text, error, message):
    with pytest.raises(error, match=message):
        ppl.query(PAIR, text)


def test_the_command_prints_bounds(tmp_path, capsys):
    PAIR.write(path := tmp_path / "pair.bif")
    for options in ([], ["--json"]):
        with pytest.raises(SystemExit, match="0"):
            main(["query", str(path), "P(y[x=1]=1, y[x=0]=0)", *options])
    plain, report = capsys.readouterr().out.splitlines()
    assert plain == "0.3 to 0.6"
    assert json.loads(report)["value"] == pytest.approx({"low": 0.3, "high": 0.6})
