"""Each observation's log likelihood and predictive draws, for model checking."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.core.errors import ModelError, TooLarge
from ppl.core.runtime import physical_memory
from ppl.inference.problem import Problem
from ppl.networks import Network
from ppl.results import Posterior
from ppl.results.posterior import Evidence

_NUMBERS_IN_A_VISIT = 2**9  # that compiled code would compute while Python runs one site
Arrays = dict[str, np.ndarray]


def pointwise(problem: Problem, posterior: Posterior, most: float, predictive: bool) -> Evidence:
    """A site with more than `most` numbers in its draws gets neither."""
    if isinstance(problem.model, Network):
        seen = (name for name in problem.edited.evidence if posterior.variable(name).observed)
        return Evidence({name: posterior.values(name)[0, 0] for name in seen}, {}, {})
    from ppl.program.compilation import run_batched

    try:
        program = problem.program
    except ModelError:
        return _predicted(posterior, *_of_runs(problem, posterior, most), predictive)
    nodes = [
        node
        for node in program.nodes.values()
        if node.observation is not None and node.is_evidence and node.site.stands_for is None
    ]
    observed = {node.name: node.observation for node in nodes if node.observation is not None}
    log_likelihood = {}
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
        rows = [
            np.broadcast_to(node.known_value, (count, *node.shape))
            if name == node.name and node.sums_gaps
            else posterior.values(name).reshape(count, *program.nodes[name].shape)
            for name in inputs
        ]
        (terms,) = run_batched(program.block(inputs, [node.log_prob]), rows, count)
        if node.missing is not None:
            terms[:, node.missing.all(tuple(range(-node.law.event_dim, 0)))] = np.nan
        log_likelihood[node.name] = terms.reshape(*layout, *terms.shape[1:])
    return _predicted(posterior, observed, log_likelihood, predictive)


def _of_runs(problem: Problem, posterior: Posterior, most: float) -> tuple[Arrays, Arrays]:
    """What a model that branches saw, and the terms of the sites that every draw sees."""
    from ppl.inference.prediction.replays import Replay, observations, stacked

    observed, replay = observations(problem, posterior), Replay(problem, posterior)
    observed = {name: seen for name, seen in observed.items() if name in posterior.variables}
    work = _NUMBERS_IN_A_VISIT * len(replay.visit(0)) + sum(seen.size for seen in observed.values())
    if not observed or replay.count * work > most:
        return observed, {}

    def terms(site: Any) -> np.ndarray:
        if getattr(site.family, "marginalises_missing", False):
            site = replace(site, value=site.observation)
        return np.where(
            np.isnan(site.observation).all(tuple(range(-site.event_dim, 0))), np.nan, site.log_prob()
        )

    runs = [
        stacked((site, terms(site)) for site in replay.visit(row) if site.observed)
        for row in range(replay.count)
    ]
    return observed, {
        name: np.reshape([run[name] for run in runs], replay.layout + runs[0][name].shape)
        for name in observed
        if not posterior.variable(name).is_optional
    }


def _predicted(posterior: Posterior, observed: Arrays, log_likelihood: Arrays, predictive: bool) -> Evidence:
    predicted = {}
    if predictive and log_likelihood:
        with suppress(ModelError):  # not every model can be run forwards
            prediction = posterior.predict()
            predicted = {name: prediction.values(name) for name in log_likelihood}
    return Evidence(observed, log_likelihood, predicted)


def first_terms(problem: Problem, posterior: Posterior, names: Sequence[str]) -> Arrays:
    """The log densities of some sites in the first draw, or the values of those that have none."""
    from ppl.inference.prediction.replays import BRANCHES, Replay, stacked
    from ppl.program.compilation import run_once

    try:
        program = problem.program
    except BRANCHES:
        sites = Replay(problem, posterior).visit(0)
        return stacked((site, site.log_prob()) for site in sites if site.name in names)
    nodes = [program.nodes[name] for name in names]
    read = {each for node in nodes for each in program.inputs_of(node)}
    inputs = [name for name in program.nodes if name in read]
    block = program.block(inputs, [node.log_prob or node.value for node in nodes])
    return dict(zip(names, run_once(block, [posterior.values(name)[0, 0] for name in inputs]), strict=True))
