"""A whole run of NUTS on a program: start, warm up, draw, check, and repair."""

from collections.abc import Sequence

import numpy as np

from ppl.core.names import listing
from ppl.inference.forward import Completion, random_keys
from ppl.inference.mcmc import warmup
from ppl.inference.mcmc.chains import Chain, Driver, joined
from ppl.inference.mcmc.checks import ChainDiagnostics, diverges, judge
from ppl.inference.mcmc.engine import NUTS
from ppl.inference.mcmc.kernel import Draws, Kernel
from ppl.inference.mcmc.target import Target
from ppl.inference.problem import Problem
from ppl.inference.runner import running
from ppl.inference.variables import describe_all
from ppl.program import Node
from ppl.results import Posterior
from ppl.results.cases import SampledPosterior
from ppl.results.convergence import Mixing, mixing

STRICTER_TARGETS = (0.93, 0.98, 0.995)
MOST_GROWTH = 32
_MOST_KEPT = 2**27  # numbers, beyond which a repair takes no more draws


def sample_posterior(problem: Problem, settings: NUTS) -> Posterior:
    program, generator = problem.program, problem.generator("nuts")
    target = Target(program)
    with running(problem.progress) as runner:
        runner.begin("compiling")
        audit = runner.pool.submit(target.audit_at_random, problem.generator("audit"))
        driver = Driver(Kernel(target.block, settings.max_depth), runner)
        audit.result()
        starts = target.starts(
            max(warmup.SCOUTS, settings.chains), driver.kernel.evaluate, generator, settings.init or {}
        )
        chains, dropped = warmup.scout(driver, starts, settings.chains, generator)
        run = _Run(driver, target, chains, settings)
        values, diagnostics = run.sample()
    layout = settings.chains, run.length
    values = target.recovered(values, random_keys(problem.generator("recovery"), layout[0] * layout[1]))
    target.audit(values)
    keys = random_keys(problem.generator("forward"), layout[0] * layout[1])
    arrays = Completion(program, values, layout, keys).checked()
    explanation = [
        f"NUTS sampled {listing(target.coordinates.slices)} ({target.coordinates.dimension} dimensions) with seed {problem.entropy}: "
        f"{layout[0]} chains of {layout[1]} draws, under a {chains[0].metric.kind} metric.",
        *(
            [f"{dropped} of {len(starts)} starts were dropped for ending where there is little mass."]
            * (dropped > 0)
        ),
        *(removal.explanation for removal in target.marginal.removals),
        *run.repairs,
        f"R-hat is at most {diagnostics.r_hat:.3f}, bulk ESS at least {diagnostics.ess_bulk:.0f} and tail ESS at "
        f"least {diagnostics.ess_tail:.0f}, with {diagnostics.divergences} divergences.",
    ]
    if arrays.drawn:
        explanation.append(
            f"Drawn afterwards, since no evidence bears on them: {listing(n.name for n in arrays.drawn)}."
        )
    return SampledPosterior(
        variables=describe_all(program),
        arrays=arrays,
        diagnostics=diagnostics,
        explanation=tuple(explanation),
        params=program.params,
    )


class _Run:
    def __init__(self, driver: Driver, target: Target, chains: Sequence[Chain], settings: NUTS) -> None:
        self.driver, self.target, self.chains, self.settings = driver, target, chains, settings
        self.stricter = [
            each for each in STRICTER_TARGETS if settings.repair and each > settings.target_accept
        ]
        self.repairs: list[str] = []
        self.draws: list[Draws] = []

    @property
    def length(self) -> int:
        return len(self.draws[0].energy) if self.draws else 0

    def sample(self) -> tuple[dict[str, np.ndarray], ChainDiagnostics]:
        settings = self.settings
        warmup.tune(self.driver, self.chains, settings.warmup, settings.target_accept)
        wanted = settings.draws
        while True:
            self._extend(wanted)
            if self.stricter and diverges(self._column("diverged")):
                self._take_smaller_steps()
                continue
            values, diagnostics = self._judge()
            room = min(
                MOST_GROWTH * settings.draws, _MOST_KEPT // (len(self.chains) * self.driver.kernel.dimension)
            )
            if diagnostics.has_mixed or not settings.repair or 2 * wanted > room:
                if wanted > settings.draws:
                    self.repairs.append(
                        f"The chains mixed slowly, so they were run {wanted // settings.draws} times as long."
                    )
                return values, diagnostics
            wanted *= 2

    def _extend(self, length: int) -> None:
        self.driver.runner.begin("sampling", len(self.chains) * (length - self.length))
        more = self.driver.advance_all(self.chains, length - self.length)
        self.draws = [joined(parts) for parts in zip(self.draws, more, strict=True)] if self.draws else more

    def _take_smaller_steps(self) -> None:
        target = self.stricter.pop(0)
        self.repairs.append(
            f"Transitions diverged, so the run began again with a target acceptance of {target}."
        )
        self.draws = []
        warmup.tune(self.driver, self.chains, self.settings.warmup, target)

    def _column(self, name: str) -> np.ndarray:
        return np.stack([getattr(draws, name) for draws in self.draws])

    def _judge(self) -> tuple[dict[str, np.ndarray], ChainDiagnostics]:
        self.driver.runner.begin("checking")
        values = self.target.sites(np.concatenate([draws.position for draws in self.draws]))
        free = {
            node.name: _free_elements(node, values[node.name]).reshape(len(self.chains), self.length, -1)
            for node in self.target.unknowns
        }
        together = np.concatenate(list(free.values()), axis=-1)
        parts = self.driver.runner.map(
            mixing, np.array_split(together, -(-together.shape[-1] // 32), axis=-1)
        )
        ends = np.cumsum([each.shape[-1] for each in free.values()])[:-1]
        by_site = dict(
            zip(free, (Mixing(*each) for each in np.split(np.hstack(parts), ends, axis=1)), strict=True)
        )
        steps = sum(chain.steps_taken for chain in self.chains)
        return values, judge(
            by_site, free, self._column("diverged"), self._column("energy"), self.chains[0].step, steps
        )


def _free_elements(node: Node, rows: np.ndarray) -> np.ndarray:
    """The elements that a sampler can move: not those that were seen, or that a constraint fixes."""
    if node.missing is not None:
        return rows[:, node.missing]
    rows = rows.reshape(len(rows), -1)
    if node.law.event_dim and (varies := rows.std(0) > 1e-12 * np.abs(rows).max(0)).any():
        return rows[:, varies]
    return rows
