"""Smooth invertible maps, for `Transformed` and for sampling constrained values."""

from ppl.distributions.transforms.base import Compose, Identity, Joint, Transform
from ppl.distributions.transforms.matrices import CorrCholesky, Gram, LowerCholesky
from ppl.distributions.transforms.scalars import Affine, Angle, Between, Exp, Power, Sigmoid
from ppl.distributions.transforms.vectors import Ordered, Simplex

__all__ = [
    "Affine",
    "Angle",
    "Between",
    "Compose",
    "CorrCholesky",
    "Exp",
    "Gram",
    "Identity",
    "Joint",
    "LowerCholesky",
    "Ordered",
    "Power",
    "Sigmoid",
    "Simplex",
    "Transform",
]
