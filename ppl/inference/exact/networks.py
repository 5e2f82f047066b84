"""Exact inference on a `Network`. All that depends only on which variables are named is worked out once."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.core.factors import FactorGraph
from ppl.core.names import listing, state_position
from ppl.core.records import Likelihood
from ppl.inference.exact.evidence import encode
from ppl.inference.exact.planner import Planner
from ppl.inference.exact.posterior import ExactPosterior
from ppl.inference.exact.sites import DiscreteSite
from ppl.inference.exact.structure import PlanCache, Structure
from ppl.networks import Network
from ppl.results import Diagnostics, Variable
from ppl.results.posterior import Origin

_BYTES_PER_SITE = 600
_NO_PROBLEMS = Diagnostics()


class NumberedNetwork:
    """A network's sites and factors. A variable fixed by `do` has no factor, and counts as observed."""

    def __init__(self, network: Network, cache: PlanCache) -> None:
        self.numbers = {name: number for number, name in enumerate(network.variables)}
        self.sites = {}
        for name, number in self.numbers.items():
            states = network.states(name)
            variable = Variable(name, values=tuple(range(len(states))), states=states)
            self.sites[name] = DiscreteSite(variable, np.array(number))
        graph, fixed = network.factor_graph, {self.numbers[name] for name in network.interventions}
        factors = [factor for factor in graph.factors if factor.child not in fixed]
        self.structure = Structure(FactorGraph(graph.sizes, factors), cache)
        self.nbytes = _BYTES_PER_SITE * len(graph.sizes)

    def findings(self, values: Mapping[str, Any]) -> dict[int, Any]:
        """The code or the weights of each state or `Likelihood`."""
        found: dict[int, Any] = {}
        for name, value in values.items():
            states = self.sites[name].states
            soft = isinstance(value, Likelihood)
            found[self.numbers[name]] = (
                value.over(name, states) if soft else state_position(name, states, value)
            )
        return found


class _Pattern:
    """What is the same for all queries that observe, weigh and fix the same variables."""

    def __init__(self, network: Network, given: Mapping[str, Any], do: Mapping[str, Any]) -> None:
        cache, self._fixed = plan_cache(network), network.interventions
        network = network.do(do).condition(given)
        self.numbered = numbered = cache.get(
            frozenset(network.interventions), NumberedNetwork, network, cache
        )
        seen, fixed = network.evidence, network.interventions
        self.soft = [name for name, value in seen.items() if isinstance(value, Likelihood)]
        hard = [name for name in (*seen, *fixed) if name not in self.soft]
        self.codes = [
            (name, {str(state): code for code, state in enumerate(numbered.sites[name].states)})
            for name in hard
        ]
        observed, weighted = (tuple(numbered.numbers[name] for name in names) for names in (hard, self.soft))
        self.planner = Planner(numbered.structure, observed, weighted)
        self.variables = {name: site.variable for name, site in numbered.sites.items()}
        self.variables.update({name: replace(self.variables[name], observed=True) for name in hard})
        self.explanation = _explain(network)
        self.nbytes = 50 * len(self.variables) + _BYTES_PER_SITE * (1 + len(hard))

    def encode(self, values: Mapping[str, Any]) -> tuple[list[Any], float]:
        if self._fixed:
            values = {**self._fixed, **values}
        if not self.soft:
            evidence = [codes.get(str(values[name])) for name, codes in self.codes]
            if None not in evidence:
                return evidence, 0.0
        return encode(self.planner, self.numbered.findings(values))


def plan_cache(network: Network) -> PlanCache:
    if "exact" not in network.cache:
        network.cache["exact"] = PlanCache()
    return network.cache["exact"]


def numbered(network: Network) -> NumberedNetwork:
    cache = plan_cache(network)
    return cache.get(frozenset(network.interventions), NumberedNetwork, network, cache)


def infer_network(
    network: Network,
    *,
    given: Mapping[str, Any] | None = None,
    do: Mapping[str, Any] | None = None,
    seed: int | None = None,
    max_bytes: int | None = None,
    origin: Origin | None = None,
) -> ExactPosterior:
    """The posterior given the network's own evidence and `given`, seen after the intervention `do`."""
    given, do = given or {}, do or {}
    if do and not all(isinstance(value, str | int | np.integer) for value in do.values()):
        network, do = network.do(do), {}  # a new mechanism, rather than a state
    if network.evidence:
        given = network.condition(given).evidence
    soft = tuple([name for name, value in given.items() if isinstance(value, Likelihood)])
    pattern = plan_cache(network).get((tuple(given), soft, tuple(do)), _Pattern, network, given, do)
    evidence, shift = pattern.encode({**do, **given} if do else given)
    posterior = ExactPosterior(
        variables=pattern.variables,
        explanation=pattern.explanation,
        diagnostics=_NO_PROBLEMS,
        origin=origin,
        sites=pattern.numbered.sites,
        planner=pattern.planner,
        evidence=evidence,
        shift=shift,
        seed=seed,
        max_bytes=max_bytes,
    )
    posterior.require_possible()
    return posterior


def _explain(network: Network) -> tuple[str, ...]:
    lines = [
        f"Exact inference, because the model is a network of {len(network.variables)} discrete variables.",
        "Each question drops the tables that cannot affect it, and sums out the rest along a junction tree.",
    ]
    if network.interventions:
        lines.append(f"Fixed by do, and cut off from their causes: {listing(network.interventions)}.")
    if network.evidence:
        lines.append(f"Given evidence on {listing(network.evidence)}.")
    if not network.is_normalised:
        lines.append("The tables are not normalised, so log_evidence is ln Z(evidence).")
    return tuple(lines)
