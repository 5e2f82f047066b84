"""A chain sampler on a program, from its trace to its posterior."""

from functools import cache

import numpy as np

from ppl.core.errors import Interrupted
from ppl.core.names import listing
from ppl.inference.forward import Completion, Deferred, completed, random_keys
from ppl.inference.mcmc import scouting, starting
from ppl.inference.mcmc.chains import Driver
from ppl.inference.mcmc.checks import ChainDiagnostics
from ppl.inference.mcmc.coordinates import Coordinates
from ppl.inference.mcmc.engine import MAX_DEPTH, NUTS, ChainSampler
from ppl.inference.mcmc.kernel import Kernel
from ppl.inference.mcmc.run import Run
from ppl.inference.mcmc.target import Target
from ppl.inference.problem import Problem
from ppl.inference.runner import running
from ppl.inference.variables import describe_all
from ppl.results import Posterior
from ppl.results.cases import SampledPosterior


def sample_posterior(problem: Problem, settings: ChainSampler) -> Posterior:
    program, generator = problem.program, problem.generator("nuts")
    count = settings.chains * settings.draws
    target = Target(program, settings.name, settings.uses_gradients)
    depth = settings.max_depth if isinstance(settings, NUTS) else MAX_DEPTH
    with running(problem.progress) as runner:
        runner.begin("compiling")
        coordinates = Coordinates(target, adapts=settings.uses_gradients)
        scouts = scouting.scout_count(settings.chains)

        def rehearse() -> None:
            target.audit_at_random(count)
            coordinates.centring.rehearse()

        rehearsal = cache(lambda: runner.pool.submit(rehearse))
        kernel = Kernel(
            coordinates.block, depth, settings.transition, max(scouts, settings.chains), rehearsal
        )
        kernel.arguments = coordinates.arguments
        driver = Driver(kernel, coordinates, runner)
        rehearsal().result()
        starts = starting.find_starts(target, driver.evaluate, scouts, settings.init or {}, generator)
        acceptance = scouting.ACCEPTANCE if settings.uses_gradients else settings.target_accept
        findings = scouting.scout(driver, starts, settings.chains, generator, acceptance)
        run = Run(driver, target, findings.chains, settings)
        note = (
            f"{findings.dropped} of {len(starts.position)} starts were dropped for ending far from the mass."
        )
        notes = [note] if findings.dropped else []
        try:
            values, diagnostics = run.sample(findings)
        except KeyboardInterrupt:
            if not run.cut_short():
                raise
            raise Interrupted(lambda: _posterior(problem, run, notes, *run.so_far())) from None
    return _posterior(problem, run, notes, values, diagnostics)


def _posterior(
    problem: Problem, run: Run, notes: list[str], values: dict[str, np.ndarray], diagnostics: ChainDiagnostics
) -> Posterior:
    program, target, settings = problem.program, run.target, run.settings
    layout = run.draws.position.shape[:2]
    count = layout[0] * layout[1]
    target.audit(values)

    def complete() -> Completion:
        known = target.recovered(values, random_keys(problem.generator("recovery"), count))
        return completed(problem, known, layout)

    variables = describe_all(program)
    sampled = {name: rows.reshape(*layout, *rows.shape[1:]) for name, rows in values.items()}
    # Removed sites can be as large as the data in every draw, so they wait until they are asked for.
    arrays = Deferred(sampled, complete, list(variables)) if target.marginal.removals else complete()
    explanation = [
        f"{settings.name} sampled {listing(target.coordinates.slices)} (dimension "
        f"{target.coordinates.dimension}) with seed {problem.entropy}: {layout[0]} chains of {layout[1]} "
        f"draws, under a {run.chains.metric.kind} metric.",
        *(removal.explanation for removal in target.marginal.removals),
        *(total.explanation for total in target.marginal.totals.values() if total.explanation),
        *run.driver.coordinates.explanation(),
        *run.repairs(),
        f"R-hat is at most {diagnostics.r_hat:.3f}, bulk ESS at least {diagnostics.ess_bulk:.0f} and tail "
        f"ESS at least {diagnostics.ess_tail:.0f}; {diagnostics.divergent_share:.2%} of moves diverged.",
        *notes,
    ]
    if drawn := [name for name, node in program.nodes.items() if node.is_latent and name not in target.names]:
        explanation.append(f"Drawn afterwards, since no evidence bears on them: {listing(drawn)}.")
    return SampledPosterior(
        variables=variables,
        arrays=arrays,
        moves=run.moves(),
        diagnostics=diagnostics,
        explanation=tuple(explanation),
        params=program.params,
        origin=problem,
    )
