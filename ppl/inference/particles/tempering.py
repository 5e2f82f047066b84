"""Adaptive tempering on a program, from its trace to its posterior."""

from collections.abc import Sequence

import numpy as np

from ppl.core.names import listing
from ppl.inference.forward import Completion, Deferred, random_keys
from ppl.inference.particles.annealing import Outcome, Pilot, bridge, replay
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
from ppl.inference.particles.moves import Generator
from ppl.inference.particles.space import Space
from ppl.inference.problem import Problem
from ppl.inference.rewrites.marginal import Marginal
from ppl.inference.runner import running
from ppl.inference.variables import describe_all
from ppl.program import Node
from ppl.results import Posterior
from ppl.results.weights import require_usable

_PARTICLES = 1000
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

        def replicate(job: tuple[np.ndarray, Generator]) -> tuple[Outcome, tuple[float, float]]:
            x, own = job
            outcome = replay(space, space.evaluate(x, 0.0, own), pilot.stages, own, runner.advance)
            if not np.isfinite(outcome.log_evidence):
                return outcome, (-np.inf, np.inf)
            return outcome, bridge(space, outcome.cloud, pilot.mixture, own)

        outcomes, bridges = zip(
            *runner.map(replicate, zip(starts, generator.spawn(count), strict=True)), strict=True
        )
    log_evidences = np.array([outcome.log_evidence for outcome in outcomes])
    require_usable(log_evidences, " at the first step of tempering")
    tempered = pooled(log_evidences, float(np.mean([outcome.variance for outcome in outcomes])))
    (log_evidence, error), manner = _better(tempered, np.array(bridges))
    x = np.stack([outcome.cloud.x for outcome in outcomes])
    ess = _effective(x[np.isfinite(log_evidences)])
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
    explanation = (
        f"SMC tempered {listing(values) or 'no sites'} (dimension {space.dimension}) with seed "
        f"{problem.entropy}: {count} runs of {size} particles, through {len(pilot.stages)} temperatures and "
        f"{moves} moves that a pilot run chose.",
        *(removal.explanation for removal in likelihood.removals),
        *([] if space.improper else [f"{report(log_evidence, error)} {manner}"]),
    )
    return ParticlePosterior(
        variables=variables,
        arrays=Deferred(sampled, complete, list(variables)) if likelihood.removals else complete(),
        evidence=log_evidence,
        improper=space.improper,
        explanation=explanation,
        params=program.params,
        diagnostics=ParticleDiagnostics(
            problems=tuple(doubts(tempered[1], ess, FEWEST_EFFECTIVE, "in the end", _REMEDY)),
            method="tempering",
            log_evidence_error=error,
            ess=ess,
            temperatures=tuple(float(stage.temperature) for stage in pilot.stages),
        ),
    )


def _better(tempered: tuple[float, float], bridges: np.ndarray) -> tuple[tuple[float, float], str]:
    """The bridge, if it is clearly more precise. Where the two disagree, the error covers both."""
    plain = "It is the product of the stages' mean weights."
    if not np.isfinite(bridges).all():
        return tempered, plain
    bridged = pooled(bridges[:, 0], float(bridges[:, 1].mean()))
    if (gap := abs(bridged[0] - tempered[0])) > 5 * np.hypot(bridged[1], tempered[1]):
        return (tempered[0], max(tempered[1], gap / 2)), plain
    if bridged[1] > 0.7 * tempered[1]:
        return tempered, plain
    return bridged, "It comes from a bridge between the particles and a distribution fitted to the pilot's."


def _effective(x: np.ndarray) -> float:
    """How many independent draws would give means that vary as much from run to run, at worst."""
    runs, size, dimension = x.shape
    if runs < 2 or not dimension:
        return float(runs * size if runs > 1 else 1)
    between = x.mean(1).var(0, ddof=1) / np.maximum(x.var((0, 1)), 1e-300)
    return float(runs / max(between.max(), 1 / size))
