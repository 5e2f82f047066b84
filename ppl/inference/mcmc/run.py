"""Drawing from tuned chains, judging the draws, and repairing a run that fails its checks."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ppl.inference.mcmc import warmup
from ppl.inference.mcmc.chains import Chain, Driver, joined
from ppl.inference.mcmc.checks import FEWEST_EFFECTIVE, MOST_DIVERGENT, ChainDiagnostics, Record, judge
from ppl.inference.mcmc.engine import NUTS, ChainSampler
from ppl.inference.mcmc.kernel import Draws
from ppl.inference.mcmc.target import Target
from ppl.inference.runner import Runner, running

STRICTER_TARGETS = (0.93, 0.98, 0.995)
MOST_STRIDE = 32
_FEW_STALLS = 0.005  # as a share of the transitions
_STALLED_ACCEPTANCE = 0.01
_STAGES = 4  # of a stretch of sampling, after each of which divergences may end it
_SPARE_SECONDS = 3.0  # of estimated work that may go to making good draws more independent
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

    def __init__(
        self, driver: Driver, target: Target, chains: Sequence[Chain], settings: ChainSampler
    ) -> None:
        self.driver, self.target, self.chains, self.settings = driver, target, chains, settings
        self.repair = isinstance(settings, NUTS) and settings.repair
        self.stricter = [each for each in STRICTER_TARGETS if self.repair and each > settings.target_accept]
        self.acceptance = settings.target_accept
        self.stride = 1
        self.draws: list[Draws] = []
        self.parts: list[list[Draws]] = []  # while the chains are drawing, all that each has drawn

    def sample(self) -> tuple[dict[str, np.ndarray], ChainDiagnostics]:
        """The sites' draws, a row for each, and the verdict on them."""
        warmup.tune(self.driver, self.chains, self.settings.warmup, self.acceptance)
        while True:
            if not self._fill():
                self.acceptance, self.draws, self.stride = self.stricter.pop(0), [], 1
                warmup.retune(self.driver, self.chains, self.settings.warmup, self.acceptance)
                continue
            self.driver.runner.begin("checking")
            values, diagnostics = self._judged(self.driver.runner)
            factor = min(self._lengthening(diagnostics), MOST_STRIDE // self.stride) if self.repair else 1
            if factor == 1:
                return values, diagnostics
            thinned = [each._replace(position=each.position[factor - 1 :: factor]) for each in self.draws]
            self.draws, self.stride = thinned, self.stride * factor

    def cut_short(self) -> bool:
        """End an interrupted run at the last draw that all the chains have made, if there is one."""
        if self.parts:
            self.draws = [joined(own[:]) for own in self.parts] if all(self.parts) else []
        count = min((len(draws.position) for draws in self.draws), default=0)
        self.draws = [
            Draws(position[:count], *(column[: count * self.stride] for column in columns))
            for position, *columns in self.draws
        ]
        return count > 0

    def so_far(self) -> tuple[dict[str, np.ndarray], ChainDiagnostics]:
        """What `sample` gives, for a run that was cut short."""
        with running(False) as runner:
            values, diagnostics = self._judged(runner)
        problem = (
            f"The run was interrupted after {len(self.draws[0].position)} of {self.settings.draws} draws a "
            "chain. Repeat it, with its checkpoint if it had one."
        )
        return values, replace(diagnostics, problems=(problem, *diagnostics.problems))

    def _judged(self, runner: Runner) -> tuple[dict[str, np.ndarray], ChainDiagnostics]:
        positions = np.concatenate([draws.position for draws in self.draws])
        values = self.target.sites(self.driver.centring.centred(positions))
        return values, judge(self.target.moving_elements(values), self._record(), runner)

    def repairs(self) -> list[str]:
        notes = []
        if self.acceptance != self.settings.target_accept:
            notes.append(
                "Transitions diverged or stalled, so the run began again at a target acceptance of "
                f"{self.acceptance}."
            )
        if self.stride > 1:
            notes.append(
                f"Successive draws were correlated, so one in {self.stride} was kept of a longer run."
            )
        return notes

    def moves(self) -> dict[str, np.ndarray]:
        """The statistics of the transitions that led to the draws, by ArviZ's names."""
        kept = {
            name: self._column(own)[:, self.stride - 1 :: self.stride] for name, own in _STATISTICS.items()
        }
        step = np.full(kept["lp"].shape, self.chains[0].step)
        return kept | {
            "diverging": kept["diverging"] > 0,
            "n_steps": kept["n_steps"].astype(int),
            "step_size": step,
        }

    def _fill(self) -> bool:
        """Draw up to the full length, unless so many transitions fail that smaller steps are due."""
        total, done = self.settings.draws * self.stride, len(self.draws[0].energy) if self.draws else 0
        self.driver.runner.begin("sampling", len(self.chains) * (total - done))
        stages = _STAGES if self.stricter else 1
        for end in sorted(
            {done + math.ceil((total - done) * stage / stages) for stage in range(1, stages + 1)}
        ):
            self.parts = [[draws] for draws in self.draws] or [[] for _ in self.chains]
            self.driver.draw_all(self.chains, self.parts, range(done, end), self.stride)
            self.draws, self.parts, done = list(map(joined, self.parts)), [], end
            if self.stricter and self._is_rough(total * len(self.chains)):
                return False
        return True

    def _is_rough(self, count: int) -> bool:
        record = self._record()
        return record.diverged.sum() > MOST_DIVERGENT * count or record.stalled.sum() > _FEW_STALLS * count

    def _lengthening(self, diagnostics: ChainDiagnostics) -> int:
        """How many times as long the run should be: until it has mixed, and further if that is cheap."""
        least = min(diagnostics.ess_bulk, diagnostics.ess_tail)
        if math.isnan(least):
            return 1
        needed = 1 if diagnostics.has_mixed else min(max(2, math.ceil(1.5 * FEWEST_EFFECTIVE / least)), 4)
        count = len(self.chains) * self.settings.draws
        correlation = (count - diagnostics.ess_bulk) / (count + diagnostics.ess_bulk)
        if self.stride > 1 or correlation <= _NEGLIGIBLE_CORRELATION:
            return needed
        useful = math.ceil(math.log(_NEGLIGIBLE_CORRELATION) / math.log(correlation))
        affordable = 1 + int(
            _SPARE_SECONDS / (self._column("steps").sum() * self.driver.kernel.seconds_per_step)
        )
        return max(needed, min(useful, affordable))

    def _column(self, name: str) -> np.ndarray:
        return np.stack([getattr(draws, name) for draws in self.draws])

    def _record(self) -> Record:
        steps = sum(chain.steps_taken for chain in self.chains)
        diverged, stalled = self._column("diverged") > 0, self._column("acceptance") < _STALLED_ACCEPTANCE
        return Record(diverged, stalled, self._column("energy"), self.stride, self.chains[0].step, steps)
