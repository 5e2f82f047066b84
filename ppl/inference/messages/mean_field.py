"""Mean field on a model, from its tables to its posterior."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.grouping import components
from ppl.core.names import require_known
from ppl.inference.gibbs.blocks import is_narrow
from ppl.inference.gibbs.starts import possible_state
from ppl.inference.gibbs.sweeps import draw_forward, forward_reads
from ppl.inference.gibbs.updates import plan_updates
from ppl.inference.messages.ascent import Ascent
from ppl.inference.messages.discrete import Discrete, discrete
from ppl.inference.messages.engine import MeanField
from ppl.inference.messages.field import averaged, is_barred
from ppl.inference.messages.posterior import FieldPosterior
from ppl.inference.problem import Problem
from ppl.inference.runner import running
from ppl.results import Diagnostics
from ppl.results.posterior import CHAINS, DRAWS

_MOST_TIED = 2**18  # table entries of the blocks that zeros make
_MOST_KEPT = 2**26  # codes


@dataclass(frozen=True, kw_only=True)
class MeanFieldDiagnostics(Diagnostics):
    """`elbo` is the bound after each iteration, and `residual` the last change of a probability."""

    converged: bool
    iterations: int
    residual: float
    elbo: np.ndarray


def fit_mean_field(problem: Problem, settings: MeanField) -> FieldPosterior:
    model = discrete(problem, "MeanField")
    named = [_members(model, block) for block in settings.blocks]
    field, barren = model.field.without_barren(variable for block in named for variable in block)
    links = [np.column_stack([block[:-1], block[1:]]) for block in named]
    explanation = [
        "Mean field. Its marginals are approximations that tend to be too sure of themselves, and "
        "log_evidence is the ELBO, a lower bound."
    ]
    # No product can spread over both sides of a zero, so whatever zeros tie had better stay joint.
    if is_joint := bool(field.zeros) and is_narrow(field, field.zeros, _MOST_TIED):
        links += [stack.scopes.T for stack in field.zeros]
        model.refuse_if_impossible()
        explanation.append(f"Kept joint where zeros tie them: {model.named(field.involved(field.zeros))}.")
    start = possible_state(model) if field.zeros and not is_joint else None
    ascent = Ascent(field, components(len(field), links), start)
    turns = np.zeros(len(field), int)
    reads = forward_reads(barren, turns, 1)
    # Without their tables the barren variables look uniform to the ascent, and that entropy is not theirs.
    surplus = float(np.log(field.totals(1 * ~is_barred(field.unary))[turns > 0]).sum())
    elbo: list[float] = []
    residual = np.inf
    with running(problem.progress) as runner:
        runner.begin("ascending")
        while residual > settings.tolerance and len(elbo) < settings.iterations:
            bound, residual = ascent.step()
            elbo.append(bound - surplus)
            runner.advance(1)
    problems = []
    if not (converged := residual <= settings.tolerance):
        problems.append(
            f"Mean field did not converge: after {len(elbo)} iterations a probability still changed by "
            f"{residual:.2g}. Raise `iterations`."
        )
    if field.zeros and not is_joint:
        problems.append(
            f"Zeros tie {model.named(field.involved(field.zeros))} too widely for one block, so the fit "
            "keeps to the states around its start. Use `ppl.BeliefPropagation()` or `ppl.Gibbs()`."
        )
    probs = ascent.probs[: len(field.unary)].copy()
    for stack, axis in reads:
        cells = field.cells_of(stack)
        probs[cells[axis]] = averaged(np.exp(stack.logs), [probs[own] for own in cells], axis)

    def draw() -> np.ndarray:
        each, generator = (
            int(np.clip(_MOST_KEPT // (CHAINS * len(field) + 1), 1, DRAWS)),
            problem.generator("draws"),
        )
        codes = np.zeros((len(field), CHAINS * each), np.min_scalar_type(field.sizes.max(initial=0)))
        ascent.draw(codes, generator)
        forward = [update for update in plan_updates(field, reads, turns) if turns[update.variables[0]]]
        draw_forward(forward, codes, generator)
        return codes.reshape(len(field), CHAINS, each)

    return FieldPosterior(
        variables=model.variables,
        params=model.params,
        explanation=tuple(explanation),
        diagnostics=MeanFieldDiagnostics(
            problems=tuple(problems),
            converged=converged,
            iterations=len(elbo),
            residual=residual,
            elbo=np.array(elbo),
        ),
        model=model,
        probs=probs,
        draw=draw,
        evidence=elbo[-1],
    )


def _members(model: Discrete, block: Iterable[Any]) -> np.ndarray:
    parts = [np.empty(0, int)]
    for entry in block:
        name, index = (entry, ()) if isinstance(entry, str) else entry
        require_known([name], model.sites, "discrete site")
        try:
            parts.append(np.ravel(model.sites[name].ids[index]))
        except IndexError as error:
            raise ModelError(f"A block of MeanField asks for {name!r} at {index!r}: {error}") from None
    return np.concatenate(parts)
