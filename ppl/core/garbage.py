"""Building many small objects that will all be kept, without the cycle collector rescanning them."""

import gc


class collector_paused:
    """A context manager."""

    def __enter__(self) -> None:
        self._was_enabled = gc.isenabled()
        gc.disable()

    def __exit__(self, *_: object) -> None:
        if self._was_enabled:
            gc.enable()
