"""Discrete networks given by their tables, on NumPy alone."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ppl.networks.network import Network
from ppl.networks.nodes import Decision, Potential, Utility
from ppl.networks.noisy import NoisyMax
from ppl.networks.table import Table

if TYPE_CHECKING:
    from ppl.networks.files import read

__all__ = ["Decision", "Network", "NoisyMax", "Potential", "Table", "Utility", "read"]


def __getattr__(name: str) -> Any:
    """`read` loads on first use, since learning a network needs no file format."""
    if name != "read":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("ppl.networks.files").read
