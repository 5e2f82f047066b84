"""Which kind of SMC a model's structure calls for."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ppl.core.errors import ModelError
from ppl.inference.forward import Completion, random_keys
from ppl.inference.particles.branching import run_branching
from ppl.inference.particles.engine import SMC
from ppl.inference.particles.filtering import run_filter
from ppl.inference.particles.parameters import run_nested
from ppl.inference.particles.space import is_movable, split_sites
from ppl.inference.particles.stepping import StateSpace
from ppl.inference.particles.structure import Roles, find_roles, is_drawable
from ppl.inference.particles.tempering import run_tempering
from ppl.inference.problem import Problem
from ppl.program import Program, RandomControlFlow
from ppl.program.audit import require_sound
from ppl.program.compilation import run_once
from ppl.program.evaluation import stage
from ppl.program.indexing import find_indices
from ppl.program.reading import ContinuousControlFlow
from ppl.results import Posterior
from ppl.results.weights import require_usable

_AUDITED_DRAWS = 64
_MOST_NESTED = 16  # parameters, beyond which gradients on the states too do better than filters


def run_smc(problem: Problem, settings: SMC) -> Posterior:
    try:
        program = problem.program
    except (RandomControlFlow, ContinuousControlFlow):
        _refuse_guide(settings, "the model's control flow depends on a sampled value")
        return run_branching(problem, settings)
    roles = find_roles(program)
    if isinstance(roles, str):
        _refuse_guide(settings, roles)
    elif not roles.parameters:
        model = state_space(problem, roles, settings.guide)
        return run_filter(problem, model, settings, _log_density_outside(program, roles))
    unknowns, likelihood = split_sites(program)
    if not isinstance(roles, str) and all(map(is_movable, roles.parameters)):
        has_states = not set(roles.steps).isdisjoint(unknowns)
        is_small = sum(node.value.size for node in roles.parameters) <= _MOST_NESTED
        if settings.guide or (has_states and is_small):
            return run_nested(problem, state_space(problem, roles, settings.guide), settings)
    if all(map(is_movable, unknowns)):
        return run_tempering(problem, unknowns, likelihood, settings)
    return run_branching(problem, settings)


def _refuse_guide(settings: SMC, reason: str) -> None:
    if settings.guide:
        raise ModelError(f"SMC's guide is for a particle filter, but {reason}. Leave the guide out.")


def state_space(problem: Problem, roles: Roles, guide: Callable[..., Any] | None) -> StateSpace:
    """The model in steps. No weight would show an index out of range, so indices are checked here."""
    program = problem.program
    formulas = [value for node in roles.steps for value in node.parameters or [node.log_prob or node.value]]
    has_indices = any(index.value.constant is None for index in find_indices(program.block([], formulas)))
    if has_indices and all(is_drawable(node) for node in program.nodes.values() if node.is_latent):
        keys = random_keys(problem.generator("audit"), _AUDITED_DRAWS)
        draws = Completion(program, {}, (1, len(keys)), keys).checked()
        points = {name: draws[name][0] for name, node in program.nodes.items() if node.is_random}
        require_sound(program, roles.steps, points, len(keys), tolerant=True)
    return StateSpace(program, roles, guide and partial(guide, **problem.data))


def _log_density_outside(program: Program, roles: Roles) -> float:
    """Of the evidence outside the scan, on which no latent site bears."""
    staged = stage(lambda: program.log_terms({}, roles.static))
    totals = {name: terms.sum() for name, terms in staged.layout.unflatten(run_once(staged.block)).items()}
    for name, total in totals.items():
        require_usable([total], f" before the scan, after the site {program.nodes[name].site.place}")
    return float(np.sum(list(totals.values())))
