"""Gibbs sampling on tables: starting the chains, and running them until they pass their checks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ppl.core.grouping import components
from ppl.inference.checkpoints import remember, require_same
from ppl.inference.gibbs.checks import ERRORS_IN_TOLERANCE, GibbsDiagnostics, Tally, few_starts, judge
from ppl.inference.gibbs.engine import Gibbs
from ppl.inference.gibbs.starts import ordered_starts, scattered_starts
from ppl.inference.gibbs.sweeps import Sweep, draw_forward
from ppl.inference.messages.discrete import Discrete
from ppl.inference.messages.posterior import FieldPosterior
from ppl.inference.runner import Runner, running
from ppl.results.posterior import CHAINS, DRAWS

_SECONDS = 20.0  # of estimated work, on one core, after which a run of default length ends
_FIRST_LENGTH = 16
_MOST_GROWTH = 32  # from one stretch to the next
_STUCK = 3.0  # an R-hat that is not worth waiting for, if a longer stretch has raised it
_OUT_OF_REACH = 32  # times the default length: if passing would take that, a fraction of it is enough
_MOST_KEPT = 2**26  # codes
_MOST_DRAWS = 2**14
_TEAMS = 4
_WORTH_A_THREAD = 2**13  # cells in one update, below which threads would only wait for the interpreter


class Run(NamedTuple):
    probs: np.ndarray
    draws: np.ndarray  # (variable, chain, draw)
    diagnostics: GibbsDiagnostics
    explanation: tuple[str, ...]


@dataclass(eq=False, repr=False, kw_only=True)
class GibbsPosterior(FieldPosterior):
    def monte_carlo_statistics(self, name: str) -> dict[str, np.ndarray]:
        return self.sampled.monte_carlo_statistics(name)

    def parts(self, names: Iterable[str]) -> frozenset[int]:
        """Labels for the connected parts in which some sites lie, once barren variables are cut loose."""
        sites = (self.model.sites[name] for name in names if name in self.model.sites)
        return frozenset(part for site in sites for part in np.unique(self._components[site.ids]).tolist())

    @cached_property
    def _components(self) -> np.ndarray:
        return components(len(self.model.field), self.model.field.without_barren()[0].scopes)


@dataclass
class _Team:
    """Chains that move together, on one thread."""

    sweep: Sweep
    codes: np.ndarray
    generator: np.random.Generator
    runner: Runner

    def warm(self, length: int) -> None:
        def sweep() -> np.ndarray:
            for _ in range(length):
                self.sweep.apply(self.codes, self.generator)
                self.runner.advance(1)
            return self.codes.copy()

        self.codes[:] = remember(sweep, self.codes, length, generator=self.generator)

    def log_weights(self) -> np.ndarray:
        draw_forward(self.sweep.forward, self.codes, self.generator)  # so that no barred cell counts
        return self.sweep.core.log_weights(self.codes)

    def record(self, length: int, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Sweep `length` times, filling `kept` (draw, variable, chain). Gives moments and peaks."""
        sweep = partial(self._record, length, kept)
        moments, peaks, kept[:], self.codes[:] = remember(sweep, self.codes, length, generator=self.generator)
        return moments, peaks

    def _record(self, length: int, kept: np.ndarray) -> tuple[np.ndarray, ...]:
        updates, cells = self.sweep.updates + self.sweep.forward, len(self.sweep.field.unary)
        sums = [np.zeros((2, *update.cells.shape, self.codes.shape[1])) for update in updates]
        halves = [[own[half] for own in sums] for half in range(2)]
        for step in range(length):
            self.sweep.apply(self.codes, self.generator, halves[2 * step // length])
            if (step + 1) * len(kept) // length > (draw := step * len(kept) // length):
                kept[draw] = self.codes
            self.runner.advance(1)
        moments, peaks = np.zeros((2, 2, cells)), np.zeros(cells)
        for update, means in zip(updates, sums, strict=True):
            means /= length // 2
            moments[..., update.cells] = means.sum(-1), np.vecdot(means, means)
            peaks[update.cells] = means.min(0).max(-1)
        return moments, peaks, kept, self.codes.copy()


class _Chains:
    """Stretches grow until one passes the checks. Each is the warm-up of the next."""

    def __init__(self, model: Discrete, settings: Gibbs, runner: Runner) -> None:
        self.model, self.settings, self.runner = model, settings, runner
        require_same("model or evidence", lambda: (model.field.sizes, model.field.unary, model.field.stacks))
        self.sweep = sweep = Sweep(model.field, settings.blocks)
        cells, updates = len(model.field.unary), len(sweep.updates + sweep.forward)
        if sweep.is_whole:  # independent draws can be dealt out to chains afterwards
            self.count = _power_of_two(2**23 / (cells + 1), CHAINS, 2048)
        else:
            self.count = settings.chains or _power_of_two(2**18 / cells, CHAINS, 256)
        is_shared = self.count * cells >= _TEAMS * _WORTH_A_THREAD * updates and not sweep.members
        teams = min(_TEAMS, self.count) if is_shared else 1
        sweep.prepare(self.count)
        generator = model.problem.generator("gibbs")
        starts = CHAINS if sweep.is_whole else self.count  # independent draws forget their start
        codes, found = scattered_starts(model, sweep, starts, generator)
        self.doubts = few_starts(found, starts)
        shares = np.array_split(codes.repeat(self.count // starts, 1), teams, axis=1)
        streams = generator.spawn(teams)
        self.teams = [
            _Team(sweep, codes.copy(), own, runner) for codes, own in zip(shares, streams, strict=True)
        ]

    def run(self) -> Run:
        settings, sweep, loose = self.settings, self.sweep, self.sweep.loose_zeros()
        most = settings.sweeps or int(_SECONDS / sweep.seconds(self.count))
        kept = max(4, min(_MOST_DRAWS, _MOST_KEPT // (len(self.model.field) + 1)) // self.count)
        if sweep.is_whole:
            asked = math.ceil((settings.chains or CHAINS) * (settings.draws or 0) / self.count)
            done, length = 0, max(4, min(kept, most), asked)
        else:
            done = max(_FIRST_LENGTH, min(CHAINS * DRAWS // self.count, most // 8))
            asked, length = settings.draws or 0, max(done, settings.draws or 0)
            self._warm(done)
        r_hat = np.inf
        while True:
            length += length % 2
            tally, draws = self._record(length, asked or min(length, kept))
            done += length
            diagnostics = judge(self.model, tally, loose, settings.tolerance, done)
            needed = 1.5 * (ERRORS_IN_TOLERANCE * diagnostics.mcse / settings.tolerance) ** 2
            longer = min(int(length * np.clip(needed, 2, _MOST_GROWTH)), most - done)
            is_stuck, r_hat = diagnostics.r_hat > max(r_hat, _STUCK), diagnostics.r_hat
            is_hopeless = not settings.sweeps and 8 * done > most and needed * length > _OUT_OF_REACH * most
            if diagnostics.ok or is_stuck or is_hopeless or longer <= length:
                diagnostics = replace(diagnostics, problems=self.doubts + diagnostics.problems)
                return Run(tally.probs, self._dealt(draws), diagnostics, self._explain(length, diagnostics))
            length = most - done if 2 * longer >= most - done else longer

    def _warm(self, length: int) -> None:
        """Halfway, scouts from orderly states replace some chains, unless they have plainly done worse."""
        generator = self.model.problem.generator("scouts")
        self.runner.begin("warming up", length * len(self.teams) + length // 2)
        starts = ordered_starts(self.sweep, max(3, self.count // 8), generator)
        scouts = _Team(self.sweep, starts, generator, self.runner)
        self.runner.map(lambda team: team.warm(length // 2), [scouts, *self.teams])
        weights, least = scouts.log_weights(), min(team.log_weights().min() for team in self.teams)
        best = [at for at in np.argsort(-weights)[: self.count // 2] if weights[at] >= least]
        chains = (chain for team in self.teams for chain in team.codes.T)
        for at, chain in zip(best, chains, strict=False):
            chain[:] = scouts.codes[:, at]
        self.runner.map(lambda team: team.warm(length - length // 2), self.teams)

    def _record(self, length: int, draws: int) -> tuple[Tally, np.ndarray]:
        kept = np.empty((draws, len(self.model.field), self.count), self.teams[0].codes.dtype)
        self.runner.begin("sampling", length * len(self.teams))
        jobs = zip(self.teams, np.array_split(kept, len(self.teams), axis=-1), strict=True)
        moments, peaks = zip(*self.runner.map(lambda job: job[0].record(length, job[1]), jobs), strict=True)
        totals, squares = np.sum(moments, 0)
        highest = np.stack(peaks).max(0) * int(not self.sweep.is_whole)  # independent draws stray by chance
        return Tally(totals, squares, highest, self.count, length // 2), np.moveaxis(kept, 0, -1)

    def _dealt(self, draws: np.ndarray) -> np.ndarray:
        if not self.sweep.is_whole:
            return draws
        chains, total = self.settings.chains or CHAINS, draws.shape[1] * draws.shape[2]
        each = self.settings.draws or total // chains
        return draws.reshape(len(draws), total)[:, : chains * each].reshape(len(draws), chains, each)

    def _explain(self, length: int, diagnostics: GibbsDiagnostics) -> tuple[str, ...]:
        sweep, seed = self.sweep, self.model.problem.entropy
        manner = f"{self.count} chains of {length} sweeps after warm-up, in {sweep.colours} colours"
        if sweep.is_whole:
            manner = f"{self.count * length} independent draws, since the evidence's ancestors fit one block"
        elif sweep.members:
            manner += f", with blocks of {', '.join(str(len(each)) for each in sweep.members)} tied variables"
        return (
            f"Gibbs sampling with seed {seed}: {manner}.",
            "Each marginal is the average of the variable's probabilities given its Markov blanket.",
            f"R-hat is at most {diagnostics.r_hat:.3f}, ESS at least {diagnostics.ess:.0f}, and the Monte "
            f"Carlo error of a probability at most {diagnostics.mcse:.2g}.",
        )


def sample_tables(model: Discrete, settings: Gibbs) -> GibbsPosterior:
    run = run_chains(model, settings)
    return GibbsPosterior(
        variables=model.variables,
        params=model.params,
        explanation=run.explanation,
        diagnostics=run.diagnostics,
        model=model,
        probs=run.probs,
        draw=lambda: run.draws,
    )


def run_chains(model: Discrete, settings: Gibbs) -> Run:
    with running(model.problem.progress) as runner:
        return _Chains(model, settings, runner).run()


def _power_of_two(about: float, least: int, most: int) -> int:
    return int(np.clip(2 ** math.floor(math.log2(about)), least, most))
