"""Every kind of question on random factor graphs, against the full joint table."""

from itertools import product

import numpy as np
import pytest
from scipy.special import logsumexp

from ppl import ImpossibleEvidence
from ppl.core.contraction import buckets, semirings, terms
from ppl.core.factors import Factor, FactorGraph
from ppl.inference.exact import batches, problems
from ppl.inference.exact.posterior import DiscreteSite, exact_posterior
from ppl.inference.exact.rows import infer_graph_rows
from ppl.results import Variable

KINDS = ["directed", "sparse", "undirected", "extreme"]


@pytest.fixture(params=["merged", "unmerged"], autouse=True)
def tuning(request, monkeypatch):
    """Small graphs take the routes of large ones when every threshold is lowered."""
    if request.param == "unmerged":
        monkeypatch.setattr(buckets, "_MERGED", 4)
        monkeypatch.setattr(buckets, "_MERGED_FOR_ROWS", 1)
        monkeypatch.setattr(terms, "CALL", 1)
        monkeypatch.setattr(semirings, "_FEW", 0)
        monkeypatch.setattr(semirings, "BLOCK", 8)
        monkeypatch.setattr(batches, "_PLANNING", 0)
        monkeypatch.setattr(problems, "_PER_FACTOR", 0)


def random_graph(generator, kind):
    count = generator.integers(1, 9)
    sizes = generator.choice([1, 2, 2, 3, 3, 4], count).tolist()
    factors = []
    for child in range(count):
        parents = generator.permutation(child)[: generator.integers(4)].tolist()
        scope = tuple(generator.permutation([*parents, child]).tolist())
        table = generator.random([sizes[variable] for variable in scope])
        axis = scope.index(child)
        if kind != "directed":
            table *= (generator.random(table.shape) < 0.6) | (table == table.max(axis, keepdims=True))
        if kind == "extreme":
            with np.errstate(divide="ignore"):
                logs = np.log(table) - 2000.0 * generator.integers(3, size=table.shape)
            if generator.random() < 0.5:
                factors.append(Factor(scope, logs - logsumexp(logs, axis, keepdims=True), child, log=True))
            else:
                factors.append(Factor(scope, logs, log=True))
        elif kind != "undirected":
            factors.append(Factor(scope, table / table.sum(axis, keepdims=True), child))
        elif generator.random() < 0.8:
            factors.append(Factor(scope, 10 * table))
    if kind == "undirected":
        factors.append(Factor((), np.array(2.5)))
    sites = {
        f"v{at}": DiscreteSite(Variable(f"v{at}", values=tuple(range(size))), np.array(at))
        for at, size in enumerate(sizes)
    }
    return FactorGraph(sizes, factors), sites


def random_evidence(generator, sizes):
    evidence = {}
    for variable in generator.permutation(len(sizes))[: generator.integers(5)].tolist():
        weights = generator.integers(4, size=sizes[variable]) / 2
        evidence[variable] = weights if generator.random() < 0.3 else generator.integers(sizes[variable])
    return evidence


def log_joint(graph, evidence):
    grid = np.indices(graph.sizes)
    joint = np.zeros(graph.sizes)
    with np.errstate(divide="ignore"):
        for factor in graph.factors:
            joint += (factor.table if factor.log else np.log(factor.table))[*grid[list(factor.scope)]]
        for variable, found in evidence.items():
            joint += np.log(found[grid[variable]] if np.ndim(found) else grid[variable] == found)
    return joint


def summed_to(joint, variables):
    front = np.moveaxis(joint, variables, range(len(variables)))
    return logsumexp(front.reshape(*front.shape[: len(variables)], -1), axis=-1)


@pytest.mark.parametrize("kind", KINDS)
def test_marginals_joints_evidence_and_modes(kind):
    generator = np.random.default_rng(KINDS.index(kind))
    for _ in range(40):
        graph, sites = random_graph(generator, kind)
        evidence = random_evidence(generator, graph.sizes)
        joint = log_joint(graph, evidence)
        if joint.max() == -np.inf:
            with pytest.raises(ImpossibleEvidence):
                exact_posterior(graph, sites, evidence)
            continue
        total, posterior = logsumexp(joint), exact_posterior(graph, sites, evidence)
        assert posterior.log_evidence == pytest.approx(total, abs=1e-9)
        for at, (name, marginal) in enumerate(posterior.marginals(sites).items()):
            expected = np.exp(summed_to(joint, [at]) - total)
            np.testing.assert_allclose(list(marginal.values()), expected, rtol=1e-9)
            np.testing.assert_allclose(list(posterior.marginal(name).values()), expected, rtol=1e-9)

        some = generator.permutation(len(sites))[:3].tolist()
        names, logs = [f"v{at}" for at in some], summed_to(joint, some)
        np.testing.assert_allclose(list(posterior.marginal(*names).values()), np.exp(logs - total).ravel())
        columns, weights, _ = posterior.outcomes([(name, 0) for name in names])
        np.testing.assert_allclose(weights, np.exp(logs - total)[*columns])
        assert weights.sum() == pytest.approx(1)
        for asked, table in (names, logs), (list(sites), joint):
            values, log_prob = posterior.mode(asked)
            assert log_prob == pytest.approx(table.max(), abs=1e-9)
            assert table[*values.values()] == pytest.approx(table.max(), abs=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_draws_follow_the_joint(kind):
    generator = np.random.default_rng(10 + KINDS.index(kind))
    for _ in range(10):
        graph, sites = random_graph(generator, kind)
        evidence = random_evidence(generator, graph.sizes)
        joint = log_joint(graph, evidence)
        if joint.max() > -np.inf:
            posterior = exact_posterior(graph, sites, evidence, seed=1)
            draws = [posterior.draws(name).ravel() for name in sites]
            assert np.isfinite(joint[*draws]).all()
            some = generator.permutation(len(sites))[:2].tolist()
            probs = np.exp(summed_to(joint, some) - logsumexp(joint))
            counts = np.zeros(probs.shape)
            np.add.at(counts, tuple(draws[at] for at in some), 1)
            assert (abs(counts - 4000 * probs) <= 4.5 * np.sqrt(4000 * probs * abs(1 - probs)) + 2).all()


@pytest.mark.parametrize("kind", KINDS)
def test_rows_with_any_empty_cells(kind):
    generator = np.random.default_rng(20 + KINDS.index(kind))
    for _ in range(15):
        graph, sites = random_graph(generator, kind)
        common = dict(list(random_evidence(generator, graph.sizes).items())[: min(1, len(sites) - 1)])
        seen = [at for at in generator.permutation(len(sites)).tolist() if at not in common][:4]
        cells = np.array([generator.integers(graph.sizes[at], size=150) for at in seen], dtype=float)
        cells[generator.random(cells.shape) < generator.choice([0, 0, 0.3, 1], (len(seen), 1))] = np.nan
        targets = generator.permutation(len(sites))[:3].tolist()
        names = [f"v{at}" for at in targets]
        columns = {f"v{at}": column for at, column in zip(seen, cells, strict=True)}
        posterior = infer_graph_rows(graph, sites, common, columns, names)
        marginals, pairs = posterior.marginals(), posterior.marginal(names[0], names[-1])
        for row in generator.integers(150, size=5):
            found = {
                at: int(cell) for at, cell in zip(seen, cells[:, row], strict=True) if not np.isnan(cell)
            }
            joint = log_joint(graph, common | found)
            total = logsumexp(joint)
            assert posterior.log_evidence[row] == pytest.approx(total, abs=1e-9)
            assert (row in posterior.diagnostics.impossible_rows) == (total == -np.inf)
            with np.errstate(invalid="ignore"):
                for at, name in zip(targets, names, strict=True):
                    answer = [probs[row] for probs in marginals[name].values()]
                    np.testing.assert_allclose(answer, np.exp(summed_to(joint, [at]) - total), rtol=1e-9)
            if len(targets) > 1 and total > -np.inf:
                expected = np.exp(summed_to(joint, [targets[0], targets[-1]]) - total)
                for pair in product(*map(range, expected.shape)):
                    assert pairs[pair][row] == pytest.approx(expected[pair])
