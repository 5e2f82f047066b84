"""Each observation's log likelihood and predictive draws, for model checking."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from ppl.core.errors import ModelError, TooLarge
from ppl.core.runtime import physical_memory
from ppl.inference.problem import Problem
from ppl.networks import Network
from ppl.results import Posterior
from ppl.results.posterior import Evidence

if TYPE_CHECKING:
    from ppl.program import Program


def pointwise(problem: Problem, posterior: Posterior, most: float, predictive: bool) -> Evidence:
    """A site with more than `most` numbers in its draws gets neither."""
    if isinstance(problem.model, Network):
        seen = (name for name in problem.edited.evidence if posterior.variable(name).observed)
        return Evidence({name: posterior.values(name)[0, 0] for name in seen}, {}, {})
    from ppl.program.compilation import run_batched

    try:
        program = problem.program
    except ModelError:  # the model branches, so its observations differ from run to run
        return Evidence({}, {}, {})
    nodes = [
        node
        for node in program.nodes.values()
        if node.observation is not None and node.is_evidence and node.site.stands_for is None
    ]
    observed = {node.name: node.observation for node in nodes if node.observation is not None}
    log_likelihood, predicted = {}, {}
    for node in nodes:
        inputs = program.inputs_of(node)
        layout = posterior.values(inputs[0]).shape[:2]
        count = math.prod(layout)
        if count * node.value.size > most or node.log_prob is None:
            continue
        if 16 * count * node.value.size > physical_memory():
            raise TooLarge(
                f"The {count} draws of each term of {node.site.place} would not fit in memory. Fit a sample "
                "of the rows, or take fewer draws."
            )
        rows = [posterior.values(name).reshape(count, *program.nodes[name].shape) for name in inputs]
        (terms,) = run_batched(program.block(inputs, [node.log_prob]), rows, count)
        if node.missing is not None:
            terms[:, node.missing.all(tuple(range(-node.law.event_dim, 0)))] = np.nan
        log_likelihood[node.name] = terms.reshape(*layout, *terms.shape[1:])
    if predictive and log_likelihood:
        with suppress(ModelError):  # not every model can be run forwards
            prediction = posterior.predict()
            predicted = {name: prediction.values(name) for name in log_likelihood}
    return Evidence(observed, log_likelihood, predicted)


def first_terms(program: "Program", posterior: Posterior, names: Sequence[str]) -> dict[str, np.ndarray]:
    """The log densities of some sites in the first draw, or the values of those that have none."""
    from ppl.program.compilation import run_once

    nodes = [program.nodes[name] for name in names]
    read = {each for node in nodes for each in program.inputs_of(node)}
    inputs = [name for name in program.nodes if name in read]
    block = program.block(inputs, [node.log_prob or node.value for node in nodes])
    return dict(zip(names, run_once(block, [posterior.values(name)[0, 0] for name in inputs]), strict=True))
