"""Importance and rejection sampling, from a problem to its posterior."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.core.errors import ImpossibleEvidence, ModelError
from ppl.core.names import listing
from ppl.inference.importance.engine import Importance, Rejection
from ppl.inference.importance.pool import Pool
from ppl.inference.importance.source import Source
from ppl.inference.importance.tables import TableSource
from ppl.inference.problem import Problem
from ppl.inference.runner import running
from ppl.networks import Network
from ppl.results import Diagnostics, Posterior
from ppl.results.cases import SampledPosterior, WeightedDraws
from ppl.results.weights import FEWEST_EFFECTIVE, MOST_PARETO_K, effective_size, pareto_smooth

_FEWEST_FOR_TABLES = 10_000  # at which four standard errors of a probability are 0.02
_GOAL_RANGE = 4000, 20_000
_MOST_KEPT_NUMBERS = 2**25
_TOGETHER = 4  # batches that run side by side. A fixed number, so that threads never change the result


@dataclass(frozen=True, kw_only=True)
class WeightDiagnostics(Diagnostics):
    """`log_evidence_error` is the standard error of `log_evidence`, which is an estimate."""

    tried: int
    ess: float
    log_evidence_error: float


@dataclass(frozen=True, kw_only=True)
class ImportanceDiagnostics(WeightDiagnostics):
    pareto_k: float


@dataclass(frozen=True, kw_only=True)
class RejectionDiagnostics(WeightDiagnostics):
    acceptance_rate: float


def weigh(problem: Problem, settings: Importance) -> Posterior:
    source = _source(problem, settings.proposal, looks_ahead=True)
    room = _MOST_KEPT_NUMBERS // source.size
    goal = int(np.clip(room // 2, *_GOAL_RANGE))
    pool = Pool(max(2 * goal, min(settings.draws or 0, room)))
    for _ in _fill(pool, source, problem, settings.draws or source.affordable):
        if settings.draws is None and pool.effective >= goal:
            break
    log_weights, rows = _survivors(pool, source)
    effective = min(float(effective_size(log_weights)), pool.effective)
    k = float(pareto_smooth(log_weights)[1])
    enough = min(FEWEST_EFFECTIVE, pool.tried // 4)
    if source.is_discrete and settings.draws is None and pool.effective < goal:
        enough = min(_FEWEST_FOR_TABLES, goal)
    remedy = "Take more draws, give a proposal that is closer to the posterior, or use another engine."
    problems: tuple[str, ...] = ()
    if effective < enough:
        problems = (f"Only about {effective:.0f} of the {pool.tried} weighted draws count. {remedy}",)
    elif k > MOST_PARETO_K:
        problems = (f"A few weights dominate (Pareto k is {k:.2f}), so errors are understated. {remedy}",)
    variables, arrays = source.completed(rows, len(log_weights))
    return WeightedDraws(
        variables=variables,
        arrays=arrays,
        log_weights=log_weights,
        evidence=pool.log_evidence,
        seed=problem.entropy,
        explanation=(
            f"Importance sampling weighed {pool.tried} draws {source.description}, with seed "
            f"{problem.entropy}. The effective sample size is {effective:.0f}"
            + (f", and Pareto k is {k:.2f}." if np.isfinite(k) else "."),
            _on_evidence(pool),
        ),
        diagnostics=ImportanceDiagnostics(
            problems=problems,
            tried=pool.tried,
            ess=effective,
            pareto_k=k,
            log_evidence_error=pool.log_evidence_error,
        ),
        params=source.params,
    )


def reject(problem: Problem, settings: Rejection) -> Posterior:
    source = _source(problem, None, looks_ahead=False)
    pool = Pool(2 * settings.draws + _TOGETHER * source.batch)
    for _ in _fill(pool, source, problem, settings.tries or source.affordable):
        pool.raise_threshold(0.0 if source.is_bounded else pool.largest)
        if len(pool) >= settings.draws:
            break
    rate, count = len(pool) / pool.tried, min(len(pool), settings.draws)
    _, rows = _survivors(pool, source)
    share = f"{np.format_float_positional(100 * rate, 2, fractional=False, trim='-')}%"
    problems: tuple[str, ...] = ()
    if count < settings.draws:
        problems = (
            f"Rejection kept only {count} of the {settings.draws} draws asked for: {share} of {pool.tried} "
            "tries. Raise `tries`, or use `ppl.Importance()` or `ppl.Gibbs()`.",
        )
    variables, arrays = source.completed({name: column[:count] for name, column in rows.items()}, count)
    return SampledPosterior(
        variables=variables,
        arrays=arrays,
        evidence=pool.log_evidence,
        explanation=(
            f"Rejection sampling kept {share} of {pool.tried} draws {source.description}, with seed "
            f"{problem.entropy}. The result is {count} of those, as one chain.",
            _on_evidence(pool),
        ),
        diagnostics=RejectionDiagnostics(
            problems=problems,
            tried=pool.tried,
            ess=count,
            acceptance_rate=rate,
            log_evidence_error=pool.log_evidence_error,
        ),
        params=source.params,
    )


def _source(problem: Problem, proposal: Callable[..., Any] | None, looks_ahead: bool) -> Source:
    if isinstance(problem.edited, Network) and proposal is None:
        return TableSource(problem, looks_ahead)
    from ppl.inference.importance.programs import ProgramSource
    from ppl.inference.importance.runs import RunSource
    from ppl.program.reading import ContinuousControlFlow, RandomControlFlow

    try:
        problem.program  # noqa: B018
    except (RandomControlFlow, ContinuousControlFlow) as error:
        if proposal is not None:
            raise ModelError(
                f"A proposal needs a model with one trace, but this one branches on a site ({error.line}). "
                "Drop the proposal, or choose with `jnp.where` in place of `if`."
            ) from None
        return RunSource(problem)
    return ProgramSource(problem, proposal)


def _fill(pool: Pool, source: Source, problem: Problem, most: int) -> Iterator[None]:
    """Add up to `most` proposals, pausing after each batch."""
    generator = problem.generator("proposals")
    with running(problem.progress) as runner:
        runner.begin("proposing", most)
        while pool.tried < most:
            # The first batch goes alone, since it may compile, or be enough.
            starts = range(pool.tried, most, source.batch)[: _TOGETHER if pool.tried else 1]
            counts = [min(source.batch, most - start) for start in starts]
            jobs = zip(counts, generator.spawn(len(counts)), strict=True)
            for log_weights, rows in runner.map(lambda job: source.propose(*job), jobs):
                pool.add(log_weights, rows, generator)
                runner.advance(len(log_weights))
                yield


def _survivors(pool: Pool, source: Source) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    if not len(pool):
        raise ImpossibleEvidence(
            f"None of {pool.tried} draws agrees with the evidence on {listing(source.evidence)}: it is "
            "impossible, or too rare for this engine. Check those values, or call `ppl.infer` with no engine."
        )
    return pool.kept()


def _on_evidence(pool: Pool) -> str:
    return f"The log evidence is an estimate, with a standard error of {pool.log_evidence_error:.2g}."
