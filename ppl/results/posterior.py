"""What every engine returns."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import as_names, require_known
from ppl.core.records import Mode
from ppl.results.diagnostics import Diagnostics
from ppl.results.variable import Variable

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from numpy.typing import ArrayLike

CHAINS, DRAWS = 4, 1000  # the default layout of draws
MOST_POINTWISE = 2**25  # numbers in a site's log likelihood, above which it is made only on request
_MOST_DISPLAYED = 200

Assignments = Mapping[str, Any]
Marginal = dict[Hashable, Any]
Element = tuple[str, int]  # a site, and a position in its flattened value


class Outcomes(NamedTuple):
    """A column of the model's values for each element asked for, and the probability of each row."""

    columns: list[np.ndarray]
    weights: np.ndarray
    exact: bool


class Evidence(NamedTuple):
    """By site: what was seen, each event's log likelihood in each draw (NaN for a gap), and fresh draws."""

    observed: Mapping[str, np.ndarray]
    log_likelihood: Mapping[str, np.ndarray]
    predictive: Mapping[str, np.ndarray]


class Origin(Protocol):
    """The model and data behind a posterior, for the questions that need them again."""

    def predict(
        self, posterior: Posterior, data: Any, given: Assignments | None, do: Assignments | None
    ) -> Posterior: ...

    def update(self, data: Any, given: Assignments | None) -> Posterior: ...


@dataclass(eq=False, repr=False, kw_only=True)
class Posterior(ABC):
    """A distribution over a model's sites, however it was computed."""

    variables: Mapping[str, Variable]
    explanation: tuple[str, ...] = ()
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    params: Mapping[str, Any] = field(default_factory=dict)
    moves: Mapping[str, np.ndarray] = field(default_factory=dict)  # a chain's statistics, by ArviZ's names
    origin: Origin | None = None

    plans_each_question = False  # and so may find one of them `TooLarge`

    @abstractmethod
    def marginal(self, name: str, *others: str) -> Marginal:
        """`{state: probability}`, keyed by tuples for several names. In a plate each is an array."""

    @abstractmethod
    def mean(self, name: str) -> np.ndarray: ...

    @abstractmethod
    def sd(self, name: str) -> np.ndarray: ...

    @abstractmethod
    def quantile(self, name: str, q: ArrayLike) -> np.ndarray:
        """Of shape `shape(q) + the site's shape`."""

    @abstractmethod
    def values(self, name: str) -> np.ndarray:
        """Like `draws`, but as the model sees them: a named state is its position."""

    @abstractmethod
    def mode(self, names: Iterable[str] | None = None) -> Mode:
        """The most probable joint assignment of `names` (default: all unobserved), the rest summed out."""

    @property
    @abstractmethod
    def log_evidence(self) -> Any:
        """ln P(evidence), or ln Z(evidence) for a model with factors."""

    def marginals(self, names: Iterable[str] | None = None) -> dict[str, Marginal]:
        """`{name: marginal}`; by default, of every unobserved discrete site."""
        if names is None:
            names = [name for name in self._reported(None) if self.variables[name].is_discrete]
        return {name: self.marginal(name) for name in as_names(names)}

    def draws(self, name: str) -> np.ndarray:
        """Equally weighted draws, of shape (chain, draw, ...). Those of different sites are joint."""
        return self.variable(name).named(self.values(name))

    def outcomes(self, elements: Sequence[Element]) -> Outcomes:
        """The joint distribution of some elements. An exact engine lists every case, others their draws."""
        columns = []
        for name, position in elements:
            values = self.values(name)
            columns.append(values.reshape(values.shape[0] * values.shape[1], -1)[:, position])
        count = len(columns[0]) if columns else 1
        return Outcomes(columns, np.full(count, 1 / count), exact=False)

    def monte_carlo_statistics(self, name: str) -> dict[str, np.ndarray]:
        """The further columns of `summary` for a site that is known through draws."""
        return {}

    def variable(self, name: str) -> Variable:
        require_known([name], self.variables)
        return self.variables[name]

    def predict(
        self, data: Any = None, *, given: Assignments | None = None, do: Assignments | None = None
    ) -> Posterior:
        """The distribution of new observations, for new data or after an intervention."""
        return self._origin().predict(self, data, given, do)

    def filtered(self, name: str) -> Any:
        """The marginals of a site in a scan, each given the evidence up to its own step."""
        self.variable(name)
        raise ModelError(
            f"This posterior has no filter for {name!r}. Filters follow the latent sites of a scan, and "
            "exact ones need those to be all finite and summed out, or all linear-Gaussian. For any other "
            "scan, such as one that mixes the two kinds, use `engine=ppl.SMC()`. If its steps read unknown "
            "parameters, fix those first with `do=` or `ppl.fit`."
        )

    def update(self, data: Any = None, *, given: Assignments | None = None) -> Posterior:
        """The posterior after more evidence."""
        return self._origin().update(data, given)

    def summary(self, names: Iterable[str] | None = None) -> pd.DataFrame:
        """A row of statistics for each element of `names` (default: all unobserved sites)."""
        from ppl.results.frames import summarise

        return summarise(self, self._reported(names))

    def to_frame(self, names: Iterable[str] | None = None) -> pd.DataFrame:
        """A row for each draw, and a column for each element of `names` (default: all unobserved sites)."""
        from ppl.results.frames import tabulate_draws

        return tabulate_draws(self, self._reported(names))

    def pointwise(self, most: float, predictive: bool) -> Evidence:
        """The evidence, with terms and perhaps predictions for sites with at most `most` numbers in all."""
        examine = getattr(self.origin, "pointwise", None)  # a prediction has none of its own
        return examine(self, most, predictive) if examine else Evidence({}, {}, {})

    def to_arviz(self, *, pointwise: bool | None = None) -> xr.DataTree:
        """The draws with named dimensions, as ArviZ takes them.

        `pointwise` adds log likelihoods and predictive draws; by default, for sites that are not very large.
        """
        from ppl.results.trees import as_tree

        most = MOST_POINTWISE if pointwise is None else math.inf if pointwise else -1
        return as_tree(self, self.pointwise(most, predictive=True))

    def save(self, path: str | PathLike[str]) -> None:
        """Write a netCDF file for `ppl.load` or ArviZ. It includes the data."""
        from pathlib import Path

        from ppl.results.files import save

        save(self, Path(path))

    def plot(self, names: Iterable[str] | None = None, path: str | PathLike[str] | None = None) -> Any:
        """A Matplotlib figure of `names` (default: all unobserved sites), saved to `path` if there is one."""
        from pathlib import Path

        from ppl.results.plots import plot

        return plot(self, self._reported(names), None if path is None else Path(path))

    def explain(self) -> str:
        """In words, what was run and why, and what its checks found."""
        return "\n".join([*self._account(), *self.diagnostics.problems])

    def _account(self) -> tuple[str, ...]:
        """The explanation, and what the model adds to it, such as what a predicted effect rests on."""
        remarks: Iterable[str] = getattr(self.origin, "remarks", tuple)()
        return *self.explanation, *(line for line in remarks if line not in self.explanation)

    def __repr__(self) -> str:
        verdict = "" if self.diagnostics.ok else ", failed its checks"
        return f"<Posterior of {len(self.variables)} sites{verdict}>"

    def _repr_html_(self) -> str:
        from html import escape

        small = [
            name for name in self._reported(None) if math.prod(self.variables[name].shape) <= _MOST_DISPLAYED
        ]
        table = self.summary(small[:_MOST_DISPLAYED]).to_html(
            max_rows=40, float_format="{:.4g}".format, na_rep=""
        )
        return table + "".join(f"<p>{escape(line)}</p>" for line in self.explain().splitlines())

    def _reported(self, names: Iterable[str] | None) -> list[str]:
        if names is None:
            return [
                name
                for name, variable in self.variables.items()
                if not (variable.observed or variable.is_helper)
            ]
        return as_names(names)

    def _origin(self) -> Origin:
        if self.origin is None:
            raise ModelError(
                "This posterior does not know its model. Give it, as in `ppl.load(path, model=)`."
            )
        return self.origin
