"""Running a particle filter chunk by chunk, with plain arrays between the chunks."""

import threading
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from ppl.core.runtime import ONE_KERNEL
from ppl.inference.particles import sweeps
from ppl.inference.particles.stepping import Arrays, StateSpace
from ppl.inference.particles.sweeps import Chunk, History, Particles, Scheme
from ppl.program.compilation import compile_around
from ppl.program.evaluation import Staged
from ppl.results.weights import require_usable

_CHUNK_ELEMENTS = 2**16
_LONGEST_CHUNK = 512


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
    history: History | None


@dataclass(eq=False)
class Filter:
    model: StateSpace
    scheme: Scheme
    _compiled: dict[Hashable, Callable[..., Any]] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def __post_init__(self) -> None:
        width = sum(value.size for value in self.model.latent.values())
        self.length = int(np.clip(_CHUNK_ELEMENTS // (self.scheme.size * width), 1, _LONGEST_CHUNK))
        self._unpinned = {
            name: np.zeros((self.length, *value.shape), value.dtype)
            for name, value in self.model.latent.items()
        }

    def _run(
        self, staged: Staged, build: Callable[..., Any], static: tuple[Any, ...], *arguments: Any
    ) -> Any:
        key = build, static, np.shape(arguments[1]) if build is sweeps.retrace else ()
        with self._lock:
            if key not in self._compiled:
                self._compiled[key] = compile_around(
                    staged.block, build, *arguments, static=(staged.layout, *static), options=ONE_KERNEL
                )
        return jax.tree.map(np.asarray, self._compiled[key](*arguments))

    def begin(
        self, key: np.ndarray, parameters: Arrays, path: Arrays | None = None
    ) -> tuple[Setting, Particles, list[np.ndarray]]:
        """A run's setting, its first particles, and the columns that its steps read."""
        reference = {name: (path or self.model.initial)[name] for name in self.model.initial}
        start = self._run(self.model.start, sweeps.begin, (self.scheme,), key, parameters, reference)
        even = np.full(self.scheme.size, 1 / self.scheme.size, jax.dtypes.canonicalize_dtype(float))
        columns = self.model.columns(start.columns)
        return Setting(key, start.shared, start.values), Particles(start.carries, even), columns

    def chunks(
        self, columns: list[Any], first: int, count: int, path: Arrays | None = None
    ) -> Iterator[Chunk]:
        """The `count` steps from `first` on, which is where the arrays begin."""
        for offset in range(0, count, self.length):
            rows = np.minimum(np.arange(offset, offset + self.length), count - 1)
            reference = {name: path[name][rows] for name in self.model.latent} if path else self._unpinned
            size = np.int32(min(self.length, count - offset))
            yield Chunk(np.int32(first + offset), size, [column[rows] for column in columns], reference)

    def advance(self, setting: Setting, before: Particles, chunk: Chunk, remembers: bool = False) -> Stretch:
        static = self.scheme, self.length, remembers
        after, statistics, history = self._run(
            self.model.step, sweeps.advance, static, setting.key, before, setting.shared, chunk
        )
        return Stretch(before, chunk, after, statistics[: chunk.count], history)

    def run(
        self, key: np.ndarray, parameters: Arrays, path: Arrays | None = None, remembers: bool = False
    ) -> tuple[Setting, Iterator[Stretch]]:
        setting, particles, columns = self.begin(key, parameters, path)
        chunks = self.chunks(columns, 0, self.model.length, path)
        return setting, self.through(setting, particles, chunks, remembers)

    def through(
        self, setting: Setting, particles: Particles, chunks: Iterator[Chunk], remembers: bool
    ) -> Iterator[Stretch]:
        for chunk in chunks:
            yield (stretch := self.advance(setting, particles, chunk, remembers))
            particles = stretch.after

    def log_likelihood(self, key: np.ndarray, parameters: Arrays) -> float:
        """The logarithm of an unbiased estimate."""
        return sum(stretch.statistics[:, 0].sum() for stretch in self.run(key, parameters)[1])

    def history(self, setting: Setting, stretch: Stretch) -> History:
        """Memory is spared by running the steps again, which gives the same particles."""
        history = stretch.history or self.advance(setting, stretch.before, stretch.chunk, True).history
        assert history is not None
        return history

    def paths(self, setting: Setting, stretches: list[Stretch], count: int, tries: int) -> Arrays:
        """Draws of the latent sites given all the steps, with a leading axis for the draws."""
        generator = np.random.default_rng(setting.key)
        weights = stretches[-1].after.weights.astype(float)
        chosen = generator.choice(len(weights), count, p=weights / weights.sum()).astype(np.int32)
        paths = {
            name: np.empty((count, self.model.length, *value.shape), value.dtype)
            for name, value in self.model.latent.items()
        }
        for stretch in reversed(stretches):
            chunk, history = stretch.chunk, self.history(setting, stretch)
            chosen, values = self._run(
                self.model.step, sweeps.retrace, (tries,), setting.key, chosen, setting.shared, chunk, history
            )
            for name, rows in values.items():
                paths[name][:, chunk.first : chunk.first + chunk.count] = rows[
                    chunk.count - 1 :: -1
                ].swapaxes(0, 1)
        return paths | {name: rows[chosen] for name, rows in setting.initial.items()}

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
