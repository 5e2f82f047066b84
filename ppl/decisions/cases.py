"""Backward induction over a list of cases: every run of a model, or draws under every set of decisions."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ppl.core.errors import ModelError, warn
from ppl.core.names import listing
from ppl.decisions.policy import Interval, Known, Policy, Solution, best_options
from ppl.decisions.schedule import Stage, Tip, mentioned
from ppl.inference.exact.limits import require_memory
from ppl.results import Variable

_MOST_LEVELS = 64  # of a number that is known through draws, beyond which it is cut into intervals
_ENOUGH_DRAWS = 30  # in a state of knowledge, on average


@dataclass
class Cases:
    """The weights are those of deciding at random. A column is NaN in a case that lacks the site.

    `draws` numbers the posterior draw behind each case, unless the cases are exact.
    """

    variables: Mapping[str, Variable]
    columns: Mapping[str, np.ndarray]
    weights: np.ndarray
    utility: np.ndarray
    draws: np.ndarray | None = None

    def solve(self, stages: Sequence[Stage], tip: Tip) -> Solution:
        if tip.accuracy is not None:
            return self._with_reports(stages, tip)
        labels: dict[str, Known] = {}
        codes: dict[str, np.ndarray] = {}
        histories = []
        for stage in stages:
            own = {}
            for name in mentioned([stage]):
                for label, column in self._elements(name):
                    own[label.name], codes[label.name] = label, column
            histories.append([*own.values(), *(each for name, each in labels.items() if name not in own)])
            labels.update({name: each._replace(remembered=True) for name, each in own.items()})
        weights, policies, alternatives = self.weights / self.weights.sum(), {}, {}
        for stage, history in zip(stages[::-1], histories[::-1], strict=True):
            known = [each for each in history if each.name != stage.decision]
            options = self.variables[stage.decision].states or ()
            policies[stage.decision], weights, values = self._choose(
                stage.decision, options, known, codes, weights
            )
            alternatives = dict(zip(options, values[0].tolist(), strict=True)) if len(values) == 1 else {}
        value = float(weights @ self.utility / weights.sum())
        return Solution(value, dict(reversed(policies.items())), alternatives, self._stderr(weights, value))

    def _choose(
        self,
        decision: str,
        options: Sequence[Hashable],
        known: Sequence[Known],
        codes: Mapping[str, np.ndarray],
        weights: np.ndarray,
    ) -> tuple[Policy, np.ndarray, np.ndarray]:
        """The policy, the weights once it is followed, and the utilities by state of knowledge and option."""
        shape, count = [len(each.states) for each in known], len(options)
        require_memory(48 * count * np.prod(shape, dtype=float), None)
        taken, size = codes[decision], int(np.prod(shape))
        state = np.ravel_multi_index([codes[each.name] for each in known], shape) if known else taken * 0
        is_made = taken < count
        cells = (state * count + taken)[is_made]
        chances, sums = (
            np.bincount(cells, each[is_made], size * count).reshape(size, count)
            for each in (weights, weights * self.utility)
        )
        if not np.allclose(chances, chances[:, :1], rtol=1e-6, atol=1e-12):
            raise ModelError(
                f"The evidence, or what {decision!r} knows ({listing(each.name for each in known)}), depends "
                "on that decision itself, which is a cycle. A decision can know only what comes before it."
            )
        possible = chances.any(1)
        if self.draws is not None and np.count_nonzero(weights) < _ENOUGH_DRAWS * count * possible.sum():
            warn(
                f"{decision!r} has {possible.sum()} states of knowledge, too many for the draws, so the "
                "expected utility is too high. Let it know fewer sites, or a summary of them."
            )
        values = sums / np.where(chances > 0, chances, 1)
        optimal = best_options(values)
        followed = np.where(is_made, count * (taken == optimal.argmax(1)[state]), 1)
        policy = Policy(options, known, optimal.reshape(*shape, count), possible.reshape(shape))
        return policy, weights * followed, values

    def _elements(self, name: str) -> Iterator[tuple[Known, np.ndarray]]:
        variable = self.variables[name]
        if variable.observed:
            return
        columns = self.columns[name].reshape(len(self.weights), -1).T
        for label, column in zip(variable.element_names(), columns, strict=True):
            levels = np.union1d(variable.values or (), column)
            states: list[Hashable]
            if self.draws is not None and len(levels) > _MOST_LEVELS:
                count = round(len(np.unique(self.draws)) ** (1 / 3))
                edges = np.unique(np.quantile(column, np.arange(1, count) / count))
                states = [Interval(*pair) for pair in pairwise([-np.inf, *edges.tolist(), np.inf])]
                yield Known(label, states), np.searchsorted(edges, column, "right")
                continue
            states = variable.named(levels.astype(float)).tolist()
            if variable.states is None:
                states = [None if x != x else int(x) if x % 1 == 0 else x for x in levels.tolist()]
            yield Known(label, states), np.searchsorted(levels, column)

    def _with_reports(self, stages: Sequence[Stage], tip: Tip) -> Solution:
        """Each case splits into one for every report that could be made."""
        cases, reports = self, []
        for name in tip.names:
            for position in range(len(list(self._elements(name)))):
                known, column = list(cases._elements(name))[position]
                chances = tip.confusion(known.name, len(known.states))[column]
                rows, told = np.nonzero(chances)
                reports.append(label := f"report of {known.name}")
                cases = Cases(
                    {**cases.variables, label: Variable(label)},
                    {**{key: values[rows] for key, values in cases.columns.items()}, label: told},
                    cases.weights[rows] * chances[rows, told],
                    cases.utility[rows],
                    None if cases.draws is None else cases.draws[rows],
                )
        told_stages = [stage._replace(tipped=tuple(reports)) if stage.tipped else stage for stage in stages]
        return cases.solve(told_stages, replace(tip, accuracy=None))

    def _stderr(self, weights: np.ndarray, value: float) -> float:
        from ppl.results.convergence import mcse_mean

        if self.draws is None:
            return 0.0
        gaps = np.bincount(self.draws, weights * (self.utility - value)) / weights.sum()
        return float(np.nan_to_num(mcse_mean(gaps[None] * len(gaps))))
