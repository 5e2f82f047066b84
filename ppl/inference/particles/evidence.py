"""The evidence from independent runs, its standard error, and the posterior that reports them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.results import Diagnostics
from ppl.results.cases import SampledPosterior
from ppl.results.weights import log_mean, normalise, resample

FEWEST_EFFECTIVE = 100
_MOST_STDERR = 0.5  # beyond which the runs differ so much that their spread says little


@dataclass(frozen=True, kw_only=True)
class ParticleDiagnostics(Diagnostics):
    """`ess` is the smallest effective number of particles, all runs together."""

    method: str
    log_evidence_error: float
    ess: float
    temperatures: tuple[float, ...] = ()
    pareto_k: float | None = None
    evidence: str = "a Monte Carlo estimate, whose standard error is log_evidence_error"


def pooled(log_evidences: np.ndarray, least_variance: float = 0.0) -> tuple[float, float]:
    """The log of the runs' mean, and its standard error.

    A few runs may agree by chance, so one run's variance is taken to be at least `least_variance`.
    """
    count = len(log_evidences)
    relative = (count * normalise(log_evidences)).var(ddof=1)
    alive = log_evidences[np.isfinite(log_evidences)]
    variance = max(relative, alive.var(ddof=1) if len(alive) > 1 else 0, least_variance)
    return float(log_mean(log_evidences)), math.sqrt(variance / count)


def chosen_rows(
    log_evidences: np.ndarray, log_weights: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Equally weighted rows among the particles of all runs. They stay in order, so R-hat compares runs."""
    alive = np.isfinite(log_evidences)
    weights = np.zeros(log_weights.shape)
    weights[alive] = normalise(log_weights[alive].T).T * normalise(log_evidences[alive])[:, None]
    return resample(weights.ravel(), weights.size, generator)


def agreement(draws: np.ndarray, least_variance: float = 0.0) -> np.ndarray:
    """How many independent draws would give means that vary as much from run to run.

    `draws` is (run, draw, ...), and the answer is for each element.
    """
    runs, size = draws.shape[:2]
    if runs < 2:
        return np.ones(draws.shape[2:])
    offsets = np.subtract(draws, draws[0, 0], dtype=float)  # so that a constant has no rounding error
    between = offsets.mean(1).var(0, ddof=1) / np.maximum(offsets.var((0, 1)), least_variance or 1e-300)
    return runs / np.fmax(between, 1 / size)


def doubts(stderr: float, ess: float, fewest: float, where: str, remedy: str) -> Iterator[str]:
    if stderr > _MOST_STDERR:
        yield f"The runs disagree: the log evidence has a standard error of {stderr:.2g}. {remedy}"
    if not ess >= fewest:
        yield f"Only about {ess:.0f} particles count {where}. {remedy}"


def report(log_evidence: float, stderr: float) -> str:
    return f"The log evidence is estimated as {log_evidence:.4f}, with a standard error of {stderr:.2g}."


@dataclass(eq=False, repr=False, kw_only=True)
class ParticlePosterior(SampledPosterior):
    improper: Sequence[str] = ()

    @property
    def log_evidence(self) -> float:
        if self.improper:
            raise ModelError(
                f"The prior of {listing(self.improper)} is improper, so the evidence has no meaning. "
                "Give it a proper prior."
            )
        return super().log_evidence
