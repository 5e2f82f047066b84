"""Checks of the numbers that steer learning."""

from math import inf
from numbers import Integral, Real
from typing import Any

from ppl.core.errors import ModelError


def require_at_least(least: float, whole: bool = False, **options: Any) -> None:
    for name, value in options.items():
        if not (isinstance(value, Integral if whole else Real) and least <= float(value) < inf):
            raise ModelError(f"{name} is {value!r}. Give a {'whole ' * whole}number from {least} up.")
