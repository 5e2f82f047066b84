"""The one step with which all the chains sample, once their metric is fixed."""

import math

import numpy as np

from ppl.inference.mcmc.chains import Chains, Driver
from ppl.inference.mcmc.kernel import LONGEST_ROTATION
from ppl.inference.mcmc.metric import MOST_DENSE_DIMENSION

# A rotation errs only where the target is not Gaussian, so more of its errors are large ones.
_CAUTION = 0.7  # as a share of the rejections that the target acceptance allows
_ROUND = 1.25  # a posterior's trajectories over a standard normal's, up to which it counts as round
_SHORTEST_TURN, _LEAST_TURN, _SAFE_TURN, _MOST_TURN = 2.6, 2.9, 4.2, 4.9  # radians of an orbit


def settle_step(driver: Driver, chains: Chains, count: int, target: float) -> None:
    """Adapt to the target, and on a round posterior shorten the result to suit the doubling."""
    is_large = driver.kernel.dimension > MOST_DENSE_DIMENSION
    rejection = (1 - target) * (_CAUTION if chains.curvature else 1)
    pace = driver.adapt_all(chains, count, 1 - rejection).steps.mean()
    step = chains.step[:] = np.exp(np.median(np.log(chains.step)))
    doublings = _doublings(step, _LEAST_TURN)
    if not chains.curvature or pace > _ROUND * 2**doublings:
        return
    if is_large:  # all trajectories are then alike, so none that is cut short was bound for a tail
        chains.depth = _doublings(step, _SHORTEST_TURN)
    else:
        chains.step[:] = _within(step, doublings, _SAFE_TURN)


def calibrate_step(driver: Driver, chains: Chains, count: int, target: float) -> None:
    """On a near Gaussian, rejections grow as a known power of the step, so one trial will do."""
    chains.step[:] = LONGEST_ROTATION
    rejection = max(1 - driver.adapt_all(chains, count, 0.0).acceptance.mean(), 1e-6)
    step = LONGEST_ROTATION * min((_CAUTION * (1 - target) / rejection) ** 0.45, 1)
    chains.step[:] = _within(step, _doublings(step, _LEAST_TURN), _MOST_TURN)


def _doublings(step: float, turn: float) -> int:
    """How often a trajectory must double to turn so far, on a standard normal."""
    return math.ceil(math.log2(turn / (2 * math.atan(step / 2)) + 1))


def _within(step: float, doublings: int, turn: float) -> float:
    """A trajectory that just fails to reach half an orbit doubles again, and comes back to where it began.

    A step that takes it no further than `turn` costs no more, and moves further.
    """
    return min(step, 2 * math.tan(min(turn / (2**doublings - 1), 3) / 2))
