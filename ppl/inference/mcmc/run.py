"""Drawing from tuned chains, judging the draws, and repairing a run that fails its checks."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np

from ppl.inference.mcmc import warmup
from ppl.inference.mcmc.chains import Chains, Driver
from ppl.inference.mcmc.checks import FEWEST_EFFECTIVE, MOST_DIVERGENT, ChainDiagnostics, Record, judge
from ppl.inference.mcmc.engine import NUTS, ChainSampler
from ppl.inference.mcmc.kernel import Draws
from ppl.inference.mcmc.scouting import Findings
from ppl.inference.mcmc.target import Target
from ppl.inference.runner import Runner, running
from ppl.results.convergence import ess_mean, mixing

STRICTER_TARGETS = (0.93, 0.98, 0.995)
MOST_STRIDE = 32
_FEW_STALLS = 0.005  # as a share of the transitions
_STAGES = 0.125, 0.25, 0.5, 0.75, 1  # of a stretch of sampling. Failures are counted after each.
_SHORTENING = 0.8
_SPARE_SECONDS = 3.0  # of estimated work that may go to making good draws more independent
_FIXED_SECONDS = 2.0  # about what imports and compilation take
_NEGLIGIBLE_CORRELATION = 0.1
_STATISTICS = {
    "lp": "log_density",
    "acceptance_rate": "acceptance",
    "n_steps": "steps",
    "diverging": "diverged",
    "energy": "energy",
}


class Run:
    """Each chain keeps one draw in every `stride` transitions, so a longer run needs no more memory."""

    def __init__(self, driver: Driver, target: Target, chains: Chains, settings: ChainSampler) -> None:
        self.driver, self.target, self.chains, self.settings = driver, target, chains, settings
        self.repair = isinstance(settings, NUTS) and settings.repair
        self.stricter = [each for each in STRICTER_TARGETS if self.repair and each > settings.target_accept]
        self.acceptance, self.seems_gaussian = settings.target_accept, False
        self._make_room()

    def _make_room(self) -> None:
        """`draws` has no gradients, and holds so many transitions of each chain as `done` says."""
        shape = len(self.chains), self.settings.draws
        statistics = np.zeros((len(Draws._fields) - 2, *shape))
        self.done, self.stride = np.zeros(shape[0], int), 1
        self.steps: dict[int, float] = {}  # by the first transition that took each
        self.draws = Draws(np.empty((*shape, self.driver.kernel.dimension)), np.empty(0), *statistics)

    def sample(self, findings: Findings) -> tuple[dict[str, np.ndarray], ChainDiagnostics]:
        """The sites' draws, a row for each, and the verdict on them."""
        self.seems_gaussian = warmup.tune(self.driver, findings, self.settings.warmup, self.acceptance)
        while True:
            if not self._fill():
                self.acceptance = self.acceptance if self.seems_gaussian else self.stricter.pop(0)
                self.seems_gaussian = False
                self._make_room()
                warmup.retune(self.driver, self.chains, self.settings.warmup, self.acceptance)
                continue
            self.driver.runner.begin("checking")
            factor = self._cheap_lengthening() if self.repair and self.stride == 1 else 1
            if factor == 1:
                values, diagnostics = self._judged(self.driver.runner)
                factor = _needed_lengthening(diagnostics, MOST_STRIDE // self.stride) if self.repair else 1
                if factor == 1:
                    return values, diagnostics
            self._lengthen(factor)

    def _lengthen(self, factor: int) -> None:
        position, _, *statistics = self.draws
        for chain in position:
            chain[: len(chain) // factor] = chain[factor - 1 :: factor]
        longer = (np.pad(each, ((0, 0), (0, (factor - 1) * each.shape[1]))) for each in statistics)
        self.draws, self.stride = Draws(position, _, *longer), self.stride * factor

    def cut_short(self) -> bool:
        """End an interrupted run at the last draw that all the chains have made, if there is one."""
        count, (position, _, *statistics) = self.done.min() // self.stride, self.draws
        self.draws = Draws(position[:, :count], _, *(each[:, : count * self.stride] for each in statistics))
        return count > 0

    def so_far(self) -> tuple[dict[str, np.ndarray], ChainDiagnostics]:
        """What `sample` gives, for a run that was cut short."""
        with running(False) as runner:
            values, diagnostics = self._judged(runner)
        problem = (
            f"The run was interrupted after {self.draws.position.shape[1]} of {self.settings.draws} draws a "
            "chain. Repeat it, with its checkpoint if it had one."
        )
        return values, replace(diagnostics, problems=(problem, *diagnostics.problems))

    def _judged(self, runner: Runner) -> tuple[dict[str, np.ndarray], ChainDiagnostics]:
        values = self.target.sites(self.draws.position.reshape(-1, self.driver.kernel.dimension))
        return values, judge(self.target.moving_elements(values), self._record(), runner)

    def repairs(self) -> list[str]:
        notes = []
        if self.acceptance != self.settings.target_accept:
            notes.append(
                "Transitions diverged or stalled, so the run began again at a target acceptance of "
                f"{self.acceptance}."
            )
        if len(set(self.steps.values())) > 1:
            notes.append("A few transitions diverged or stalled, so the rest took shorter steps.")
        if self.stride > 1:
            notes.append(
                f"Successive draws were correlated, so one in {self.stride} was kept of a longer run."
            )
        return notes

    def moves(self) -> dict[str, np.ndarray]:
        """The statistics of the transitions that led to the draws, by ArviZ's names."""
        kept = {
            name: getattr(self.draws, own)[:, self.stride - 1 :: self.stride]
            for name, own in _STATISTICS.items()
        }
        numbers = np.arange(1, kept["lp"].shape[1] + 1) * self.stride
        steps = np.array([*self.steps.values()])[np.searchsorted([*self.steps], numbers) - 1]
        return kept | {
            "diverging": kept["diverging"] > 0,
            "n_steps": kept["n_steps"].astype(int),
            "step_size": np.tile(steps, (len(self.chains), 1)),
        }

    def _fill(self) -> bool:
        """Draw up to the full length, unless so many transitions fail that the run must begin again.

        While they are still few, a stage that has more than its share of them only shortens the step.
        """
        total, done = self.settings.draws * self.stride, int(self.done[0])
        self.driver.runner.begin("sampling", len(self.chains) * (total - done))
        stages = _STAGES if self.stricter and not self.seems_gaussian else (1,)
        for first, end in pairwise(
            sorted({done + math.ceil((total - done) * each) for each in (0, *stages)})
        ):
            self.steps[first] = self.chains.step[0]
            self.driver.draw_all(self.chains, self.draws, self.done, end, self.stride)
            if not (self.stricter or self.seems_gaussian):
                continue
            if self._failures(slice(end), total) > 1:
                return False
            if end < total and self._failures(slice(first, end), max(end - first, total / 4)) > 0.75:
                self.chains.step *= _SHORTENING
                self.chains.depth = None
        return True

    def _failures(self, transitions: slice, length: float) -> float:
        """As a share of what so long a run may have. A Gaussian's long steps must never diverge."""
        record, count = self._record(), length * len(self.chains)
        diverged, stalled = (each[:, transitions].sum() for each in (record.diverged, record.stalled))
        if self.seems_gaussian and diverged:
            return math.inf
        return max(diverged / MOST_DIVERGENT, stalled / _FEW_STALLS) / count

    def _cheap_lengthening(self) -> int:
        """How many times as long the run should be, for the most effective draws in a second of waiting."""
        seconds = self.draws.steps.sum() * self.driver.kernel.seconds_per_step
        factors = np.arange(1, min(2 + _SPARE_SECONDS // seconds, 1 + MOST_STRIDE))
        if len(factors) == 1:
            return 1
        positions, count = self.draws.position, self.draws.energy.size
        sizes = ess_mean(positions)
        slowest = np.argsort(sizes)[:2]  # ranks cost too much to take of them all
        if not sizes[slowest[0]] < count:
            return 1
        least = mixing(positions[..., slowest]).ess_bulk.min()
        correlations = np.fmax((count - least) / (count + least), 0) ** factors
        factors = factors[: 1 + np.count_nonzero(correlations > _NEGLIGIBLE_CORRELATION)]
        shares = ((1 - correlations) / (1 + correlations))[: len(factors)]
        return int(factors[np.argmax(shares / (_FIXED_SECONDS + factors * seconds))])

    def _record(self) -> Record:
        draws, step, steps = self.draws, float(self.chains.step[0]), int(self.chains.steps_taken.sum())
        return Record(draws.diverged > 0, draws.acceptance, draws.energy, self.stride, step, steps)


def _needed_lengthening(diagnostics: ChainDiagnostics, most: int) -> int:
    """It is 1 if even the `most` would fall short, as it does when the chains lie in separate modes."""
    least = min(diagnostics.ess_bulk, diagnostics.ess_tail)
    if diagnostics.has_mixed or not least * most >= FEWEST_EFFECTIVE:
        return 1
    return min(max(2, math.ceil(1.5 * FEWEST_EFFECTIVE / least)), 4, most)
