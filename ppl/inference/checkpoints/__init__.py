"""What engines call so that a run can resume. With no checkpoint in force, each call costs nothing.

All that happens on the host is decided by the seed, so a run resumes by starting again and finding its dear
steps done. A record's key is a digest of what led to it, so a run that takes another course cannot meet it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ppl.core.context import CHECKPOINT
from ppl.inference.checkpoints.fingerprints import digest

Result = TypeVar("Result")


class Slot:
    """The latest state of a loop that `inputs` decide, and of the generator that it draws from.

    A state is plain data, arrays and ppl's named tuples. It is written later, so it must never be changed.
    """

    def __init__(self, *inputs: Any, generator: np.random.Generator | None = None) -> None:
        self._store, self._generator = CHECKPOINT.get(), generator
        self._key = digest(inputs, self._position) if self._store else ""

    @property
    def _position(self) -> Any:
        return self._generator and self._generator.bit_generator.state

    def load(self, start: Result) -> Result:
        """The saved state, with the generator moved on to where it then was, or else `start`."""
        if not (record := self._store and self._store.get(self._key)):
            return start
        state, position = record
        if self._generator:
            self._generator.bit_generator.state = position
        return state

    def save(self, state: Any) -> None:
        if self._store:
            self._store.put(self._key, (state, self._position))


def remember(
    compute: Callable[[], Result], *inputs: Any, generator: np.random.Generator | None = None
) -> Result:
    """`compute()`, unless the checkpoint has it. The model, `inputs` and `generator` must decide it."""
    slot = Slot(*inputs, generator=generator)
    result: Any = slot.load(None)
    if result is None:
        slot.save(result := compute())
    return result


def require_same(what: str, describe: Callable[[], Any]) -> None:
    """Refuse a checkpoint that was made with another `what`, for things that only an engine can describe."""
    if store := CHECKPOINT.get():
        store.agree(what, digest(describe()))
