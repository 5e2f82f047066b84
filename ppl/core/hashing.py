"""Random bits from counters, by a few integer operations."""

from typing import Any

import numpy as np


def scrambled(word: Any) -> Any:
    """MurmurHash3's finaliser, on 32-bit words of NumPy or JAX."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)
