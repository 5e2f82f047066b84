"""Cases for a problem that has no tables: the same draws under every set of decisions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from math import prod

import numpy as np

from ppl.core.errors import TooLarge
from ppl.core.names import listing, require_known
from ppl.decisions.cases import Cases
from ppl.decisions.policy import Solution
from ppl.decisions.roles import require_finite
from ppl.decisions.schedule import Stage, Tip, mentioned
from ppl.inference import router
from ppl.inference.forward import Arrays, Completion, random_keys, sweep
from ppl.inference.problem import Problem, is_drawn_prediction
from ppl.inference.variables import describe_all
from ppl.program import Program
from ppl.results import Posterior

_DRAWS = 2**16  # for each set of decisions, if that many are cheap
_FEWEST_DRAWS = 4000
_MOST_NUMBERS = 2**23
_MOST_COMBINATIONS = 4096


class Sampler:
    """What the evidence bears on comes from the posterior, and the rest is drawn forwards.

    If Python branches on the decisions, `traced` gives the program for each set of them.
    """

    def __init__(
        self,
        problem: Problem,
        undecided: Sequence[str],
        fitted: Posterior | None,
        traced: Callable[[Sequence[int]], Program] | None = None,
    ) -> None:
        self.problem, self.undecided, self.fitted, self.traced = problem, undecided, fitted, traced
        self.program = program = problem.program
        self.variables = describe_all(program)
        self.variables |= {name: replace(self.variables[name], observed=False) for name in undecided}
        self.is_needed = fitted is not None and is_drawn_prediction(fitted)
        kept = program.nodes.keys() - program.descendants(undecided) if self.is_needed else program.relevant
        self.learnt = [name for name, node in program.nodes.items() if name in kept and node.is_latent]

    @cached_property
    def posterior(self) -> Posterior:
        return self.fitted or router.solve(self.problem)

    def solve(self, stages: Sequence[Stage], tip: Tip) -> Solution:
        counts = [len(self.variables[name].states or ()) for name in self.undecided]
        if prod(counts) > _MOST_COMBINATIONS:
            raise TooLarge(
                f"The decisions {listing(self.undecided)} can be made in {prod(counts)} ways, each with its "
                f"own draws. The limit is {_MOST_COMBINATIONS}: give fewer options, or make all sites finite."
            )
        choices = np.array(list(product(*map(range, counts))))
        size = sum(node.value.size for node in self.program.nodes.values())
        draws, known = self._draws(int(np.clip(_MOST_NUMBERS // size // len(choices), _FEWEST_DRAWS, _DRAWS)))
        keys = random_keys(self.problem.generator("decisions"), len(draws))
        parts: dict[str, list[np.ndarray]] = {name: [] for name in mentioned(stages)}
        totals = []
        for run in self._runs(choices, known, keys, max(1, _MOST_NUMBERS // size // len(draws))):
            count = len(run.seeds)
            names = [name for name, node in run.program.nodes.items() if node.site.is_utility]
            require_known(parts, run.checked().names, "site, under some of the options,")
            totals.append(sum((run[name].reshape(count, -1).sum(1) for name in names), np.zeros(count)))
            require_finite(totals[-1:], names)
            for name, column in parts.items():
                column.append(run[name].reshape(count, -1))
        columns = {name: np.concatenate(each) for name, each in parts.items()}
        rows = np.tile(draws, len(choices))
        cases = Cases(self.variables, columns, np.ones(len(rows)), np.concatenate(totals), rows)
        lines = [f"Averaged over {len(draws)} draws, the same for every option."]
        lines += self.posterior.explanation if self.learnt else ()
        return replace(cases.solve(stages, tip), explanation=tuple(lines))

    def _runs(self, choices: np.ndarray, known: Arrays, keys: np.ndarray, step: int) -> Iterator[Completion]:
        if self.traced:
            return (Completion(self.traced(choice), known, (1, len(keys)), keys) for choice in choices)
        batches = np.split(choices, range(step, len(choices), step))
        return (sweep(self.program, known, keys, self.undecided, batch) for batch in batches)

    def _draws(self, count: int) -> tuple[np.ndarray, Mapping[str, np.ndarray]]:
        """Up to about `count` rows of the learnt sites, and the number of the posterior draw in each."""
        if not self.learnt:
            return np.arange(count), {}
        fitted = {name: self.posterior.values(name) for name in self.learnt}
        distinct = prod(fitted[self.learnt[0]].shape[:2])
        others = self.program.nodes.keys() - {*fitted, *self.undecided}
        repeats = (
            max(count // distinct, 1) if any(self.program.nodes[name].is_latent for name in others) else 1
        )
        draws = np.tile(np.arange(distinct), repeats)
        return draws, {name: rows.reshape(distinct, *rows.shape[2:])[draws] for name, rows in fitted.items()}
