"""Posteriors of a Gaussian chain, which can be filtered and given more steps."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from ppl.core.errors import ModelError
from ppl.core.records import Mode
from ppl.inference import streaming
from ppl.inference.gaussian.moments import Filter, Filtered
from ppl.inference.gaussian.posterior import GaussianPosterior
from ppl.inference.gaussian.recursion import Approximate, Progress
from ppl.inference.rewrites.gaussian.chain import Chain
from ppl.inference.rewrites.gaussian.kinds import require_evidence
from ppl.inference.router import announced, solve
from ppl.inference.streaming import History, Resumed, Stream
from ppl.program.compilation import run_once
from ppl.program.evaluation import stage
from ppl.results import Diagnostics, Posterior
from ppl.results.cases import SampledPosterior
from ppl.results.posterior import Assignments, Element
from ppl.sequences.gaussian import Gaussian

_MOST_SURPRISE = 10  # the mean squared standardised forecast error, which should be 1
_FEW_ERRORS = 2  # added to their number, so that one or two unlucky ones pass


@dataclass(frozen=True, kw_only=True)
class FilterDiagnostics(Diagnostics):
    """`surprise` is the mean squared standardised forecast error, near 1 for a sound filter."""

    surprise: float
    is_approximate: bool = True
    evidence: str = "approximate: that of the model as the filter linearised it"

    @classmethod
    def of(cls, total: float, count: float) -> "FilterDiagnostics":
        surprise = float(total / max(count, 1))
        problem = (
            f"The filter's squared forecast errors are {surprise:.3g} times what it expected, so it has lost "
            "track or the model does not fit. Narrow the initial state, check the noise scales, or use "
            "`ppl.NUTS()`."
        )
        return cls(
            surprise=surprise, problems=(problem,) * bool(total > _MOST_SURPRISE * (count + _FEW_ERRORS))
        )


@dataclass(eq=False, repr=False, kw_only=True)
class ChainPosterior(GaussianPosterior):
    """There are no discrete cases."""

    chain: Chain

    def filtered(self, name: str) -> Filtered:
        return self._filtered[0].get(name) or super().filtered(name)

    def mode(self, names: Iterable[str] | None = None) -> Mode:
        if isinstance(self.chain, Approximate):
            raise ModelError("A filter that linearises does not locate the mode. Report `mean` instead.")
        return super().mode(names)

    def predict(
        self, data: Any = None, *, given: Assignments | None = None, do: Assignments | None = None
    ) -> Posterior:
        _require_replayable(self.chain, "`predict`")
        return super().predict(data, given=given, do=do)

    def _knower(self, *names: str) -> SampledPosterior:
        program = self.plan.program
        for name in sorted(program.descendants(self.chain.loop.sites).intersection(names)):
            if self._mixture(name) is None:
                _require_replayable(self.chain, f"The site {name!r}")
        return self.sampled

    def update(self, data: Any = None, *, given: Assignments | None = None) -> Posterior:
        if not self._filter.can_resume:
            return super().update(data, given=given)
        stream, steps = self._stream.extended(data, given)
        return self._resumed.after(stream, steps) if steps else solve(stream.problem)

    @cached_property
    def _stream(self) -> Stream:
        return Stream(self.problem, next(iter(self.chain.loop.sites)))

    @cached_property
    def _filter(self) -> Filter:
        return Filter(self.chain)

    @cached_property
    def _filtered(self) -> tuple[dict[str, Filtered], Gaussian, list[Any]]:
        series = jax.tree.map(itemgetter(0), self.solution.posterior)
        staged = stage(self._filter.whole, series)
        return staged.layout.unflatten(run_once(staged.block, jax.tree.leaves(series)))

    @cached_property
    def _resumed(self) -> "FilterPosterior":
        moments, belief, counters = self._filtered
        surprise = np.zeros(2) if self.solution.surprise is None else self.solution.surprise[0]
        return FilterPosterior(
            variables=self.variables,
            explanation=(*self.explanation, "The filter was resumed for the steps that `update` added."),
            diagnostics=self.diagnostics,
            params=self.params,
            stream=self._stream,
            filter=self._filter,
            progress=Progress(belief, counters, np.asarray(self._total), surprise),
            histories=jax.tree.map(History, moments),
        )


@dataclass(eq=False, repr=False, kw_only=True)
class FilterPosterior(Resumed):
    filter: Filter
    progress: Progress
    histories: Mapping[str, Filtered]  # with a `History` for each array

    @property
    def log_evidence(self) -> float:
        require_evidence(self.filter.chain.latent)
        return float(self.progress.log_evidence)

    def filtered(self, name: str) -> Filtered:
        if name not in self.histories:
            return self.whole.filtered(name)
        # Read-only, since later posteriors share the memory.
        return jax.tree.map(
            lambda history: np.broadcast_to(history.array, history.array.shape), self.histories[name]
        )

    def update(self, data: Any = None, *, given: Assignments | None = None) -> Posterior:
        stream, steps = self.stream.extended(data, given)
        return self.after(stream, steps) if steps else solve(stream.problem)

    def predict(
        self, data: Any = None, *, given: Assignments | None = None, do: Assignments | None = None
    ) -> Posterior:
        _require_replayable(self.filter.chain, "`predict`")
        return super().predict(data, given=given, do=do)

    def by_case(self, elements: Sequence[Element]) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        return self.whole.by_case(elements) if isinstance(self.whole, GaussianPosterior) else None

    def sum_variance(self, elements: Sequence[Element], weights: np.ndarray) -> None:
        """A chain keeps no covariances between steps."""

    def after(self, stream: Stream, steps: streaming.Steps) -> Posterior:
        result = self.filter.resume(self.progress, steps)
        if result is None:  # a full run knows what to say of whatever is wrong
            return solve(stream.problem)
        progress, moments = result
        is_approximate = isinstance(self.diagnostics, FilterDiagnostics)
        return announced(
            replace(
                self,
                variables=stream.variables(self.variables, steps),
                diagnostics=FilterDiagnostics.of(*progress.surprise) if is_approximate else self.diagnostics,
                stream=stream,
                progress=progress,
                histories=jax.tree.map(History.grown, self.histories, moments),
            )
        )


def _require_replayable(chain: Chain, what: str) -> None:
    if isinstance(chain, Approximate) and chain.drifts:
        raise ModelError(
            f"{what} needs the scan run again on the filter's draws, but its carry accumulates a nonlinear "
            "function, and would drift from the smoothed states. Make each part of the carry a `sample` with "
            "a small scale, or use `ppl.NUTS()`. To forecast, `update` with NaN steps and read `filtered`."
        )
