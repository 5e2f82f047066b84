"""A learned linear-Gaussian network."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from ppl.core.names import listing
from ppl.graphs import Graph
from ppl.learning.parameters.results import Report


class Regression(NamedTuple):
    """A variable is `intercept`, plus its parents times their `slopes`, plus normal noise."""

    intercept: float
    slopes: dict[str, float]
    sd: float


@dataclass(frozen=True, eq=False, repr=False)
class GaussianNetwork:
    """A linear-Gaussian network. Calling it runs it as a model, with a normal site for each variable."""

    graph: Graph
    regressions: Mapping[str, Regression]
    report: Report

    @property
    def variables(self) -> tuple[str, ...]:
        return self.graph.nodes

    @property
    def log_likelihood(self) -> float:
        return self.report.log_likelihood

    def explain(self) -> str:
        return "\n".join(self.report.lines())

    def __call__(self) -> dict[str, Any]:
        from ppl.distributions import Normal
        from ppl.handlers import sample

        values: dict[str, Any] = {}
        for name in self.graph.topological_order:
            intercept, slopes, sd = self.regressions[name]
            loc = sum((slope * values[parent] for parent, slope in slopes.items()), intercept)
            values[name] = sample(name, Normal(loc, sd))
        return values

    def __repr__(self) -> str:
        return f"<GaussianNetwork of {len(self.variables)} variables: {listing(self.variables, 6)}>"
