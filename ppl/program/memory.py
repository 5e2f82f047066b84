"""Remembering what was worked out from a trace, for a later trace that is the same in every bit.

The model is always run again, so a change to its data, closure or globals shows in its trace. What is kept
reads only its own copies of the data, and is bounded in size.
"""

import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ppl.program.compilation import keep_code, release_code, work
from ppl.program.ir import Block

Found = TypeVar("Found")

MOST_TRACES = 16
MOST_OPS = 2**13
_MOST_WORK = 2**23  # which bounds what can be computed from the data and kept
_MOST_FINDINGS = 64


class Memory:
    """The findings about one trace. With no `room`, each is worked out whenever it is asked for."""

    def __init__(self, room: int = 0) -> None:
        self._room, self._found = room, dict[Hashable, Any]()

    def __reduce__(self) -> tuple[Any, ...]:
        return Memory, ()

    @property
    def is_kept(self) -> bool:
        return self._room > 0

    def recall(self, key: Hashable, find: Callable[[], Found]) -> Found:
        """What `find` gives, which must depend on nothing but the key and the program's nodes."""
        if key in self._found:
            return self._found[key]
        found = find()
        return self._found.setdefault(key, found) if len(self._found) < self._room else found

    def block(self, key: Hashable, find: Callable[[], Block]) -> Block:
        """The same for a block, whose compiled code then stays with it."""
        return self.recall(key, lambda: self.keep(find()))

    def keep(self, block: Block) -> Block:
        """Make a block that is about to be remembered quick to compile again."""
        if self.is_kept:
            keep_code(block)
        return block


class Known(NamedTuple):
    likeness: Any
    nodes: Mapping[str, Any]
    memory: Memory


_traces: list[Known] = []  # the latest first. Comparing data is far quicker than hashing it.
_lock = threading.Lock()


def recalled(likeness: Any) -> Known | None:
    with _lock:
        for place, known in enumerate(_traces):
            if known.likeness == likeness:
                _traces.insert(0, _traces.pop(place))
                return known
    return None


def memorise(likeness: Any, nodes: Mapping[str, Any]) -> Memory:
    known = Known(likeness, nodes, Memory(_MOST_FINDINGS))
    release_code()  # or a loop over new data would fill the device with old
    with _lock:
        _traces[:] = [known, *_traces[: MOST_TRACES - 1]]
    return known.memory


def forget() -> None:
    with _lock:
        _traces.clear()


def is_small(block: Block) -> bool:
    return sum(1 for _ in block.all_ops()) <= MOST_OPS and work(block) <= _MOST_WORK


def detach(block: Block) -> None:
    """Give the block its own copies of its constants, which may be arrays that the user will change."""
    ops = list(block.all_ops())
    ends = (value for each in (block, *(body for op in ops for body in op.bodies)) for value in each.outputs)
    for value in {*ends, *(value for op in ops for value in op.inputs)}:
        value.constant = copied(value.constant)


def copied(array: Any) -> Any:
    """A copy of a NumPy array that cannot be changed, and is broadcast along the same axes."""
    if not isinstance(array, np.ndarray):
        return array
    if all(array.strides):
        array = array.copy("K")
        array.flags.writeable = False
        return array
    distinct = array[tuple(slice(None if stride else 1) for stride in array.strides)]
    return np.broadcast_to(distinct.copy("K"), array.shape)
