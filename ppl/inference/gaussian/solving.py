"""Running a plan, checking its result, and saying what was done."""

from typing import Any

import numpy as np

from ppl.core.errors import ImpossibleEvidence, ModelError
from ppl.core.names import listing
from ppl.inference.gaussian.cases import Cases
from ppl.inference.gaussian.plan import Plan, loop_of
from ppl.inference.gaussian.posterior import COUNT, GaussianPosterior
from ppl.inference.gaussian.suitability import plan_if_exact
from ppl.inference.problem import Problem
from ppl.inference.rewrites.gaussian.chain import Chain
from ppl.inference.rewrites.gaussian.kinds import Unsuited, is_flat, is_gaussian, unlike_gaussian
from ppl.inference.rewrites.gaussian.sites import Linearity
from ppl.inference.rewrites.gaussian.system import Solution
from ppl.inference.variables import describe_all
from ppl.program import Program
from ppl.program.audit import known_rows, require_sound
from ppl.results import Posterior

_MOST_EAGER = 2**25  # numbers in the draws, above which they wait until they are asked for


def run_plan(problem: Problem, plan: Plan) -> Posterior:
    program, system = plan.program, plan.system
    solution, is_impossible = plan.solve()
    _check(plan, solution, is_impossible)
    variables = describe_all(program)
    drawn = [name for name, each in variables.items() if not each.observed and name not in solution.moments]
    fields: dict[str, Any] = {
        "variables": variables,
        "explanation": _explanation(plan, drawn),
        "params": program.params,
        "problem": problem,
        "plan": plan,
        "solution": solution,
    }
    if isinstance(system, Chain) and not plan.cases.nodes:
        from ppl.inference.gaussian.filtering import ChainPosterior, FilterDiagnostics

        if solution.surprise is not None:
            fields["diagnostics"] = FilterDiagnostics.of(*solution.surprise[0])
        posterior: GaussianPosterior = ChainPosterior(chain=system, **fields)
    else:
        posterior = GaussianPosterior(**fields)
    size = COUNT * sum(node.value.size for node in system.latent)
    if size <= _MOST_EAGER and any(
        name not in program.relevant and program.nodes[name].is_random for name in drawn
    ):
        _ = posterior.sampled  # now, so that a fault in those sites is raised here
    return posterior


def _check(plan: Plan, solution: Solution, is_impossible: np.ndarray) -> None:
    program, log_joints = plan.program, solution.log_evidence
    if plan.cases.plate:  # a case may be possible in some rows only
        is_impossible = is_impossible[:, :-1].all(1, keepdims=True) | is_impossible[:, -1:]
    if (cases := np.flatnonzero(~is_impossible)).size:
        points = known_rows(program.nodes.values(), len(cases))
        for name in points.keys() & plan.rows:
            points[name] = np.nan_to_num(solution.moments[name][0][cases], posinf=0, neginf=0)
        require_sound(program, program.among({*plan.names, *plan.rows}), points, len(cases))
    if np.isposinf(log_joints).any():
        flat = listing(node.name for node in plan.system.latent if is_flat(node))
        raise ModelError(
            f"The posterior is improper: the evidence leaves a combination of {flat}, whose prior is Flat, "
            "undetermined. Give proper priors, or remove what is redundant, such as a collinear column."
        )
    if np.isnan(log_joints).any():
        raise ModelError(
            f"The terms of {listing(sorted(plan.names))} come to NaN. Check for a mean, scale or factor that "
            "is NaN or overflows, such as `sqrt` or `arctan2` linearised at zero."
        )
    if np.isneginf(plan.cases.weigh(log_joints)[0]).all():
        raise ImpossibleEvidence(
            f"The evidence on {listing(program.evidence)} is impossible. Check those values."
        )


def _explanation(plan: Plan, drawn: list[str]) -> tuple[str, ...]:
    system, cases = plan.system, plan.cases
    lines = [system.explanation] if system.latent else []
    if cases.nodes:
        each_row = ", which each row takes on its own" if cases.plate else ""
        lines.append(
            f"Summed out over {cases.count} cases{each_row}: {listing(n.name for n in cases.nodes)}."
        )
    if derived := [node.name for node in system.reported if node not in system.latent]:
        lines.append(f"With moments that follow from those: {listing(derived)}.")
    if drawn:
        lines.append(f"From {COUNT} independent draws, since they have no closed form: {listing(drawn)}.")
    return tuple(lines)


def plan_filter(program: Program, method: str) -> Plan:
    """An exact plan if there is one, and otherwise a chain that is linearised by `method`."""
    from ppl.inference.gaussian.recursion import METHODS, Approximate

    if not isinstance(exact := plan_if_exact(program), str):
        return exact
    gaussian = [node.name for node in program.nodes.values() if node.is_latent and is_gaussian(node)]
    needed = {node.name for node in program.unknowns(program.relevant)}
    needed |= Linearity(program, gaussian, program.relevant).read()
    latent = program.among(needed)
    for node in latent:
        if not is_gaussian(node):
            raise Unsuited(f"the latent site {unlike_gaussian(node)}")
    loop = loop_of(program, program.among(program.relevant))
    held = [
        node
        for name, node in program.nodes.items()
        if name in loop.sites and not node.is_random and node.value.dtype.kind == "f"
        if all(each in needed or not program.nodes[each].is_latent for each in program.inputs_of(node))
    ]
    linearity = Linearity(program, needed, program.relevant | {node.name for node in held})
    terms = linearity.terms(linear=False)
    if outside := [node for node in terms if node.observation is not None and node.name not in loop.sites]:
        raise Unsuited(f"{outside[0].site.place} is observed outside the scan's step")
    chain = Approximate(linearity, loop, latent, terms, held=list(filter(linearity.reads_latent, held)))
    chain.linearise = METHODS[method]
    chain.explanation = (
        f"The {method} Kalman filter and smoother integrated out {listing(chain.removed)}. Each step was "
        "linearised, so the moments and the evidence are approximate."
    )
    return Plan(program, chain, Cases([]), program.relevant)
