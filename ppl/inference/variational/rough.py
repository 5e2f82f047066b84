"""A rough Gaussian in many dimensions, in time and memory that are linear in their number."""

import numpy as np

from ppl.inference.mcmc.metric import Metric
from ppl.inference.mcmc.starting import Evaluate
from ppl.inference.variational.gaussian import Gaussian, mirrored
from ppl.inference.variational.paths import Paths

MOST_RANK = 16
_PAIRS = 4  # of the fixed draws
_STEP_RANGE = 50, 2000
_MOST_WORK = 2**31
_PRODUCTS = 48  # of the curvature with a vector
_NUDGE = 0.01
_CURVATURES = 1e-8, 0.5  # the range in which a direction counts as wide, relative to the mean field's


@np.errstate(all="ignore")
def rough_gaussian(
    evaluate: Evaluate, start: Gaussian, cost: int, generator: np.random.Generator
) -> Gaussian:
    """The mean field of a few fixed draws, stretched where it is narrowest. `cost` is one draw's."""
    z = generator.standard_normal((_PAIRS, start.mean.size))
    z = mirrored(z / np.sqrt(np.square(z).mean(0)))
    field = _mean_field(evaluate, start, z, int(np.clip(_MOST_WORK // (len(z) * cost), *_STEP_RANGE)))
    directions, stretches = _wide_directions(evaluate, field, z, generator)

    def elbo(gaussian: Gaussian) -> float:
        points, log_probs = gaussian.draw(fresh)
        return float((evaluate(points)[0] - log_probs).mean())

    # The curvature may not hold so far out, so the ELBO says how much of the stretch to take.
    fresh = generator.standard_normal((4 * len(z), z.shape[1]))
    metrics = (Metric(field.metric.scale, directions, stretches**power) for power in (1 / 4, 1 / 2, 1))
    return max([field, *(Gaussian(field.mean, metric) for metric in metrics)], key=elbo)


def _mean_field(evaluate: Evaluate, start: Gaussian, z: np.ndarray, steps: int) -> Gaussian:
    """By L-BFGS."""

    def elbo(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, log_scale = np.split(rows[0], 2)
        offsets = z * np.exp(log_scale)
        heights, gradients = evaluate(mean + offsets)
        slope = np.append(gradients.mean(0), 1 + (gradients * offsets).mean(0))
        return np.array([heights.mean() + log_scale.sum()]), slope[None]

    paths = Paths(elbo, np.append(start.mean, np.log(start.conditional_sd))[None])
    for _ in range(steps):
        if not paths.step(1e-6):
            break
    mean, log_scale = np.split(paths.points.position[0], 2)
    return Gaussian(mean, Metric.diagonal(np.exp(log_scale)))


def _wide_directions(
    evaluate: Evaluate, field: Gaussian, z: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Where the curvature is least, by Lanczos's method. Gradient steps would take very long to notice."""
    points, scale = field.draw(z)[0], field.metric.scale
    slope = evaluate(points)[1].mean(0)
    basis, images = np.zeros((2, _PRODUCTS, scale.size))
    for step in range(_PRODUCTS):
        vector = images[step - 1] + 1e-9 * generator.standard_normal(scale.size)  # lest the space close
        for _ in range(2):
            vector -= (basis @ vector) @ basis
        basis[step] = vector / np.linalg.norm(vector)
        images[step] = scale * (slope - evaluate(points + _NUDGE * scale * basis[step])[1].mean(0)) / _NUDGE
    small = np.nan_to_num(basis @ images.T)
    curvatures, vectors = np.linalg.eigh((small + small.T) / 2)
    wide = np.flatnonzero(curvatures < _CURVATURES[1])[:MOST_RANK]
    return vectors.T[wide] @ basis, np.clip(np.abs(curvatures[wide]), *_CURVATURES) ** -0.5
