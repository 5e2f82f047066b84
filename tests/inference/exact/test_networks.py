"""Exact questions on small networks with known answers, and on networks of awkward size."""

import math
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations

import numpy as np
import pytest
from pytest import approx

import ppl
from ppl import Network, Table
from ppl.inference.exact import networks, structure
from ppl.inference.exact.networks import plan_cache


def bit(ones, *parents):
    ones = np.array(ones, dtype=float)
    return Table((0, 1), parents, np.stack([1 - ones, ones], axis=-1))


@pytest.fixture
def confounded():
    return Network(
        {
            "Z": bit(0.3),
            "X": bit([0.2, 0.9], "Z"),
            "Y": bit([[0.1, 0.5], [0.4, 0.8]], "X", "Z"),
            "D": bit([0.25, 0.75], "Y"),
        }
    )


def clique(count):
    names = [f"x{at}" for at in range(count)]
    pairs = [(pair, [[2, 1], [1, 2]]) for pair in combinations(names, 2)]
    return Network.from_factors(dict.fromkeys(names, (0, 1)), pairs)


def test_an_intervention_truncates_the_factorisation(confounded):
    for state, expected in (1, 0.52), (0, 0.22):
        posterior = ppl.infer(confounded, do={"X": state})
        assert posterior.marginal("Y")[1] == approx(expected)
        assert posterior.marginal("Z")[1] == approx(0.3)
        assert posterior.marginal("X") == {state: 1, 1 - state: 0}
        assert list(posterior.marginals()) == list(posterior.mode().values) == ["Z", "Y", "D"]
        assert (posterior.draws("X") == state).all()
        assert "'X'" in posterior.explain()
    assert ppl.infer(confounded, given={"X": 1}).marginal("Y")[1] == approx(136 / 205)
    assert ppl.infer(confounded).marginal("Y")[1] == approx(0.343)


def test_evidence_is_seen_after_the_intervention(confounded):
    assert ppl.infer(confounded, do={"X": 1}, given={"D": 1}).marginal("Y")[1] == approx(13 / 17)
    assert ppl.infer(confounded.do({"X": 1}).condition({"Y": 1})).marginal("Z")[1] == approx(6 / 13)
    assert ppl.infer(confounded, do={"X": {0: 0.25, 1: 0.75}}).marginal("Y")[1] == approx(0.445)


def test_bad_names_and_states_are_errors_even_once_the_plan_is_kept(confounded):
    posterior = ppl.infer(confounded, given={"Y": 1}, do={"X": 1})
    with pytest.raises(ppl.DataError, match="'Y' has no state 2"):
        ppl.infer(confounded, given={"Y": 2}, do={"X": 1})
    with pytest.raises(ppl.DataError, match="'X' has no state 'on'"):
        ppl.infer(confounded, given={"Y": 1}, do={"X": "on"})
    with pytest.raises(ppl.ModelError, match="Yy"):
        ppl.infer(confounded, given={"Yy": 1})
    with pytest.raises(ppl.ModelError, match="fixed by do"):
        ppl.infer(confounded, given={"X": 1}, do={"X": 1})
    with pytest.raises(ppl.ModelError, match=r"'W'.*'Z'"):
        posterior.marginal("W")


def test_impossible_evidence_names_only_the_findings_at_fault():
    network = Network({"A": bit(0.5), "B": bit(0.5), "W": bit(0.5), "C": bit([[0, 0], [0, 1]], "A", "B")})
    with pytest.raises(ppl.ImpossibleEvidence, match=r"impossible.*zero to 'A' = 0, 'C' = 1\."):
        ppl.infer(network, given={"W": 1, "A": 0, "B": 1, "C": 1})
    with pytest.raises(ppl.ImpossibleEvidence, match="'A' with its likelihood, 'C' = 1"):
        ppl.infer(network, given={"A": ppl.Likelihood([3, 0]), "C": 1})
    with pytest.raises(ppl.ImpossibleEvidence, match="'A' = 0, 'C' = 1"):
        ppl.infer(network, do={"A": 0}, given={"C": 1})


def test_the_joint_mode_is_not_the_marginal_modes():
    posterior = ppl.infer(Network({"A": bit(0.6), "B": bit([0.125, 0.5], "A")}))
    assert posterior.mode() == ({"A": 0, "B": 0}, approx(math.log(0.35)))
    assert posterior.mode(["A"]) == ({"A": 1}, approx(math.log(0.6)))


def test_soft_evidence_is_a_likelihood_and_leaves_no_trace(confounded):
    for weights in (0.2, 0.8), (1, 4), {1: 4e-300, 0: 1e-300}, (0.2, 0.8):
        posterior = ppl.infer(confounded, given={"X": ppl.Likelihood(weights)})
        assert posterior.marginal("X")[1] == approx(164 / 223)
        assert posterior.marginal("Z")[1] == approx(111 / 223)
    assert posterior.log_evidence == approx(math.log(0.446))
    assert ppl.infer(confounded).marginal("X")[1] == approx(0.41)
    for weights in (0, 0), (-1, 2), (1, 2, 3):
        with pytest.raises(ppl.DataError, match="'X'"):
            ppl.infer(confounded, given={"X": ppl.Likelihood(weights)})


def test_disconnected_parts_are_independent():
    network = Network({"A": bit(0.2), "B": bit([0.1, 0.7], "A"), "C": bit(0.4)})
    both = ppl.infer(network, given={"B": 1, "C": 1})
    assert both.marginal("A")[1] == approx(7 / 11)
    assert both.log_evidence == approx(math.log(0.088))
    assert ppl.infer(network, given={"B": 1}).marginal("C")[1] == approx(0.4)
    assert ppl.infer(network).marginal("A", "C")[1, 1] == approx(0.08)
    assert both.marginal("A", "B", "A")[1, 1, 1] == approx(7 / 11)


def test_moments_need_numeric_states():
    posterior = ppl.infer(
        Network({"n": Table(["10", "2", "5"], [], [0.5, 0.5, 0]), "s": Table(["a"], [], [1])})
    )
    assert (posterior.mean("n"), posterior.sd("n")) == (6, 4)
    assert posterior.quantile("n", [0, 0.5, 0.51, 1]).tolist() == [2, 2, 10, 10]
    with pytest.raises(ppl.ModelError, match="not numbers"):
        posterior.mean("s")


def test_draws_follow_the_seed(confounded):
    first, again, other = (ppl.infer(confounded, given={"D": 1}, seed=seed).draws("Y") for seed in (7, 7, 8))
    assert first.shape == (4, 1000)
    assert (first == again).all()
    assert (first != other).any()


def test_thousands_of_findings_that_cancel_do_not_underflow():
    network = Network({"cause": bit(0.3)} | {f"y{at}": bit([0.1, 0.9], "cause") for at in range(2001)})
    posterior = ppl.infer(network, given={f"y{at}": int(at <= 1000) for at in range(2001)})
    assert posterior.marginal("cause")[1] == approx(0.27 / 0.34, rel=1e-10)
    assert posterior.log_evidence == approx(1000 * math.log(0.09) + math.log(0.34), rel=1e-12)
    assert posterior.mode().values == {"cause": 1}


def test_tiny_entries_keep_their_digits():
    tables = {"A": bit(1e-200), "B": bit([0, 1e-200], "A"), "C": bit([1e-120, 1e-150], "A")}
    network = Network(tables | {"D": bit([0, 1e-200], "B")})
    certain = ppl.infer(network, given={"D": 1})
    assert certain.marginal("A") == {0: 0, 1: 1}
    assert certain.log_evidence == approx(-600 * math.log(10))
    assert ppl.infer(network, given={"C": 1}).marginal("A")[1] == approx(1e-230, rel=1e-9, abs=0)


def test_marginals_asked_one_at_a_time_follow_a_long_chain():
    links = {f"x{at}": bit([0.01, 0.99], f"x{at - 1}") for at in range(1, 1500)}
    network = Network({"x0": bit(0.5)} | links)
    posterior = ppl.infer(network, given={"x1499": 1})
    answers = [posterior.marginal(f"x{at}")[1] for at in range(1500)]
    assert answers == approx(0.5 + 0.5 * 0.98 ** np.arange(1499, -1, -1))
    assert len(plan_cache(network)) < 20


def test_a_noisy_or_of_forty_causes_is_cheap():
    causes = {f"c{at}": bit(0.1) for at in range(40)}
    network = Network(causes | {"effect": Table.noisy_or((0, 1), causes, [0.5] * 40)})
    posterior = ppl.infer(network, given={"effect": 1}, engine=ppl.Exact(max_bytes=10**7))
    expected = 0.1 * (1 - 0.5 * 0.95**39) / (1 - 0.95**40)
    assert posterior.marginals() == {name: approx({0: 1 - expected, 1: expected}) for name in causes}
    assert posterior.mode(["c0"]).values == {"c0": 0}


@pytest.mark.parametrize(("count", "need"), [(50, r"about [\d.]+ PB"), (80, "more than")])
def test_too_large_comes_before_any_allocation(count, need):
    posterior = ppl.infer(clique(count), engine=ppl.Exact())
    tracemalloc.start()
    for ask in (
        posterior.marginals,
        posterior.mode,
        lambda: posterior.log_evidence,
        lambda: posterior.draws("x0"),
    ):
        with pytest.raises(ppl.TooLarge, match=f"needs {need}.*max_bytes"):
            ask()
    assert tracemalloc.get_traced_memory()[1] < 5 * 10**7
    tracemalloc.stop()


def test_peak_memory_is_within_twice_the_estimate():
    posterior = ppl.infer(clique(21), given={"x0": 1})
    tracemalloc.start()
    posterior.marginals()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert posterior.bytes_needed() / 4 < peak < 2 * posterior.bytes_needed()


def test_plans_are_reused_for_new_values_and_bounded(confounded, monkeypatch):
    monkeypatch.setattr(networks, "_UNPLANNED_USES", 0)
    ppl.infer(confounded, given={"D": 0}, do={"X": 0}).marginals()
    kept = len(plan_cache(confounded))
    ppl.infer(confounded, given={"D": 1}, do={"X": 1}).marginals()
    assert len(plan_cache(confounded)) == kept
    monkeypatch.setattr(structure, "_CACHE_BYTES", 0)
    for pair in combinations("ZXYD", 2):
        ppl.infer(confounded, given=dict.fromkeys(pair, 1)).marginals()
    assert len(plan_cache(confounded)) == len(plan_cache(confounded, "patterns")) == 4


@pytest.mark.parametrize("seed", range(8))
def test_first_answers_need_no_plan_and_agree_with_the_planned_ones(seed):
    generator, tables = np.random.default_rng(seed), {}
    sizes = generator.integers(2, 4, 4 + 2 * seed)
    for at, size in enumerate(sizes):
        parents = generator.permutation(at)[:2]
        probs = generator.dirichlet(np.ones(size), tuple(sizes[parents]))
        probs[..., 1:] *= generator.random(probs[..., 1:].shape) > 0.2
        tables[f"x{at}"] = Table(
            range(size), [f"x{p}" for p in parents], probs / probs.sum(-1, keepdims=True)
        )
    network, (*_, soft, hard) = Network(tables), tables
    question = {"given": {hard: 0, soft: ppl.Likelihood(generator.random(sizes[-2]))}, "do": {"x1": 0}}

    def ask():
        marginals = ppl.infer(network, **question).marginals(["x0", soft])
        return [p for marginal in marginals.values() for p in marginal.values()]

    first = ask()
    assert ask() == first
    assert not len(plan_cache(network))
    assert ask() == approx(first, rel=1e-12, abs=0)
    assert len(plan_cache(network))


def test_a_first_answer_keeps_a_probability_whose_product_underflows():
    network = Network({"a": bit(1e-200), "b": bit([1e-100, 1e-200], "a")})
    assert ppl.infer(network, given={"b": 1}).marginal("a")[1] == approx(1e-300, rel=1e-9, abs=0)


def test_threads_and_copies_give_the_same_answers(confounded):
    with ThreadPoolExecutor(4) as pool:
        posteriors = list(pool.map(lambda at: ppl.infer(confounded, given={"X": at % 2}), range(40)))
        answers = list(pool.map(lambda posterior: posterior.marginal("Z")[1], posteriors))
    assert answers == approx([3 / 59, 27 / 41] * 20)
    assert pickle.loads(pickle.dumps(posteriors[0])).marginal("Z")[1] == answers[0]


def test_a_network_is_answered_without_jax():
    script = """
import sys, ppl
network = ppl.Network({"a": ppl.Table(["x", "y"], [], [0.5, 0.5])})
posterior = ppl.infer(network)
posterior.marginals(), posterior.mode(), posterior.draws("a"), ppl.infer_rows(network, {"a": ["x"]}, "a")
print(sorted({"jax", "pandas", "scipy", "networkx"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
