"""Gibbs sampling in turns with NUTS, from a program's trace to its posterior."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.inference.checkpoints import remember
from ppl.inference.forward import completed
from ppl.inference.gibbs.alternation import Alternation, Chain, Sweeps
from ppl.inference.gibbs.engine import Gibbs
from ppl.inference.mcmc.checks import FEWEST_EFFECTIVE, ChainDiagnostics, Record, judge
from ppl.inference.mcmc.kernel import Averaging
from ppl.inference.mcmc.metric import Metric, fit_metric
from ppl.inference.problem import Problem
from ppl.inference.runner import Runner, running
from ppl.inference.variables import describe_all
from ppl.program.audit import audit_draws, first_fault, point_at
from ppl.results.cases import SampledPosterior
from ppl.results.posterior import CHAINS, DRAWS

_REACHES = (1, 8, 64, 2**10, 2**14, 2**20) * 3  # with which a chain looks for a possible state, in turn
_WINDOWS = (64, 64, 128, 256, 128)  # of the warm-up; the last tunes the step alone
_ACCEPTANCE = 0.9  # higher than NUTS's own, since the discrete sites keep changing the scales
_MOST_WORK = 2**33  # array elements, after which a run of default length ends
_MOST_STRIDE = 256
_SCOUTS = 16
_SCOUT_SWEEPS = 64
_MARGIN = 5.0  # of log density below the chains' lowest, within which a scout's state counts as likely


class _Run:
    def __init__(self, problem: Problem, settings: Gibbs, runner: Runner) -> None:
        runner.begin("compiling")
        self.kernel, self.runner = Alternation(problem.program), runner
        self.draws, self.generator = settings.draws or DRAWS, problem.generator("gibbs")
        self.metric, self.reach = Metric.diagonal(np.ones(self.kernel.dimension)), np.ones(1)
        self.chains = runner.map(self._start, self.generator.spawn(settings.chains or CHAINS))
        sweeps = settings.sweeps or _MOST_WORK // (self.kernel.work * len(self.chains))
        self.stride, self.most_stride = 1, min(sweeps // self.draws, _MOST_STRIDE)

    def sample(self) -> tuple[dict[str, np.ndarray], ChainDiagnostics]:
        """Each stretch that fails its checks becomes the warm-up of a longer, thinned one."""
        self._tune()
        while True:
            self.runner.begin("sampling", len(self.chains) * self.draws * self.stride)
            sweeps = self._advance(self.draws, self.stride)
            values = self._sites(sweeps)
            diagnostics = self._judge(values, sweeps)
            least = min(diagnostics.ess_bulk, diagnostics.ess_tail)
            if diagnostics.has_mixed or math.isnan(least) or 2 * self.stride > self.most_stride:
                return values, replace(diagnostics, problems=diagnostics.problems + self._trapped(sweeps))
            self.stride = min(
                self.stride * int(np.clip(3 * FEWEST_EFFECTIVE / least, 2, 16)), self.most_stride
            )

    def _start(self, generator: np.random.Generator) -> Chain:
        """Counts that break fewer constraints always win, so they drift to where the density is positive."""
        chain = self.kernel.scattered(generator)
        for reach in _REACHES:
            sweeps = self.kernel.run(chain, self.metric, np.array([reach]))
            if np.isfinite(sweeps.log_density[-1]) and np.isfinite(sweeps.gradient[-1]).all():
                return chain
            chain.position = self.kernel.scattered(generator).position
        program = self.kernel.program
        point = point_at(program.among(program.relevant), self._sites(sweeps), -1)
        terms = program.log_terms(point, self.kernel.names)
        broken = [name for name, own in terms.items() if not np.isfinite(own).all()]
        raise first_fault(program, map(program.nodes.__getitem__, broken), point) or ModelError(
            f"No starting point was found: the log density of {listing(broken) or 'the model'} or its "
            "gradient is not finite wherever the chains went. Check that the evidence is possible."
        )

    def _trapped(self, sweeps: Sweeps) -> tuple[str, ...]:
        """A count that never moves may be certain or trapped. Fresh starts, if they end elsewhere, tell."""
        is_still = (sweeps.counts == sweeps.counts[0]).all(0)

        def scout(generator: np.random.Generator) -> np.ndarray:
            with suppress(ModelError):
                chain = self._start(generator)
                chain.averaging = self.chains[0].averaging
                found = self._move(chain, 2, _SCOUT_SWEEPS)
                is_likely = found.log_density[-1] > sweeps.log_density.min() - _MARGIN
                return is_still & is_likely & (found.counts != sweeps.counts[0]).all(0)
            return np.zeros_like(is_still)

        if not is_still.any():
            return ()
        differs = np.any(self.runner.map(scout, self.generator.spawn(_SCOUTS)), 0)
        if not (names := [site.node.name for site in self.kernel.counts.sites if differs[site.own].any()]):
            return ()
        return (
            f"No chain ever moved some elements of {listing(names)}, though other values of them are likely. "
            "Derive the sites that a constraint ties with `ppl.deterministic`, sample the state of a scan "
            "in place of its changes, or use `ppl.Importance()`.",
        )

    def _tune(self) -> None:
        self.runner.begin("warming up", len(self.chains) * sum(_WINDOWS))
        for window, length in enumerate(_WINDOWS, 1):
            self._share_step(_ACCEPTANCE)
            sweeps = self._advance(length)
            if window < len(_WINDOWS):
                self.reach = sweeps.counts.std(0) + (window < 3) * 0.1 * np.abs(sweeps.counts).mean(0)
                if self.kernel.dimension:
                    self.metric = fit_metric(sweeps.position, sweeps.gradient, self.metric, self.kernel.work)
        self._share_step(0.0)

    def _share_step(self, target: float) -> None:
        log_step = np.median([chain.averaging.mean_log_step for chain in self.chains])
        for chain in self.chains:
            chain.averaging = Averaging.start(math.exp(np.clip(log_step, -30, 3)), target)

    def _advance(self, count: int, stride: int = 1) -> Sweeps:
        """`count` rows from each chain in turn, one in every `stride` sweeps."""
        moved = self.runner.map(lambda chain: self._move(chain, count, stride), self.chains)
        return Sweeps(*map(np.concatenate, zip(*moved, strict=True)))

    def _move(self, chain: Chain, count: int, stride: int) -> Sweeps:
        def chunk(kept: slice) -> tuple[list[np.ndarray], np.ndarray, np.ndarray, Averaging]:
            sweeps = self.kernel.run(chain, self.metric, self.reach)
            return [rows[kept].copy() for rows in sweeps], chain.position, chain.counts, chain.averaging

        parts = []
        for done in range(0, count * stride, self.kernel.rows):
            kept = slice((-done - 1) % stride, None, stride)
            inputs = kept, chain.position, chain.counts, chain.averaging, self.metric, self.reach
            part, chain.position, chain.counts, chain.averaging = remember(
                partial(chunk, kept), inputs, generator=chain.generator
            )
            parts.append(part)
            self.runner.advance(self.kernel.rows)
        return Sweeps(*(np.concatenate(rows)[:count] for rows in zip(*parts, strict=True)))

    def _sites(self, sweeps: Sweeps) -> dict[str, np.ndarray]:
        values = self.kernel.counts.values(sweeps.counts)
        return values | self.kernel.coordinates.sites(sweeps.position) if self.kernel.dimension else values

    def _judge(self, values: dict[str, np.ndarray], sweeps: Sweeps) -> ChainDiagnostics:
        """Counts are spread over their unit intervals, so that one that is certain does not look stuck."""
        kernel = self.kernel
        audit_draws(kernel.program, kernel.program.among(kernel.program.relevant), values)
        spread = sweeps.counts + self.generator.random(sweeps.counts.shape)
        columns = {site.node.name: spread[:, site.own] for site in kernel.counts.sites}
        columns |= {name: sweeps.position[:, own] for name, own in kernel.coordinates.slices.items()}
        diverged, acceptance, energy = (
            rows.reshape(len(self.chains), -1) for rows in (sweeps.diverged, sweeps.acceptance, sweeps.energy)
        )
        step, steps = math.exp(self.chains[0].averaging.log_step), int(sweeps.steps.sum()) * self.stride
        return judge(columns, Record(diverged, acceptance, energy, 1, step, steps), self.runner)


def alternate(problem: Problem, settings: Gibbs) -> SampledPosterior:
    program = problem.program
    with running(problem.progress) as runner:
        run = _Run(problem, settings, runner)
        values, diagnostics = run.sample()
    layout, continuous = (len(run.chains), run.draws), run.kernel.coordinates.slices
    sampled = listing([site.node.name for site in run.kernel.counts.sites])
    turns = f", in turns with NUTS for {listing(continuous)}" if continuous else ""
    return SampledPosterior(
        variables=describe_all(program),
        arrays=completed(problem, values, layout),
        diagnostics=diagnostics,
        params=program.params,
        explanation=(
            f"Gibbs sampled {sampled}{turns}, with seed {problem.entropy}: {layout[0]} chains of {layout[1]} "
            f"draws, {run.stride} sweeps apart.",
            f"R-hat is at most {diagnostics.r_hat:.3f} and bulk ESS at least {diagnostics.ess_bulk:.0f}.",
        ),
    )
