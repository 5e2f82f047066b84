"""Posteriors and models, laid out for the command line."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.cli.output import Report, table
from ppl.core.errors import ModelError, TooLarge

if TYPE_CHECKING:
    from ppl.queries.outline import Outline
    from ppl.results import Posterior
    from ppl.results.posterior import Marginal


def posterior_report(posterior: Posterior, names: list[str] | None) -> Report:
    """The marginals of the finite discrete sites, a summary of the others, and how they were found."""
    names = names or [name for name, variable in posterior.variables.items() if not variable.observed]
    finite = [name for name in names if posterior.variable(name).values is not None]
    others = [name for name in names if posterior.variable(name).values is None]
    values: dict[str, Any] = {}
    lines: list[str] = []
    if finite:
        values["marginals"] = posterior.marginals(finite)
        lines += [*table([("site", "state", "probability"), *_rows(posterior, values["marginals"])]), ""]
    if others:
        summary = posterior.summary(others)
        values["summary"] = summary.to_dict("index")
        lines += [*table([("site", *summary.columns), *summary.itertuples()]), ""]
    with suppress(ModelError, TooLarge):  # not every engine has one
        values["log_evidence"] = posterior.log_evidence
        lines.append(f"Log evidence: {values['log_evidence']:.10g}")
    values |= {"ok": posterior.diagnostics.ok, "explanation": posterior.explain()}
    return Report(values, [*lines, *posterior.explain().splitlines()])


def _rows(posterior: Posterior, marginals: Mapping[str, Marginal]) -> Iterator[tuple[object, ...]]:
    for name, marginal in marginals.items():
        flat = {state: np.ravel(probs).tolist() for state, probs in marginal.items()}
        for position, element in enumerate(posterior.variables[name].element_names()):
            yield from ((element, state, probs[position]) for state, probs in flat.items())


def outline_report(outline: Outline) -> Report:
    sites, rows = {}, [("site", "kind", "shape", "observed", "parents", "states")]
    for name, variable in outline.variables.items():
        kind, parents, states = outline.kinds[name], outline.parents[name], variable.states or variable.values
        sites[name] = {
            "kind": kind,
            "shape": variable.shape,
            "states": states,
            "parents": parents,
            "observed": variable.observed,
        }
        shape, seen = "x".join(map(str, variable.shape)), "yes" if variable.observed else ""
        rows.append((name, kind, shape, seen, ", ".join(parents), ", ".join(map(str, states or ()))))
    heading = ", ".join(f"{name}: {value:,}" for name, value in outline.figures.items())
    filled = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return Report({**outline.figures, "variables": sites}, [heading, "", *table(zip(*filled, strict=True))])
