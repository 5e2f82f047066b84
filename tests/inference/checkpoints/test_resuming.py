import inspect
import itertools
import os
import shutil
import signal
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import optax
import pytest

import ppl
from ppl import dist
from ppl.cli import main
from ppl.inference.checkpoints import store
from ppl.inference.mcmc.kernel import Kernel
from ppl.inference.runner import Runner

pytestmark = pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")

DATA = {"y": np.array([0.3, 1.4, 0.9, 2.6, 1.1, -0.4])}
NUTS = ppl.NUTS(draws=600)


def location(y):
    mu = ppl.sample("mu", dist.Normal(0, 3).expand((2,)))
    with ppl.plate("row", len(y)):
        ppl.observe("y", dist.Cauchy(mu.sum(), 1), y)


def guide(y):
    ppl.sample("mu", dist.Normal(ppl.param("centre", np.zeros(2)), 0.5))


def walk(y):
    def step(x, y):
        x = ppl.sample("mu", dist.Normal(x, 1))
        ppl.observe("y", dist.Cauchy(x, 1), y)
        return x, None

    ppl.scan("time", step, 0.0, y)


PAIR = ppl.Network.from_factors(dict.fromkeys(["mu", "nu"], ("a", "b")), [(("mu", "nu"), [[3, 1], [1, 2]])])


def stop_at(monkeypatch, last):
    """Raise in place of the `last` report of progress. Gives the count of the reports."""
    reports, advance = itertools.count(1), Runner.advance

    def counted(runner, count):
        if next(reports) == last:
            raise KeyboardInterrupt
        advance(runner, count)

    monkeypatch.setattr(Runner, "advance", counted)
    return reports


def same(one, other):
    return np.array_equal(one.values("mu"), other.values("mu")) and one.explanation == other.explanation


@pytest.fixture(scope="module", autouse=True)
def short_chunks():
    """Chunks of 128 draws, in which chains share a call only early in the warm-up."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ppl.inference.mcmc.kernel._ROWS", (128, 128))
        patch.setattr("ppl.inference.mcmc.chains._CALL_SECONDS", 1e-4)
        yield


@pytest.fixture
def one_thread(monkeypatch):
    """So that it is certain how far each chain has come when the run stops."""
    monkeypatch.setattr("ppl.inference.runner.available_cores", lambda: 1)


@pytest.fixture(scope="module")
def unbroken():
    with warnings.catch_warnings(action="ignore"):
        return ppl.infer(location, DATA, engine=NUTS, seed=1)


@pytest.mark.parametrize(
    ("model", "data", "engine"),
    [
        (location, DATA, ppl.NUTS(draws=600, repair=True)),
        (location, DATA, ppl.SVI()),
        (location, DATA, ppl.SVI(guide, optax.adam(0.01), steps=6000)),
        (location, DATA, ppl.SMC(200, replicates=2)),
        (walk, {"y": np.tile(DATA["y"], 6)}, ppl.SMC(replicates=2)),
        (PAIR, None, ppl.Gibbs(blocks=False)),
    ],
    ids=["nuts", "newton", "adam", "tempering", "filter", "gibbs"],
)
def test_a_run_that_breaks_anywhere_resumes_to_the_same_draws(model, data, engine, tmp_path, monkeypatch):
    def run(last=None, **options):
        with monkeypatch.context() as patch:
            reports = stop_at(patch, last)
            return ppl.infer(model, data, engine=engine, **options), next(reports) - 1

    whole, length = run(seed=1)
    for share in 0.3, 0.85:
        path = tmp_path / str(share)
        with pytest.raises(KeyboardInterrupt):
            run(max(int(share * length), 1), seed=1, checkpoint=path)
        assert same(run(seed=1, checkpoint=path)[0], whole)

    def refuse(*_):
        raise AssertionError("A finished run had something to add.")

    monkeypatch.setattr(store.Store, "put", refuse)
    assert same(run(checkpoint=path)[0], whole)


def test_a_killed_process_loses_only_its_last_chunks(unbroken, tmp_path, monkeypatch):
    path, calls, run = tmp_path / "run.ckpt", [], Kernel.run
    script = f"""
import itertools, os, numpy as np, ppl
from ppl import dist
from ppl.inference.checkpoints import store
from ppl.inference.mcmc import chains, kernel
from ppl.inference.runner import Runner
kernel._ROWS, chains._CALL_SECONDS = (128, 128), 1e-4
store.LEAST_SECONDS, store.MOST_SHARE = 0, 1e9
full = itertools.count()  # the first four chunks of that length are of the warm-up
Runner.advance = lambda _, count: count == 128 and next(full) == 8 and os.kill(os.getpid(), 9)
{inspect.getsource(location)}
data = {{"y": np.array({DATA["y"].tolist()})}}
ppl.infer(location, data, engine=ppl.NUTS(draws=600), seed=1, checkpoint={str(path)!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    monkeypatch.setattr(
        Kernel, "run", lambda *arguments: calls.append(arguments[3].target) or run(*arguments)
    )
    assert same(ppl.infer(location, DATA, engine=NUTS, checkpoint=path), unbroken)
    assert calls and not any(calls)  # none tuned a step


def test_ctrl_c_waits_for_no_chunk_and_keeps_the_draws_so_far(unbroken, one_thread, monkeypatch):
    run, full, release = Kernel.run, itertools.count(1), threading.Event()

    def stuck(kernel, point, metric, averaging, count, *others):
        if count == 128 and not averaging.target and (turn := next(full)) > 8:
            if turn == 9:
                os.kill(os.getpid(), signal.SIGINT)
            assert release.wait(60)
        return run(kernel, point, metric, averaging, count, *others)

    monkeypatch.setattr(Kernel, "run", stuck)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(ppl.Interrupted) as stop:
        ppl.infer(location, DATA, engine=NUTS, seed=1)
    signal.signal(signal.SIGINT, previous)
    release.set()
    posterior = stop.value.posterior
    assert np.array_equal(posterior.values("mu"), unbroken.values("mu")[:, :256])
    assert not posterior.diagnostics.ok and "after 256 of 600" in posterior.diagnostics.problems[0]


def test_a_run_that_is_interrupted_while_it_lengthens_keeps_its_thinned_draws(one_thread, monkeypatch):
    monkeypatch.setattr("ppl.inference.mcmc.run.Run._cheap_lengthening", lambda run: 3)
    engine = ppl.NUTS(draws=600, repair=True)
    with monkeypatch.context() as patch:
        reports = stop_at(patch, None)
        whole = ppl.infer(location, DATA, engine=engine, seed=1)
    stop_at(monkeypatch, next(reports) - 20)
    with pytest.raises(ppl.Interrupted) as stop:
        ppl.infer(location, DATA, engine=engine, seed=1)
    draws = stop.value.posterior.values("mu")
    assert 200 <= draws.shape[1] < 600 and np.array_equal(draws, whole.values("mu")[:, : draws.shape[1]])


def test_the_command_writes_the_draws_so_far_and_then_resumes(one_thread, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ppl.cli.commands.load_model", lambda _: location)
    Path("y.json").write_text(f'{{"y": {DATA["y"].tolist()}}}')
    line = "infer m.py:m --data y.json --draws 600 --seed 1 --checkpoint run.ckpt --out"

    def rows(out, last=None):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as end:
            reports = stop_at(patch, last)
            main([*line.split(), out])
        return end.value.code, next(reports), len(Path(out).read_text().splitlines()) - 1

    code, length, count = rows("whole.csv")
    assert (code, count) == (0, 2400)
    code, _, count = rows("part.csv", length - 8)
    assert code == 130 and 0 < count < 2400
    assert rows("whole.csv", length - 8)[2] == 2400 and Path("whole.partial.csv").exists()


def test_what_another_algorithm_wrote_is_kept_but_never_resumed(unbroken, tmp_path, monkeypatch):
    path, run = Path(shutil.copy(Path(__file__).with_name("format-1.ckpt"), tmp_path)), Kernel.run

    def earlier(*arguments):
        draws, averaging = run(*arguments)
        return draws._replace(position=draws.position + 1e-3), averaging

    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="starts afresh"):
        patch.setattr("ppl.inference.checkpoints.solving.edition", lambda: "earlier")
        patch.setattr(Kernel, "run", earlier)
        assert not same(ppl.infer(location, DATA, engine=NUTS, seed=1, checkpoint=path), unbroken)
    with pytest.warns(UserWarning, match="starts afresh"):
        assert same(ppl.infer(location, DATA, engine=NUTS, seed=1, checkpoint=path), unbroken)
    assert store.Store(path, "earlier").header["seed"] == 1 and store.Store(path).header["seed"] == 2**62


def wider(y):
    mu = ppl.sample("mu", dist.Normal(0, 4).expand((2,)))
    with ppl.plate("row", len(y)):
        ppl.observe("y", dist.Cauchy(mu.sum(), 1), y)


def test_another_run_is_refused_and_leaves_the_file_alone(tmp_path):
    path = tmp_path / "run.ckpt"
    call = {
        "model": location,
        "data": DATA,
        "engine": ppl.SVI(guide, optax.adam(0.01), steps=6000),
        "seed": 1,
    }
    ppl.infer(**call, checkpoint=path)
    before = path.read_bytes()
    for change, cause in [
        ({"model": wider}, "model"),
        ({"data": {"y": DATA["y"] + 1e-9}}, "data"),
        ({"seed": 2}, "seed"),
        ({"engine": NUTS}, "engine"),
        ({"engine": ppl.SVI(guide, optax.adam(0.02), steps=6000)}, "optimizer"),
    ]:
        with pytest.raises(ppl.DataError, match=f"different .*{cause}"):
            ppl.infer(**call | change, checkpoint=path)
    assert path.read_bytes() == before


def test_what_cannot_resume_says_so_and_what_is_exact_needs_no_file(tmp_path):
    with pytest.raises(ppl.ModelError, match="Importance cannot resume"):
        ppl.infer(location, DATA, engine=ppl.Importance(), checkpoint=tmp_path / "run")
    with pytest.raises(ppl.DataError, match="folder that exists"):
        ppl.infer(PAIR, checkpoint=tmp_path / "absent" / "run")
    with warnings.catch_warnings(action="error"):
        assert ppl.infer(PAIR, checkpoint=tmp_path / "run").marginal("mu")["a"] == pytest.approx(4 / 7)
    assert not list(tmp_path.iterdir())
