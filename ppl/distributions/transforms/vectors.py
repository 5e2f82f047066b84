"""Transforms whose results are vectors."""

import math

import numpy as np

from ppl.distributions.arrays import Numeric, Shape, namespace
from ppl.distributions.transforms.base import Transform


class Ordered(Transform):
    """To an increasing vector: the first entry, then the logarithms of the gaps."""

    @property
    def domain_dim(self) -> int:
        return 1

    def forward(self, x: Numeric) -> Numeric:
        xp = namespace(x)
        return xp.cumsum(xp.concatenate([x[..., :1], xp.exp(x[..., 1:])], axis=-1), axis=-1)

    def inverse(self, y: Numeric) -> Numeric:
        xp = namespace(y)
        return xp.concatenate([y[..., :1], xp.log(y[..., 1:] - y[..., :-1])], axis=-1)

    def log_det_jacobian(self, x: Numeric) -> Numeric:
        return x[..., 1:].sum(-1)


class Simplex(Transform):
    """From K - 1 reals to K probabilities: a reflection onto the vectors that sum to zero, then a softmax.

    Unlike stick-breaking, it treats every probability alike.
    """

    @property
    def domain_dim(self) -> int:
        return 1

    def _log_probs(self, x: Numeric) -> Numeric:
        xp, size, total = namespace(x), x.shape[-1] + 1, x.sum(-1, keepdims=True)
        logits = xp.concatenate([x - total / (size + math.sqrt(size)), -total / math.sqrt(size)], axis=-1)
        logits = logits - logits.max(-1, keepdims=True)
        return logits - xp.log(xp.exp(logits).sum(-1, keepdims=True))

    def forward(self, x: Numeric) -> Numeric:
        return namespace(x).exp(self._log_probs(x))

    def inverse(self, y: Numeric) -> Numeric:
        logits = namespace(y).log(y)
        logits = logits - logits.mean(-1, keepdims=True)
        return logits[..., :-1] - logits[..., -1:] / (1 + math.sqrt(np.shape(y)[-1]))

    def log_det_jacobian(self, x: Numeric) -> Numeric:
        return self._log_probs(x).sum(-1) + 0.5 * math.log(x.shape[-1] + 1)

    def forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] + 1)

    def inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)
