"""A network or a discrete program as a field, with the names of its variables."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl.core.errors import ImpossibleEvidence, ModelError, TooLarge
from ppl.core.factors import Batch, FactorGraph
from ppl.core.names import listing
from ppl.inference.exact.networks import numbered
from ppl.inference.exact.posterior import exact_posterior
from ppl.inference.exact.sites import DiscreteSite
from ppl.inference.messages.building import batched, make_field
from ppl.inference.messages.field import Field
from ppl.inference.problem import Problem
from ppl.networks import Network
from ppl.results import Variable

_MOST_EXPLAINED = 5000  # variables, among which the exact engine is asked for the findings at fault
_EXPLAINING_BYTES = 2**28


@dataclass(frozen=True, eq=False)
class Discrete:
    """`sites` are those that have variables in the `field`. The rest of `variables` are drawn afterwards."""

    problem: Problem
    field: Field
    sites: Mapping[str, DiscreteSite]
    variables: Mapping[str, Variable]
    params: Mapping[str, Any]
    refuse_if_impossible: Callable[[], None]

    def named(self, variables: np.ndarray) -> str:
        """The sites that hold some variables, for a message."""
        is_chosen = np.zeros(len(self.field), bool)
        is_chosen[variables] = True
        return listing([name for name, site in self.sites.items() if is_chosen[site.ids].any()])


def discrete(problem: Problem, engine: str) -> Discrete:
    """Raises `ImpossibleEvidence` if passing the zeros along the factors shows it."""
    if isinstance(problem.model, Network):
        return _of_network(problem)
    from ppl.inference.exact.tabulation import Tabulation
    from ppl.inference.variables import describe_all

    program = problem.program
    for node in program.unknowns(program.relevant):
        if not node.is_finite:
            raise ModelError(
                f"{engine} needs finite discrete sites, but {node.site.place} is {node.law.family}. "
                "Give no engine, or use `ppl.Gibbs()`."
            )
    tables = Tabulation(program, most_optional=np.inf)
    variables = describe_all(program) | {name: site.variable for name, site in tables.sites.items()}
    seen = [name for name, node in program.nodes.items() if node.is_evidence and name not in tables.unknown]
    field, refuse = _checked(tables.sizes, tables.batches, tables.sites, tables.evidence, seen)
    return Discrete(problem, field, tables.sites, variables, program.params, refuse)


def _of_network(problem: Problem) -> Discrete:
    network = problem.edited
    known = numbered(network)
    values, structure = {**network.evidence, **network.interventions}, known.structure
    findings, batches = known.findings(values), batched(structure.factors)
    field, refuse = _checked(structure.sizes, batches, known.sites, findings, (), structure.shift)
    variables = {name: site.variable for name, site in known.sites.items()}
    for name in values:
        if not np.ndim(findings[known.numbers[name]]):
            variables[name] = replace(variables[name], observed=True)
    return Discrete(problem, field, known.sites, variables, {}, refuse)


def _checked(
    sizes: Sequence[int],
    batches: Iterable[Batch],
    sites: Mapping[str, DiscreteSite],
    findings: Mapping[int, Any],
    seen: Sequence[str],
    constant: float = 0.0,
) -> tuple[Field, Callable[[], None]]:
    """The field, and a dearer test of the evidence for when no possible state is found."""

    def refuse_if_impossible() -> None:
        if len(sizes) <= _MOST_EXPLAINED:
            graph = FactorGraph(sizes, [factor for batch in batches for factor in batch.factors()])
            with suppress(TooLarge):
                exact_posterior(graph, sites, findings, evidence_names=seen, max_bytes=_EXPLAINING_BYTES)

    field = make_field(sizes, batches, findings, constant).consistent()
    if field is None:
        refuse_if_impossible()
        found = [name for name, site in sites.items() if not findings.keys().isdisjoint(site.ids.flat)]
        raise ImpossibleEvidence(
            f"The evidence is impossible: the model gives probability zero to what was seen of "
            f"{listing([*found, *seen])}. Correct or drop a finding, or replace the zeros that rule it out."
        )
    return field, refuse_if_impossible
