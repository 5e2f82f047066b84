"""Decision problems written as programs: by tables where they are finite, and otherwise by cases."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import product
from math import prod

import numpy as np

from ppl.core.errors import ModelError, TooLarge
from ppl.core.names import listing
from ppl.decisions.cases import Cases
from ppl.decisions.diagrams import Diagram
from ppl.decisions.policy import Solution
from ppl.decisions.schedule import Parents, Stage, Tip, require_settled, schedule
from ppl.handlers import Handler, Site
from ppl.handlers.stack import Forward
from ppl.inference import router
from ppl.inference.exact.tabulation import Tabulation
from ppl.inference.forward import Completion, random_keys
from ppl.inference.problem import Problem
from ppl.inference.variables import describe_all
from ppl.program import Program, RandomControlFlow
from ppl.results import Posterior
from ppl.results.cases import WeightedPosterior

_DRAWS = 2**16  # for each set of decisions, if that many are cheap
_FEWEST_DRAWS = 4000
_MOST_NUMBERS = 2**23
_MOST_COMBINATIONS = 4096


def program_solver(problem: Problem, fitted: Posterior | None) -> Callable[[Tip], Solution]:
    """Solves with any extra information. All the solutions share their draws."""
    try:
        program = problem.program
    except RandomControlFlow:
        return _Runs(problem).solve
    return partial(_solve, problem, program, cache(lambda: fitted or router.solve(problem)))


def is_open(site: Site) -> bool:
    return site.knows is not None and site.kind == "sample" and not (site.intervened or site.stands_for)


def open_decisions(program: Program) -> list[str]:
    return [name for name, node in program.nodes.items() if is_open(node.site) and node.is_latent]


def causes(program: Program) -> Parents:
    return {name: node.parents for name, node in program.nodes.items()}


def _roles(sites: Iterable[Site]) -> tuple[dict[str, tuple[str, ...]], list[str]]:
    """What each decision knows, and the utilities."""
    sites = list(sites)
    if not (utilities := [site.name for site in sites if site.is_utility]):
        raise ModelError("The model has no utility, so there is nothing to maximise. Add `ppl.utility`.")
    return {site.name: site.knows for site in sites if site.knows is not None}, utilities


def _solve(problem: Problem, program: Program, posterior: Callable[[], Posterior], tip: Tip) -> Solution:
    knows, utilities = _roles(node.site for node in program.nodes.values())
    undecided, nodes = open_decisions(program), program.nodes
    earlier = {
        name: [each for each in node.parents if each not in node.lagged] for name, node in nodes.items()
    }
    stages = schedule(earlier, knows, undecided, tip)
    evidence = [name for name, node in nodes.items() if node.is_evidence]
    require_settled(causes(program), evidence, undecided, "The evidence on")
    known = [name for stage in stages for name in (*stage.knows, *stage.tipped, stage.decision)]
    if diagram := _tabulated(program, known, utilities):
        return diagram.solve(stages, tip)
    return _sampled(problem, posterior, stages, known, utilities, tip)


def _tabulated(program: Program, known: Sequence[str], utilities: Sequence[str]) -> Diagram | None:
    needed = program.ancestors([*known, *utilities]) | program.relevant
    nodes = {name: node for name, node in program.nodes.items() if name in needed and name not in utilities}
    unknowns = program.unknowns(needed)
    if not all(node.is_finite for node in unknowns):
        return None
    tabulation = Tabulation(replace(program, nodes=nodes))
    varying = program.descendants(node.name for node in unknowns)
    wanted = [name for name in known if name in varying and not nodes[name].is_random]
    if not tabulation.sites.keys() >= {*wanted, *(node.name for node in unknowns)}:
        return None
    payoffs = [factor for name in utilities for factor in tabulation.values(program.nodes[name]).factors()]
    _require_finite(utilities, [factor.table for factor in payoffs])
    graph = tabulation.graph
    return Diagram(list(graph.sizes), list(graph.factors), payoffs, tabulation.sites, tabulation.evidence)


def _sampled(
    problem: Problem,
    posterior: Callable[[], Posterior],
    stages: Sequence[Stage],
    known: Collection[str],
    utilities: Sequence[str],
    tip: Tip,
) -> Solution:
    """Every set of decisions meets the same draws, so that their differences have little noise."""
    program = problem.program
    variables, decisions = describe_all(program), [stage.decision for stage in stages]
    counts = [len(variables[name].states or ()) for name in decisions]
    if prod(counts) > _MOST_COMBINATIONS:
        raise TooLarge(
            f"The decisions {listing(decisions)} can be made in {prod(counts)} ways, each with its own "
            f"draws. The limit is {_MOST_COMBINATIONS}: give them fewer options, or make every site finite."
        )
    size = sum(node.value.size for node in program.nodes.values()) + prod(counts)
    count = int(np.clip(_MOST_NUMBERS // size, _FEWEST_DRAWS, _DRAWS))
    fitted, draws = {}, np.arange(count)
    if learnt := [name for name in program.relevant if program.nodes[name].is_latent]:
        fitted = {name: posterior().values(name) for name in program.nodes if name in learnt}
        distinct = prod(fitted[learnt[0]].shape[:2])
        draws = np.tile(np.arange(distinct), max(count // distinct, 1))
        fitted = {name: rows.reshape(distinct, *rows.shape[2:])[draws] for name, rows in fitted.items()}
    keys = random_keys(problem.generator("decisions"), len(draws))
    columns: dict[str, list[np.ndarray]] = {name: [] for name in known}
    totals = []
    for choice in product(*map(range, counts)):
        fixed = {name: np.full(len(draws), code) for name, code in zip(decisions, choice, strict=True)}
        run = Completion(program, fitted | fixed, (1, len(draws)), keys).checked()
        totals.append(sum(run[name][0].reshape(len(draws), -1).sum(1) for name in utilities))
        for name, parts in columns.items():
            parts.append(run[name][0])
    _require_finite(utilities, totals)
    joined = {name: np.concatenate(parts) for name, parts in columns.items()}
    rows = np.tile(draws, len(totals))
    solution = Cases(variables, joined, np.ones(len(rows)), np.concatenate(totals), rows).solve(stages, tip)
    lines = [f"Averaged over {len(draws)} draws, the same for every option."]
    return replace(solution, explanation=(*lines, *(posterior().explain().splitlines() if learnt else ())))


class _Runs(Handler):
    """A model that branches in Python is run in every way. Its decisions and utilities show as it runs."""

    def __init__(self, problem: Problem) -> None:
        self.sites: dict[str, Site] = {}
        self.after: dict[str, dict[str, None]] = {}  # the decisions that some run made before each
        self.posterior = router.solve(replace(problem, model=self.wrap(problem.edited), given={}, do={}))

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

    def solve(self, tip: Tip) -> Solution:
        posterior, (knows, utilities) = self.posterior, _roles(self.sites.values())
        if not isinstance(posterior, WeightedPosterior):
            raise ModelError(
                "A model that branches in Python can be solved only if its sites are discrete. "
                "Choose with `jnp.where` or by indexing."
            )
        undecided = [name for name in knows if is_open(self.sites[name]) and not self.sites[name].observed]
        stages = schedule(
            {name: list(self.after.get(name, ())) for name in self.sites}, knows, undecided, tip
        )
        weights = np.exp(posterior.log_weights - posterior.log_evidence)
        total = sum(np.nansum(posterior.columns[name].reshape(len(weights), -1), 1) for name in utilities)
        _require_finite(utilities, [total])
        solution = Cases(posterior.variables, posterior.columns, weights, np.asarray(total)).solve(
            stages, tip
        )
        return replace(solution, explanation=posterior.explanation)


def _require_finite(utilities: Sequence[str], tables: Iterable[np.ndarray | int]) -> None:
    if not all(np.isfinite(table).all() for table in tables):
        raise ModelError(
            f"In some cases the utility ({listing(utilities)}) is NaN or infinite. "
            "Give finite values, such as a large loss for what must not be done."
        )
