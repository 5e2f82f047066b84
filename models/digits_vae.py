"""A variational autoencoder of the 8 by 8 digits that scikit-learn ships. Run it with `python -m`.

SVI warns, and rightly: the encoder's Gaussians only resemble each picture's posterior, and the ELBO goes on
rising slowly. What a VAE is judged by is that ELBO, and its pictures.
"""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

import ppl
from ppl import dist

CODE, HIDDEN, BATCH = 6, 64, 64


def network(*widths):
    """The starting weights of a perceptron, as a list of (matrix, bias)."""
    generator = np.random.default_rng(widths)
    return [
        (generator.normal(0, rows**-0.5, (rows, columns)), np.zeros(columns))
        for rows, columns in pairwise(widths)
    ]


def apply(layers, x):
    (first, bias), (second, offset) = layers
    return jax.nn.relu(x @ first + bias) @ second + offset


def digits_vae(images):
    """Each row of `images` holds one picture's pixels, as 0 or 1."""
    decoder = ppl.param("decoder", network(CODE, HIDDEN, images.shape[1]))
    with ppl.plate("image", len(images), subsample=BATCH) as rows:
        code = ppl.sample("code", dist.Normal(np.zeros(CODE), 1).to_event(1))
        ppl.observe("pixels", dist.Bernoulli(logits=apply(decoder, code)).to_event(1), images[rows])


def guide(images):
    """One encoder serves every picture, so nothing is learned for each of them apart."""
    encoder = ppl.param("encoder", network(images.shape[1], HIDDEN, 2 * CODE))
    with ppl.plate("image", len(images), subsample=BATCH) as rows:
        loc, log_scale = jnp.split(apply(encoder, images[rows] - 0.5), 2, -1)
        ppl.sample("code", dist.Normal(loc, jnp.exp(log_scale)).to_event(1))


def digits():
    from sklearn.datasets import load_digits

    return {"images": (load_digits().data >= 8).astype(int)}


if __name__ == "__main__":
    data = digits()
    posterior = ppl.infer(digits_vae, data, engine=ppl.SVI(guide, steps=5000), seed=0)
    print(f"ELBO for each picture: {posterior.diagnostics.elbo / len(data['images']):.2f}")
    redrawn = apply(posterior.params["decoder"], posterior.mean("code")[:8]) > 0
    for pictures in (data["images"][:8], redrawn):
        lines = np.where(pictures, "#", ".").reshape(8, 8, 8).transpose(1, 0, 2)
        print(*("  ".join(map("".join, line)) for line in lines), "", sep="\n")
