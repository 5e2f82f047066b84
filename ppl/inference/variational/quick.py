"""Laplace's method and Pathfinder, which need no stochastic optimisation."""

from collections.abc import Sequence

import numpy as np

from ppl.core.errors import ModelError, TooLarge
from ppl.core.names import listing
from ppl.inference.problem import Problem
from ppl.inference.variational.checks import Run, judge
from ppl.inference.variational.engine import Pathfinder
from ppl.inference.variational.gaussian import Gaussian
from ppl.inference.variational.landscape import Landscape, approximate
from ppl.inference.variational.newton import find_mode
from ppl.inference.variational.paths import Candidate
from ppl.inference.variational.report import report, weighed_count
from ppl.results import Posterior
from ppl.results.weights import log_mean, pareto_smooth, resample

MOST_DENSE = 4000
_RIVAL_GAP = 4.0  # in log mass, within which another mode matters
_NEGLIGIBLE_RISE = 1e-15  # L-BFGS promises very little along a ridge that it has not seen
_REMEDY = "Use `ppl.SVI()` or `ppl.NUTS()`."


def require_dense_fits(what: str, size: int) -> None:
    if size > MOST_DENSE:
        raise TooLarge(
            f"{what} needs several matrices of {size} by {size} ({8 * size**2 / 1e9:.2g} GB each), and the "
            f'limit is {MOST_DENSE} rows. Use `ppl.SVI(guide="low_rank")`.'
        )


def rival_modes(
    land: Landscape, fitted: Gaussian, elbo: float, others: Sequence[Candidate]
) -> tuple[str, ...]:
    """A problem if a search found mass far from the fit. Its ELBO bounds that mass from below."""
    for other in others:
        distance = np.linalg.norm(fitted.standardised(other.gaussian.mean))
        if other.elbo > elbo - _RIVAL_GAP and distance > 4 + 1.5 * np.sqrt(land.size):
            gaps = land.whole.filled((np.abs(other.gaussian.mean - fitted.mean) / fitted.metric.scale)[None])[
                0
            ]
            site = max(land.sites, key=lambda name: gaps[land.target.coordinates.slices[name]].max(initial=0))
            return (
                f"The posterior has mass at other values of {site!r}, which the approximation leaves out. "
                "Use `ppl.SMC()`, or order parameters that swap roles.",
            )
    return ()


def fit_laplace(problem: Problem) -> Posterior:
    return approximate(problem, "Laplace", _laplace)


def _laplace(land: Landscape) -> Posterior:
    require_dense_fits("Laplace", land.size)
    candidates = land.explore(land.whole, steps=200)
    precision = float(np.finfo(land.whole.compiled.dtype).eps)
    gaussian, steps, converged, _ = find_mode(land.whole, candidates[0].gaussian, precision)
    if not converged:
        raise ModelError(
            f"Laplace found no smooth peak in the density of {listing(land.sites)}. It has none if a "
            f"hierarchy's scale can shrink to zero, or if the data cannot identify a site. {_REMEDY}"
        )
    points, log_probs = gaussian.draw(land.generator.standard_normal((land.count, land.size)))
    weighed = weighed_count(land.count, land.whole.cost)
    log_weights = land.whole(points[:weighed])[0] - log_probs[:weighed]
    evidence = float(land.whole(gaussian.mean[None])[0][0] - gaussian.log_prob(gaussian.mean))
    values = land.target.sites(points)
    run = Run(steps, True, _REMEDY, rival_modes(land, gaussian, evidence, candidates), "an estimate")
    explanation = (
        f"Laplace's method fitted a Gaussian to {listing(land.sites)} (dimension {land.size}) at the mode of "
        f"their unconstrained coordinates, with seed {land.problem.entropy}."
    )
    diagnostics = judge(log_weights, land.columns(values), run)
    return report(land.problem, land.target, values, diagnostics, [explanation], evidence)


def fit_pathfinder(problem: Problem, settings: Pathfinder) -> Posterior:
    return approximate(problem, "Pathfinder", lambda land: _pathfinder(land, settings))


def _pathfinder(land: Landscape, settings: Pathfinder) -> Posterior:
    candidates = land.explore(land.whole, settings.paths, settings.steps, _NEGLIGIBLE_RISE)
    margin = 3 * _RIVAL_GAP + np.sqrt(land.size)
    gaussians = [each.gaussian for each in candidates if each.elbo >= candidates[0].elbo - margin]
    each = -(-weighed_count(2 * land.count, land.whole.cost) // len(gaussians))
    points = np.vstack([one.draw(land.generator.standard_normal((each, land.size)))[0] for one in gaussians])
    # Weighing against the mixture gives each mode its mass, however many paths reached it.
    log_weights = land.whole(points)[0] - log_mean(np.array([one.log_prob(points) for one in gaussians]))
    diagnostics = judge(log_weights, None, Run(settings.steps, True, _REMEDY, log_evidence_is="an estimate"))
    chosen = resample(np.exp(pareto_smooth(log_weights)[0]), land.count, land.generator)
    values = land.target.sites(points[land.generator.permutation(chosen)])
    explanation = (
        f"Pathfinder fitted {listing(land.sites)} (dimension {land.size}) with seed {land.problem.entropy}: "
        f"the draws of {len(gaussians)} Gaussians, from {len(candidates)} paths, were resampled by weight."
    )
    return report(land.problem, land.target, values, diagnostics, [explanation], float(log_mean(log_weights)))
