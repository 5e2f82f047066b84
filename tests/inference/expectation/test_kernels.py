import numpy as np
import pytest
from scipy import integrate, sparse, special, stats

from ppl.inference.expectation.precision import Belief, plan_rounds
from ppl.inference.expectation.quadrature import Quadrature


def step(is_inside):
    return np.where(is_inside, 0.0, -np.inf)


@pytest.mark.parametrize(
    ("log_likelihood", "knots"),
    [
        (special.log_ndtr, [-10, 10]),
        (lambda f: -np.logaddexp(0, -500 * (f - 0.3)), [0.2, 0.3, 0.4]),
        (lambda f: step(f > 0.7), [0.7]),
        (lambda f: step(np.abs(f - 0.37) < 0.1), [0.27, 0.47]),
        (lambda f: np.log(np.where(f > -0.2, 0.9, 0.1)), [-0.2]),
        (lambda f: -30 * np.abs(f - 1), [0, 1, 2]),
        (lambda f: stats.t.logpdf(f, 2, 1.5, 0.01), [1, 1.5, 2]),
    ],
)
def test_smooth_sharp_and_hard_likelihoods_are_integrated(log_likelihood, knots):
    centres, scales = np.array([0.0, -1, 2, 0.4]), np.array([1.0, 0.5, 8, 0.05])
    quadrature = Quadrature(log_likelihood, len(centres))
    for _ in range(2):  # the second time starts from what the first found
        found, is_accurate = quadrature(centres, scales)
        assert is_accurate.all()
    for centre, scale, *moments in zip(centres, scales, *found, strict=True):

        def powers(z, centre=centre, scale=scale):
            return z ** np.arange(3) * np.exp(log_likelihood(centre + scale * z) - z * z / 2)

        mass, first, second = integrate.quad_vec(powers, -14, 14, points=(np.array(knots) - centre) / scale)[
            0
        ]
        expected = np.log(mass / np.sqrt(2 * np.pi)), first / mass, second / mass - (first / mass) ** 2
        assert moments == pytest.approx(expected, abs=3e-6)


def test_a_threshold_and_a_peak_far_in_the_tail_are_found():
    def both(f):
        return np.column_stack([step(f[:, 0] > 40), stats.norm.logpdf(f[:, 1], 300, 1e-3)])

    (log_mass, mean, variance), is_accurate = Quadrature(both, 2)(np.zeros(2), np.ones(2))
    assert is_accurate.all()
    assert log_mass == pytest.approx([stats.norm.logsf(40), stats.norm.logpdf(300, 0, np.sqrt(1 + 1e-6))])
    assert mean == pytest.approx([stats.truncnorm.mean(40, np.inf), 300 / (1 + 1e-6)])
    assert variance == pytest.approx([stats.truncnorm.var(40, np.inf), 1e-6], rel=1e-4)


def test_elimination_in_rounds_agrees_with_the_dense_inverse():
    generator, size = np.random.default_rng(0), 300
    chain = sparse.eye_array(size) - 0.9 * sparse.eye_array(size, k=1)
    design = sparse.random_array((40, size), density=0.01, format="csr", rng=generator)
    rounds = plan_rounds([chain, design])
    precision, shift = chain.T @ chain + design.T @ design, generator.normal(size=size)
    belief, covariance = Belief(precision, shift, rounds), np.linalg.inv(precision.toarray())
    assert len(rounds) > 1 and len(belief.root) < size / 3
    assert belief.mean == pytest.approx(covariance @ shift)
    assert belief.variances(design) == pytest.approx(np.diag(design @ covariance @ design.T))
    assert belief.log_volume == pytest.approx(np.linalg.slogdet(2 * np.pi * covariance)[1] / 2)
    white = (belief.draw(generator, 2000) - belief.mean) @ np.linalg.cholesky(precision.toarray())
    assert np.abs(np.cov(white.T) - np.eye(size)).max() < 6 * np.sqrt(2 / 2000)
