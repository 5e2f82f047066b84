"""A posterior that holds each variable's marginal, and answers the other questions from joint draws."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl.core.errors import ModelError
from ppl.core.records import Mode
from ppl.inference.exact.sites import DiscreteSite, TabulatedPosterior
from ppl.inference.messages.discrete import Discrete
from ppl.results.cases import SampledPosterior
from ppl.results.posterior import Marginal


@dataclass(eq=False, repr=False, kw_only=True)
class FieldPosterior(TabulatedPosterior):
    """`probs` has an entry for each cell of the field. `draw` gives codes (variable, chain, draw)."""

    model: Discrete
    probs: np.ndarray
    draw: Callable[[], np.ndarray]
    evidence: float | None = None

    @cached_property
    def sampled(self) -> SampledPosterior:
        return SampledPosterior(variables=self.variables, arrays=_Draws(self.model, self.draw()))

    def marginal(self, name: str, *others: str) -> Marginal:
        if others or not self._has_table(name):
            return self.sampled.marginal(name, *others)
        site = self._site(name)
        table = self.probs[self.model.field.cells(site.ids, len(site.states))]
        return dict(zip(site.states, table if site.ids.ndim else table.tolist(), strict=True))

    def mean(self, name: str) -> np.ndarray:
        return super().mean(name) if self._has_table(name) else self.sampled.mean(name)

    def sd(self, name: str) -> np.ndarray:
        return super().sd(name) if self._has_table(name) else self.sampled.sd(name)

    def quantile(self, name: str, q: ArrayLike) -> np.ndarray:
        return super().quantile(name, q) if self._has_table(name) else self.sampled.quantile(name, q)

    def values(self, name: str) -> np.ndarray:
        return self.sampled.values(name)

    def mode(self, names: Iterable[str] | None = None) -> Mode:
        raise ModelError(
            "Marginals do not locate a joint mode. Use `ppl.Exact()`, or `ppl.BeliefPropagation()` if the "
            "graph is too wide for that."
        )

    @property
    def log_evidence(self) -> float:
        if self.evidence is None:
            raise ModelError(
                "Gibbs sampling gives no estimate of the evidence. Use `ppl.Exact()`, or for a wide graph "
                "the estimate of `ppl.BeliefPropagation()` or the lower bound of `ppl.MeanField()`."
            )
        return self.evidence

    def _has_table(self, name: str) -> bool:
        return self.variable(name).name in self.model.sites

    def _site(self, name: str) -> DiscreteSite:
        return self.model.sites[name]


class _Draws(Mapping[str, np.ndarray]):
    """Each site's values, made from the codes when they are asked for, since codes take far less memory."""

    def __init__(self, model: Discrete, codes: np.ndarray) -> None:
        self.model, self.codes = model, codes

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.model.sites:
            return self._completion[name]
        site = self.model.sites[name]
        return site.values(np.moveaxis(self.codes[site.ids], (-2, -1), (0, 1)))

    def __iter__(self) -> Iterator[str]:
        return iter(self.model.variables)

    def __len__(self) -> int:
        return len(self.model.variables)

    @cached_property
    def _completion(self) -> Any:
        from ppl.inference.forward import completed

        problem, (_, chains, draws) = self.model.problem, self.codes.shape
        nodes = [node for node in map(problem.program.nodes.__getitem__, self.model.sites) if node.is_random]
        known = {node.name: self[node.name].reshape(chains * draws, *node.shape) for node in nodes}
        return completed(problem, known, (chains, draws))
