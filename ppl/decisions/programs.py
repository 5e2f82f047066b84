"""Decision problems written as programs: by tables where they are finite, and otherwise by cases."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ppl.core.errors import ModelError
from ppl.decisions import roles
from ppl.decisions.cases import Cases
from ppl.decisions.diagrams import Diagram
from ppl.decisions.policy import Solution
from ppl.decisions.sampling import Sampler
from ppl.decisions.schedule import Stage, Tip, mentioned, schedule
from ppl.handlers import Site, seed
from ppl.handlers.stack import Forward, Handler, isolated
from ppl.inference import router
from ppl.inference.exact.engine import Enumerate
from ppl.inference.exact.tabulation import Tabulation
from ppl.inference.problem import Problem
from ppl.program import Program, RandomControlFlow
from ppl.results import Posterior
from ppl.results.cases import WeightedPosterior


def program_solver(problem: Problem, fitted: Posterior | None) -> Callable[[Tip], Solution]:
    """Solves with any extra information. All the solutions share their draws."""
    try:
        undecided = roles.open_decisions(problem.program)
    except RandomControlFlow:
        return _branching_solver(problem, fitted)
    return partial(_solve_traced, Sampler(problem, undecided, fitted))


def _solve_traced(sampler: Sampler, tip: Tip) -> Solution:
    program, nodes = sampler.program, sampler.program.nodes
    sites = [node.site for node in nodes.values()]
    utilities = roles.utilities(sites)
    earlier = {name: [p for p in node.parents if p not in node.lagged] for name, node in nodes.items()}
    stages = schedule(earlier, roles.knowledge(sites), sampler.undecided, tip)
    roles.require_earlier_evidence(program, sampler.undecided)
    diagram = None if sampler.is_needed else _tabulated(program, mentioned(stages), utilities)
    return (diagram or sampler).solve(stages, tip)


def _tabulated(program: Program, known: Sequence[str], utilities: Sequence[str]) -> Diagram | None:
    needed = program.ancestors([*known, *utilities]) | program.relevant
    unknowns = program.unknowns(needed)
    if not all(node.is_finite for node in unknowns):
        return None
    needed -= {name for name in utilities if name not in known and not program.children[name]}
    tabulation = Tabulation(program.only(needed))
    varying = program.descendants(node.name for node in unknowns)
    wanted = [name for name in known if name in varying and not program.nodes[name].is_random]
    if not tabulation.sites.keys() >= {*wanted, *(node.name for node in unknowns)}:
        return None
    payoffs = [each for name in utilities for each in tabulation.values(program.nodes[name]).factors()]
    roles.require_finite([factor.table for factor in payoffs], utilities)
    graph = tabulation.graph
    return Diagram(list(graph.sizes), list(graph.factors), payoffs, tabulation.sites, tabulation.evidence)


def _branching_solver(problem: Problem, fitted: Posterior | None) -> Callable[[Tip], Solution]:
    """A discrete model is run in every way. Any other needs a trace for each set of decisions."""
    watcher = _Watcher()
    watched = replace(problem, model=watcher.wrap(problem.edited), given={}, do={})
    with isolated(), seed(0):
        watched.bound()
    random = [site for site in watcher.sites.values() if site.kind == "sample" and not site.observed]
    if all(site.law.support.is_discrete for site in random):
        return partial(
            _solve_runs, watcher, router.solve(replace(watched, engine=problem.engine or Enumerate()))
        )
    undecided = watcher.undecided

    def fixed(choice: Sequence[int]) -> Problem:
        options = (watcher.sites[name].states or () for name in undecided)
        return replace(
            watched, do={n: own[at] for n, own, at in zip(undecided, options, choice, strict=True)}
        )

    def traced(choice: Sequence[int]) -> Program:
        roles.require_earlier_evidence(program := fixed(choice).program, undecided)
        if more := roles.open_decisions(program):
            raise ModelError(f"The decision {more[0]!r} is missing from some runs. Make it in all of them.")
        return program

    sampler = Sampler(fixed([0] * len(undecided)), undecided, fitted, traced)

    def solve(tip: Tip) -> Solution:
        solution = sampler.solve(watcher.stages(tip), tip)
        roles.utilities(watcher.sites.values())  # raises if no set of decisions had one
        return solution

    return solve


def _solve_runs(watcher: "_Watcher", posterior: Posterior, tip: Tip) -> Solution:
    if not isinstance(posterior, WeightedPosterior):
        raise ModelError("A discrete model that branches in Python is solved by enumeration. Give no engine.")
    weights = np.exp(posterior.log_weights - posterior.log_evidence)
    utilities = roles.utilities(watcher.sites.values())
    total = np.sum([np.nansum(posterior.columns[name].reshape(len(weights), -1), 1) for name in utilities], 0)
    roles.require_finite([total], utilities)
    solution = Cases(posterior.variables, posterior.columns, weights, total).solve(watcher.stages(tip), tip)
    return replace(solution, explanation=posterior.explanation)


class _Watcher(Handler):
    """Notes the sites of all the runs, and the order in which they make their decisions."""

    def __init__(self) -> None:
        self.sites: dict[str, Site] = {}
        self.after: dict[str, dict[str, None]] = {}

    def reset(self) -> None:
        self.made: list[str] = []

    def process(self, site: Site, forward: Forward) -> Site:
        first = self.sites.setdefault(site.name, site)
        if site.knows is not None:
            if (site.states, site.knows) != (first.states, first.knows):
                raise ModelError(
                    f"The decision {site.place} has other options, or knows other sites, in some runs. "
                    "Give each such decision a name of its own."
                )
            self.after.setdefault(site.name, {}).update(dict.fromkeys(self.made[-1:]))
            self.made.append(site.name)
        return forward(site)

    @property
    def undecided(self) -> list[str]:
        return [name for name, site in self.sites.items() if roles.is_open(site)]

    def stages(self, tip: Tip) -> list[Stage]:
        """The causes of other sites are unknown here, so a cycle through them shows only in the cases."""
        earlier = {name: list(self.after.get(name, ())) for name in self.sites}
        return schedule(earlier, roles.knowledge(self.sites.values()), self.undecided, tip)
