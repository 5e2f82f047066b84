"""What all distributions share: lazy construction, pytrees, names and errors."""

import os
import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from ppl import DataError, ModelError, constraints, dist


def one_of_each():
    """Each has a batch of two."""
    two, eye, ones = np.array([0.25, 0.75]), np.eye(3), np.ones((2, 3))
    of_one = """HalfNormal LogNormal Normal StudentT Cauchy HalfCauchy Laplace Logistic Gumbel Exponential
        Gamma InverseGamma Bernoulli Poisson Geometric Delta"""
    of_two = "Uniform Weibull Pareto Beta VonMises BetaBinomial NegativeBinomial2"
    return [
        *(getattr(dist, name)(two) for name in of_one.split()),
        *(getattr(dist, name)(two, 2) for name in of_two.split()),
        dist.Binomial([3, 4], logits=0),
        dist.Categorical(ones / 3),
        dist.DiscreteUniform([0, 1], 4),
        dist.OrderedLogistic(two, [0, 1]),
        dist.Multinomial([3, 4], logits=[0, 1, 2]),
        dist.Dirichlet(ones),
        dist.MultivariateNormal(ones, scale_tril=eye),
        dist.MultivariateStudentT([3, 4], 0, eye),
        dist.LKJCholesky(3, two),
        dist.Wishart([3, 4], eye),
        dist.Truncated(dist.Gamma(2), two),
        dist.Censored(dist.Poisson(2), high=[3, 4]),
        dist.Mixture(two, [dist.HalfNormal(two), dist.Uniform(0, 1)]),
        dist.ZeroInflated(dist.Poisson(2), two),
        dist.Transformed(dist.Beta(1, 2), dist.transforms.Affine(two, -1)),
        dist.Normal().expand((2, 3)).to_event(1),
    ]


def test_building_and_validating_runs_no_jax_operation():
    def build():
        for family in one_of_each():
            assert family.batch_shape == (2,) and str(family.support) and repr(family)
            for part in family.nested():
                assert all(rule.check(value).all() for _, value, rule in part.arguments())
                assert all(np.all(holds) for _, holds in part.relations())

    assert not jax.make_jaxpr(build)().eqns


@pytest.mark.parametrize("family", one_of_each(), ids=lambda family: type(family).__name__)
def test_shapes_broadcast_with_every_parameter_traced(family):
    def use(family, key):
        draws = family.sample(key, (5,))
        return draws, family.log_prob(draws), family.log_prob(draws[0, 0]), family.mean, family.variance

    shapes = [result.shape for result in jax.eval_shape(use, family, jax.random.key(0))]
    assert shapes == [(5, *family.shape), (5, 2), (2,), family.shape, family.shape]


def test_distributions_pass_through_vmap_and_scan(run):
    def densities(scales):
        stacked = jax.vmap(lambda scale: dist.Truncated(dist.Laplace(0, scale), low=0))(scales)
        return stacked.log_prob(1.0), jax.lax.scan(lambda _, one: (None, one.log_prob(1.0)), None, stacked)[1]

    scales = np.array([1.0, 2.0])
    assert_allclose(run(densities, scales), [-np.log(scales) - 1 / scales] * 2)


def test_parameters_may_be_columns_or_lists():
    family = dist.Normal(pd.Series([1, 2], index=[7, 3], dtype="Int64"), [1, 2])
    assert isinstance(family.loc, np.ndarray) and family.loc.tolist() == [1, 2]
    assert repr(family.replace(scale=0.5)) == "Normal(loc=[1, 2], scale=0.5)"
    assert family.scale.tolist() == [1, 2]


def test_wrappers_forward_states_and_flags():
    weather = dist.Categorical([0.2, 0.8], states=np.array(["wet", "dry"])).expand(3).to_event(1)
    assert weather.states == ("wet", "dry") and weather.index("dry") == 1
    with pytest.raises(DataError, match="Did you mean 'dry'"):
        weather.index("Dry")
    noise = dist.Normal(1, 2).expand(3).to_event(1)
    assert noise.is_location_scale and (noise.loc, noise.replace(loc=5).loc) == (1, 5)
    assert noise.is_proper and not dist.Flat().expand(2).is_proper
    assert dist.Flat(states=["a", "b"]).support.bounds == (0, 1)
    assert dist.Flat(constraints.simplex, (4, 3)).event_shape == (3,)


@pytest.mark.parametrize(
    "family",
    [
        dist.Uniform(2, 1),
        dist.DiscreteUniform(2, 1),
        dist.Wishart(1, np.eye(3)),
        dist.Geometric(logits=-np.inf),
        dist.Truncated(dist.Exponential(), high=-1),
        dist.Censored(dist.Poisson(1), high=2.5),
        dist.Transformed(dist.Normal(), dist.transforms.Power(2)),
    ],
    ids=repr,
)
def test_joint_conditions_are_reported(family):
    assert not all(np.all(holds) for _, holds in family.relations())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: dist.Normal(np.zeros(3), np.ones(2)), r"Normal.*loc \(3,\) and scale \(2,\)"),
        (lambda: dist.Normal("a"), "Normal's loc must be a number"),
        (lambda: dist.Normal(None), "Normal's loc must be a number"),
        (lambda: dist.Normal(dist.Normal()), "Normal's loc must be a number"),
        (lambda: dist.Bernoulli(0.5, logits=0), "exactly one of probs and logits"),
        (lambda: dist.Categorical(0.5), r"probs has shape \(\)"),
        (lambda: dist.Categorical([0.5, 0.5], states=["a"]), "2 values but 1 states"),
        (lambda: dist.Categorical([0.5, 0.5], states=[1, "1"]), "distinct"),
        (lambda: dist.MultivariateNormal(np.zeros(2), np.eye(3)), "3 rows"),
        (lambda: dist.MultivariateNormal(0, np.ones((2, 3))), "must be square"),
        (lambda: dist.Mixture([0.5, 0.5], dist.Normal(np.zeros(3))), "2 weights but 3 components"),
        (lambda: dist.Truncated(dist.Dirichlet([1, 1]), 0), "distribution of scalars"),
        (lambda: dist.Transformed(dist.Poisson(1), dist.transforms.Exp()), "base with a density"),
        (lambda: dist.Normal().to_event(1), "cannot join the event"),
        (lambda: dist.Normal(np.zeros(3)).expand(2), "does not expand"),
        (lambda: dist.Normal().replace(sd=1), "Choose from 'loc', 'scale'"),
        (lambda: dist.Dirichlet([1, 1]).cdf([0.5, 0.5]), "Dirichlet has no cdf"),
        (lambda: dist.Flat().sample(None), "improper"),
        (lambda: dist.Flat(constraints.simplex), "shape="),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ModelError, match=message):
        mistake()


def test_single_precision_works():
    script = """
import jax, ppl
from ppl import dist
families = [dist.Truncated(dist.Normal(), 8), dist.Gamma(3)]
def check():
    return [(d.log_prob(x := d.icdf(0.5)), d.cdf(x)) for d in families]
for density, cdf in jax.jit(check, compiler_options={"xla_backend_optimization_level": 0})():
    assert density.dtype == "float32" and -2 < float(density) < 2 and 0.499 < float(cdf) < 0.7
"""
    subprocess.run(
        [sys.executable, "-W", "error", "-c", script], env={**os.environ, "JAX_ENABLE_X64": "0"}, check=True
    )
