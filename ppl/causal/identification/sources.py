"""Where a formula gets its probabilities: from a model's posterior, or from the rows of a table."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from math import prod
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.causal.columns import States, coded, complete
from ppl.core.errors import DataError, ModelError
from ppl.core.tables import is_frame, read_columns

if TYPE_CHECKING:
    from ppl.results import Posterior


class Rows(NamedTuple):
    """Coded rows, and perhaps a weight for each."""

    states: Mapping[str, States]
    codes: Mapping[str, np.ndarray]
    weights: np.ndarray | None = None

    def joint(self, names: Sequence[str]) -> np.ndarray:
        shape = [len(self.states[name]) for name in names]
        cells = np.ravel_multi_index([self.codes[name] for name in names], shape)
        return np.bincount(cells, self.weights, prod(shape)).reshape(shape)


class Marginals(NamedTuple):
    states: Mapping[str, States]
    posterior: Posterior

    def joint(self, names: Sequence[str]) -> np.ndarray:
        table = np.zeros([len(self.states[name]) for name in names])
        codes = [{state: code for code, state in enumerate(self.states[name])} for name in names]
        for key, probability in self.posterior.marginal(*names).items():
            cell = zip(codes, key if isinstance(key, tuple) and len(names) > 1 else [key], strict=True)
            table[tuple(code[state] for code, state in cell)] = probability
        return table


Source = Rows | Marginals


def read_source(source: Any, names: Collection[str], averaged: Collection[str]) -> Source:
    """The distribution of `names`. In a table, those that are only `averaged` may be continuous."""
    if isinstance(source, Mapping | str | PathLike) or is_frame(source):
        return _rows(source, names, averaged)
    from ppl.inference import infer
    from ppl.results import Posterior

    posterior = source if isinstance(source, Posterior) else infer(source)
    states = {}
    for name in names:
        variable = posterior.variable(name)
        if variable.shape or not variable.is_discrete:
            raise ModelError(
                f"A formula sums over single discrete variables, and {name!r} is not one. "
                "Ask the model with `ppl.query`, or estimate from its rows with `ppl.effect`."
            )
        states[name] = variable.states or tuple(posterior.marginal(name))
    return Marginals(states, posterior)


def _rows(table: Any, names: Collection[str], averaged: Collection[str]) -> Rows:
    remedy = "Fill them in, drop the rows yourself, or evaluate on the network of `ppl.learn_parameters`."
    states, codes = {}, {}
    for name, column in complete(read_columns(table, only=names), names, False, remedy).items():
        states[name], codes[name] = coded(column)
        is_fractional = any(isinstance(state, float) for state in states[name])
        if name not in averaged and is_fractional and 2 * len(states[name]) > len(column) > 20:
            raise DataError(
                f"A formula counts the rows in each state, but {name!r} is continuous. Use `ppl.effect`."
            )
    return Rows(states, codes)
