"""The automatic guides, as corrections to a Gaussian that is roughly right, so that all steps are alike.

A guide's log density is differentiated through the point alone, and not through the guide's own arrays
(Roeder, Wu and Duvenaud 2017, "Sticking the landing"). So the noise vanishes as the guide becomes exact.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from ppl.inference.variational.gaussian import Gaussian, standard_log_prob

Arrays = Mapping[str, Any]

_LAYERS = 4
_HIDDEN = 32
_STEP = 0.03


class Family(ABC):
    start: dict[str, np.ndarray]
    step_sizes: dict[str, float]

    def __init__(self, base: Gaussian) -> None:
        self.base, self.size = base, base.mean.size
        self.noise_size = self.size

    @abstractmethod
    def draw(self, arrays: Arrays, z: Array) -> tuple[Array, Array]:
        """A point and its log density, from standard normal noise."""

    def _placed(self, whitened: Any, log_prob: Array) -> tuple[Any, Array]:
        scale, _, stretches = metric = self.base.metric
        volume = jnp.log(np.concatenate([scale, stretches])).sum()
        return self.base.mean + metric.displacement(whitened), log_prob - volume


class LowRank(Family):
    """Independent noise plus `rank` shared factors. With none it is the mean field."""

    def __init__(self, base: Gaussian, rank: int, generator: np.random.Generator) -> None:
        super().__init__(base)
        self.rank, self.noise_size = rank, self.size + rank
        self.scale, directions, stretches = base.metric
        if not rank:
            self.scale = base.conditional_sd
        elif len(stretches) == self.size:
            self.scale = base.conditional_sd
            axes, stretches, _ = np.linalg.svd(base.factor / self.scale[:, None])
            directions = axes.T
        loadings = generator.normal(0, 0.1 / np.sqrt(max(self.size, 1)), (self.size, rank))
        known = directions[:rank].T * np.sqrt(np.maximum(stretches[:rank] ** 2 - 1, 0))
        loadings[:, : known.shape[1]] += known
        self.start = {"shift": np.zeros(self.size), "log scale": np.zeros(self.size), "loadings": loadings}
        self.step_sizes = {"shift": 2 * _STEP, "log scale": _STEP, "loadings": _STEP / 2}

    def draw(self, arrays: Arrays, z: Array) -> tuple[Array, Array]:
        shift, spread = self.base.metric.displacement(arrays["shift"]), jnp.exp(arrays["log scale"])
        offset = self.scale * (spread * z[: self.size] + arrays["loadings"] @ z[self.size :])
        held_shift, held_scale = lax.stop_gradient((shift, self.scale * spread))
        loadings = lax.stop_gradient(arrays["loadings"] / spread[:, None])
        y = (shift - held_shift + offset) / held_scale
        log_prob = standard_log_prob(y) - jnp.log(held_scale).sum()
        if self.rank:  # by Woodbury's identity
            root = jnp.linalg.cholesky(np.eye(self.rank) + loadings.T @ loadings)
            shared = solve_triangular(root, y @ loadings, lower=True)
            log_prob += shared @ shared / 2 - jnp.log(jnp.diagonal(root)).sum()
        return self.base.mean + shift + offset, log_prob


class FullRank(Family):
    def __init__(self, base: Gaussian) -> None:
        super().__init__(base)
        self.start = {"shift": np.zeros(self.size), "log scale": np.zeros(self.size)}
        self.start["shear"] = np.zeros((self.size, self.size))
        self.step_sizes = dict.fromkeys(self.start, _STEP)

    def draw(self, arrays: Arrays, z: Array) -> tuple[Array, Array]:
        shear = jnp.eye(self.size) + jnp.tril(arrays["shear"], -1) / np.sqrt(self.size)
        factor = jnp.exp(arrays["log scale"])[:, None] * shear
        whitened, held = arrays["shift"] + factor @ z, lax.stop_gradient(arrays)
        y = solve_triangular(lax.stop_gradient(factor), whitened - held["shift"], lower=True)
        return self._placed(whitened, standard_log_prob(y) - held["log scale"].sum())


class Flow(Family):
    """A skew and a tail weight for each coordinate (sinh-arcsinh), then affine couplings (RealNVP)."""

    def __init__(self, base: Gaussian, generator: np.random.Generator) -> None:
        super().__init__(base)
        size, layer = self.size, np.arange(_LAYERS)[:, None]
        bit = layer // 2 % max((size - 1).bit_length(), 1)
        self.masks = ((np.arange(size) >> bit) + layer) % 2.0  # of the coordinates that each layer reads
        self.start = {
            "skew": np.zeros(size),
            "log tail": np.zeros(size),
            "in": generator.normal(0, 0.7 / np.sqrt(size), (_LAYERS, size, _HIDDEN)),
            "in bias": generator.normal(0, 0.7, (_LAYERS, _HIDDEN)),
            "out": np.zeros((_LAYERS, _HIDDEN, 2 * size)),
            "out bias": np.zeros((_LAYERS, 2 * size)),
        }
        self.step_sizes = dict.fromkeys(self.start, _STEP / 3) | {"out": _STEP / 15}

    def draw(self, arrays: Arrays, z: Array) -> tuple[Array, Array]:
        def forward(u: Array, layer: Any) -> tuple[Array, None]:
            shift, log_scale = _coupling(u, *layer)
            return u * jnp.exp(log_scale) + shift, None

        def backward(u: Array, layer: Any) -> tuple[Array, Array]:
            shift, log_scale = _coupling(u, *layer)
            return (u - shift) * jnp.exp(-log_scale), log_scale.sum()

        bent = jnp.sinh((jnp.arcsinh(z) + arrays["skew"]) * jnp.exp(arrays["log tail"]))
        whitened, held = lax.scan(forward, bent, self._layers(arrays))[0], lax.stop_gradient(arrays)
        bent, volumes = lax.scan(backward, whitened, self._layers(held), reverse=True)
        y = jnp.sinh(jnp.arcsinh(bent) * jnp.exp(-held["log tail"]) - held["skew"])
        bending = held["log tail"] + (jnp.log1p(bent * bent) - jnp.log1p(y * y)) / 2
        return self._placed(whitened, standard_log_prob(y) - bending.sum() - volumes.sum())

    def _layers(self, arrays: Arrays) -> tuple[Any, ...]:
        return self.masks, *(arrays[name] for name in ("in", "in bias", "out", "out bias"))


def _coupling(u: Array, mask: Array, first: Array, bias: Array, second: Array, offset: Array) -> Any:
    """The shift and log scale of the coordinates outside the mask, from those inside it."""
    hidden = (u * mask) @ first + bias
    shift, log_scale = ((hidden + jnp.sqrt(1 + hidden * hidden)) / 2 @ second + offset).reshape(2, -1) * (
        1 - mask
    )
    return shift, 3 * jnp.tanh(log_scale / 3)
