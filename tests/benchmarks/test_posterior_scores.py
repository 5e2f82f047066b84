from pathlib import Path

import numpy as np

from benchmarks.harness import Run
from benchmarks.posteriors import cmdstan, runs, samplers
from benchmarks.posteriors.report import report
from benchmarks.posteriors.runs import Result


def test_each_seed_pays_for_the_whole_compilation_and_only_its_own_sampling(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(samplers.time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(samplers, "load_reference", lambda name: {"x": None})
    monkeypatch.setattr(runs, "_judged", lambda result, path: result)

    def sample(variant, seed, timeout):
        clock[0] += seed
        assert timeout == 50
        if variant == "frail" and seed < 3:
            raise (RuntimeError if seed == 1 else TimeoutError)
        return {"x": np.zeros(1)}

    def process(python, module, name, posterior, limit, folder, seeds, *variants, **options):
        job = samplers.Job(posterior, limit, Path(folder), seeds, variants, started=0)
        clock[0] += 10
        job.sample_each(sample)
        return Run(vars(job), clock[0], 0)

    monkeypatch.setattr(runs, "run_json", process)
    sampler = runs.Sampler("stan", Path(), {"frail": "frail", "sound": "sound"})
    results = list(runs.measure_seeds(sampler, "any", [1, 2, 3], limit=60))
    assert [result.fault for result in results[:3]] == [samplers.CRASHED, samplers.TOO_SLOW, samplers.NOT_RUN]
    assert [(result.cold_seconds, result.sampling_seconds) for result in results[3:]] == [
        (11, 1),
        (12, 2),
        (13, 3),
    ]


def test_a_ratio_is_to_the_best_peer_that_is_right():
    results = [
        Result("a", "ours", 1, ess=800, cold_seconds=2, sampling_seconds=1),
        Result("a", "numpyro", 1, ess=400, cold_seconds=4, sampling_seconds=2),
        Result("a", "stan diag", 1, ess=500, cold_seconds=10, sampling_seconds=1),
        Result("a", "stan dense", 1, ess=9000, cold_seconds=1, sampling_seconds=1, fault="R-hat is 2"),
    ]
    lines = report(results, ["ours"], ["numpyro", "stan diag", "stan dense"]).replace(" ", "").splitlines()
    assert lines[2:4] == ["|a|400|100|50|0|4|1.6|", "|geometricmean|||||4|1.6|"]


def test_stan_is_skipped_with_a_reason_where_there_is_no_conda(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(cmdstan, "PREFIX", tmp_path / "stan")
    assert cmdstan.install() is None
    assert "micromamba" in capsys.readouterr().err
