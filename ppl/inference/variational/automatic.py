"""SVI with an automatic guide."""

from functools import partial
from typing import Any

import numpy as np

from ppl.core.names import listing
from ppl.inference.mcmc.metric import Metric
from ppl.inference.problem import Problem
from ppl.inference.variational.checks import Run, judge
from ppl.inference.variational.density import Density
from ppl.inference.variational.engine import SVI
from ppl.inference.variational.gaussian import Gaussian
from ppl.inference.variational.landscape import Draws, Landscape, approximate
from ppl.inference.variational.newton import Dense, Diagonal, Outcome, maximise_elbo
from ppl.inference.variational.paths import Candidate
from ppl.inference.variational.quick import require_dense_fits, rival_modes
from ppl.inference.variational.report import report, weighed_count
from ppl.inference.variational.rough import rough_gaussian
from ppl.networks import Network
from ppl.results import Posterior

MOST_FULL_RANK = 400  # dimensions, up to which Newton's method is used too
MOST_LOW_RANK = 20_000
_ROWS_FOR_CURVATURE = 100  # in a minibatch, for each dimension
_FEWEST_ROWS = 1024
_MOST_RETRIED_WORK = 2**29


def fit_automatic(problem: Problem, settings: SVI) -> Posterior:
    if settings.guide in (None, "mean_field") and not isinstance(problem.model, Network):
        program = problem.program
        unsummed = [node for node in program.unknowns(program.relevant) if not node.is_finite]
        if any(node.is_discrete for node in unsummed):
            from ppl.inference.variational.counts import mean_field_guide
            from ppl.inference.variational.written import fit_written

            return fit_written(problem, mean_field_guide(unsummed), settings)
    return approximate(problem, "SVI", partial(_fit, settings=settings))


def _fit(land: Landscape, settings: SVI, density: Density | None = None) -> Posterior:
    size, is_small = land.size, land.size <= MOST_FULL_RANK
    family: Any = settings.guide or (
        "full_rank" if is_small else "low_rank" if size <= MOST_LOW_RANK else "mean_field"
    )
    family = family if size else "mean_field"
    if family == "full_rank":
        require_dense_fits("A full-rank guide", size)
    is_natural = family in ("full_rank", "mean_field") and is_small and settings.optimizer is None
    is_natural &= not land.parameters.starts
    density = density or land.density(max(_FEWEST_ROWS, _ROWS_FOR_CURVATURE * size * is_small))
    candidates = land.explore(density) if size else []
    outcome = _start(land, density, candidates, settings if is_natural else SVI())
    if is_natural:
        draws = _polished(land, density, outcome, family, settings)
    else:
        from ppl.inference.variational.stochastic import fit_family

        draws = fit_family(land, outcome.gaussian, family, settings)

    land.runner.begin("checking")
    weighed = weighed_count(land.count, density.cost)
    log_weights = density.local(land.generator)(draws.points[:weighed])[0] - draws.log_probs[:weighed]
    values = land.target.sites(land.whole.filled(draws.points))
    learned = {name: values[name][0] for name in land.parameters.starts}
    log_weights -= land.params_log_jacobian(land.whole.anchor)
    is_comparable = is_small and density is land.whole and not learned
    rivals = rival_modes(land, outcome.gaussian, log_weights.mean(), candidates) if is_comparable else ()
    richer = {"full_rank": '`guide="flow"` or ', "flow": ""}.get(family, '`guide="full_rank"` or ')
    run = Run(draws.steps, draws.converged, f"Use {richer}`ppl.NUTS()`.", rivals, history=draws.history)
    diagnostics = judge(log_weights, land.columns(values), run)
    may_retry = is_natural and density is not land.whole and land.whole.cost * size < _MOST_RETRIED_WORK
    if may_retry and not diagnostics.ok:
        land.notes = {
            "Minibatches gave a poor fit, as when few rows bear on a site, so all rows were taken.": None
        }
        return _fit(land, settings, land.whole)
    explanation = [
        f"SVI fitted a {family.replace('_', '-')} guide to {listing(land.sites) or 'no site'} (dimension "
        f"{size}) with seed {land.problem.entropy}, in {draws.steps} steps of "
        f"{'the natural' if is_natural else 'a stochastic'} gradient.",
        *([f"It learned {listing(land.parameters.sites)} too."] if learned else []),
        *land.notes,
    ]
    params = land.parameters.trees(learned)
    return report(land.problem, land.target, values, diagnostics, explanation, diagnostics.elbo, params)


def _start(land: Landscape, density: Density, candidates: list[Candidate], settings: SVI) -> Outcome:
    """The best Gaussian, or in many dimensions a rough one, with any params where they start."""
    if not candidates:
        return Outcome(Gaussian(np.zeros(0), Metric.diagonal(np.zeros(0))), 0, True)
    start = candidates[0].gaussian
    land.runner.begin("optimising")
    if land.size > MOST_FULL_RANK:
        evaluate = density.local(land.generator)
        return Outcome(rough_gaussian(evaluate, start, land.whole.cost, land.generator), 0, False)
    fit = Dense(start.mean, start.factor)
    return maximise_elbo(density, fit, land.generator, land.runner, settings.steps, settings.particles)


def _polished(land: Landscape, density: Density, outcome: Outcome, family: str, settings: SVI) -> Draws:
    gaussian, steps, converged, history = outcome
    if family == "mean_field":
        fit = Diagonal(gaussian.mean, gaussian.conditional_sd, gaussian.metric)
        gaussian, converged, history = fit.gaussian, False, ()
        if (left := settings.steps and settings.steps - steps) != 0:
            gaussian, more, converged, history = maximise_elbo(
                density, fit, land.generator, land.runner, left, settings.particles
            )
            steps += more
    points, log_probs = gaussian.draw(land.generator.standard_normal((land.count, land.size)))
    return Draws(points, log_probs, steps, converged, history)
