"""Probability distributions, public as `ppl.dist`."""

from ppl.distributions import constraints, transforms
from ppl.distributions.base import Distribution
from ppl.distributions.continuous.beta import Beta
from ppl.distributions.continuous.cauchy import Cauchy
from ppl.distributions.continuous.exponential import Exponential
from ppl.distributions.continuous.gamma import Gamma
from ppl.distributions.continuous.gumbel import Gumbel
from ppl.distributions.continuous.half_cauchy import HalfCauchy
from ppl.distributions.continuous.half_normal import HalfNormal
from ppl.distributions.continuous.inverse_gamma import InverseGamma
from ppl.distributions.continuous.laplace import Laplace
from ppl.distributions.continuous.log_normal import LogNormal
from ppl.distributions.continuous.logistic import Logistic
from ppl.distributions.continuous.normal import Normal
from ppl.distributions.continuous.pareto import Pareto
from ppl.distributions.continuous.student_t import StudentT
from ppl.distributions.continuous.uniform import Uniform
from ppl.distributions.continuous.von_mises import VonMises
from ppl.distributions.continuous.weibull import Weibull
from ppl.distributions.delta import Delta
from ppl.distributions.discrete.bernoulli import Bernoulli
from ppl.distributions.discrete.beta_binomial import BetaBinomial
from ppl.distributions.discrete.binomial import Binomial
from ppl.distributions.discrete.categorical import Categorical
from ppl.distributions.discrete.discrete_uniform import DiscreteUniform
from ppl.distributions.discrete.geometric import Geometric
from ppl.distributions.discrete.negative_binomial import NegativeBinomial2
from ppl.distributions.discrete.ordered_logistic import OrderedLogistic
from ppl.distributions.discrete.poisson import Poisson
from ppl.distributions.flat import Flat
from ppl.distributions.multivariate.dirichlet import Dirichlet
from ppl.distributions.multivariate.lkj import LKJCholesky
from ppl.distributions.multivariate.multinomial import Multinomial
from ppl.distributions.multivariate.normal import MultivariateNormal
from ppl.distributions.multivariate.student_t import MultivariateStudentT
from ppl.distributions.multivariate.wishart import Wishart
from ppl.distributions.sequential.hidden_markov import HiddenMarkov
from ppl.distributions.sequential.linear_gaussian import LinearGaussian
from ppl.distributions.sequential.markov_chain import MarkovChain
from ppl.distributions.wrappers.censored import Censored
from ppl.distributions.wrappers.expanded import Expanded
from ppl.distributions.wrappers.independent import Independent
from ppl.distributions.wrappers.mixture import Mixture
from ppl.distributions.wrappers.transformed import Transformed
from ppl.distributions.wrappers.truncated import Truncated
from ppl.distributions.wrappers.zero_inflated import ZeroInflated

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Censored",
    "Delta",
    "Dirichlet",
    "DiscreteUniform",
    "Distribution",
    "Expanded",
    "Exponential",
    "Flat",
    "Gamma",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfNormal",
    "HiddenMarkov",
    "Independent",
    "InverseGamma",
    "LKJCholesky",
    "Laplace",
    "LinearGaussian",
    "LogNormal",
    "Logistic",
    "MarkovChain",
    "Mixture",
    "Multinomial",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial2",
    "Normal",
    "OrderedLogistic",
    "Pareto",
    "Poisson",
    "StudentT",
    "Transformed",
    "Truncated",
    "Uniform",
    "VonMises",
    "Weibull",
    "Wishart",
    "ZeroInflated",
    "constraints",
    "transforms",
]
