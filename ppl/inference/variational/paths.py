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
    """L-BFGS uphill from each row of `starts`. Arrays have an axis of paths, first or after the memory's."""

    def __init__(self, evaluate: Evaluate, starts: np.ndarray) -> None:
        self.evaluate, self.position = evaluate, starts.copy()
        self.height, self.slope = evaluate(starts)
        self.diagonal = np.ones_like(starts) / np.maximum(np.abs(self.slope).max(1, keepdims=True), 1)
        self.moves, self.bends = np.zeros((2, _MEMORY, *starts.shape))
        self.weights = np.zeros((_MEMORY, len(starts)))
        self.length = np.ones(len(starts))

    def step(self, negligible: float) -> bool:
        """Try a step on each path that promises a rise, and say whether there was any."""
        direction = self._covariance_times(self.slope[:, None])[:, 0]
        promise = (direction * self.slope).sum(1)
        (live,) = np.nonzero((promise > negligible) & (self.length > 1e-12))
        if not live.size:
            return False
        move = self.length[live, None] * direction[live]
        promise = self.length[live] * promise[live]
        height, slope = self.evaluate(self.position[live] + move)
        rise, bend = height - self.height[live], self.slope[live] - slope
        is_rounding = np.abs(rise) < 1e-11 * np.abs(self.height[live])  # so the slopes tell the rise better
        rise = np.where(is_rounding, promise - (move * bend).sum(1) / 2, rise)
        rose = rise > 1e-4 * promise
        is_curved = rose & ((move * bend).sum(1) > 1e-8 * promise)
        shorter = np.fmin(np.fmax(0.5 * promise / (promise - rise), 0.05), 0.5)
        self.length[live] = np.where(is_curved, 1, self.length[live] * np.where(rose, 3, shorter))
        moved = live[rose]
        self.position[moved] += move[rose]
        self.height[moved], self.slope[moved] = height[rose], slope[rose]
        self._remember(live[is_curved], move[is_curved], bend[is_curved])
        return True

    def gaussians(self) -> tuple[np.ndarray, Metric]:
        """Each path's quadratic model of the density, diagonal but along its last moves, as stacks."""
        scale = np.sqrt(self.diagonal)
        span = np.concatenate([self.moves / scale, self.bends * scale]).transpose(1, 2, 0)
        basis = np.linalg.qr(span)[0].mT
        small = (self._covariance_times(basis / scale[:, None]) / scale[:, None]) @ basis.mT
        variances, vectors = np.linalg.eigh(np.nan_to_num(small, posinf=1, neginf=1))
        means = self.position + self._covariance_times(self.slope[:, None])[:, 0]
        return means, Metric(scale, vectors.mT @ basis, np.sqrt(np.maximum(variances, 1e-12)))

    def _remember(self, paths: np.ndarray, move: np.ndarray, bend: np.ndarray) -> None:
        curvature = (move * bend).sum(1, keepdims=True)
        for memory, newest in ((self.moves, move), (self.bends, bend), (self.weights, 1 / curvature[:, 0])):
            memory[1:, paths], memory[0, paths] = memory[:-1, paths], newest
        old = self.diagonal[paths]  # updated as by Gilbert and Lemaréchal (1989)
        share = move * move / old
        rest = 1 - share / share.sum(1, keepdims=True)
        new = curvature / ((bend * bend * old).sum(1, keepdims=True) * rest / old + bend * bend)
        self.diagonal[paths] = np.where((new > 1e-100) & (new < 1e100), new, old)

    def _covariance_times(self, vectors: np.ndarray) -> np.ndarray:
        """The two-loop recursion, for several vectors on each path."""
        moves, bends = self.moves[:, :, None], self.bends[:, :, None]
        weighted_moves, weighted_bends = (
            (self.weights[..., None] * each)[..., None] for each in (self.moves, self.bends)
        )
        parts = []
        for move, bend in zip(weighted_moves, bends, strict=True):
            parts.append(vectors @ move)
            vectors = vectors - parts[-1] * bend
        vectors = vectors * self.diagonal[:, None]
        for move, bend, part in zip(moves[::-1], weighted_bends[::-1], parts[::-1], strict=True):
            vectors = vectors + (part - vectors @ bend) * move
        return vectors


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
