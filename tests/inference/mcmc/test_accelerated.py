"""The path that an accelerator takes, run on the CPU."""

import itertools

import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import dist
from ppl.inference.asking import pose
from ppl.inference.mcmc.kernel import Kernel
from ppl.inference.runner import Runner

COUNTS = np.array([3, 0, 5, 2, 4])
DATA = {"counts": COUNTS}


def rate(counts):
    mean = ppl.sample("mean", dist.Gamma(2, 1))
    with ppl.plate("day", len(counts)):
        ppl.observe("counts", dist.Poisson(mean), counts)


@pytest.fixture(scope="module", autouse=True)
def accelerator():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ppl.core.runtime.on_accelerator", lambda: True)
        yield


@pytest.fixture(scope="module")
def fitted(accelerator):
    """A posterior, and how many chains each call of the kernel moved."""
    widths, run = [], Kernel.run

    def noting(kernel, points, *others):
        widths.append(len(points.position))
        return run(kernel, points, *others)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Kernel, "run", noting)
        return ppl.infer(rate, DATA, seed=0), widths


def test_many_chains_move_together_and_match_the_closed_form(fitted):
    posterior, widths = fitted
    exact, draws = stats.gamma(2 + COUNTS.sum(), scale=1 / (1 + len(COUNTS))), posterior.draws("mean")
    assert draws.shape == (128, 500) and posterior.diagnostics.ok
    assert widths[-1] == 128 and len(widths) < 128
    assert len(np.unique(draws[:, -1])) == 128
    assert abs(draws.mean() - exact.mean()) < 4 * draws.mean(1).std() / np.sqrt(128)
    assert abs(draws.var() - exact.var()) < 4 * draws.var(1).std() / np.sqrt(128)


def test_the_default_has_fewer_chains_where_their_draws_are_large():
    programs = (pose(rate, {"counts": np.ones(days, int)}).program for days in (5_000, 50_000))
    chosen = [(engine.chains, engine.draws) for engine in map(ppl.NUTS.suiting, programs)]
    assert chosen == [(16, 500), (4, 1000)]


def test_an_interrupted_run_keeps_its_draws_and_resumes(fitted, tmp_path, monkeypatch):
    whole, path = fitted[0].draws("mean"), tmp_path / "run.ckpt"
    begin, reports = Runner.begin, itertools.count()

    def interrupt(runner, count):
        if next(reports) == 1:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(ppl.Interrupted) as stop:

        def arm(runner, stage, total=None):
            if stage == "sampling":
                patch.setattr(Runner, "advance", interrupt)
            begin(runner, stage, total)

        patch.setattr(Runner, "begin", arm)
        ppl.infer(rate, DATA, seed=0, checkpoint=path)
    part = stop.value.posterior
    assert not part.diagnostics.ok and 0 < part.draws("mean").shape[1] < 500
    assert np.array_equal(ppl.infer(rate, DATA, checkpoint=path).draws("mean"), whole)
