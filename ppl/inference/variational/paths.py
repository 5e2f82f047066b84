"""Pathfinder (Zhang, Carpenter, Gelman and Vehtari 2022): the best Gaussian along each path of L-BFGS.

Judging by the ELBO keeps a path from following a hierarchy's density down to a scale of zero. All the paths
move in step, so that they share each call of the density and of NumPy.
"""

from typing import NamedTuple

import numpy as np

from ppl.inference.mcmc.metric import Metric
from ppl.inference.mcmc.starting import Evaluate
from ppl.inference.variational.gaussian import Gaussian, mirrored, standard_log_prob

_MEMORY = 8
_FIRST_LOOK = 6
_LOOK_GROWTH = 1.5
_PAIRS = 4  # of draws behind each ELBO


class Candidate(NamedTuple):
    elbo: float
    gaussian: Gaussian


class Paths:
    """L-BFGS uphill from each row of `starts`. Arrays have a first axis of paths.

    Each remembered move and its bend, the fall in the slope, are scaled to a product of one. A move is kept
    with the later updates applied to it, so that the two loops of the usual recursion are matrix products.
    """

    def __init__(self, evaluate: Evaluate, starts: np.ndarray) -> None:
        self.evaluate, self.position = evaluate, starts.copy()
        self.height, self.slope = map(np.array, evaluate(starts))
        self.diagonal = np.ones_like(starts) / np.maximum(np.abs(self.slope).max(1, keepdims=True), 1)
        self.moves, self.bends = np.zeros((2, len(starts), _MEMORY, starts.shape[1]))
        self.length, self.remembered = np.ones(len(starts)), np.zeros(len(starts), int)

    def step(self, negligible: float) -> bool:
        """Try a step on each path that promises a rise, and say whether there was any."""
        direction = self._covariance_times(self.slope[:, None])[:, 0]
        promise = np.vecdot(direction, self.slope)
        (live,) = ((promise > negligible) & (self.length > 1e-12)).nonzero()
        if not live.size:
            return False
        length, before = self.length[live], self.height[live]
        move, promise = length[:, None] * direction.take(live, 0), length * promise[live]
        position = self.position.take(live, 0) + move
        height, slope = self.evaluate(position)
        rise, bend = height - before, self.slope.take(live, 0) - slope
        curvature = np.vecdot(move, bend)
        is_rounding = np.abs(rise) < 1e-11 * np.abs(before)  # so the slopes tell the rise better
        rise = np.where(is_rounding, promise - curvature / 2, rise)
        rose = rise > 1e-4 * promise
        is_curved = rose & (curvature > 1e-8 * promise)
        shorter = np.fmin(np.fmax(0.5 * promise / (promise - rise), 0.05), 0.5)
        self.length[live] = np.where(is_curved, 1, length * np.where(rose, 3, shorter))
        moved, unit = live[rose], curvature[is_curved, None] ** -0.5
        self.position[moved], self.height[moved], self.slope[moved] = (
            position[rose],
            height[rose],
            slope[rose],
        )
        self._remember(live[is_curved], move[is_curved] * unit, bend[is_curved] * unit)
        return True

    def gaussians(self) -> tuple[np.ndarray, Metric]:
        """Each path's quadratic model of the density, diagonal but along its last moves, as stacks."""
        scale = np.sqrt(self.diagonal)
        wide = scale[:, None]
        basis = np.linalg.qr(np.concatenate([self.moves / wide, self.bends * wide], 1).mT)[0].mT
        small = (self._covariance_times(basis / wide) / wide) @ basis.mT
        variances, vectors = np.linalg.eigh(np.nan_to_num(small, posinf=1, neginf=1))
        means = self.position + self._covariance_times(self.slope[:, None])[:, 0]
        return means, Metric(scale, vectors.mT @ basis, np.sqrt(np.maximum(variances, 1e-12)))

    def _remember(self, paths: np.ndarray, move: np.ndarray, bend: np.ndarray) -> None:
        earlier, count = self.moves.take(paths, 0), self.remembered[paths]
        self.moves[paths] = earlier - (earlier @ bend[..., None]) * move[:, None]
        oldest, self.remembered[paths] = count % _MEMORY, count + 1
        self.moves[paths, oldest], self.bends[paths, oldest] = move, bend
        old = self.diagonal.take(paths, 0)  # updated as by Gilbert and Lemaréchal (1989)
        share, steepness = move * move / old, bend * bend
        rest = 1 - share / share.sum(1, keepdims=True)
        new = 1 / (np.vecdot(steepness, old)[:, None] * rest / old + steepness)
        self.diagonal[paths] = np.where((new > 1e-100) & (new < 1e100), new, old)

    def _covariance_times(self, vectors: np.ndarray) -> np.ndarray:
        """For several vectors on each path."""
        parts = vectors @ self.moves.mT
        vectors = (vectors - parts @ self.bends) * self.diagonal[:, None]
        return vectors + (parts - vectors @ self.bends.mT) @ self.moves


@np.errstate(all="ignore")
def explore(
    evaluate: Evaluate, starts: np.ndarray, steps: int, negligible: float, generator: np.random.Generator
) -> list[Candidate]:
    """The best Gaussian found from each start, the very best first."""
    paths = Paths(evaluate, starts)
    best = [
        Candidate(-np.inf, Gaussian(start, Metric.diagonal(np.full(start.size, 0.1)))) for start in starts
    ]
    noise = mirrored(generator.standard_normal((_PAIRS, starts.shape[1])))
    entropy = -standard_log_prob(noise).mean()
    next_look: float = _FIRST_LOOK
    for step in range(1, steps + 1):
        is_last = not paths.step(negligible) or step == steps
        if is_last or next_look <= step <= steps - _FIRST_LOOK:
            next_look *= _LOOK_GROWTH
            means, metrics = paths.gaussians()
            heights = evaluate(np.vstack(means[:, None] + metrics.displacement(noise)))[0]
            elbos = heights.reshape(len(starts), -1).mean(1) + entropy + metrics.log_volume
            for at in np.flatnonzero(elbos > [each.elbo for each in best]):
                best[at] = Candidate(elbos[at], Gaussian(means[at], Metric(*(part[at] for part in metrics))))
        if is_last:
            break
    return sorted(best, key=lambda candidate: -candidate.elbo)
