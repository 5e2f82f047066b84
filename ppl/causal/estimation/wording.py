"""What a plan estimates, and what that assumes."""

from ppl.causal.estimation.planning import NATURAL, Plan
from ppl.causal.estimation.result import Equation
from ppl.causal.estimation.study import Study
from ppl.causal.identification import Estimand
from ppl.core.names import listing
from ppl.graphs.criteria import Criteria
from ppl.graphs.diagram import NOBODY
from ppl.graphs.identification.algorithm import Derivation, back_door, derive, front_door
from ppl.graphs.identification.printing import Text
from ppl.graphs.identification.questions import Question


def derivation(plan: Plan, criteria: Criteria) -> Derivation:
    diagram, x, y = criteria.diagram, criteria.x, criteria.y
    if plan.method == "front_door":
        return front_door(diagram, y, x, plan.mediators, plan.adjust)
    if plan.method in ("formula", "no_effect"):
        return derive(diagram.projected(diagram.nodes - plan.adjust - x - y), y, x, NOBODY)
    return back_door(diagram, y, x, plan.adjust)


def estimand(plan: Plan, criteria: Criteria, study: Study) -> Estimand | Equation:
    if plan.method not in ("instrument", *NATURAL):
        is_mean = not isinstance(study.event, str)
        target = {study.outcome: None if is_mean else str(study.event)}
        settings = (
            zip(map(str, study.contrast[::-1]), (1, -1), strict=True) if study.contrast else [(None, 1)]
        )
        questions = [
            Question(target, {study.treatment: value}, {}, is_mean, sign) for value, sign in settings
        ]
        return Estimand(questions, [derivation(plan, criteria)] * len(questions), criteria.diagram)
    spell = Text({}).name
    x, y, w, z, m = (
        ", ".join(map(spell, criteria.diagram.ordered(nodes)))
        for nodes in (criteria.x, criteria.y, plan.adjust, plan.instruments, plan.mediators)
    )
    if plan.method == "instrument":
        z, given = z if len(plan.instruments) == 1 else f"E[{x} | {z}]", f" | {w}" * bool(w)
        return Equation(
            "instrument", f"the linear effect of {x} on {y} = Cov({z}, {y}{given}) / Cov({z}, {x}{given})"
        )
    low, high = (
        (f"{x}={spell(str(value))}" for value in study.contrast) if study.contrast else (x, f"{x}+d{x}")
    )
    worlds = [(high, low), (low, low)] if plan.method == "direct" else [(high, high), (high, low)]
    text = " - ".join(f"E[{y}[{own}, {m}={m}[{passed}]]]" for own, passed in worlds)
    return Equation("mediation", text if study.contrast else f"({text}) / d{x}")


def assumptions(plan: Plan, criteria: Criteria, study: Study) -> list[str]:
    x, y, w, z, m = (
        listing(criteria.diagram.ordered(nodes))
        for nodes in (criteria.x, criteria.y, plan.adjust, plan.instruments, plan.mediators)
    )
    given = f", given {w}" * bool(w)
    natural = [
        f"No two of {x}, {m} and {y} have a common cause that is not adjusted for{given}.",
        f"Nothing that {x} affects confounds {m} with {y}, and mechanisms have independent noise.",
    ]
    lines = {
        "front_door": [
            f"All of the effect of {x} on {y} passes through {m}.",
            f"Nothing confounds {x} with {m}, and only {x} confounds {m} with {y}{given}.",
        ],
        "instrument": [
            f"{z} moves {x}, and is related to {y} in no other way{given}.",
            f"Linearity: the effect of {x} is linear, and the same for every row. If it differs, and the "
            "instrument moves nobody the other way, this is the average among those whom it moves.",
        ],
        "direct": natural,
        "indirect": natural,
        "formula": ["Every combination of states that the formula conditions on can occur (overlap)."],
        "no_effect": [f"No directed path leads from {x} to {y}, so the graph alone makes the effect zero."],
    }.get(plan.method, [f"Nothing confounds {x} with {y}{given}."])
    if w and plan.method not in ("instrument", "formula"):
        lines.append(f"Rows with any values of {w} could have had any of the treatments compared (overlap).")
    if isinstance(study.event, str):
        lines.append(f"The outcome is the probability that {y} is {study.event!r}.")
    hidden = criteria.diagram.ordered(criteria.diagram.nodes - criteria.usable)
    unseen = f" Its nodes {listing(hidden)} are not columns, so they count as hidden." * bool(hidden)
    return [f"The graph is right, and the rows are independent.{unseen}", *lines, *study.notes]
