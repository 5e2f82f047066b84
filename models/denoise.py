"""Cleaning a black and white image with an Ising prior: neighbouring pixels tend to agree (after Besag).

A 512 by 512 image has 262,144 variables, far too many for exact inference. The two factors below reach the
engine as half a million tables of two pixels each.
"""

import jax.numpy as jnp
import numpy as np

import ppl
from ppl import dist


def denoise(noisy, flip=0.15, coupling=1.5):
    rows, columns = np.shape(noisy)
    with ppl.plate("row", rows, dim=-2), ppl.plate("column", columns, dim=-1):
        clean = ppl.sample("clean", dist.Bernoulli(0.5))
        ppl.observe("noisy", dist.Bernoulli(jnp.where(clean, 1 - flip, flip)), noisy)
    ppl.factor("down", coupling * (clean[1:] == clean[:-1]))
    ppl.factor("across", coupling * (clean[:, 1:] == clean[:, :-1]))


def rings(side, flip=0.15, seed=0):
    """An image of rings, and a copy with some of its pixels flipped."""
    radius = np.hypot(*(np.indices((side, side)) - side / 2))
    image = (radius // 16 % 2).astype(int)
    return image, image ^ (np.random.default_rng(seed).random(image.shape) < flip)


if __name__ == "__main__":
    image, noisy = rings(512)
    posterior = ppl.infer(denoise, {"noisy": noisy}, engine=ppl.BeliefPropagation())
    restored = posterior.mean("clean") > 0.5
    print(posterior.explain())
    print(f"Wrong pixels: {np.mean(noisy != image):.2%} before, {np.mean(restored != image):.2%} after.")
