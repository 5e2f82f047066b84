"""Decision problems written as programs: by tables where they are finite, and otherwise by cases."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from math import prod

import numpy as np

from ppl.core.errors import ModelError, TooLarge
from ppl.core.names import listing
from ppl.decisions.cases import Cases
from ppl.decisions.diagrams import Diagram
from ppl.decisions.policy import Solution
from ppl.decisions.schedule import Parents, Tip, require_settled, schedule
from ppl.handlers import Handler, Site
from ppl.handlers.stack import Forward
from ppl.inference import router
from ppl.inference.exact.tabulation import Tabulation
from ppl.inference.forward import random_keys
from ppl.inference.problem import Problem, is_drawn_prediction
from ppl.inference.sweeping import sweep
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
    return _Traced(problem, program, fitted).solve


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


class _Traced:
    """A prediction holds what its training data taught in its draws alone, so those must be used."""

    def __init__(self, problem: Problem, program: Program, fitted: Posterior | None) -> None:
        self.problem, self.program, self.fitted = problem, program, fitted
        self.knows, self.utilities = _roles(node.site for node in program.nodes.values())
        self.undecided = open_decisions(program)
        self.needs_draws = fitted is not None and is_drawn_prediction(fitted)
        kept = (
            program.nodes.keys() - program.descendants(self.undecided)
            if self.needs_draws
            else program.relevant
        )
        self.learnt = [name for name, node in program.nodes.items() if name in kept and node.is_latent]

    @cached_property
    def posterior(self) -> Posterior:
        return self.fitted or router.solve(self.problem)

    def solve(self, tip: Tip) -> Solution:
        nodes = self.program.nodes
        earlier = {name: [p for p in node.parents if p not in node.lagged] for name, node in nodes.items()}
        stages = schedule(earlier, self.knows, self.undecided, tip)
        evidence = [name for name, node in nodes.items() if node.is_evidence]
        require_settled(causes(self.program), evidence, self.undecided, "The evidence on")
        known = [name for stage in stages for name in (*stage.knows, *stage.tipped, stage.decision)]
        if not self.needs_draws and (diagram := self._tabulated(known)):
            return diagram.solve(stages, tip)
        cases, count = self._sampled(known)
        lines = [f"Averaged over {count} draws, the same for every option."]
        lines += self.posterior.explanation if self.learnt else ()
        return replace(cases.solve(stages, tip), explanation=tuple(lines))

    def _tabulated(self, known: Sequence[str]) -> Diagram | None:
        program = self.program
        needed = program.ancestors([*known, *self.utilities]) | program.relevant
        unknowns = program.unknowns(needed)
        if not all(node.is_finite for node in unknowns):
            return None
        needed -= set(self.utilities).difference(known)
        tabulation = Tabulation(
            replace(program, nodes={n: v for n, v in program.nodes.items() if n in needed})
        )
        varying = program.descendants(node.name for node in unknowns)
        wanted = [name for name in known if name in varying and not program.nodes[name].is_random]
        if not tabulation.sites.keys() >= {*wanted, *(node.name for node in unknowns)}:
            return None
        payoffs = [
            each for name in self.utilities for each in tabulation.values(program.nodes[name]).factors()
        ]
        _require_finite(self.utilities, [factor.table for factor in payoffs])
        graph = tabulation.graph
        return Diagram(list(graph.sizes), list(graph.factors), payoffs, tabulation.sites, tabulation.evidence)

    def _sampled(self, known: Collection[str]) -> tuple[Cases, int]:
        """Every set of decisions meets the same draws, so that their differences have little noise."""
        program, variables = self.program, describe_all(self.program)
        counts = [len(variables[name].states or ()) for name in self.undecided]
        if prod(counts) > _MOST_COMBINATIONS:
            raise TooLarge(
                f"The decisions {listing(self.undecided)} can be made in {prod(counts)} ways, each with its "
                f"own draws. The limit is {_MOST_COMBINATIONS}: give fewer options, or make all sites finite."
            )
        size = sum(node.value.size for node in program.nodes.values())
        draws, fitted = self._draws(
            int(np.clip(_MOST_NUMBERS // (size * prod(counts)), _FEWEST_DRAWS, _DRAWS))
        )
        keys = random_keys(self.problem.generator("decisions"), len(draws))
        choices, step = (
            np.array(list(product(*map(range, counts)))),
            max(1, _MOST_NUMBERS // (size * len(draws))),
        )
        columns: dict[str, list[np.ndarray]] = {name: [] for name in known}
        totals = []
        for start in range(0, len(choices), step):
            run = sweep(program, fitted, keys, self.undecided, choices[start : start + step]).checked()
            totals.append(sum(run[name].reshape(len(run.seeds), -1).sum(1) for name in self.utilities))
            for name, parts in columns.items():
                parts.append(run[name].reshape(len(run.seeds), -1))
        _require_finite(self.utilities, totals)
        joined, rows = (
            {name: np.concatenate(parts) for name, parts in columns.items()},
            np.tile(draws, len(choices)),
        )
        return Cases(variables, joined, np.ones(len(rows)), np.concatenate(totals), rows), len(draws)

    def _draws(self, count: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """About `count` rows of the learnt sites, and the number of the posterior draw in each."""
        if not self.learnt:
            return np.arange(count), {}
        fitted = {name: self.posterior.values(name) for name in self.learnt}
        distinct = prod(fitted[self.learnt[0]].shape[:2])
        is_open_ended = any(
            node.is_latent for n, node in self.program.nodes.items() if n not in (*fitted, *self.knows)
        )
        draws = np.tile(np.arange(distinct), max(count // distinct, 1) if is_open_ended else 1)
        return draws, {name: rows.reshape(distinct, *rows.shape[2:])[draws] for name, rows in fitted.items()}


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
