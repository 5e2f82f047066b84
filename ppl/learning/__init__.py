"""Learning a model's parameters and its structure from data.

Each name loads on first use, so that learning a network never imports JAX.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Fit": "fitting",
    "fit": "fitting",
    "learn_parameters": "parameters.learning",
    "learn_structure": "structure.learning",
    "score": "structure.learning",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
