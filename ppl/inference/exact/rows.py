"""One exact query for each row of a table of evidence."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ppl.core.coded import as_coded
from ppl.core.errors import DataError, ModelError
from ppl.core.executors import employing
from ppl.core.factors import Factor, FactorGraph
from ppl.core.names import as_names, require_known
from ppl.core.tables import read_columns
from ppl.inference.editing import require_model, under_open_blocks
from ppl.inference.exact.evidence import Findings
from ppl.inference.exact.networks import numbered
from ppl.inference.exact.row_posterior import RowPosterior, answer_table
from ppl.inference.exact.sites import DiscreteSite
from ppl.inference.exact.structure import Structure
from ppl.networks import Network


def infer_rows(
    model: Any,
    table: Any,
    targets: str | Iterable[str],
    *,
    seed: int | None = None,
    max_bytes: int | None = None,
    executor: Any = None,
) -> RowPosterior:
    """The posterior of `targets` given each row of `table`, with a leading axis for the rows.

    Each column holds the states of the site that it is named for, and an empty cell is unseen. Impossible
    rows are listed in `diagnostics`; their `log_evidence` is minus infinity and their probabilities NaN.
    Batches of rows go to the workers of `executor`, which is as for `infer`.
    """
    require_model(model)
    model, columns = under_open_blocks(model), read_columns(table, as_text=True)
    with employing(executor):
        if isinstance(model, Network):
            network = numbered(model)
            findings = network.findings(model.interventions | model.evidence)
            return _infer(network.structure, network.sites, findings, columns, targets, seed, max_bytes)
        from ppl.inference.exact.programs import discrete_model

        return infer_graph_rows(*discrete_model(model), columns, targets, seed=seed, max_bytes=max_bytes)


def infer_graph_rows(
    graph: FactorGraph,
    sites: Mapping[str, DiscreteSite],
    evidence: Findings,
    columns: Mapping[str, np.ndarray],
    targets: str | Iterable[str],
    *,
    seed: int | None = None,
    max_bytes: int | None = None,
) -> RowPosterior:
    """`infer_rows` for the sites of a factor graph. `evidence` holds for every row."""
    return _infer(Structure(graph), sites, evidence, columns, targets, seed, max_bytes)


def _infer(
    structure: Structure,
    sites: Mapping[str, DiscreteSite],
    findings: Findings,
    columns: Mapping[str, np.ndarray],
    targets: str | Iterable[str],
    seed: int | None,
    max_bytes: int | None,
) -> RowPosterior:
    targets = as_names(targets)
    require_known(targets, sites)
    if not columns:
        raise DataError("The table has no columns. Give one for each site that is seen, or use `ppl.infer`.")
    elements = _elements(sites, columns)
    count = len(next(iter(columns.values())))
    fixed = {variable: code for variable, code in findings.items() if not np.ndim(code)}
    codes = np.empty((len(columns) + len(fixed), count), np.min_scalar_type(max(structure.sizes)))
    variables: list[int] = []
    for name, cells in columns.items():
        site, variable = elements[name]
        if variable in fixed or variable in variables:
            raise ModelError(f"{name!r} is already observed or fixed by do. Drop its column from the table.")
        codes[len(variables)] = as_coded(cells).positions(name, site.states)
        variables.append(variable)
    codes[len(variables) :] = np.array(list(fixed.values()))[:, None]
    if weights := [
        Factor((v,), np.asarray(found, dtype=float)) for v, found in findings.items() if v not in fixed
    ]:
        structure = structure.extended(structure.sizes, weights)
    asked = {name: sites[name] for name in targets}
    return answer_table(structure, asked, (*variables, *fixed), codes, seed, max_bytes)


def _elements(sites: Mapping[str, DiscreteSite], names: Iterable[str]) -> dict[str, tuple[DiscreteSite, int]]:
    """The site and the variable of each column. An element of a plate is named as in `z[2]`."""
    if all(name in sites and not np.ndim(sites[name].ids) for name in names):
        return {name: (sites[name], int(sites[name].ids)) for name in names}
    elements = {
        element: (site, int(variable))
        for site in sites.values()
        for element, variable in zip(site.variable.element_names(), np.ravel(site.ids), strict=True)
    }
    require_known(names, elements, error=DataError)
    return elements
