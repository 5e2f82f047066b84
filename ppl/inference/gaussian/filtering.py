"""Posteriors of a Gaussian chain, which can be filtered and given more steps."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.errors import ModelError
from ppl.core.records import Mode
from ppl.inference import streaming
from ppl.inference.gaussian.posterior import GaussianPosterior, call, require_proper
from ppl.inference.gaussian.recursion import Approximate, Progress, extended, run_filter
from ppl.inference.rewrites.gaussian import passes
from ppl.inference.rewrites.gaussian.algebra import covariance
from ppl.inference.rewrites.gaussian.chain import Chain
from ppl.inference.rewrites.gaussian.steps import Known, Linear, Steps
from ppl.inference.router import announced, solve
from ppl.inference.streaming import History, Resumed, Stream
from ppl.program import Node
from ppl.program.compilation import compile_around, run_once
from ppl.program.evaluation import stage
from ppl.program.indexing import find_indices
from ppl.results import Diagnostics, Posterior
from ppl.results.cases import SampledPosterior
from ppl.results.posterior import Assignments, Element
from ppl.sequences.gaussian import Gaussian

_MOST_SURPRISE = 10  # the mean squared standardised forecast error, which should be 1
_FEW_ERRORS = 2  # added to their number, so that one or two unlucky ones pass


class Filtered(NamedTuple):
    """A site's moments at each step, given the evidence up to it. `cov` is for a vector.

    Until the evidence has settled a Flat start, the mean is NaN and the spread infinite.
    """

    mean: Any
    sd: Any
    cov: Any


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

    def _drawn(self, *names: str) -> SampledPosterior:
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
    def _filter(self) -> "_Filter":
        return _Filter(self.chain)

    @cached_property
    def _filtered(self) -> tuple[dict[str, Filtered], Gaussian, list[Any]]:
        leaves, layout = jax.tree.flatten(self.solution.posterior)
        examples = [leaf[0] for leaf in leaves]
        staged = stage(lambda *parts: self._filter.whole(jax.tree.unflatten(layout, parts)), *examples)
        return staged.layout.unflatten(run_once(staged.block, examples))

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
    filter: "_Filter"
    progress: Progress
    histories: Mapping[str, Filtered]  # with a `History` for each array

    @property
    def log_evidence(self) -> float:
        require_proper(self.filter.chain)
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


class _Filter:
    """The filtered moments of a chain's sites, from the start or from where it stopped."""

    def __init__(self, chain: Chain) -> None:
        self.chain, layout, loop = chain, chain.layout, chain.loop
        self.nodes = [
            node
            for node in chain.reported
            if layout.is_inner(node) and (node.missing is None or node in chain.latent)
        ]
        self._compiled: dict[int, tuple[Callable[..., Any], Any]] = {}
        inner = filter(layout.is_inner, (*chain.terms, *self.nodes))
        carried = [loop.successors[value] for value in (*layout.carries, *layout.counters)]
        step = loop.cut((), [*carried, *(value for node in inner for value in layout.formula(node))])
        self._indices = [index for index in find_indices(step) if index.value.constant is None]
        nodes = [node for node in layout.program.nodes.values() if node.site.time_shape]
        visible = {*loop.computed, *step.inputs}
        self.can_resume = all(node in chain.terms for node in nodes if node.is_evidence) and all(
            index.value in visible and not chain.linearity.degree(index.value) for index in self._indices
        )

    def whole(self, series: passes.Series) -> tuple[dict[str, Filtered], Gaussian, list[Any]]:
        steps = Steps(self.chain.layout, {})
        mean, cov, flat = (part.swapaxes(0, 1)[1:] for part in passes.filtered(series))
        moments = {}
        for node in self.nodes:
            view = steps.over_time(partial(self.chain.view, steps, node))
            moments[node.name] = self._moments(node, view, mean, cov, flat)
        return moments, jax.vmap(Gaussian.from_cov)(mean[-1], cov[-1]), steps.counted(steps.rows())[0]

    def _moments(
        self, node: Node, view: Linear, mean: Array, cov: Array, flat: Array | None = None
    ) -> Filtered:
        centre, variance, cov = self.chain.read_off(node, view, mean, cov)
        if flat is not None and flat.size:
            bare = view._replace(cov=jnp.zeros_like(view.cov))
            spread = covariance(flat)
            gross = self.chain.read_off(node, bare._replace(slope=abs(view.slope)), mean, abs(spread))[1]
            is_flat = self.chain.read_off(node, bare, mean, spread)[1] > 1e-10 * gross
            centre, variance = jnp.where(is_flat, jnp.nan, centre), jnp.where(is_flat, jnp.inf, variance)
            cov = jnp.where(is_flat[..., None] | is_flat[..., None, :], jnp.inf, cov)
        (axis,), rank = self.chain.layout.packing([node]).axes, len(node.shape) - 1
        return Filtered(
            centre, jnp.sqrt(jnp.maximum(variance, 0)), cov if rank and axis != rank - 1 else None
        )

    def resume(self, progress: Progress, new: streaming.Steps) -> tuple[Progress, dict[str, Filtered]] | None:
        """None if a result is not finite, or an index is out of range."""
        leaves, layout = jax.tree.flatten((progress, new.columns, new.observations))
        if new.count not in self._compiled:
            staged = stage(
                lambda *parts: self._resume(new.count, *jax.tree.unflatten(layout, parts)), *leaves
            )
            self._compiled[new.count] = compile_around(staged.block, call, *leaves), staged.layout
        run, results = self._compiled[new.count]
        arrays = list(map(np.asarray, run(*leaves)))
        progress, (moments, is_outside) = results.unflatten(arrays)
        return (
            (progress, moments)
            if all(np.isfinite(each).all() for each in arrays) and not is_outside.any()
            else None
        )

    def _resume(self, count: int, progress: Progress, columns: list[Any], seen: Mapping[str, Any]) -> Any:
        chain, steps = self.chain, Steps(self.chain.layout, {})
        arrays = dict(zip(chain.loop.columns, columns, strict=True))
        arrays |= {chain.loop.sites[name]: array for name, array in seen.items()}

        def record(known: Known, _: Linear, __: Linear, belief: Gaussian) -> Any:
            moments = {
                node.name: self._moments(
                    node, chain.view(steps, node, known), belief.mean[None], covariance(belief.root)[None]
                )
                for node in self.nodes
            }
            entries = chain.loop.run(known, [index.value for index in self._indices])
            outside = [index.outside(each).any() for index, each in zip(self._indices, entries, strict=True)]
            return jax.tree.map(lambda part: part[0], moments), jnp.array(outside, bool)

        y = chain.observations([seen[node.name] for node in chain.inner_terms], count)
        linearise = chain.linearise if isinstance(chain, Approximate) else extended
        return run_filter(
            chain, steps, linearise, progress, [arrays[value] for value in steps.row], y, record
        )
