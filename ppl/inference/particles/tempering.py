"""Adaptive tempering on a program, from its trace to its posterior."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ppl.core.names import listing
from ppl.inference.forward import Completion, Deferred, random_keys
from ppl.inference.particles.annealing import Outcome, Pilot, bridge, even_out, replay
from ppl.inference.particles.engine import SMC
from ppl.inference.particles.evidence import (
    FEWEST_EFFECTIVE,
    ParticleDiagnostics,
    ParticlePosterior,
    chosen_rows,
    doubts,
    pooled,
    report,
)
from ppl.inference.particles.mixture import Mixture
from ppl.inference.particles.space import Space
from ppl.inference.problem import Problem
from ppl.inference.rewrites.marginal import Marginal
from ppl.inference.runner import running
from ppl.inference.variables import describe_all
from ppl.program import Node
from ppl.results import Posterior
from ppl.results.weights import require_usable

_PARTICLES = 1000
_MOST_FITTED = 6000
_REMEDY = "Use more particles, narrow the priors, or non-centre with `ppl.handlers.reparam`."


def run_tempering(
    problem: Problem, unknowns: Sequence[Node], likelihood: Marginal, settings: SMC
) -> Posterior:
    program, size, count = problem.program, settings.particles or _PARTICLES, settings.replicates
    space, generator = Space(program, unknowns, likelihood, size), problem.generator("tempering")
    with running(problem.progress) as runner:
        runner.begin("compiling")
        compiling = runner.pool.submit(lambda: space.compiled)
        trial, *starts = np.split(space.from_prior((count + 1) * size, generator), count + 1)
        compiling.result()
        runner.begin("tuning")
        pilot = Pilot(space, space.start(trial, generator), generator)
        pilot.run(settings.target_ess, runner.advance)
        moves = sum(len(stage.moves) for stage in pilot.stages)
        runner.begin("tempering", count * moves)

        generators = generator.spawn(count)

        def replicate(run: int) -> Outcome:
            cloud = space.evaluate(starts[run], 0.0, generators[run])
            return replay(space, cloud, pilot.stages, generators[run], runner.advance)

        outcomes = runner.map(replicate, range(count))
        log_evidences = np.array([outcome.log_evidence for outcome in outcomes])
        require_usable(log_evidences, " at the first step of tempering")
        mixtures = runner.map(partial(_fitted, pilot), [outcomes[1::2], outcomes[::2]])

        def finish(run: int) -> tuple[np.ndarray, tuple[float, float]]:
            """A fit to a run's own particles would bias it, so each half of the runs serves the other."""
            cloud, mixture = outcomes[run].cloud, mixtures[run % 2]
            if log_evidences[run] == -np.inf:
                return cloud.x, (-np.inf, np.inf)
            cloud = even_out(space, cloud, mixture, generators[run])
            return cloud.x, bridge(space, cloud, mixture, generators[run])

        x, bridges = map(np.array, zip(*runner.map(finish, range(count)), strict=True))
    tempered = pooled(log_evidences, float(np.mean([outcome.variance for outcome in outcomes])))
    (log_evidence, error), is_bridged = _better(tempered, bridges)
    ess = _effective(x[np.isfinite(log_evidences)])
    if is_bridged or space.improper:  # the products then add nothing but noise to the runs' weights
        log_evidences = np.where(np.isfinite(log_evidences), 0, -np.inf)
    rows = chosen_rows(log_evidences, np.zeros((count, size)), generator)
    values = space.sites(x.reshape(count * size, space.dimension)[rows])
    if values:
        space.audit(values)

    def complete() -> Completion:
        known = space.recovered(values, random_keys(problem.generator("recovery"), len(rows)))
        keys = random_keys(problem.generator("forward"), len(rows))
        return Completion(program, known, (count, size), keys).checked()

    variables = describe_all(program)
    sampled = {name: each.reshape(count, size, *each.shape[1:]) for name, each in values.items()}
    manner = "a bridge to a distribution fitted to other runs" if is_bridged else "a product of mean weights"
    explanation = (
        f"SMC tempered {listing(values) or 'no sites'} (dimension {space.dimension}) with seed "
        f"{problem.entropy}: {count} runs of {size} particles, through {len(pilot.stages)} temperatures and "
        f"{moves} moves that a pilot run chose.",
        *(removal.explanation for removal in likelihood.removals),
        *([] if space.improper else [f"{report(log_evidence, error)} It is {manner}."]),
    )
    return ParticlePosterior(
        variables=variables,
        arrays=Deferred(sampled, complete, list(variables)) if likelihood.removals else complete(),
        evidence=log_evidence,
        improper=space.improper,
        explanation=explanation,
        params=program.params,
        diagnostics=ParticleDiagnostics(
            problems=tuple(
                doubts(
                    0 if space.improper else max(tempered[1], error),
                    ess,
                    FEWEST_EFFECTIVE,
                    "in the end",
                    _REMEDY,
                )
            ),
            method="tempering",
            log_evidence_error=error,
            ess=ess,
            temperatures=tuple(float(stage.temperature) for stage in pilot.stages),
        ),
    )


def _fitted(pilot: Pilot, outcomes: Sequence[Outcome]) -> Mixture:
    x = np.vstack([pilot.cloud.x, *(each.cloud.x for each in outcomes if each.log_evidence > -np.inf)])
    return Mixture.fit(x[:: 1 + len(x) // _MOST_FITTED], pilot.spread)


def _better(tempered: tuple[float, float], bridges: np.ndarray) -> tuple[tuple[float, float], bool]:
    """The estimate to report, and whether it is the bridge's.

    A product of weights errs low, if at all, so where it is clearly the higher, the bridge has missed mass.
    """
    if not np.isfinite(bridges).all():
        return tempered, False
    bridged = pooled(bridges[:, 0], float(bridges[:, 1].mean()))
    if tempered[0] - bridged[0] > 5 * np.hypot(bridged[1], tempered[1]):
        return (tempered[0], max(tempered[1], (tempered[0] - bridged[0]) / 2)), False
    return (bridged, True) if bridged[1] < 0.7 * tempered[1] else (tempered, False)


def _effective(x: np.ndarray) -> float:
    """How many independent draws would give means that vary as much from run to run, at worst."""
    runs, size, dimension = x.shape
    if runs < 2 or not dimension:
        return float(runs * size if runs > 1 else 1)
    between = x.mean(1).var(0, ddof=1) / np.maximum(x.var((0, 1)), 1e-300)
    return float(runs / max(between.max(), 1 / size))
