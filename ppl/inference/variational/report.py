"""From the draws of an approximation to a posterior."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ppl.inference.forward import Completion, Deferred, completed, random_keys
from ppl.inference.mcmc.target import Target
from ppl.inference.parameters import StartingAt
from ppl.inference.problem import Problem
from ppl.inference.variables import describe_all
from ppl.inference.variational.checks import VariationalDiagnostics
from ppl.results import Posterior
from ppl.results.cases import SampledPosterior
from ppl.results.posterior import CHAINS, DRAWS

_MOST_DRAWN_ELEMENTS = 2**23
_FEWEST_DRAWS = 25  # in a chain
_WEIGHING = (DRAWS * CHAINS, 2**26), (1000, 2**29), (100, np.inf)  # so many draws, within so much work


class Rest(NamedTuple):
    """Further draws, which no check reads, and so are made when they are first wanted."""

    size: int
    draw: Callable[[], Mapping[str, np.ndarray]]


def draw_count(size: int) -> int:
    """The usual number of draws, or fewer if each holds so many numbers."""
    return CHAINS * int(np.clip(_MOST_DRAWN_ELEMENTS // (CHAINS * size + 1), _FEWEST_DRAWS, DRAWS))


def weighed_count(count: int, cost: int) -> int:
    """How many of the draws to find the weights of."""
    return min(count, int(max(min(most, budget / (cost + 1)) for most, budget in _WEIGHING)))


def report(
    problem: Problem,
    target: Target,
    values: Mapping[str, np.ndarray],
    diagnostics: VariationalDiagnostics,
    explanation: Sequence[str],
    evidence: float | None,
    params: Mapping[str, Any] | None = None,
    rest: Rest | None = None,
) -> Posterior:
    """`values` has a row for each draw of the target's unknowns, which may include the learned `params`."""
    target.audit(values)
    count = len(next(iter(values.values()))) + (rest.size if rest else 0)
    layout = CHAINS, count // CHAINS
    if params and problem.program.params:
        problem = replace(problem, model=StartingAt(params).wrap(problem.model), seed=problem.entropy)
    program = problem.program

    def sites(rows: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: each for name, each in rows.items() if name in program.nodes}

    def complete() -> Completion:
        every = values
        if rest:
            every = {name: np.concatenate([values[name], rows]) for name, rows in rest.draw().items()}
        keys = random_keys(problem.generator("recovery"), count)
        return completed(problem, sites(target.recovered(every, keys)), layout)

    variables = describe_all(program)
    at_hand = {} if rest else sites(values)
    drawn = {name: rows.reshape(*layout, *rows.shape[1:]) for name, rows in at_hand.items()}
    # A site that is drawn afterwards may be at fault, which is best raised now.
    can_wait = target.marginal.removals or (rest and program.nodes.keys() <= target.names)
    has_evidence = evidence is not None and all(
        node.law.is_proper for node in program.nodes.values() if node.is_latent and not node.is_finite
    )
    verdict = (
        f"The ELBO is {diagnostics.elbo:.6g} ± {diagnostics.elbo_error:.2g}. Of {diagnostics.weighed} draws' "
        f"importance weights, Pareto k is {diagnostics.pareto_k:.2f} and the ESS {diagnostics.ess:.0f}."
    )
    return SampledPosterior(
        variables=variables,
        arrays=Deferred(drawn, complete, list(variables)) if can_wait else complete(),
        evidence=evidence if has_evidence else None,
        diagnostics=diagnostics,
        explanation=(
            *explanation,
            *(removal.explanation for removal in target.marginal.removals),
            verdict + (f" The log evidence is {diagnostics.log_evidence_is}." if has_evidence else ""),
        ),
        params={**program.params, **(params or {})},
        origin=problem,
    )
