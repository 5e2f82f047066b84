"""Laying out joint values so that a few runs of a formula fill in the tables of all its elements.

Elements that share no term can take the same value in each run. Give them one colour, and the grid over the
colours meets every case of every term: K runs for a mixture of any length, and K² for a Markov chain.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ppl.program.elements import NONE, Reads


@dataclass(frozen=True)
class Colouring:
    """`scopes` has a row for each term, numbering the elements it reads; `shared` are read by every term."""

    scopes: np.ndarray
    shared: np.ndarray
    colours: Mapping[str, np.ndarray]  # of each site's elements
    owners: tuple[str, ...]  # the site of each colour
    colour_of: "Lookup"

    def codes(self, sizes: Mapping[str, int]) -> dict[str, np.ndarray]:
        """Each site's codes in each run, with the last colour changing fastest."""
        shape = [sizes[name] for name in self.owners]
        grid = np.indices(shape).reshape(len(shape), math.prod(shape)).T
        return {name: grid[:, colours] for name, colours in self.colours.items()}


class Lookup:
    """From element numbers to what was given for each."""

    def __init__(self, numbers: np.ndarray, given: np.ndarray) -> None:
        order = np.argsort(numbers, kind="stable")
        self.numbers, self.given = numbers[order], given[order]

    def __call__(self, numbers: np.ndarray) -> np.ndarray:
        return np.where(numbers == NONE, NONE, self.given[np.searchsorted(self.numbers, numbers)])


def colour(found: Reads, shape: tuple[int, ...], numbers: Mapping[str, np.ndarray]) -> Colouring:
    """A colouring of the sites in `numbers`, for terms of the given shape that read `found`."""
    shared = np.concatenate(
        [np.empty(0, int), *(numbers[name].ravel() for name in numbers if name in found.whole)]
    )
    shared = shared[shared != NONE]
    slots = np.empty((1,) * len(shape) + (0,), int) if found.slots is None else found.slots
    scopes = np.broadcast_to(slots, (*shape, slots.shape[-1])).reshape(math.prod(shape), slots.shape[-1])
    scopes = -np.sort(-np.where(np.isin(scopes, shared), NONE, scopes))
    colours: dict[str, np.ndarray] = {}
    owners: list[str] = []
    for name, own in numbers.items():
        if name in found.whole:
            local = np.maximum(np.cumsum(own != NONE) - 1, 0).reshape(own.shape)
        else:
            local = _greedy(np.where(np.isin(scopes, own), scopes, NONE), own)
        colours[name] = len(owners) + local
        owners += [name] * (int(local.max(initial=0)) + 1)
    flat = [
        np.concatenate([[NONE], *(each.ravel() for each in group.values())]) for group in (numbers, colours)
    ]
    return Colouring(scopes, shared, colours, tuple(owners), Lookup(*flat))


def _greedy(scopes: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Colours for one site's elements, different within each row of `scopes`."""
    crowded = scopes[(scopes != NONE).sum(-1) > 1]
    if not len(crowded):
        return np.zeros(own.shape, int)
    earlier: dict[int, set[int]] = {}
    for row in crowded.tolist():
        row = [number for number in row if number != NONE]
        for position, number in enumerate(row):
            earlier.setdefault(number, set()).update(row[position + 1 :])
    chosen: dict[int, int] = {}
    for number in sorted(earlier):
        taken = {chosen[other] for other in earlier[number]}
        chosen[number] = next(colour for colour in range(len(taken) + 1) if colour not in taken)
    return np.array([chosen.get(number, 0) for number in own.ravel().tolist()]).reshape(own.shape)
