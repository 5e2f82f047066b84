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
_MOST_WAITING = 2**16  # coordinates of the points that have yet to be judged
_HOPELESS = 20, 3  # a shortfall in the promised ELBO, and more for each dimension


class Candidate(NamedTuple):
    elbo: float
    gaussian: Gaussian


class Points(NamedTuple):
    """Where each path stands, and what it has learnt of the curvature. Arrays have a first axis of paths.

    Each remembered move and its bend, the fall in the slope, are scaled to a product of one. A move is kept
    with the later updates applied to it, so that the two loops of the usual recursion are matrix products.
    """

    position: np.ndarray
    height: np.ndarray
    slope: np.ndarray
    diagonal: np.ndarray
    moves: np.ndarray
    bends: np.ndarray

    def take(self, paths: np.ndarray) -> "Points":
        return Points(*(each[paths] for each in self))

    def direction(self) -> np.ndarray:
        return self._covariance_times(self.slope[:, None])[:, 0]

    def promised_elbo(self) -> np.ndarray:
        """Roughly, if the density were as each path's model says."""
        volume = np.log(2 * np.pi * self.diagonal).sum(1) / 2
        return self.height + np.vecdot(self.direction(), self.slope) / 2 + volume

    def gaussians(self) -> tuple[np.ndarray, Metric]:
        """Each path's quadratic model of the density, diagonal but along its last moves, as stacks."""
        scale = np.sqrt(self.diagonal)
        wide = scale[:, None]
        basis = np.linalg.qr(np.concatenate([self.moves / wide, self.bends * wide], 1).mT)[0].mT
        small = (self._covariance_times(basis / wide) / wide) @ basis.mT
        variances, vectors = np.linalg.eigh(np.nan_to_num(small, posinf=1, neginf=1))
        stretches = np.sqrt(np.maximum(variances, 1e-12))
        return self.position + self.direction(), Metric(scale, vectors.mT @ basis, stretches)

    def _covariance_times(self, vectors: np.ndarray) -> np.ndarray:
        """For several vectors on each path."""
        parts = vectors @ self.moves.mT
        vectors = (vectors - parts @ self.bends) * self.diagonal[:, None]
        return vectors + (parts - vectors @ self.bends.mT) @ self.moves


class Paths:
    """L-BFGS uphill from each row of `starts`. It changes its `points` in place."""

    def __init__(self, evaluate: Evaluate, starts: np.ndarray) -> None:
        self.evaluate, count = evaluate, len(starts)
        height, slope = map(np.array, evaluate(starts))
        diagonal = np.ones_like(starts) / np.maximum(np.abs(slope).max(1, keepdims=True), 1)
        moves, bends = np.zeros((2, count, _MEMORY, starts.shape[1]))
        self.points = Points(starts.copy(), height, slope, diagonal, moves, bends)
        self.length, self.remembered = np.ones(count), np.zeros(count, int)

    def step(self, negligible: float) -> bool:
        """Try a step on each path that promises a rise, and say whether there was any."""
        at, length = self.points, self.length
        direction = at.direction()
        promise = np.vecdot(direction, at.slope)
        is_live = (promise > negligible) & (length > 1e-12)
        (live,) = is_live.nonzero()
        if not live.size:
            return False
        move, promise = length[:, None] * direction, length * promise
        position, height, slope = at.position + move, at.height.copy(), at.slope.copy()
        height[live], slope[live] = self.evaluate(position.take(live, 0))
        rise, bend = height - at.height, at.slope - slope
        curvature = np.vecdot(move, bend)
        is_rounding = np.abs(rise) < 1e-11 * np.abs(at.height)  # so the slopes tell the rise better
        np.copyto(rise, promise - curvature / 2, where=is_rounding)
        rose = is_live & (rise > 1e-4 * promise)
        is_curved = rose & (curvature > 1e-8 * promise)
        change = np.fmin(np.fmax(0.5 * promise / (promise - rise), 0.05), 0.5)
        change[rose] = 3
        np.multiply(length, change, length, where=is_live)
        length[is_curved] = 1
        np.copyto(at.height, height, where=rose)
        np.copyto(at.position, position, where=rose[:, None])
        np.copyto(at.slope, slope, where=rose[:, None])
        unit = np.where(is_curved, curvature**-0.5, 0)[:, None]
        self._remember(is_curved, move * unit, bend * unit)
        return True

    def _remember(self, is_curved: np.ndarray, move: np.ndarray, bend: np.ndarray) -> None:
        *_, old, moves, bends = self.points
        (paths,) = is_curved.nonzero()
        np.subtract(moves, (moves @ bend[..., None]) * move[:, None], moves, where=is_curved[:, None, None])
        oldest = self.remembered[paths] % _MEMORY
        self.remembered += is_curved
        moves[paths, oldest], bends[paths, oldest] = move.take(paths, 0), bend.take(paths, 0)
        share, steepness = move * move / old, bend * bend  # updated as by Gilbert and Lemaréchal (1989)
        rest = 1 - share / share.sum(1, keepdims=True)
        new = 1 / (np.vecdot(steepness, old)[:, None] * rest / old + steepness)
        np.copyto(old, new, where=(new > 1e-100) & (new < 1e100))  # which is NaN where nothing was learnt


@np.errstate(all="ignore")
def explore(
    evaluate: Evaluate, starts: np.ndarray, steps: int, negligible: float, generator: np.random.Generator
) -> list[Candidate]:
    """The best Gaussian found from each start, the very best first.

    The ends are judged first, since most earlier points are then plainly too low to be worth judging.
    """
    paths, every, size = Paths(evaluate, starts), np.arange(len(starts)), starts.shape[1]
    elbos, best = np.full(len(starts), -np.inf), dict[int, Gaussian]()
    noise = mirrored(generator.standard_normal((_PAIRS, size)))
    entropy = -standard_log_prob(noise).mean()

    def judge(points: Points, owners: np.ndarray) -> None:
        means, metrics = points.gaussians()
        heights = evaluate((means[:, None] + metrics.displacement(noise)).reshape(-1, size))[0]
        found = heights.reshape(len(owners), -1).mean(1) + entropy + metrics.log_volume
        for at, path in enumerate(owners.tolist()):
            if found[at] > elbos[path]:
                elbos[path], best[path] = (
                    found[at],
                    Gaussian(means[at], Metric(*(part[at] for part in metrics))),
                )

    waiting, next_look = list[Points](), float(_FIRST_LOOK)
    for step in range(1, steps + 1):
        is_last = not paths.step(negligible) or step == steps
        if not (is_last or next_look <= step <= steps - _FIRST_LOOK):
            continue
        next_look *= _LOOK_GROWTH
        if not is_last and (len(waiting) + 1) * starts.size <= _MOST_WAITING:
            waiting.append(paths.points.take(every))
            continue
        judge(paths.points, every)
        if waiting:
            earlier, waiting = Points(*map(np.concatenate, zip(*waiting, strict=True))), []
            (hopeful,) = (
                earlier.promised_elbo() > elbos.max() - _HOPELESS[0] - _HOPELESS[1] * size
            ).nonzero()
            if hopeful.size:
                judge(earlier.take(hopeful), hopeful % len(starts))
        if is_last:
            break
    return [
        Candidate(elbos[path], best.get(path) or Gaussian(starts[path], Metric.diagonal(np.full(size, 0.1))))
        for path in np.argsort(-elbos, kind="stable").tolist()
    ]
