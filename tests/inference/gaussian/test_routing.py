import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ppl
from models import hybrid_network, local_level
from ppl import dist
from ppl.inference.mcmc.kernel import Kernel
from ppl.inference.mcmc.target import Target
from ppl.inference.problem import Problem
from ppl.inference.router import choose
from ppl.results.convergence import mcse_mean


def test_nuts_samples_the_scales_of_a_local_level_and_recovers_the_levels():
    data, _ = local_level.simulate(steps=40)
    posterior = ppl.infer(local_level.local_level, data, seed=0)
    assert "Integrated out by a Kalman filter: 'start', 'level'" in posterior.explain()
    assert "NUTS sampled 'drift', 'noise' " in posterior.explain()
    y, times = data["y"], np.arange(1, 41)
    drift, noise = (each.ravel() for each in np.meshgrid(np.arange(0.02, 3, 0.04), np.arange(0.5, 4, 0.1)))
    prior = 100**2 + drift[:, None, None] ** 2 * np.minimum.outer(times, times)
    cov = prior + noise[:, None, None] ** 2 * np.eye(40)
    solved = np.linalg.solve(cov, y)
    weights = np.exp(-(solved @ y + np.linalg.slogdet(cov)[1] + (drift**2 + noise**2) / 25) / 2)
    expected = {"drift": drift, "noise": noise, "level": (prior @ solved[..., None])[..., 0]}
    for name, values in expected.items():
        errors = posterior.mean(name) - np.average(values, 0, weights)
        assert (np.abs(errors) < 4.5 * mcse_mean(posterior.draws(name))).all()


def test_the_filter_leaves_the_samplers_loop_one_kernel():
    program = Problem(local_level.local_level, local_level.simulate(steps=40)[0], {}, {}).program
    text = Kernel(Target(program).block, 10).compiled.executable.as_text()
    assert "xla_cpu_small_call" in text and " while(" not in text[text.index("\nENTRY") :]


def test_the_hybrid_network_is_the_sum_over_its_discrete_cases():
    readings = hybrid_network.simulate()["readings"]
    cases, joint, means = np.array(list(itertools.product([0, 1], repeat=3))), [], []
    for season, heating, faulty in cases:
        mean, variance = 10 + 0.5 * [3, 21][season] + 8 * heating, 4 + 1.5**2
        cov = variance + np.eye(3) * [0.25, 16][faulty]
        prior = 0.5 * stats.bernoulli([0.8, 0.05][season]).pmf(heating) * [0.9, 0.1][faulty]
        joint.append(prior * stats.multivariate_normal(np.full(3, mean), cov).pdf(readings))
        means.append(mean + variance * np.linalg.solve(cov, readings - mean).sum())
    posterior = ppl.infer(hybrid_network.hybrid_network, {"readings": readings})
    assert posterior.log_evidence == pytest.approx(np.log(sum(joint)))
    assert posterior.mean("inside") == pytest.approx(np.average(means, 0, joint))
    both = posterior.marginal("season", "heating")["summer", 0]
    assert both == pytest.approx(np.average((cases[:, :2] == [1, 0]).all(1), 0, joint))
    assert "Summed out over 8 cases: 'season', 'heating', 'faulty'" in posterior.explain()


def product():
    ppl.observe(
        "y", dist.Normal(ppl.sample("a", dist.Normal(0, 1)) * ppl.sample("b", dist.Normal(0, 1)), 1), 1.0
    )


def unknown_spread():
    ppl.observe("y", dist.Normal(0, jnp.exp(ppl.sample("a", dist.Normal(0, 1)))), 1.0)


def logistic():
    ppl.observe("y", dist.Bernoulli(logits=ppl.sample("a", dist.Normal(0, 1))), 1)


def positive():
    ppl.observe("y", dist.Normal(ppl.sample("a", dist.Flat(ppl.constraints.positive)), 1), 1.0)


def mixture():
    centres = ppl.sample("centres", dist.Normal(np.array([-1.0, 1]), 1))
    with ppl.plate("row", 50):
        ppl.observe("y", dist.Normal(centres[ppl.sample("z", dist.Bernoulli(0.5))], 1), np.zeros(50))


def tangled():
    with ppl.plate("row", 5000):
        ppl.observe("y", dist.Normal(jnp.cumsum(ppl.sample("a", dist.Normal(0, 1))), 1), np.zeros(5000))


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (product, "the mean of 'y'.* is not affine"),
        (unknown_spread, "the spread of 'y'"),
        (logistic, "'y'.* is Bernoulli"),
        (positive, "'a'.* is Flat"),
        (mixture, "share a continuous one"),
        (tangled, "too large a matrix"),
    ],
)
def test_what_has_no_closed_form_goes_to_nuts_with_the_reason(model, reason):
    with pytest.raises(ppl.ModelError, match=f"{reason}.*NUTS"):
        ppl.inference.gaussian.infer_gaussian(Problem(model, {}, {}, {}))
    assert choose(Problem(model, {}, {}, {}))[1].startswith("NUTS was chosen")


def switching(y):
    def step(level, y):
        level = ppl.sample("level", dist.Normal(level, 0.3))
        ppl.observe("y", dist.Normal(level, jnp.where(ppl.sample("z", dist.Bernoulli(0.05)), 3, 0.3)), y)
        return level, None

    ppl.scan("time", step, 0.0, y)


def test_a_long_switching_scan_names_the_limit_on_cases():
    reason = choose(Problem(switching, {"y": np.zeros(12)}, {}, {}))[1]
    assert reason.endswith("the discrete sites 'z' have more joint values than the limit of 1,024 cases.")


def test_a_switching_scan_is_sent_to_a_filter_that_works():
    data = {"y": np.array([0.8, 0.5, 0.1])}
    with pytest.raises(ppl.ModelError, match=r"mixes the two kinds, use `engine=ppl.SMC\(\)`"):
        ppl.infer(switching, data).filtered("level")
    variances = 0.09 + np.array([0.09, 9])
    weights = [0.95, 0.05] * stats.norm.pdf(0.8, 0, variances**0.5)
    filtered = ppl.infer(switching, data, engine=ppl.SMC(), seed=0).filtered("level")
    assert filtered.mean[0] == pytest.approx(np.average(0.8 * 0.09 / variances, 0, weights), abs=0.02)
