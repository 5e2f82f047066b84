"""Adaptive tempering on a program, from its trace to its posterior."""

from collections.abc import Sequence

import numpy as np

from ppl.core.names import listing
from ppl.inference.forward import Completion, Deferred, random_keys
from ppl.inference.particles.annealing import Outcome, Pilot, bridge, even_out, replay
from ppl.inference.particles.engine import SMC
from ppl.inference.particles.evidence import (
    FEWEST_EFFECTIVE,
    ParticleDiagnostics,
    ParticlePosterior,
    agreement,
    chosen_rows,
    doubts,
    pooled,
    report,
)
from ppl.inference.particles.mixture import Mixture
from ppl.inference.particles.moves import Generator
from ppl.inference.particles.space import Space
from ppl.inference.problem import Problem
from ppl.inference.rewrites.marginal import Marginal
from ppl.inference.runner import Runner, running
from ppl.inference.variables import describe_all
from ppl.program import Node
from ppl.results import Posterior
from ppl.results.weights import require_usable

_PARTICLES = 1000
_MOST_FITTED = 6000
_MOST_REFITS = 6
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
        x, bridges = _finished(space, pilot, outcomes, generators, runner)
    tempered = pooled(log_evidences, float(np.mean([outcome.variance for outcome in outcomes])))
    (log_evidence, error), is_bridged = _better(tempered, bridges)
    ess = float(agreement(x[np.isfinite(log_evidences)]).min(initial=count * size))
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
                doubts(0 if space.improper else error, ess, FEWEST_EFFECTIVE, "in the end", _REMEDY)
            ),
            method="tempering",
            log_evidence_error=error,
            ess=ess,
            temperatures=tuple(float(stage.temperature) for stage in pilot.stages),
        ),
    )


def _finished(
    space: Space, pilot: Pilot, outcomes: Sequence[Outcome], generators: Sequence[Generator], runner: Runner
) -> tuple[np.ndarray, np.ndarray]:
    """Each run's particles, and its bridge to a fitted mixture.

    A fit to a run's own particles would bias it, so each half of the runs serves the other. With several
    modes, moves and fits alternate until the estimate settles, since each improves the other.
    """
    clouds = [outcome.cloud for outcome in outcomes]
    alive = [run for run, outcome in enumerate(outcomes) if outcome.log_evidence > -np.inf]
    bridges, estimates = np.tile([-np.inf, np.inf], (len(clouds), 1)), [np.inf]

    def fit(half: int) -> Mixture:
        x = np.vstack([clouds[run].x for run in alive if run % 2 != half] or [pilot.cloud.x])
        return Mixture.fit(x[:: 1 + len(x) // _MOST_FITTED], pilot.spread)

    def finish(run: int) -> None:
        mixture = mixtures[run % 2]
        if has_modes:
            clouds[run] = even_out(space, clouds[run], mixture, pilot.stages[-1], generators[run])
        bridges[run] = bridge(space, clouds[run], mixture, generators[run])
        runner.advance(0)

    for _ in range(_MOST_REFITS):
        mixtures = runner.map(fit, range(2))
        has_modes = any(len(mixture.components) > 1 for mixture in mixtures)
        runner.map(finish, alive)
        if not (has_modes and np.isfinite(bridges).all()):
            break
        estimates.append(bridges[:, 0].mean())
        least_error = np.sqrt(bridges[:, 1].mean() / len(bridges))
        if max(abs(estimates[-1] - estimates[-2]), bridges[:, 0].std() / 2) < 3 * least_error:
            break
    return np.stack([cloud.x for cloud in clouds]), bridges


def _better(tempered: tuple[float, float], bridges: np.ndarray) -> tuple[tuple[float, float], bool]:
    """The estimate to report, and whether it is the bridge's.

    Each errs low when it misses mass, so one that is clearly higher wins, and otherwise the more precise.
    """
    if not np.isfinite(bridges).all():
        return tempered, False
    bridged = pooled(bridges[:, 0], float(bridges[:, 1].mean()))
    excess, margin = tempered[0] - bridged[0], 5 * np.hypot(bridged[1], tempered[1])
    if excess > margin:
        return (tempered[0], max(tempered[1], excess / 2)), False
    return (bridged, True) if -excess > margin or bridged[1] < 0.7 * tempered[1] else (tempered, False)
