"""A posterior as an `xarray.DataTree`, by ArviZ's conventions."""

import json
import math
from collections.abc import Collection, Iterable, Mapping
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from ppl.results.posterior import Evidence, Posterior
from ppl.results.variable import Axis, Variable

_SAMPLE = ("chain", "draw")
STACK = "ppl_stack"


def as_tree(
    posterior: Posterior, evidence: Evidence, draws: bool = True, most_scalars: float = math.inf
) -> xr.DataTree:
    """In a group with more than `most_scalars` scalar sites of a type, they are stacked in one variable."""
    layout = _Layout(posterior.variables, most_scalars)
    unseen = [name for name, variable in posterior.variables.items() if draws and not variable.observed]
    groups = {
        "posterior": layout.dataset({name: posterior.values(name) for name in unseen}, _SAMPLE),
        "sample_stats": layout.numbered({name: (_SAMPLE, each) for name, each in posterior.moves.items()}),
        "observed_data": layout.dataset(evidence.observed, ()),
        "log_likelihood": layout.likelihoods(evidence.log_likelihood),
        "posterior_predictive": layout.dataset(evidence.predictive, _SAMPLE),
    }
    source = {"inference_library": "ppl", "inference_library_version": version("ppl-jax")}
    tree = xr.DataTree.from_dict(
        {name: group.assign_attrs(source) for name, group in groups.items() if group}
    )
    tree.attrs = source
    return tree


def stored_names(names: Iterable[str]) -> dict[str, str]:
    """Distinct names that netCDF accepts, which are the sites' own unless they have a slash or the like."""
    safe: dict[str, str] = {}
    taken = {*_SAMPLE, *(names := list(names))}
    for name in names:
        is_usable = name == _legal(name) and name not in _SAMPLE
        safe[name] = name if is_usable else _unused(_legal(name), taken)
        taken.add(safe[name])
    return safe


def _legal(name: str) -> str:
    return "".join(each if each.isprintable() else "_" for each in name.replace("/", ".")).strip(" .") or "_"


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


class _Layout:
    """Axes of one plate or scan share a dimension. Any other has its own, as ArviZ would name it."""

    def __init__(self, variables: Mapping[str, Variable], most_scalars: float) -> None:
        self.variables, self.names, self.most_scalars = variables, stored_names(variables), most_scalars
        self.taken = {*_SAMPLE, *self.names.values()}
        self.labels: dict[str, np.ndarray] = {}
        shared: dict[Axis, str] = {}
        self.dims: dict[str, list[str]] = {}
        for name, variable in variables.items():
            self.dims[name] = dims = []
            for position, axis in enumerate(variable.axes):
                if axis.name is None or shared.get(axis) in dims:
                    dims.append(self._add(f"{self.names[name]}_dim_{position}", axis))
                else:
                    shared[axis] = shared.get(axis) or self._add(_legal(axis.name), axis)
                    dims.append(shared[axis])

    def _add(self, wanted: str, axis: Axis) -> str:
        dim = _unused(wanted, self.taken)
        self.taken.add(dim)
        self.labels[dim] = np.arange(axis.size) if axis.labels is None else _coordinates(axis.labels)
        return dim

    def dataset(self, arrays: Mapping[str, np.ndarray], leading: tuple[str, ...]) -> xr.Dataset:
        entries = {}
        for name, array in arrays.items():
            states = self.variables[name].states
            attrs = {} if states is None else {"states": json.dumps([str(state) for state in states])}
            entries[self.names[name]] = [*leading, *self.dims[name]], array, attrs
        return self.numbered(entries)

    def likelihoods(self, arrays: Mapping[str, np.ndarray]) -> xr.Dataset:
        """A site with gaps has a term for each event that was seen, numbered by its flat position."""
        entries = {}
        for name, terms in arrays.items():
            dims = self.dims[name][: terms.ndim - 2]
            if (unseen := np.isnan(terms[0, 0])).any():
                seen = Axis(int((~unseen).sum()), labels=tuple(np.flatnonzero(~unseen).tolist()))
                dims, terms = [self._add(f"{self.names[name]}_seen", seen)], terms[:, :, ~unseen]
            entries[self.names[name]] = [*_SAMPLE, *dims], terms
        return self.numbered(entries)

    def numbered(self, entries: Mapping[str, Any]) -> xr.Dataset:
        """Coordinates come first, or a netCDF writer would attach each variable to them twice."""
        entries = self._stacked(entries)
        sizes = {
            dim: size
            for dims, array, *_ in entries.values()
            for dim, size in zip(dims, array.shape, strict=True)
        }
        coordinates = {dim: (dim, self.labels.get(dim, np.arange(size))) for dim, size in sizes.items()}
        return xr.Dataset(coordinates | entries)

    def _stacked(self, entries: Mapping[str, Any]) -> dict[str, Any]:
        scalars: dict[Any, list[str]] = {}
        for name, (dims, array, *_) in entries.items():
            if set(dims) <= set(_SAMPLE):
                scalars.setdefault(array.dtype, []).append(name)
        entries = dict(entries)
        for names in scalars.values():
            if len(names) > self.most_scalars:
                dim = self._add("site", Axis(len(names), labels=tuple(names)))
                dims, arrays = entries[names[0]][0], [entries.pop(name)[1] for name in names]
                entries[_unused(f"{dim}_value", self.taken)] = [*dims, dim], np.stack(arrays, -1), {STACK: 1}
        return entries


def _coordinates(labels: tuple[Any, ...]) -> np.ndarray:
    """Numbers and dates stay so. Anything else, or a mixture, becomes text."""
    is_uniform = len({type(label) for label in labels}) == 1 and np.isscalar(labels[0])
    if is_uniform and np.array(labels).dtype.kind in "ifM":
        return np.array(labels)
    return np.array([str(label) for label in labels], str)
