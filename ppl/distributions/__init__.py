"""Probability distributions, public as `ppl.dist`."""

from ppl.distributions import constraints, transforms
from ppl.distributions.base import Distribution
from ppl.distributions.continuous.half_normal import HalfNormal
from ppl.distributions.continuous.normal import Normal
from ppl.distributions.delta import Delta
from ppl.distributions.discrete.bernoulli import Bernoulli
from ppl.distributions.discrete.categorical import Categorical
from ppl.distributions.flat import Flat
from ppl.distributions.wrappers.expanded import Expanded
from ppl.distributions.wrappers.independent import Independent

__all__ = [
    "Bernoulli",
    "Categorical",
    "Delta",
    "Distribution",
    "Expanded",
    "Flat",
    "HalfNormal",
    "Independent",
    "Normal",
    "constraints",
    "transforms",
]
