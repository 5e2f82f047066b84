"""States for chains to start from: possible ones that are far apart, and the orderly ones that those miss."""

import numpy as np

from ppl.core.errors import ModelError
from ppl.inference.gibbs.sweeps import Sweep, draw_forward
from ppl.inference.messages.discrete import Discrete
from ppl.inference.messages.propagation import guess_mode
from ppl.results.posterior import CHAINS

_QUENCHES = 8  # sweeps in which each variable takes its best state
_MAX_PRODUCT_ITERATIONS = 10


def possible_state(model: Discrete, near: np.ndarray | None = None) -> np.ndarray:
    """Codes that have a positive probability: the likeliest of a few, found by repairing `near` if given."""
    sweep, generator = Sweep(model.field), model.problem.generator("start")
    sweep.prepare(CHAINS)
    codes, _ = scattered_starts(model, sweep, CHAINS, generator, near)
    draw_forward(sweep.forward, codes, generator)
    return codes[:, model.field.log_weights(codes).argmax()]


def scattered_starts(
    model: Discrete, sweep: Sweep, count: int, generator: np.random.Generator, near: np.ndarray | None = None
) -> tuple[np.ndarray, int]:
    """Possible states, far apart, and how many chains found their own. The others copy one of those."""
    codes = sweep.scattered(count, generator)
    if near is not None:
        codes[:] = near[:, None]
    is_sound = sweep.repair(codes, generator)
    if not is_sound.any():
        model.refuse_if_impossible()
        tied = model.named(sweep.field.involved(sweep.core.zeros))
        raise ModelError(
            f"No state was found that the zeros in the tables of {tied} allow. Check that the evidence is "
            "possible, or replace those zeros by small weights."
        )
    codes[:, ~is_sound] = codes[:, generator.choice(np.flatnonzero(is_sound), (~is_sound).sum())]
    return codes, int(is_sound.sum())


def ordered_starts(sweep: Sweep, count: int, generator: np.random.Generator) -> np.ndarray:
    """Codes of a high weight, which may not be possible, for at least three chains.

    Random starts all fall into the widest basin, and agree there even if a narrow one holds the mass. These
    are the choice of max-product, every variable in its first or last state, and random ones climbed uphill.
    """
    core, codes = sweep.core, sweep.scattered(count, generator)
    guesses = [
        guess_mode(core, _MAX_PRODUCT_ITERATIONS, generator),
        np.zeros_like(core.sizes),
        core.sizes - 1,
    ]
    codes[:, : len(guesses)] = np.transpose(guesses)
    for _ in range(_QUENCHES):
        for update in sweep.updates:
            update.climb(codes)
    return codes
