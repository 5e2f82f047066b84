from itertools import permutations

import numpy as np
import pytest
from scipy import special, stats

import ppl
from ppl.core.counting import Sample, distinct_rows
from ppl.core.independence import chi_square_tail, contingency_tests, independence_test

SIZES = [2, 3, 1, 4, 17, 2, 3]


def draw(rows, weighted, sizes=SIZES):
    rng = np.random.default_rng(rows)
    codes = rng.integers(0, np.array(sizes)[:, None], (len(sizes), rows)).astype(np.uint16)
    return Sample(codes, sizes, rng.random(rows) if weighted else None)


def brute(sample, scope):
    table = np.zeros([sample.sizes[v] for v in scope])
    np.add.at(table, tuple(sample.codes[list(scope)]), 1 if sample.weights is None else sample.weights)
    return table


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("rows", [1, 65, 3000, 140_000])
def test_every_way_of_counting_agrees_with_brute_force(rows, weighted):
    sample = draw(rows, weighted)
    for scope in (3,), (1, 0), (4, 3, 1, 6):
        np.testing.assert_allclose(sample.table(scope), brute(sample, scope))
        np.testing.assert_allclose(sample.merged.table(scope), brute(sample, scope))
        beside = np.concatenate([brute(sample, (v, *scope)) for v in range(len(SIZES))])
        np.testing.assert_allclose(sample.against(scope), beside)
        np.testing.assert_allclose(sample.times_log(beside), special.xlogy(beside, beside), atol=1e-12)
    mixed = [(3,), (4, 3, 1, 6), (1, 0), (0,)]
    np.testing.assert_allclose(
        sample.joined_tables(mixed), np.concatenate([brute(sample, scope) for scope in mixed], axis=None)
    )
    for scopes in [(0, 1, 3), (5, 6, 3)], [(4, 3, 1), (4, 3, 6)]:
        np.testing.assert_allclose(
            sample.tables(np.array(scopes), brute(sample, scopes[0]).shape),
            np.ravel([brute(sample, s) for s in scopes]),
        )


def test_rows_too_wide_for_one_integer_are_told_apart():
    codes = np.zeros((200, 4), np.uint8)
    codes[0, 1] = codes[-1, 3] = 1
    examples, kinds = distinct_rows(codes, [2] * 200)
    assert examples[kinds].tolist() == [0, 1, 0, 3]


@pytest.mark.parametrize(("test", "power"), [("g2", 0), ("chi_square", 1)])
@pytest.mark.parametrize("sizes", [[2, 3], [3, 2, 4, 2], [2, 2, 300, 5]])
def test_contingency_tests_add_up_scipys_over_the_strata(test, power, sizes):
    sample = draw(200, False, sizes)
    statistic = dof = 0
    for table in np.moveaxis(brute(sample, range(len(sizes))).reshape(*sizes[:2], -1), 2, 0):
        if table.any():
            result = stats.chi2_contingency(table[table.any(1)][:, table.any(0)], False, power)
            statistic, dof = statistic + result.statistic, dof + result.dof
    x, y, *given = sample.codes.astype(str)
    assert independence_test(x, y, given, test) == pytest.approx(
        (statistic, dof, stats.chi2.sf(statistic, dof))
    )


@pytest.mark.parametrize(("length", "effort"), [(2, 100), (3, 1000), (3, 1)])
def test_tests_in_a_batch_equal_tests_made_singly(length, effort, monkeypatch):
    monkeypatch.setattr("ppl.core.independence._WORTH_COVERS", effort)
    monkeypatch.setattr("ppl.core.counting._COVER_BITS", 7)
    sample = draw(100, False, [2, 3, 4, 2, 20])
    questions = np.array(list(permutations(range(5), length)))
    singly = [independence_test(x, y, given) for x, y, *given in sample.codes[questions]]
    np.testing.assert_allclose(np.transpose(contingency_tests(sample, questions)), singly)


def test_the_chi_square_tail_is_scipys_far_into_both_ends():
    dof = np.array([1, 2, 3, 8, 51, 1000, 20_001]).repeat(7)
    statistic = stats.chi2.isf(np.tile([1, 1 - 1e-9, 0.9, 0.5, 0.05, 1e-20, 1e-250], 7), dof)
    np.testing.assert_allclose(chi_square_tail(statistic, dof), stats.chi2.sf(statistic, dof), rtol=1e-9)
    assert chi_square_tail(np.array([0, 1e9]), np.array([0, 4])).tolist() == [1, 0]


def test_fishers_z_has_its_closed_form():
    white = np.linalg.qr(np.c_[np.ones(50), np.random.default_rng(0).normal(size=(50, 3))])[0][:, 1:]
    a, b, c = np.linalg.cholesky(0.3 + 0.7 * np.eye(3)) @ white.T
    assert independence_test(a, b, test="fisher_z").p_value == pytest.approx(0.03384, abs=5e-6)
    assert independence_test(a, b, [c], "fisher_z").p_value == pytest.approx(0.11097, abs=5e-6)
    assert independence_test(a, b, [2 * a], "fisher_z").p_value == 1


def test_empty_cells_are_refused():
    with pytest.raises(ppl.DataError, match="complete rows"):
        independence_test([1.0, np.nan], [1, 2])
