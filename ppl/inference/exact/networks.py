"""Exact inference on a `Network`. All that depends only on which variables are named is worked out once."""

from collections.abc import Mapping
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
from ppl.inference.problem import Problem
from ppl.networks import Network
from ppl.networks.checks import States
from ppl.results import Diagnostics, Variable
from ppl.results.posterior import Origin

_BYTES_PER_SITE = 600
_UNPLANNED_USES = 2  # of a pattern, which together cost about as much as planning for it
_NO_PROBLEMS = Diagnostics()


class NumberedNetwork:
    """A network's sites and factors. A variable fixed by `do` has no factor, and counts as observed."""

    def __init__(self, network: Network, cache: PlanCache) -> None:
        self.numbers = {name: number for number, name in enumerate(network.variables)}
        self.sites = {
            name: DiscreteSite(_variable(name, network.states(name)), np.array(number))
            for name, number in self.numbers.items()
        }
        graph = network.factor_graph
        if fixed := {self.numbers[name] for name in network.interventions}:
            graph = FactorGraph(graph.sizes, [each for each in graph.factors if each.child not in fixed])
        self.structure = Structure(graph, cache)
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
        self._fixed, edited = network.interventions, (network.do(do) if do else network).condition(given)
        self.numbered = known = numbered(edited, network)
        seen, fixed = edited.evidence, edited.interventions
        self.soft = [name for name, value in seen.items() if isinstance(value, Likelihood)]
        hard = [name for name in (*seen, *fixed) if name not in self.soft]
        self.variables = {name: site.variable for name, site in known.sites.items()}
        self.codes = []
        for name in hard:
            states = network.states(name)
            self.codes.append((name, {str(state): code for code, state in enumerate(states)}))
            self.variables[name] = _variable(name, states, observed=True)
        number = known.numbers.__getitem__
        self.planner = Planner(known.structure, tuple(map(number, hard)), tuple(map(number, self.soft)))
        self.explanation, self.uses = _explain(edited), 0
        self.nbytes = 50 * len(self.variables) + _BYTES_PER_SITE * (1 + len(hard))

    def encode(self, values: Mapping[str, Any]) -> tuple[list[Any], float]:
        if self._fixed:
            values = {**self._fixed, **values}
        if not self.soft:
            evidence = [codes.get(str(values[name])) for name, codes in self.codes]
            if None not in evidence:
                return evidence, 0.0
        return encode(self.planner, self.numbered.findings(values))


def _variable(name: str, states: States, observed: bool = False) -> Variable:
    return Variable(name, (), tuple(range(len(states))), states, observed)


def plan_cache(network: Network, kind: str = "plans") -> PlanCache:
    """Patterns refer to the cache of plans, and in one of their own make no cycle for the collector."""
    if kind not in network.cache:
        network.cache[kind] = PlanCache()
    return network.cache[kind]


def numbered(network: Network, owner: Network | None = None) -> NumberedNetwork:
    """`owner`, of which the network is an edited copy, keeps the result and its plans."""
    owner, fixed = owner or network, frozenset(network.interventions)
    return plan_cache(owner, "patterns").get(fixed, NumberedNetwork, network, plan_cache(owner))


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
    key = tuple(given), soft, tuple(do)
    pattern = plan_cache(network, "patterns").get(key, _Pattern, network, given, do)
    evidence, shift = pattern.encode({**do, **given} if do else given)
    pattern.uses += 1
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
        direct=pattern.uses <= _UNPLANNED_USES and max_bytes is None,
    )
    posterior.require_possible()
    return posterior


def solve_network(problem: Problem, max_bytes: int | None = None) -> ExactPosterior:
    return infer_network(
        problem.model,
        given=problem.given,
        do=problem.do,
        seed=problem.seed,
        max_bytes=max_bytes,
        origin=problem,
    )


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
