import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import ppl
from ppl.core import runtime
from ppl.program.compilation import compile_block
from ppl.program.evaluation import stage

SHARDED = """
import json, os, jax, numpy as np, ppl
from ppl import dist
from ppl.inference.asking import pose
from ppl.inference.mcmc.target import Target
from ppl.program import sharding
from ppl.program.compilation import compile_block
from ppl.program.evaluation import stage

def grouped(x, group, y):
    effect = ppl.sample("effect", dist.Normal(0, 1).expand((2,)))
    with ppl.plate("row", len(y)):
        ppl.observe("y", dist.Cauchy(effect[group] * x, 1), y)

def is_shared(function):
    return "all-reduce" in function.executable.as_text()

jax.config.update("jax_disable_most_optimizations", True)
sharding.FEWEST_ROWS = 64
data = {name: np.array(column) for name, column in json.loads(input()).items()}
block = Target(pose(grouped, data).program).block
series = stage(lambda a: jax.lax.scan(lambda total, y: (a * total + y, None), a, data["y"])[0], 0.5).block
found = {"unasked": is_shared(compile_block(block))}
os.environ["PPL_DEVICES"] = "3"
function = compile_block(block)
found |= {"asked": is_shared(function), "series": any(sharding.splits(series, [data["y"]]))}
found["gradient"] = function(np.array([0.3, -0.2]))[1].tolist()
posterior = ppl.infer(grouped, data, engine=ppl.NUTS(draws=150, warmup=40), seed=0)
print(json.dumps(found | {"mean": posterior.mean("effect").tolist()}))
"""


def test_rows_split_over_devices_that_do_not_divide_them():
    generator, rows = np.random.default_rng(0), 200
    x, group = generator.normal(size=rows), generator.integers(2, size=rows)
    y = np.array([1.0, -0.5])[group] * x + generator.standard_cauchy(rows)
    output = subprocess.check_output(
        [sys.executable, "-c", SHARDED],
        input=json.dumps({"x": x.tolist(), "group": group.tolist(), "y": y.tolist()}),
        env=os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=3", "PPL_DEVICES": ""},
        text=True,
    )
    found = json.loads(output)
    assert found["asked"] and not found["unasked"] and not found["series"]
    point = np.array([0.3, -0.2])
    error = y - point[group] * x
    assert found["gradient"] == pytest.approx(np.bincount(group, 2 * error * x / (1 + error**2)) - point)
    grid = np.linspace(-3, 3, 601)
    for own, mean in enumerate(found["mean"]):
        log_density = -np.log1p((y - grid[:, None] * x) ** 2)[:, group == own].sum(1) - grid**2 / 2
        weights = np.exp(log_density - log_density.max())
        expected = np.average(grid, weights=weights)
        sd = np.sqrt(np.average((grid - expected) ** 2, weights=weights))
        assert abs(mean - expected) < 4 * sd / np.sqrt(200)


def test_all_accelerators_share_the_rows_unless_told_otherwise(monkeypatch):
    monkeypatch.setattr(jax, "local_device_count", lambda: 4)
    monkeypatch.setattr(runtime, "on_accelerator", lambda: True)
    monkeypatch.delenv("PPL_DEVICES", raising=False)
    assert runtime.sharding_devices() == 4
    monkeypatch.setenv("PPL_DEVICES", "1")
    assert runtime.sharding_devices() == 1
    for wrong in "0", "5", "all":
        monkeypatch.setenv("PPL_DEVICES", wrong)
        with pytest.raises(ppl.ModelError, match="from 1 to the 4"):
            runtime.sharding_devices()


def test_another_backend_gets_neither_the_options_nor_the_rewrites_of_the_cpu(monkeypatch):
    given, compile, matrix = [], jax.stages.Lowered.compile, np.eye(3) + 0.5
    block = stage(jax.numpy.linalg.cholesky, matrix).block
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(
        jax.stages.Lowered, "compile", lambda lowered, options: given.append(options) or compile(lowered)
    )
    factor = compile_block(block)
    assert given == [{}] and "potrf" in factor.executable.as_text()
    assert np.allclose(factor(matrix)[0], np.linalg.cholesky(matrix))
