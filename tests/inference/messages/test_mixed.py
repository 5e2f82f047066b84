import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import dist


def within_error(posterior, name, expected):
    mcse = posterior.monte_carlo_statistics(name)["mcse"]
    return (np.abs(posterior.mean(name) - expected) < 4 * mcse).all()


def test_an_unbounded_count_takes_turns_with_nuts():
    def model(seen):
        rate = ppl.sample("rate", dist.Gamma(40.0, 1.0))
        with ppl.plate("site", len(seen)):
            ppl.observe("seen", dist.Binomial(ppl.sample("n", dist.Poisson(rate)), 0.6), seen)

    seen = np.array([30, 22, 41, 35])
    posterior = ppl.infer(model, {"seen": seen}, seed=0)
    rate = (40 + seen.sum()) / (1 + 0.6 * len(seen))
    assert "in turns with NUTS for 'rate'" in posterior.explain()
    assert within_error(posterior, "rate", rate) and within_error(posterior, "n", seen + 0.4 * rate)
    assert posterior.sd("rate") == pytest.approx(np.sqrt(rate / (1 + 0.6 * len(seen))), rel=0.1)
    assert (posterior.draws("n") >= seen).all()
    again = ppl.infer(model, {"seen": seen}, seed=0)
    assert (again.draws("n") == posterior.draws("n")).all()


def test_a_plate_that_interacts_through_its_total():
    def model():
        shift = ppl.sample("shift", dist.Normal(0, 1))
        with ppl.plate("row", 30):
            z = ppl.sample("z", dist.Bernoulli(0.3))
        ppl.observe("y", dist.Normal(shift + z.sum(), 2), 15.0)

    posterior, totals = ppl.infer(model, seed=0), np.arange(31)
    weights = stats.binom(30, 0.3).pmf(totals) * stats.norm(totals, np.sqrt(5)).pdf(15)
    total = np.average(totals, weights=weights)
    assert "Gibbs sampling was used instead" in posterior.explain()
    assert within_error(posterior, "shift", (15 - total) / 5) and within_error(posterior, "z", total / 30)


def test_counts_alone_with_gaps_and_neighbours():
    def model():
        with ppl.plate("day", 3):
            n = ppl.observe("n", dist.Poisson(3.0), np.array([np.nan, np.nan, 5]))
        ppl.factor("smooth", -0.5 * ((n[1:] - n[:-1]) ** 2).sum())

    first, second = np.indices((40, 40))
    prior = stats.poisson(3).pmf
    weights = prior(first) * prior(second) * np.exp(-0.5 * ((first - second) ** 2 + (second - 5) ** 2))
    expected = [np.average(first, weights=weights), np.average(second, weights=weights), 5]
    assert ppl.infer(model, engine=ppl.Gibbs(), seed=0).mean("n") == pytest.approx(expected, abs=0.12)


def test_a_total_that_single_moves_would_break_is_refused():
    def model():
        counts = ppl.sample("counts", dist.Multinomial(5, np.ones(3) / 3))
        ppl.observe("y", dist.Normal(counts[0] + ppl.sample("n", dist.Poisson(1.0)), 1), 0.0)

    with pytest.raises(ppl.ModelError, match="total of 'counts'"):
        ppl.infer(model, engine=ppl.Gibbs())


def test_counts_that_a_constraint_traps_are_reported():
    def model():
        a, b = (ppl.sample(name, dist.Poisson(2.0)) for name in "ab")
        ppl.factor("total", jnp.where(a + b == 3, 0.0, -jnp.inf))

    with pytest.warns(ppl.ConvergenceWarning, match="No chain ever moved some elements of 'a', 'b'"):
        ppl.infer(model, engine=ppl.Gibbs(draws=500, chains=1, sweeps=500), seed=0)
