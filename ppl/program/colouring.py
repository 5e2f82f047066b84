"""Laying out joint values so that a few runs of a formula fill in the tables of all its elements.

Elements that share no term can take the same value in each run. Give them one colour, and the grid over the
colours meets every case of every term: K runs for a mixture of any length, and K² for a Markov chain.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppl.core.grouping import colour_graph
from ppl.program.elements import NONE, Reads

_MOST_FOLDED = 3  # elements of one site in a term; more seldom get different colours by chance


@dataclass(frozen=True)
class Colouring:
    """Colours for the elements of the sites that some terms read. No two sites share a colour."""

    numbers: Mapping[str, np.ndarray]
    colours: Mapping[str, np.ndarray]  # counted from zero within each site
    slots: np.ndarray  # a row for each term, numbering what it reads of the sites that are not read whole
    whole: frozenset[str]

    @cached_property
    def counts(self) -> dict[str, int]:
        return {name: int(colours.max(initial=0)) + 1 for name, colours in self.colours.items()}

    @property
    def owners(self) -> list[str]:
        """The site of each colour."""
        return [name for name, count in self.counts.items() for _ in range(count)]

    @cached_property
    def scopes(self) -> np.ndarray:
        """For each term and colour, the element that the term reads, or `NONE`."""
        parts = [np.empty((len(self.slots), 0), int)]
        for name, count in self.counts.items():
            own = self.numbers[name] != NONE
            numbers, colours = self.numbers[name][own], self.colours[name][own]
            parts.append(scopes := np.full((len(self.slots), count), NONE))
            if name in self.whole:
                scopes[:, colours] = numbers
            else:
                terms, slots = np.nonzero(np.isin(self.slots, numbers))
                read = self.slots[terms, slots]
                scopes[terms, colours[np.searchsorted(numbers, read)]] = read
        return np.hstack(parts)

    def codes(self, name: str, size: int) -> np.ndarray:
        """A site's codes in each of the runs over its own colours, the last of which changes fastest."""
        count = self.counts[name]
        return np.indices((size,) * count).reshape(count, -1).T[:, self.colours[name]]

    def folded(self) -> Iterator[tuple["Colouring", np.ndarray]]:
        """Colourings that have as few colours as one term needs, each with the terms for which it serves.

        A dense graph's edges need many colours at once, but each random split in two serves half of them.
        """
        spare = {}
        for name in self.counts.keys() - self.whole:
            own = self.numbers[name] != NONE
            read = np.isin(self.slots, self.numbers[name][own])
            if (width := read.sum(1).max()) < self.counts[name] and width <= _MOST_FOLDED:
                positions = np.searchsorted(self.numbers[name][own], np.where(read, self.slots, NONE))
                spare[name] = width, read, self.colours[name][own][positions]
        waiting, generator = np.ones(len(self.slots), bool), np.random.default_rng(0)
        while waiting.any():
            colours, served = dict(self.colours), waiting.copy()
            for name, (width, read, found) in sorted(spare.items()):
                merged = generator.permutation(self.counts[name]) % width
                colours[name] = merged[colours[name]]
                served &= np.bitwise_count((read << merged[found]).sum(1)) == read.sum(1)  # no bit carries
            if served.any():
                yield replace(self, colours=colours, slots=self.slots[served]), served
                waiting &= ~served


def colour(found: Reads, shape: tuple[int, ...], numbers: Mapping[str, np.ndarray]) -> Colouring:
    """A colouring for terms of the given shape that read `found`. Each site's `numbers` rise in C order."""
    slots = np.empty((1,) * len(shape) + (0,), int) if found.slots is None else found.slots
    slots = np.broadcast_to(slots, (*shape, slots.shape[-1])).reshape(math.prod(shape), slots.shape[-1])
    colours = {}
    for name, own in numbers.items():
        if name in found.whole:
            colours[name] = np.maximum(np.cumsum(own != NONE) - 1, 0).reshape(own.shape)
        elif (read := np.isin(slots, own[own != NONE])).any():
            colours[name] = _distinct_in_rows(np.where(read, slots, NONE)[read.sum(-1) > 1], own)
    return Colouring(numbers, colours, slots, found.whole)


def _distinct_in_rows(rows: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Colours for one site's elements, which differ within each row."""
    numbers = own[own != NONE]
    colours = np.zeros(own.shape, int)
    if len(rows):
        positions = np.where(rows == NONE, NONE, np.searchsorted(numbers, rows))
        colours[own != NONE] = colour_graph(len(numbers), [positions])
    return colours
