"""Each observation's log likelihood and predictive draws, for model checking."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.core.errors import ModelError, TooLarge
from ppl.core.runtime import physical_memory
from ppl.inference.problem import Problem
from ppl.networks import Network
from ppl.results import Posterior
from ppl.results.posterior import Evidence

if TYPE_CHECKING:
    from ppl.program import Node, Program
    from ppl.program.ir import Block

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
        rows = [posterior.values(name).reshape(count, *program.nodes[name].shape) for name in inputs]
        is_partial = node.sums_gaps or node.is_partly_seen
        block = _seen_terms(program, node, rows) if is_partial else program.block(inputs, [node.log_prob])
        (terms,) = run_batched(block, rows, count)
        if node.missing is not None:
            terms[:, node.missing.all(tuple(range(-node.law.event_dim, 0)))] = np.nan
        log_likelihood[node.name] = terms.reshape(*layout, *terms.shape[1:])
    return _predicted(posterior, observed, log_likelihood, predictive)


def _seen_terms(program: Program, node: Node, rows: Sequence[np.ndarray]) -> Block:
    """The terms of what was seen of each event, since values imputed beside it are no data."""
    from ppl.distributions.partly_seen import log_prob_of_seen
    from ppl.handlers.site import map_steps
    from ppl.program.evaluation import stage

    def terms(*arrays: Any) -> Any:
        values = dict(zip(program.inputs_of(node), arrays, strict=True))
        whole = values[node.name] = values[node.name].astype(node.value.dtype)
        assert node.log_prob is not None
        weighted, *leaves = program.evaluate(values, [node.log_prob, *node.parameters])
        score = partial(map_steps, log_prob_of_seen, node.layout.unflatten(leaves), node.site.varying)
        seen = score(node.observation)
        return _weighted_as(weighted, seen, score(whole)) if node.is_weighted else seen

    return stage(terms, *(each[0] for each in rows), lift=False).block


def _weighted_as(weighted: Any, seen: Any, whole: Any) -> Any:
    """The terms `seen`, with the scale and mask that turn the terms `whole` into `weighted`."""
    return seen * (weighted + (whole == 0)) / (whole + (whole == 0))


def _of_runs(problem: Problem, posterior: Posterior, most: float) -> tuple[Arrays, Arrays]:
    """What a model that branches saw, and the terms of the sites that every draw sees."""
    from ppl.distributions.partly_seen import log_prob_of_seen
    from ppl.inference.prediction.replays import Replay, observations, stacked

    observed, replay = observations(problem, posterior), Replay(problem, posterior)
    observed = {name: seen for name, seen in observed.items() if name in posterior.variables}
    work = _NUMBERS_IN_A_VISIT * len(replay.visit(0)) + sum(seen.size for seen in observed.values())
    if not observed or replay.count * work > most:
        return observed, {}

    def terms(site: Any) -> np.ndarray:
        gaps = np.isnan(site.observation)
        found = site.log_prob()
        if gaps.any() and site.event_dim:
            found = _weighted_as(
                found, *(log_prob_of_seen(site.law, y) for y in (site.observation, site.value))
            )
        return np.where(gaps.all(tuple(range(-site.event_dim, 0))), np.nan, found)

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
