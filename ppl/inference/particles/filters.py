"""Running a particle filter chunk by chunk, with plain arrays between the chunks."""

import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from ppl.core.runtime import ONE_KERNEL
from ppl.inference.checkpoints import remember
from ppl.inference.particles import sweeps
from ppl.inference.particles.labels import Arrays
from ppl.inference.particles.stepping import StateSpace, Traced
from ppl.inference.particles.sweeps import Chunk, History, Particles, Scheme
from ppl.program.compilation import compile_around
from ppl.results.weights import require_usable

_CHUNK_ELEMENTS = 2**16
_LONGEST_CHUNK = 512
_SWAPS = 2  # tried for each ancestor of a smoothed path


class Setting(NamedTuple):
    """What stays the same through one run of a filter."""

    key: np.ndarray
    shared: list[Any]
    initial: Arrays  # each particle's values of the sites that start the scan


class Stretch(NamedTuple):
    """Some steps that were run: enough to run them again, and what they gave."""

    before: Particles
    chunk: Chunk
    after: Particles
    statistics: np.ndarray  # each step's log mean weight and effective size


@dataclass(eq=False)
class Filter:
    model: StateSpace
    scheme: Scheme
    _compiled: dict[Hashable, Callable[..., Any]] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        width = sum(value.size for value in self.model.latent.values())
        # Each chunk keeps the particles that it began with, so a long series needs long chunks.
        shortest = 1 << max(self.model.length.bit_length() // 2 - 1, 0)
        self.length = int(np.clip(_CHUNK_ELEMENTS // (self.scheme.size * width), shortest, _LONGEST_CHUNK))
        self._unpinned = {
            name: np.zeros((self.length, *value.shape), value.dtype)
            for name, value in self.model.latent.items()
        }

    def _run(
        self, traced: Traced, build: Callable[..., Any], static: tuple[Any, ...], *arguments: Any
    ) -> Any:
        """The results stay on the device."""
        key = build, static
        with self._lock:
            if key not in self._compiled:
                self._compiled[key] = compile_around(
                    traced.staged.block,
                    _around,
                    *arguments,
                    static=(build, traced.staged.layout, static),
                    options=ONE_KERNEL,
                )
        return self._compiled[key](*arguments)

    def run(self, key: np.ndarray, parameters: Arrays) -> tuple[Setting, Iterator[Stretch]]:
        start = self._run(self.model.start, sweeps.begin, (self.scheme,), key, parameters, self.model.initial)
        start = _fetched(start)
        even = np.full(self.scheme.size, 1 / self.scheme.size, jax.dtypes.canonicalize_dtype(float))
        setting, columns = Setting(key, start.shared, start.values), self.model.columns(start.columns)
        return setting, self.resume(setting, Particles(start.carries, even), columns, 0, self.model.length)

    def resume(
        self, setting: Setting, particles: Particles, columns: list[Any], first: int, count: int
    ) -> Iterator[Stretch]:
        """The `count` steps from `first` on, which is where the columns begin."""
        for offset in range(0, count, self.length):
            rows = np.minimum(np.arange(offset, offset + self.length), count - 1)
            size = np.int32(min(self.length, count - offset))
            chunk = Chunk(
                np.int32(first + offset), size, [column[rows] for column in columns], self._unpinned
            )
            advance = partial(self._moved, setting, particles, chunk)
            after, statistics, _ = remember(advance, setting.key, particles, chunk.first, size)
            yield Stretch(particles, chunk, after, statistics[:size])
            particles = after

    def history(self, setting: Setting, stretch: Stretch) -> History:
        """Memory is spared by running the steps again, which gives the same particles."""
        return _fetched(self._advance(setting, stretch.before, stretch.chunk, remembers=True)[2])

    def _moved(self, setting: Setting, before: Particles, chunk: Chunk) -> Any:
        """The host keeps each chunk's last particles, since all of them would not fit on a card."""
        return _fetched(self._advance(setting, before, chunk, remembers=False))

    def _advance(self, setting: Setting, before: Particles, chunk: Chunk, remembers: bool) -> Any:
        static = self.scheme, self.length, remembers
        return self._run(self.model.step, sweeps.advance, static, setting.key, before, setting.shared, chunk)

    def paths(self, setting: Setting, stretches: list[Stretch], count: int) -> Arrays:
        """Draws of the latent sites given all the steps, with a leading axis for the draws."""
        generator = np.random.default_rng(setting.key)
        weights = stretches[-1].after.weights.astype(float)
        chosen = generator.choice(len(weights), count, p=weights / weights.sum()).astype(np.int32)
        paths = {
            name: np.empty((count, self.model.length, *value.shape), value.dtype)
            for name, value in self.model.latent.items()
        }
        for stretch in reversed(stretches):
            chunk = stretch.chunk
            *_, history = self._advance(setting, stretch.before, chunk, remembers=True)
            chosen, values = self._run(
                self.model.step,
                sweeps.retrace,
                (_SWAPS,),
                setting.key,
                chosen,
                setting.shared,
                chunk,
                history,
            )
            for name, rows in _fetched(values).items():
                paths[name][:, chunk.first : chunk.first + chunk.count] = rows[
                    chunk.count - 1 :: -1
                ].swapaxes(0, 1)
        return paths | {name: rows[np.asarray(chosen)] for name, rows in setting.initial.items()}

    def raise_failure(self, setting: Setting, stretch: Stretch) -> None:
        """Raise for the first step whose weights are all zero or not numbers, if there is one."""
        for row in np.flatnonzero(~np.isfinite(stretch.statistics[:, 0]))[:1]:
            history, position = self.history(setting, stretch), stretch.chunk.first + row
            is_alive = history.before.weights[row][history.ancestors[row]] > 0
            total = np.where(is_alive, 0, -np.inf)
            for node in self.model.roles.steps:
                if node.name in history.log_weights:
                    total = total + np.where(is_alive, history.log_weights[node.name][row], 0)
                    scan = node.axes[0]
                    where = f" at {node.name}[{position}], step {position + 1} of the scan {scan.name!r}"
                    require_usable(total, f"{where}, after the site {node.site.place}")


def _fetched(arrays: Any) -> Any:
    return jax.tree.map(np.asarray, arrays)


def _around(
    function: Callable[..., Any], build: Callable[..., Any], layout: Any, static: Any, *arguments: Any
) -> Any:
    return build(lambda *inputs: layout.unflatten(function(*jax.tree.leaves(inputs))), *static, *arguments)
