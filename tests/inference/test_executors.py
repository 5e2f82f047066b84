import itertools
import multiprocessing
import os
import pickle
import signal
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ppl
from ppl import dist
from ppl.cli import main
from ppl.core.executors import distribute, employing
from ppl.inference.particles.passes import compiled
from ppl.inference.runner import Runner, running
from ppl.program.shipping import portable

pytestmark = pytest.mark.filterwarnings("ignore::ppl.ConvergenceWarning")

DATA = {"y": np.array([0.3, 1.4, 0.9, 2.6, 1.1, -0.4])}
CHAIN = ppl.Network(
    {
        "a": ppl.Table(["x", "y"], [], [0.3, 0.7]),
        "b": ppl.Table(["x", "y"], ["a"], [[0.9, 0.1], [0.2, 0.8]]),
        "c": ppl.Table(["x", "y"], ["b"], [[0.6, 0.4], [0.3, 0.7]]),
    }
)


def location(y):
    mu = ppl.sample("mu", dist.Normal(0, 3).expand((2,)))
    with ppl.plate("row", len(y)):
        ppl.observe("y", dist.Cauchy(mu.sum(), 1), y)


class Wire(Executor):
    """Pickles each call and runs it at once, noting its size."""

    def __init__(self):
        self.sizes = []

    def submit(self, *call):
        message, future = pickle.dumps(call), Future()
        self.sizes.append(len(message))
        function, *arguments = pickle.loads(message)
        future.set_result(function(*arguments))
        return future


def test_a_cluster_that_loses_a_worker_gives_the_local_draws(monkeypatch, tmp_path):
    distributed = pytest.importorskip("distributed")
    local, advance, chunks = (
        ppl.infer(location, DATA, engine=ppl.NUTS(), seed=1),
        Runner.advance,
        itertools.count(),
    )
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=2, **options) as cluster, distributed.Client(cluster) as client:
        victim = min(client.run(os.getpid).values())

        def kill_one(runner, count):
            if next(chunks) == 3:
                os.kill(victim, signal.SIGKILL)
            advance(runner, count)

        monkeypatch.setattr(Runner, "advance", kill_one)
        spread = ppl.infer(lambda y: location(y), DATA, engine=ppl.NUTS(), seed=1, executor=client)
        assert next(chunks) > 6 and victim not in client.run(os.getpid, on_error="ignore").values()
        table = {"a": [0, 1], "b": [0, 1]}
        learned = ppl.learn_structure(table, method="pc", test=lambda *_: 1.0, bootstrap=2, executor=client)
        assert not learned.undirected_edges
        CHAIN.write(path := tmp_path / "chain.bif")
        with pytest.raises(SystemExit, match="0"):
            main(["infer", str(path), "--scheduler", cluster.scheduler_address])
    with pytest.raises(ppl.ModelError, match="closed"):
        ppl.infer(CHAIN, executor=client)
    assert np.array_equal(spread.values("mu"), local.values("mu"))
    assert spread.predict(DATA).values("y").shape == (4, 1000, 6)


@pytest.mark.parametrize("executor", [Wire, ThreadPoolExecutor])
def test_replicates_give_the_local_draws(executor):
    engine = ppl.SMC(200, replicates=2)
    with executor() as workers:
        spread = ppl.infer(location, DATA, engine=engine, seed=1, executor=workers)
    local = ppl.infer(location, DATA, engine=engine, seed=1)
    assert np.array_equal(spread.values("mu"), local.values("mu"))
    assert spread.log_evidence == local.log_evidence


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
def test_a_pool_that_forks_runs_jax_and_lapack():
    factor, matrices = compiled(jnp.linalg.cholesky, np.eye(40)), [np.eye(40) + 1 / 3, np.eye(40) + 1 / 7]
    local = list(map(factor, matrices))
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    with pool, employing(pool), running(False) as runner:
        assert np.array_equal(runner.map(factor, matrices), local)


def test_constants_travel_once():
    wire, table = Wire(), np.random.default_rng(0).random(100_000)
    total = compiled(lambda x: (x * table).sum(), 1.0)
    with employing(wire), running(False) as runner:
        totals = [runner.map(total, [np.float64(x)])[0] for x in range(5)]
    assert totals == pytest.approx(np.arange(5) * table.sum())
    assert len(wire.sizes) > 5 and sum(size > table.nbytes for size in wire.sizes) == 1


def test_rows_and_bootstraps_give_the_local_answers():
    table, wire = ppl.simulate(CHAIN, draws=60, seed=0).to_frame()[["a", "b", "c"]], Wire()
    rows = [ppl.infer_rows(CHAIN, table[["b", "c"]], "a", executor=each) for each in (None, wire)]
    assert np.array_equal(rows[0].marginal("a")["x"], rows[1].marginal("a")["x"]) and len(wire.sizes) > 1
    wire.sizes.clear()
    local, spread = (ppl.learn_structure(table, bootstrap=8, executor=each) for each in (None, wire))
    assert local.confidence == spread.confidence and len(wire.sizes) > 8


def test_an_executor_that_fails_is_named_as_the_cause():
    class Broken(Executor):
        def submit(self, *_):
            future = Future()
            future.set_exception(BrokenExecutor("a worker died"))
            return future

    with employing(Broken()), pytest.raises(ppl.Error, match=r"executor failed.*a worker died"):
        list(distribute(abs, [(1,)]))
    with employing(Wire()), pytest.raises(ZeroDivisionError):
        list(distribute(divmod, [(1, 0)]))
    with ThreadPoolExecutor() as ended:
        pass
    with pytest.raises(ppl.Error, match="after shutdown"):
        ppl.infer(CHAIN, executor=ended)


def test_a_worker_with_another_jax_refuses_the_work():
    work = portable(lambda _, x: 2 * x, [], (np.ones(2),), {})._replace(version="0.1")
    with employing(Wire()), pytest.raises(ppl.Error, match=r"cannot load.*work is for 0\.1"):
        list(distribute(work, [(np.ones(2),)]))


def test_what_cannot_travel_is_refused():
    with pytest.raises(ppl.ModelError, match="`executor` must be"):
        ppl.infer(CHAIN, executor=4)
    with pytest.raises(ppl.ModelError, match="top level"):
        ppl.learn_structure(
            {"a": [0, 1], "b": [0, 1]}, method="pc", test=lambda *_: 1.0, bootstrap=1, executor=Wire()
        )
    outside = compiled(lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct((), float), x), 1.0)
    with pytest.raises(ppl.ModelError, match="calls back"), employing(Wire()), running(False) as runner:
        runner.map(outside, [1.0])
