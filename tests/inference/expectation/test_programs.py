import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import ndtr
from scipy import special, stats

import ppl
from ppl import dist


def ep(model, data=None, **settings):
    return ppl.infer(model, data, engine=ppl.EP(**settings), seed=0)


def on_a_grid(log_density, centre, reach):
    """The means, standard deviations and log integral of a density of two numbers."""
    axes = np.linspace(centre - reach, centre + reach, 161).T
    points = np.stack(np.meshgrid(*axes), -1).reshape(-1, 2)
    logs = log_density(points)
    weights = special.softmax(logs)
    mean = weights @ points
    cell = np.log(np.diff(axes)[:, 0]).sum()
    return mean, np.sqrt(weights @ (points - mean) ** 2), special.logsumexp(logs) + cell


def probit(x, y=None):
    w = ppl.sample("w", dist.Normal(0, 3).expand([2]))
    with ppl.plate("row", len(x)):
        score = ppl.deterministic("score", w[0] + w[1] * x)
        ppl.observe("y", dist.Bernoulli(ppl.deterministic("chance", ndtr(score))), y)


X = np.random.default_rng(0).normal(size=80)
Y = (0.5 + X + np.random.default_rng(1).normal(size=80) > 0).astype(int)


@pytest.fixture(scope="module")
def fitted():
    return ep(probit, {"x": X, "y": Y})


def test_probit_regression_agrees_with_quadrature(fitted):
    def log_density(w):
        scores = w[:, :1] + w[:, 1:] * X
        return special.log_ndtr((2 * Y - 1) * scores).sum(1) + stats.norm.logpdf(w, 0, 3).sum(1)

    mean, sd, log_evidence = on_a_grid(log_density, np.array([0.5, 1]), 2)
    assert fitted.mean("w") == pytest.approx(mean, rel=2e-3)
    assert fitted.sd("w") == pytest.approx(sd, rel=0.02)
    assert fitted.log_evidence == pytest.approx(log_evidence, abs=0.02)
    assert fitted.diagnostics.converged and "estimate" in fitted.diagnostics.evidence


def test_probit_regression_agrees_with_a_long_run_of_nuts(fitted):
    sampled = ppl.infer(probit, {"x": X, "y": Y}, engine=ppl.NUTS(draws=10_000), seed=0)
    assert fitted.mean("w") == pytest.approx(sampled.mean("w"), rel=0.02)
    assert fitted.sd("w") == pytest.approx(sampled.sd("w"), rel=0.02)


def test_the_posterior_draws_derives_predicts_and_intervenes(fitted):
    w, (mean, sd) = fitted.draws("w"), (fitted.mean("score"), fitted.sd("score"))
    assert mean == pytest.approx(fitted.mean("w") @ [np.ones(80), X])
    assert fitted.draws("score").std((0, 1)) == pytest.approx(sd, rel=0.05)
    assert fitted.draws("chance") == pytest.approx(special.ndtr(w[..., :1] + w[..., 1:] * X))
    assert fitted.predict({"x": X[:3]}).mean("y") == pytest.approx(
        special.ndtr(mean / np.hypot(1, sd))[:3], abs=0.03
    )
    assert fitted.predict(do={"w": np.zeros(2)}).mean("chance") == pytest.approx(0.5)


def test_a_run_that_is_cut_short_says_so():
    with pytest.warns(ppl.ConvergenceWarning, match="'y'"):
        assert not ep(probit, {"x": X, "y": Y}, iterations=2).diagnostics.converged


def test_a_hard_threshold_on_a_utility_for_each_row_is_the_probit(fitted):
    def model():
        w = ppl.sample("w", dist.Normal(0, 3).expand([2]))
        with ppl.plate("row", len(X)):
            utility = ppl.sample("utility", dist.Normal(w[0] + w[1] * X, 1))
            ppl.observe("y", dist.Bernoulli(utility > 0), Y)

    posterior = ep(model)
    assert posterior.mean("w") == pytest.approx(fitted.mean("w"), rel=1e-3)
    assert posterior.sd("w") == pytest.approx(fitted.sd("w"), rel=1e-3)
    assert posterior.log_evidence == pytest.approx(fitted.log_evidence, abs=1e-4)


def test_many_rows_under_a_wide_prior_do_not_overshoot():
    generator = np.random.default_rng(0)
    x = generator.normal(size=(3000, 4))
    y = x @ [1, -1, 0.5, 0] + generator.logistic(size=3000) > 0

    def model():
        ppl.observe("y", dist.Bernoulli(logits=x @ ppl.sample("w", dist.Normal(0, 100).expand([4]))), y)

    posterior, w = ep(model), np.zeros(4)
    for _ in range(8):  # with so many rows, the posterior is near its Laplace approximation
        chances = special.expit(x @ w)
        covariance = np.linalg.inv(x.T * chances * (1 - chances) @ x)
        w += covariance @ x.T @ (y - chances)
    assert posterior.mean("w") == pytest.approx(w, abs=0.005)
    assert posterior.sd("w") == pytest.approx(np.sqrt(np.diag(covariance)), rel=0.005)


def test_one_comparison_is_exact():
    def model():
        a, b = (ppl.sample(name, dist.Normal(mean, 1)) for name, mean in {"a": 0.0, "b": 2.0}.items())
        ppl.deterministic("lead", a - b)
        ppl.deterministic("upset", a > b)

    posterior = ppl.infer(model, given={"upset": 1}, engine=ppl.EP())
    lead = stats.truncnorm(np.sqrt(2), np.inf, -2, np.sqrt(2))
    assert [posterior.mean("lead"), posterior.sd("lead")] == pytest.approx(
        [lead.mean(), lead.std()], rel=1e-3
    )
    assert posterior.log_evidence == pytest.approx(stats.norm.logsf(np.sqrt(2)))


def test_counts_a_summed_factor_gaussian_terms_and_gaps_go_together():
    counts = np.random.default_rng(2).poisson(np.exp(1 + 0.5 * X)).astype(float)
    counts[:5] = np.nan

    def model():
        a = ppl.sample("a", dist.Normal(0, 10))
        b = ppl.sample("b", dist.Normal(a / 2, 1))
        ppl.observe("counts", dist.Poisson(jnp.exp(a + b * X)), counts)
        ppl.observe("gauge", dist.Normal(a - b, 0.2), 0.3)
        ppl.factor("robust", -jnp.sum(jnp.abs(a * X[:9] - b)) / 3)

    def log_density(points):
        a, b = points.T[..., None]
        normals = (
            stats.norm.logpdf(a, 0, 10) + stats.norm.logpdf(b, a / 2) + stats.norm.logpdf(0.3, a - b, 0.2)
        )
        poisson = stats.poisson.logpmf(counts[5:], np.exp(a + b * X[5:]))
        return normals[:, 0] + poisson.sum(1) - np.abs(a * X[:9] - b).sum(1) / 3

    posterior, (mean, sd, log_evidence) = ep(model), on_a_grid(log_density, np.array([1, 0.5]), 0.6)
    assert [posterior.mean("a"), posterior.mean("b")] == pytest.approx(mean, abs=1e-3)
    assert [posterior.sd("a"), posterior.sd("b")] == pytest.approx(sd, rel=0.01)
    assert posterior.log_evidence == pytest.approx(log_evidence, abs=0.01)


def test_a_walk_in_a_scan_is_the_gaussian_process_with_its_covariance():
    counts = np.random.default_rng(3).poisson(3, 100)
    times = np.arange(1, 101)

    def walk():
        def step(level, count):
            level = ppl.sample("level", dist.Normal(level, 0.5))
            ppl.observe("count", dist.Poisson(jnp.exp(level)), count)
            return level, None

        ppl.scan("time", step, 0.0, counts)

    def process():
        level = ppl.sample(
            "level", dist.MultivariateNormal(np.zeros(100), np.minimum.outer(times, times) / 4)
        )
        ppl.observe("count", dist.Poisson(jnp.exp(level)), counts)

    one, other = ep(walk), ep(process)
    assert one.mean("level") == pytest.approx(other.mean("level"), abs=1e-6)
    assert one.sd("level") == pytest.approx(other.sd("level"), abs=1e-6)
    assert one.log_evidence == pytest.approx(other.log_evidence)


def test_a_flat_prior_has_moments_and_no_evidence():
    posterior = ep(lambda: ppl.observe("y", dist.Binomial(10, logits=ppl.sample("x", dist.Flat())), 3))
    assert posterior.mean("x") == pytest.approx(special.digamma(3) - special.digamma(7), rel=1e-3)
    assert posterior.sd("x") ** 2 == pytest.approx(special.polygamma(1, [3, 7]).sum(), rel=1e-3)
    with pytest.raises(ppl.ModelError, match="improper"):
        _ = posterior.log_evidence


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        (lambda a, b: ppl.observe("y", dist.Bernoulli(logits=a * b), 1), "a term of 'y'"),
        (lambda a, b: ppl.observe("y", dist.Normal(a, jnp.exp(b)), 1.0), "a term of 'y'"),
        (
            lambda a, b: ppl.observe("y", dist.Normal(a, ppl.sample("s", dist.HalfNormal(1))), 1.0),
            "'s'.*HalfNormal",
        ),
        (
            lambda a, b: ppl.observe("y", dist.Normal(ppl.sample("c", dist.Normal(abs(a), 1)), 1), 1.0),
            "mean of 'c'",
        ),
    ],
)
def test_other_structures_are_refused_by_name(rest, message):
    with pytest.raises(ppl.ModelError, match=f"{message}.*ppl.NUTS"):
        ep(lambda: rest(ppl.sample("a", dist.Normal(0, 1)), ppl.sample("b", dist.Normal(0, 1))))


def test_impossible_evidence_is_named():
    with pytest.raises(ppl.ImpossibleEvidence, match="'y'"):
        ep(lambda: ppl.observe("y", dist.Bernoulli(ppl.sample("x", dist.Normal(0, 1)) ** 2 < -1), 1))
