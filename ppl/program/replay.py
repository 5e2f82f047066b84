"""Checking a model that has no single trace, one run at a time."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import jax

from ppl.handlers import Site
from ppl.handlers.named import Reexecution
from ppl.handlers.stack import Forward, isolated
from ppl.program.compilation import run_once
from ppl.program.faults import index_fault
from ppl.program.indexing import find_indices
from ppl.program.ir import convert
from ppl.program.reading import NEEDS_PYTHON_VALUE, ContinuousControlFlow, users_line
from ppl.program.slicing import slice_between


class _Replay(Reexecution):
    def __init__(self, values: Mapping[tuple[str, tuple[int, ...]], Any]) -> None:
        self.values = values
        self.sites: list[Site] = []

    def process(self, site: Site, forward: Forward) -> Site:
        self.sites.append(site)
        if site.kind == "sample":
            site = replace(site, value=self.values[site.name, site.steps])
        return forward(site)


def refuse_continuous_branch(
    model: Callable[[], Any], values: Mapping[tuple[str, tuple[int, ...]], Any], continuous: Collection[str]
) -> None:
    """Raise if, in the run with these values, Python reads a number that depends on a `continuous` site."""

    def run(abstract: Mapping[tuple[str, tuple[int, ...]], Any]) -> None:
        with jax.ensure_compile_time_eval(), isolated(), _Replay({**values, **abstract}):
            model()

    try:
        with suppress(jax.errors.TracerArrayConversionError):  # NumPy can have them when the model runs
            jax.eval_shape(run, {key: value for key, value in values.items() if key[0] in continuous})
    except NEEDS_PYTHON_VALUE as error:
        raise ContinuousControlFlow(users_line(error)) from error


def audit_run(model: Callable[[], Any], values: Mapping[tuple[str, tuple[int, ...]], Any]) -> None:
    """Raise if the run in which sites have these values, by name and step, indexes out of range.

    Tracing the run shows its indices, as far as Python can go without the results of JAX's operations.
    """
    replay = _Replay(values)

    def run() -> list[list[Any]]:
        with suppress(jax.errors.JAXTypeError, jax.errors.JAXIndexError), isolated(), replay:
            model()
        return [jax.tree.leaves((site.distribution, site.value)) for site in replay.sites]

    jaxpr, shapes = jax.make_jaxpr(run, return_shape=True)()
    outputs = jax.tree.unflatten(jax.tree.structure(shapes), convert(jaxpr, lift=True).outputs)
    for site, arrays in zip(replay.sites, outputs, strict=True):
        block = slice_between([], arrays)
        for index in find_indices(replace(block, ops=[op for op in block.ops if not op.bodies])):
            (entries,) = run_once(slice_between([], [index.value]))
            if index.outside(entries).any():
                raise index_fault(site, index, entries)
