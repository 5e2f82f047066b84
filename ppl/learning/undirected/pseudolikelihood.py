"""The product of each seen element's probability given all the others (Besag, 1975)."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.learning.likelihood import Likelihood
from ppl.learning.undirected.conditionals import Conditionals


def pseudolikelihood(likelihood: Likelihood) -> Callable[[Any], Any]:
    """Its logarithm. Sites that no factor depends on are normalised already, and add their own terms."""
    program, field = likelihood.program, likelihood.field
    names = {node.name for node in field.sites}
    hidden = {node.name for node in likelihood.unknowns(program)}
    if hidden := hidden | {name for name in names if program.nodes[name].is_latent}:
        raise ModelError(
            f"The pseudo-likelihood needs complete data, but {listing(sorted(hidden))} is hidden or has "
            "gaps. Use `objective='contrastive'` or 'likelihood'."
        )
    conditionals = Conditionals(field)
    states, repeats = np.unique(
        field.states({name: program.nodes[name].known_value for name in names}), axis=0, return_counts=True
    )
    assert likelihood.free is not None
    others = [name for name in program.nodes if name in program.relevant - likelihood.free.relevant]

    def objective(x: Any) -> Any:
        values, _ = likelihood.coordinates.constrain(x)
        total = conditionals.log_pseudolikelihoods(values, jnp.asarray(states.T)) @ repeats
        return total + sum(terms.sum() for terms in program.log_terms(values, others).values())

    return objective
