"""Limits on single timings that keep a whole run within its time."""

import time

_FAIR_SHARES = 4  # most timings are quick, so a slow one may take this many even shares of what is spare


class Budget:
    """Some seconds from now, for `count` timings. Each is sure of half an even share."""

    def __init__(self, seconds: float, count: int) -> None:
        self._end, self._count = time.monotonic() + seconds, count
        self._least = max(seconds / max(2 * count, 1), 0.05)

    def limit(self, wanted: float) -> float:
        """The limit for the next timing, which leaves something for each of the later ones."""
        spare = max(self._end - time.monotonic() - self._least * self._count, 0)
        share = spare * _FAIR_SHARES / (self._count + _FAIR_SHARES - 1)
        self._count -= 1
        return min(wanted, self._least + share)
