"""Identification against the truncated factorisation, and the criteria against their definitions."""

import random
from collections import Counter
from itertools import chain, combinations, pairwise

import networkx as nx
import numpy as np
import pytest

import ppl
from ppl.causal.identification.evaluation import Evaluator
from ppl.causal.identification.sources import Rows


def random_dag(seed, seen, latent):
    """Hidden nodes may have parents, and two or three children."""
    generator = random.Random(seed)
    names, hidden = list("abcdefgh"[:seen]), list("uvwxyz"[:latent])
    density = generator.uniform(0.25, 0.6)
    edges = [(a, b) for a, b in combinations(names, 2) if generator.random() < density]
    edges += [(a, b) for a, b in pairwise(names) if generator.random() < 0.5]
    for name in hidden:
        children = sorted(generator.sample(names, generator.choice([2, 2, 2, 3])))
        edges += [(name, child) for child in children]
        if children[0] != "a" and generator.random() < 0.2:
            edges.append(("a", name))
    return ppl.Graph(nodes=names + hidden, directed=edges), names, hidden


def random_tables(graph, seed):
    generator = np.random.default_rng(seed)
    return {name: generator.dirichlet([1, 1], [2] * len(graph.parents(name))) for name in graph.nodes}


def truncated(graph, tables, do, keep):
    """The joint of `keep`, with an axis for each intervened node too, by one product of the other tables."""
    inputs = ["".join([*graph.parents(name), name]) for name in graph.nodes if name not in do]
    arrays = [tables[name] for name in graph.nodes if name not in do]
    return np.einsum(f"{','.join([*inputs, *do])}->{''.join(keep)}", *arrays, *[np.ones(2)] * len(do))


def random_question(seed, names):
    generator = random.Random(-seed)
    y = [names[-1], *generator.sample(names[2:-1], generator.random() < 0.2)]
    others = [name for name in names if name not in y]
    generator.shuffle(others)
    x = others[: generator.choice([1, 1, 2])]
    return y, x, others[len(x) :][: generator.choice([0, 0, 1, 2])]


def has_hedge(graph, y, x, given, hidden):
    """By the definition: a district's subset that holds a treatment and is rooted in what still affects y."""
    diagram = graph.causal_diagram().projected(frozenset(hidden))
    x, given = set(x), set(given)
    while movable := [z for z in given if graph.rule_applies(2, y, z, do=x, given=given - {z})]:
        x, given = x | {movable[0]}, given - {movable[0]}
    wanted = diagram.ancestors({*y, *given}, diagram.nodes - x)
    return any(
        outer & x and diagram.district(inner, outer) == outer == diagram.ancestors(inner, outer)
        for inner in diagram.districts(wanted)
        for outer in map(inner.union, subsets(diagram.nodes - inner))
    )


def subsets(nodes):
    nodes = sorted(nodes)
    return map(frozenset, chain.from_iterable(combinations(nodes, size) for size in range(len(nodes) + 1)))


@pytest.mark.parametrize("start", [0, 1000])
def test_formulas_equal_the_truncated_factorisation_and_refusals_have_a_hedge(start):
    strategies = Counter()
    for seed in range(start, start + 1000):
        graph, names, hidden = random_dag(seed, 4 + seed % 4, 2 + seed % 3)
        y, x, given = random_question(seed, names)
        text = f"P({', '.join(y)} | {', '.join([f'do({name})' for name in x] + given)})"
        try:
            estimand = ppl.identify(graph, text, hidden)
        except ppl.NotIdentifiable:
            assert has_hedge(graph, y, x, given, hidden), (graph, text)
            strategies["refused"] += 1
            continue
        strategies[estimand.strategy] += 1
        tables = random_tables(graph, seed)
        truth = truncated(graph, tables, x, x + given + y)
        truth /= truth.sum(axis=tuple(range(-len(y), 0)), keepdims=True)
        codes = dict(zip(names, np.indices([2] * len(names)).reshape(len(names), -1), strict=True))
        rows = Rows(dict.fromkeys(names, (0, 1)), codes, truncated(graph, tables, [], names).ravel())
        ((_, derivation),) = estimand.terms
        found = Evaluator(rows).table(derivation.formula, {}, x + given + y)
        assert np.allclose(found, truth, atol=1e-10), (graph, str(estimand))
        if seed % 25 == 0:
            network = ppl.Network({n: ppl.Table([0, 1], graph.parents(n), tables[n]) for n in graph.nodes})
            ones = dict.fromkeys(x + given + y, 1)
            assert estimand.evaluate(network, ones) == pytest.approx(truth.flat[-1])
    assert min(strategies[kind] for kind in ("back_door", "do_calculus", "refused")) > 50
    assert strategies["front_door"] > 0


def test_adjustment_sets_are_exactly_those_whose_formula_holds():
    for seed in range(150):
        graph, names, hidden = random_dag(seed, 6, seed % 3)
        y, x, _ = random_question(seed, names)
        tables = random_tables(graph, seed)
        truth = truncated(graph, tables, x, x + y)

        def holds(nodes, graph=graph, tables=tables, x=x, y=y, truth=truth):
            joint = truncated(graph, tables, [], [*nodes, *x, *y]).reshape(-1, 2 ** len(x), 2 ** len(y))
            adjusted = joint / joint.sum(2, keepdims=True) * joint.sum((1, 2), keepdims=True)
            return np.allclose(adjusted.sum(0).ravel(), truth.ravel(), atol=1e-12, rtol=0)

        valid = set(filter(holds, subsets(set(names) - {*x, *y})))
        every, minimal, efficient = (
            list(map(frozenset, graph.adjustment_sets(x, y, hidden, kind=kind)))
            for kind in ("all", "minimal", "efficient")
        )
        assert Counter(every) == Counter(valid), (graph, x, y)
        assert Counter(minimal) == Counter(a for a in valid if not any(b < a for b in valid)), (graph, x, y)
        assert len(efficient) == bool(valid)
        assert set(efficient) <= valid


def linear_covariance(graph, seed):
    generator, at = np.random.default_rng(seed), {name: row for row, name in enumerate(graph.nodes)}
    weights = np.zeros((len(at), len(at)))
    for tail, head in graph.directed_edges:
        weights[at[head], at[tail]] = generator.uniform(0.3, 1.2) * generator.choice([-1, 1])
    total = np.linalg.inv(np.eye(len(at)) - weights)

    def partial(a, b, given):
        covariance, z = total @ total.T, [at[name] for name in given]
        explained = covariance[at[a], z] @ np.linalg.solve(covariance[np.ix_(z, z)], covariance[z, at[b]])
        return covariance[at[a], at[b]] - explained

    return partial, lambda x, y: total[at[y], at[x]]


def test_the_efficient_set_has_the_least_variance_in_a_linear_model():
    for seed in range(60):
        graph, _, _ = random_dag(seed, 7, 0)
        if "d" in graph.ancestors("g"):
            partial, _ = linear_covariance(graph, seed)
            variances = {
                frozenset(z): partial("g", "g", [*z, "d"]) / partial("d", "d", z)
                for z in graph.adjustment_sets("d", "g")
            }
            (best,) = graph.adjustment_sets("d", "g", kind="efficient")
            assert variances[frozenset(best)] == pytest.approx(min(variances.values()))


def test_instruments_give_the_total_effect_and_one_is_found_if_any_exists():
    count = 0
    for seed in range(150):
        graph, _names, hidden = random_dag(seed, 6, 2)
        if "e" not in graph.ancestors("f"):
            continue
        partial, total = linear_covariance(graph, seed)

        def works(z, given, partial=partial, total=total):
            strength = partial(z, "e", given)
            return abs(strength) > 1e-9 and abs(partial(z, "f", given) / strength - total("e", "f")) < 1e-7

        found = graph.instruments("e", "f", hidden)
        count += len(found)
        assert all(works(z, given) for z, given in found.items())
        assert bool(found) == any(works(z, given) for z in "abcd" for given in subsets(set("abcd") - {z}))
    assert count > 30


def test_front_door_sets_are_those_that_meet_pearls_three_conditions():
    count = 0
    for seed in range(200):
        graph, _names, hidden = random_dag(seed, 6, 1)
        x, y, whole = "b", "f", graph.to_networkx()

        def meets(nodes, whole=whole, x=x, y=y):
            def cut(tails):
                return nx.restricted_view(whole, [], list(whole.out_edges(tails)))

            return (
                not nx.has_path(nx.restricted_view(whole, nodes, []), x, y)
                and nx.is_d_separator(cut([x]), {x}, nodes, set())
                and nx.is_d_separator(cut(nodes), nodes, {y}, {x})
            )

        expected = list(filter(meets, subsets(set(graph.ancestors(y)) - {x, *hidden})))
        assert Counter(map(frozenset, graph.front_door_sets(x, y, hidden))) == Counter(expected), graph
        count += any(expected)
    assert count > 10


def test_implied_independences_hold_and_cover_every_separable_pair():
    for seed in range(30):
        graph, names, hidden = random_dag(seed, 5, 2)
        partial, _ = linear_covariance(graph, seed)
        implied = graph.implied_independences(hidden)
        assert all(abs(partial(*claim)) < 1e-9 for claim in implied)
        assert {frozenset(claim[:2]) for claim in implied} == {
            frozenset(pair)
            for pair in combinations(names, 2)
            if any(abs(partial(*pair, given)) < 1e-9 for given in subsets(set(names) - set(pair)))
        }
