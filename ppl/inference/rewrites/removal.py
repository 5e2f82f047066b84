"""What a rewrite that removes latent sites provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from jax import Array


class Removal(ABC):
    """Sums or integrates the sites `removed` out of the terms of the sites `absorbed`.

    No other term reads a removed site. In the methods, which can be traced, `values` holds every latent site
    that those terms read and that is not removed.
    """

    removed: tuple[str, ...]
    absorbed: frozenset[str]
    explanation: str  # what was removed, how, and why that is exact

    @abstractmethod
    def log_marginal(self, values: Mapping[str, Any]) -> Array:
        """The log of the absorbed terms' product, totalled over the removed sites, constants included."""

    @abstractmethod
    def recover(self, values: Mapping[str, Any], key: Array) -> dict[str, Array]:
        """One joint draw of the removed sites, given `values` and the evidence."""
