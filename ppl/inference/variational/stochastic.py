"""Fitting an automatic guide, and the model's params beside it, by stochastic gradients."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.inference.variational.ascent import (
    Noise,
    Objective,
    ascend,
    default_particles,
    paired_normals,
    param_step_sizes,
)
from ppl.inference.variational.engine import SVI
from ppl.inference.variational.families import Family, Flow, FullRank, LowRank
from ppl.inference.variational.gaussian import Gaussian
from ppl.inference.variational.landscape import Draws, Landscape
from ppl.inference.variational.rough import MOST_RANK
from ppl.program.compilation import run_batched
from ppl.program.evaluation import stage

_GUIDE = "guide: "  # keeps the guide's arrays apart from the model's params


def fit_family(land: Landscape, base: Gaussian, name: str, settings: SVI) -> Draws:
    """Draws of the fitted guide. The landscape's anchor moves to the learned params."""
    family, slices = _family(name, base, land.generator), land.target.coordinates.slices
    plates, log_density = land.minibatched()
    shrinkage = np.prod([count / size for size, count in plates.sizes.values()])
    cost = int(land.whole.cost * shrinkage)
    particles = settings.particles or default_particles(cost, 2 if land.size else 1)
    ends = np.cumsum([slices[site].stop - slices[site].start for site in land.sites], dtype=int)

    def own(arrays: Any) -> dict[str, Any]:
        return {key: arrays[_GUIDE + key] for key in family.start}

    def estimate(arrays: Any, noise: Any, *indices: Any) -> Any:
        def log_weight(z: Any) -> Any:
            point, log_prob = family.draw(own(arrays), z)
            if land.parameters.starts:
                parts = {**arrays, **dict(zip(land.sites, jnp.split(point, ends), strict=False))}
                point = jnp.concatenate([parts[site].ravel() for site in slices])
            return log_density(point, *indices) - land.params_log_jacobian(point) - log_prob

        return jax.vmap(log_weight)(noise).mean() if particles > 1 else log_weight(noise[0])

    def noise(generator: np.random.Generator) -> Noise:
        batches = plates.epochs(generator.spawn(1)[0])
        return lambda steps: [paired_normals(generator, steps, particles, family.noise_size), *batches(steps)]

    start = {_GUIDE + key: array for key, array in family.start.items()}
    start |= {param: land.parameters.free(param) for param in land.parameters.starts}
    sizes = {_GUIDE + key: size for key, size in family.step_sizes.items()}
    sizes |= param_step_sizes(land.parameters)
    objective = Objective(estimate, start, sizes, noise, plates.epoch, land.size, particles * cost)
    arrays, steps, converged, history = ascend(objective, settings, land.generator, land.runner)
    for param in land.parameters.starts:
        land.whole.anchor[slices[param]] = arrays[param].ravel()
    z = land.generator.standard_normal((land.count, family.noise_size))
    block = stage(lambda row: family.draw(jax.tree.map(jnp.asarray, own(arrays)), row), z[0]).block
    points, log_probs = run_batched(block, [z], len(z))
    return Draws(points, log_probs, steps, converged, history)


def _family(name: str, base: Gaussian, generator: np.random.Generator) -> Family:
    if name == "flow":
        return Flow(base, generator)
    if name == "full_rank":
        return FullRank(base)
    return LowRank(base, min(base.mean.size, MOST_RANK) if name == "low_rank" else 0, generator)
