"""`ppl.effect`: plan by the graph, read the table, estimate, and report."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.causal.columns import MISSING_REMEDY, Columns, complete
from ppl.causal.estimation import adjustment, mediation, wording
from ppl.causal.estimation.instruments import two_stage
from ppl.causal.estimation.planning import Plan, Planner
from ppl.causal.estimation.plug_in import plug_in
from ppl.causal.estimation.reading import observations
from ppl.causal.estimation.regression import Estimate, Undetermined
from ppl.causal.estimation.result import Effect, EffectDiagnostics
from ppl.causal.estimation.study import Study, read_study
from ppl.causal.identification import Estimand
from ppl.core.errors import DataError, Error, ModelError, warn
from ppl.core.gaps import gaps_in
from ppl.core.names import as_names, listing, require_known
from ppl.core.records import Bounds
from ppl.graphs.identification.questions import Question

if TYPE_CHECKING:
    from ppl.graphs.criteria import Criteria
    from ppl.graphs.graph import Graph, Nodes

_ESTIMATORS = {
    "regression": adjustment.regression,
    "ipw": adjustment.ipw,
    "doubly_robust": adjustment.doubly_robust,
    "front_door": mediation.front_door,
    "direct": mediation.direct,
    "indirect": mediation.indirect,
}


def effect(
    table: Any,
    graph: Any,
    treatment: str,
    outcome: str,
    *,
    method: str | None = None,
    adjust: Nodes | None = None,
    instrument: Nodes | None = None,
    mediator: Nodes | None = None,
    contrast: Sequence[Hashable] | None = None,
    categorical: Nodes = (),
    terms: Iterable[str] | None = None,
    missing: str = "error",
    level: float = 0.95,
) -> Effect:
    """The average effect of `treatment` on `outcome`. Nodes of `graph` that are not columns are hidden.

    `method` is "regression", "ipw", "doubly_robust", "front_door", "instrument", "formula", or for natural
    effects "direct" or "indirect". It and the variables to use follow from the graph, which also checks any
    that are chosen. `contrast` is the pair (untreated, treated); a continuous treatment gives a slope by
    default. `categorical` names columns of numbers that are labels. `terms`, such as ["age^2", "dose*sex"],
    fixes what the regressions hold beside main effects; by default the data decide. `missing="drop"` leaves
    out rows with an empty cell in a column that is needed.
    """
    if not 0 < level < 1:
        raise ModelError(f"`level` is a probability such as 0.95, not {level!r}.")
    if not (isinstance(treatment, str) and isinstance(outcome, str)):
        raise ModelError("`treatment` and `outcome` are each the name of one column.")
    graph, columns, labels, drop = seen = observations(table, graph, categorical, missing)
    criteria = replace(graph.criteria(treatment, outcome), usable=frozenset(columns))
    chosen = [None if nodes is None else graph.named(nodes) for nodes in (adjust, instrument, mediator)]
    named = [treatment, outcome, *(name for nodes in chosen for name in sorted(nodes or ()))]
    require_known(named, columns, "column", DataError)
    plan = _plan(graph, Planner(criteria, seen.discrete, *chosen), method, columns, named)

    covariates, instruments, mediators = (
        tuple(filter(nodes.__contains__, graph.nodes)) for nodes in plan[1:]
    )
    needed = [treatment, outcome, *covariates, *instruments, *mediators]
    used = complete(columns, needed, drop, MISSING_REMEDY)
    wanted = None if terms is None else as_names(terms)
    study = read_study(used, treatment, outcome, covariates, mediators, contrast, labels, wanted)
    if dropped := len(columns[outcome]) - len(study.response):
        study.notes.append(f"The {dropped:,} rows left out for their missing cells are like the others.")
    if plan.method == "back_door":
        is_confounded = bool(study.dose.states) and not criteria.adjusts(frozenset())
        plan = plan._replace(method="doubly_robust" if is_confounded else "regression")

    strength = interval = None
    if plan.method == "instrument":
        estimate, strength, interval = two_stage(study, instruments, level)
    else:
        estimate = _estimate(plan, criteria, study)
    if study.problems:
        warn(" ".join(study.problems))
    margin = _quantile((1 + level) / 2, min(study.freedom, estimate.freedom)) * estimate.stderr
    return Effect(
        value=estimate.value,
        stderr=estimate.stderr,
        interval=interval or Bounds(estimate.value - margin, estimate.value + margin),
        level=level,
        estimand=wording.estimand(plan, criteria, study),
        method=plan.method,
        treatment=treatment,
        outcome=outcome,
        contrast=study.contrast,
        adjust=covariates,
        instrument=instruments,
        mediator=mediators,
        rows=len(study.response),
        assumptions=tuple(wording.assumptions(plan, criteria, study)),
        diagnostics=EffectDiagnostics(problems=tuple(study.problems), first_stage_f=strength),
    )


def _plan(graph: Graph, planner: Planner, method: str | None, columns: Columns, named: list[str]) -> Plan:
    """Columns with empty cells are used only if the same method cannot do without them."""
    criteria = planner.criteria
    plan = planner.plan(method)
    if plan is None:
        (x,), (y,) = criteria.x, criteria.y
        found = Estimand.of(
            graph, [Question({y: None}, {x: None}, {})], criteria.diagram.nodes - criteria.usable
        )
        raise DataError(
            "This effect has no back door, front door or instrument, and its formula needs discrete "
            f"columns: {found}. Group their values, or name them in `categorical=`."
        )
    patchy = {name for name, column in columns.items() if name not in named and gaps_in(column).any()}
    if patchy & (plan.adjust | plan.instruments | plan.mediators):
        fewer = replace(criteria, usable=criteria.usable - patchy)
        with suppress(Error):
            other = replace(planner, criteria=fewer, discrete=planner.discrete - patchy).plan(method)
            if other and other._replace(adjust=plan.adjust, instruments=plan.instruments) == plan:
                return other
    return plan


def _estimate(plan: Plan, criteria: Criteria, study: Study) -> Estimate:
    if plan.method == "no_effect":
        return Estimate(0.0, np.zeros(len(study.response)))
    if plan.method == "formula":
        return plug_in(study, wording.derivation(plan, criteria).formula)
    try:
        return _ESTIMATORS[plan.method](study)
    except Undetermined:
        others = listing([*study.covariates, *study.mediators])
        raise DataError(
            f"There is no overlap (positivity): in some or all rows, {study.treatment!r} and {others} "
            "determine one another, so their effects cannot be told apart. Keep only rows where each could "
            "have been otherwise, or choose other variables."
        ) from None


def _quantile(probability: float, freedom: float) -> float:
    """That of Student's t. With many rows it is the normal's, which needs no import."""
    if freedom > 10_000:
        return NormalDist().inv_cdf(probability)
    from scipy.special import stdtrit

    return float(stdtrit(freedom, probability))
