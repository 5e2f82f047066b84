"""Whether a table bears out the independences that a graph implies."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate, product
from typing import Any, NamedTuple

import numpy as np

from ppl.causal.columns import MISSING_REMEDY, Columns, coded, complete
from ppl.causal.estimation.design import Sample, Variable
from ppl.causal.estimation.reading import observations
from ppl.causal.estimation.selection import fit_enough
from ppl.core.errors import DataError, ModelError
from ppl.core.independence import fisher_z, independence_test
from ppl.core.names import listing
from ppl.core.text import printable
from ppl.graphs.diagram import Names
from ppl.graphs.separation import Independence


class Tested(NamedTuple):
    """`adjusted` is the p-value corrected for the number of claims, by Holm's method."""

    claim: Independence
    test: str
    p_value: float
    adjusted: float


@dataclass(frozen=True)
class GraphCheck:
    """The tests, most damning first. A true graph fails with probability at most `alpha`."""

    tests: tuple[Tested, ...]
    alpha: float

    @property
    def violations(self) -> tuple[Tested, ...]:
        return tuple(each for each in self.tests if each.adjusted < self.alpha)

    @property
    def ok(self) -> bool:
        return not self.violations

    def __str__(self) -> str:
        if not self.tests:
            return "The graph implies no independence among the columns, so they cannot test it."
        head = f"The table contradicts {len(self.violations)} of the {len(self.tests)} implied independences."
        lines = (f"{each.claim}: p = {each.p_value:.3g} by {each.test}" for each in self.violations)
        return "\n".join(map(printable, [head, *lines]))


def check_graph(
    table: Any,
    graph: Any,
    *,
    alpha: float = 0.05,
    categorical: str | Iterable[str] = (),
    missing: str = "error",
) -> GraphCheck:
    """Test, for each pair of columns that the graph separates, that they are independent as it says.

    Nodes that are not columns are hidden. `categorical` and `missing` are as in `effect`.
    """
    if not 0 < alpha < 1:
        raise ModelError(f"`alpha` is a probability such as 0.05, not {alpha!r}.")
    seen = observations(table, graph, categorical, missing)
    if len(seen.columns) < 2:
        raise DataError(
            f"A test needs two columns that are nodes, but the table lacks {listing(sorted(seen.hidden))}."
        )
    discrete = seen.discrete
    results = []
    for claim in seen.graph.implied_independences(seen.hidden):
        columns = complete(seen.columns, [claim.a, claim.b, *claim.given], seen.drop, MISSING_REMEDY)
        if discrete.issuperset(columns):
            a, b, *given = (coded(column)[1] for column in columns.values())
            results.append((independence_test(a, b, given, "chi_square").p_value, claim, "chi_square"))
        else:
            results.append((_partial_correlation(columns, claim, discrete), claim, "fisher_z"))
    results.sort()
    scaled = [min((len(results) - at) * p, 1.0) for at, (p, _, _) in enumerate(results)]
    pairs = zip(results, accumulate(scaled, max), strict=True)
    return GraphCheck(tuple(Tested(claim, test, p, holm) for (p, claim, test), holm in pairs), alpha)


def _partial_correlation(columns: Columns, claim: Independence, discrete: Names) -> float:
    """The p-value of the correlation between residuals. A discrete side has a test for each category."""
    sample = Sample({name: Variable.of(column, name in discrete) for name, column in columns.items()})
    terms = sample.terms(claim.given)
    a, b = (
        [fit_enough(sample, terms, sample.column(term), claim.given) for term in sample.terms([name])[1:]]
        for name in (claim.a, claim.b)
    )
    varying = [[fit for fit in side if fit.residual.var() > 1e-12] for side in (a, b)]
    p_values = [
        fisher_z(np.cov(x.residual, y.residual), min(x.freedom, y.freedom) + 1, np.array([[0, 1]])).p_value[0]
        for x, y in product(*varying)
    ]
    return min(1.0, float(len(p_values) * min(p_values))) if p_values else 1.0
