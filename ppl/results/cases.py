"""Posteriors that are a list of cases: equally weighted draws, or every run of a model with its weight."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppl.core.errors import ModelError, TooLarge
from ppl.core.names import listing
from ppl.core.records import Mode
from ppl.results.convergence import mcse_mean, mixing
from ppl.results.posterior import CHAINS, DRAWS, Element, Marginal, Outcomes, Posterior
from ppl.results.variable import quantile_levels
from ppl.results.weights import effective_size, normalise, resample

_MOST_STATES = 2**20


@dataclass(eq=False, repr=False, kw_only=True)
class CasePosterior(Posterior):
    """A site is NaN in a case that lacks it."""

    def _cases(self, name: str) -> tuple[np.ndarray, np.ndarray | None]:
        """The site's value in each case, along a first axis, and the cases' weights unless they are equal."""
        raise NotImplementedError

    def marginal(self, name: str, *others: str) -> Marginal:
        names = (name, *others)
        states, codes = zip(*map(self._coded, names), strict=True)
        try:
            codes = np.broadcast_arrays(*(np.moveaxis(each, 0, -1) for each in codes))
        except ValueError:
            raise ModelError(
                f"The shapes of {listing(names)} differ, so they have no joint marginal."
            ) from None
        *shape, count = codes[0].shape
        joint_size, elements = np.prod([len(each) for each in states], dtype=float), int(np.prod(shape))
        if joint_size > _MOST_STATES:
            raise TooLarge(
                f"The marginal of {listing(names)} has {joint_size:.0f} states. Use `draws` instead."
            )
        cells = np.ravel_multi_index(codes, [len(each) for each in states]).reshape(elements, count)
        weights = next((each for _, each in map(self._cases, names) if each is not None), None)
        totals = np.bincount(
            (cells * elements + np.arange(elements)[:, None]).ravel(),
            None if weights is None else np.tile(weights, elements),
            int(joint_size) * elements,
        ).reshape(-1, *shape) / (count if weights is None else 1)
        return dict(
            zip(product(*states) if others else states[0], totals if shape else totals.tolist(), strict=True)
        )

    def mean(self, name: str) -> np.ndarray:
        values, weights = self._numbers(name)
        return np.average(values, 0, weights)

    def sd(self, name: str) -> np.ndarray:
        values, weights = self._numbers(name)
        if weights is None:
            return values.std(0, ddof=len(values) > 1)
        return np.sqrt(np.average((values - self.mean(name)) ** 2, 0, weights))

    def quantile(self, name: str, q: ArrayLike) -> np.ndarray:
        q = quantile_levels(q)
        values, weights = self._numbers(name)
        between = weights is None and not self.variable(name).is_discrete
        return np.quantile(values, q, 0, method="linear" if between else "inverted_cdf", weights=weights)  # type: ignore[call-overload]

    def _numbers(self, name: str) -> tuple[np.ndarray, np.ndarray | None]:
        values, weights = self._cases(name)
        variable = self.variable(name)
        if variable.is_optional:
            raise ModelError(
                f"Some runs of the model have no value for {name!r}, so it has no mean, spread or quantile. "
                f"Ask for `marginal({name!r})`, in which those runs count as None."
            )
        return variable.numeric(values), weights

    def _coded(self, name: str) -> tuple[list[Any], np.ndarray]:
        """The site's states, and each case's position among them."""
        variable, (values, _) = self.variable(name), self._cases(name)
        levels = np.union1d(np.array(variable.values or (), values.dtype), values)
        is_varied = not variable.is_discrete and len(levels) > max(len(values) // 4, values[0].size)
        if is_varied and not self.outcomes([]).exact:
            raise ModelError(
                f"{name!r} is continuous, so it has no table. Use `mean`, `quantile` or `draws`."
            )
        states = variable.named(levels).tolist()
        if variable.states is None and levels.dtype.kind != "i":
            whole = variable.is_discrete
            states = [None if state != state else int(state) if whole else state for state in states]
        return states, np.searchsorted(levels, values)


@dataclass(eq=False, repr=False, kw_only=True)
class SampledPosterior(CasePosterior):
    """`arrays` holds each site's draws, of shape (chain, draw, ...). It may compute them on demand."""

    arrays: Mapping[str, np.ndarray]
    evidence: float | None = None

    def values(self, name: str) -> np.ndarray:
        self.variable(name)
        return self.arrays[name]

    def monte_carlo_statistics(self, name: str) -> dict[str, np.ndarray]:
        draws = self.variable(name).numeric(self.values(name))
        r_hat, bulk, tail = mixing(draws)
        return {"mcse": mcse_mean(draws), "ess_bulk": bulk, "ess_tail": tail, "r_hat": r_hat}

    def mode(self, names: Iterable[str] | None = None) -> Mode:
        raise ModelError(
            "Draws do not locate a joint mode. For a discrete model use `ppl.Exact()` or `ppl.Enumerate()`; "
            "otherwise report `mean` or `quantile`."
        )

    @property
    def log_evidence(self) -> float:
        if self.evidence is None:
            raise ModelError(
                "These draws give no estimate of the evidence. For a discrete model use `ppl.Exact()` or "
                "`ppl.Enumerate()`; otherwise compare models by how they predict held-out data."
            )
        return self.evidence

    def _cases(self, name: str) -> tuple[np.ndarray, np.ndarray | None]:
        values = self.values(name)
        if not any(values.strides[:2]):  # an observation, which every draw repeats
            return values[0, :1], None
        return values.reshape(values.shape[0] * values.shape[1], *values.shape[2:]), None


@dataclass(eq=False, repr=False, kw_only=True)
class WeightedPosterior(CasePosterior):
    """`columns` holds each site's value in every case of the model; `log_weights`, ln P(case, evidence)."""

    columns: Mapping[str, np.ndarray]
    log_weights: np.ndarray
    seed: int

    @cached_property
    def log_evidence(self) -> float:
        return float(np.logaddexp.reduce(self.log_weights))

    def values(self, name: str) -> np.ndarray:
        return self._cases(name)[0][self._drawn]

    def outcomes(self, elements: Sequence[Element]) -> Outcomes:
        columns = [self._cases(name)[0].reshape(len(self._weights), -1)[:, at] for name, at in elements]
        return Outcomes(columns, self._weights, exact=True)

    def mode(self, names: Iterable[str] | None = None) -> Mode:
        chosen = self._reported(names)
        coded = [self._coded(name)[1].reshape(len(self._weights), -1) for name in chosen]
        rows = np.hstack([np.zeros((len(self._weights), 1), int), *coded])
        _, first, group = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        totals = np.bincount(group.ravel(), self._weights)
        values = {}
        for name in chosen:
            states, codes = self._coded(name)
            best = codes[first[totals.argmax()]]
            values[name] = np.array(states)[best] if best.ndim else states[best]
        return Mode(values, self.log_evidence + float(np.log(totals.max())))

    def _cases(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        self.variable(name)
        return self.columns[name], self._weights

    @cached_property
    def _weights(self) -> np.ndarray:
        weights = np.exp(self.log_weights - self.log_weights.max())
        return weights / weights.sum()

    @cached_property
    def _drawn(self) -> np.ndarray:
        return np.random.default_rng(self.seed).choice(len(self._weights), (CHAINS, DRAWS), p=self._weights)


@dataclass(eq=False, repr=False, kw_only=True)
class WeightedDraws(SampledPosterior):
    """`arrays` has one chain, whose draws count by `log_weights`. Only `draws` resamples them."""

    log_weights: np.ndarray
    seed: int

    def values(self, name: str) -> np.ndarray:
        values, weights = self._cases(name)
        if weights is None:
            return np.broadcast_to(values, (CHAINS, DRAWS, *values.shape[1:]))
        return values[self._resampled]

    def outcomes(self, elements: Sequence[Element]) -> Outcomes:
        columns = [self._column(name).reshape(len(self._weights), -1)[:, at] for name, at in elements]
        return Outcomes(columns, self._weights, exact=False)

    def monte_carlo_statistics(self, name: str) -> dict[str, np.ndarray]:
        deviations = self.variable(name).numeric(self._column(name)) - self.mean(name)
        error = np.sqrt(np.tensordot(self._weights**2, deviations**2, 1))
        return {"mcse": error, "ess_bulk": np.full_like(error, effective_size(self.log_weights))}

    def _column(self, name: str) -> np.ndarray:
        return super().values(name)[0]

    def _cases(self, name: str) -> tuple[np.ndarray, np.ndarray | None]:
        values = self._column(name)
        return (values, self._weights) if values.strides[0] else (values[:1], None)

    @cached_property
    def _weights(self) -> np.ndarray:
        return normalise(self.log_weights)

    @cached_property
    def _resampled(self) -> np.ndarray:
        generator = np.random.default_rng(self.seed)
        return generator.permutation(resample(self._weights, CHAINS * DRAWS, generator)).reshape(CHAINS, -1)
