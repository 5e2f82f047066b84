"""Limits on single timings that keep a whole run within its time."""

import time

_FAIR_SHARES = 8  # most timings are quick, so a slow one may take this many even shares of what is left
_LEAST_SECONDS = 0.05


class Budget:
    """Some seconds from now, for `count` timings."""

    def __init__(self, seconds: float, count: int) -> None:
        self._end, self._count = time.monotonic() + seconds, count

    def limit(self, wanted: float) -> float:
        """The limit for the next timing, which leaves something for each of the later ones."""
        share = (self._end - time.monotonic()) * _FAIR_SHARES / (self._count + _FAIR_SHARES - 1)
        self._count -= 1
        return min(wanted, max(share, _LEAST_SECONDS))
