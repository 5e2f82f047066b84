"""Discrete networks given by their tables, on NumPy alone."""

from ppl.networks.files import read
from ppl.networks.network import Network
from ppl.networks.nodes import Decision, Potential, Utility
from ppl.networks.noisy import NoisyMax
from ppl.networks.table import Table

__all__ = ["Decision", "Network", "NoisyMax", "Potential", "Table", "Utility", "read"]
