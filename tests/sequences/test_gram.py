import jax
import numpy as np
import pytest

from ppl.sequences import gram, kalman
from ppl.sequences.kalman_forward import StateSpace
from ppl.sequences.loops import Schedule

pytestmark = pytest.mark.usefixtures("quick_compiles")

STEPS, STATES, OUTPUTS = 40, 3, 2


@pytest.fixture(scope="module", params=[0, STATES + 1], ids=["bounded", "estimated"])
def filters(request):
    """By rotations alone, by whichever way each step allows, and in haste."""

    def compiled(capacity, hasty):
        def run(model, y):
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(gram, "_FEWEST_VARIABLES", 0)
                patch.setattr(gram, "_FEWEST_BOUNDED", request.param)
                mean, covs, total = kalman.filter_runs(model, y, Schedule(STEPS, None, capacity, hasty))
            return mean, covs.expand(), total

        return jax.jit(run)

    return compiled(None, False), compiled(STEPS, False), compiled(STEPS, True)


def problem(seed, start=1.0, moves=1.0, noise=1.0):
    rng = np.random.default_rng(seed)
    units = 10 ** rng.uniform(-4, 4, STATES)
    model = StateSpace(
        np.zeros(STATES),
        start * np.diag(units**2),
        0.9 * np.linalg.qr(rng.normal(size=(STATES, STATES)))[0] * units[:, None] / units,
        np.diag(moves * units**2),
        units,
        rng.normal(size=(OUTPUTS, STATES)) / units,
        noise * np.array([[1, 0.5], [0.5, 1]]),
        np.ones(OUTPUTS),
    )
    y = rng.normal(size=(STEPS, OUTPUTS))
    y[2] = y[4:10:2, 0] = np.nan
    return model, y


def assert_same_in_every_direction(found, expected):
    whiten = np.linalg.inv(np.linalg.cholesky(expected[1]))
    assert np.abs(whiten @ (found[0] - expected[0])[..., None]).max() < 1e-6
    assert np.abs(whiten @ (found[1] - expected[1]) @ whiten.mT).max() < 1e-6
    np.testing.assert_allclose(found[2], expected[2], rtol=1e-10)


@pytest.mark.parametrize("seed", range(3))
def test_a_well_conditioned_filter_needs_no_rotations_whatever_its_units(filters, seed):
    rotated, *others = (run(*problem(seed)) for run in filters)
    for found in others:
        assert_same_in_every_direction(found, rotated)


@pytest.mark.parametrize("scales", [{"start": 1e8}, {"noise": 1e-8}, {"moves": [1, 0, 0], "noise": 1e-7}])
def test_an_ill_conditioned_step_is_rotated_or_in_haste_refused(filters, scales):
    rotated, mixed, hasty = (run(*problem(0, **scales)) for run in filters)
    assert_same_in_every_direction(mixed, rotated)
    assert np.isnan(hasty[2])


@pytest.mark.parametrize("moves", [[1, 1, 0], [1, 1, 1e-9]])
def test_a_state_without_noise_of_its_own_needs_no_rotations(filters, moves):
    rotated, *others = (run(*problem(0, moves=moves)) for run in filters)
    for found in others:
        assert_same_in_every_direction(found, rotated)


def test_the_condition_is_large_where_no_pivot_is_small():
    root = np.eye(36) + 1.3 * np.eye(36, k=-1)
    update = jax.jit(gram.plan_update)
    for cov, is_ill in (root @ root.T, True), (np.eye(36) + 1, False):
        gain, after, condition = update(cov, np.ones((1, 36)), np.eye(1), np.zeros(1, bool))
        np.testing.assert_allclose([gain.root @ gain.root.T, after], [cov, cov], atol=1e-12)
        assert (condition > 1e6) if is_ill else (condition < 10)
