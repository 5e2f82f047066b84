"""A posterior that is Gaussian given each case of the discrete sites."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.core.records import Mode
from ppl.inference.forward import completed, random_keys
from ppl.inference.gaussian.mixtures import Mixture
from ppl.inference.gaussian.plan import Plan, compiled
from ppl.inference.problem import Problem
from ppl.inference.rewrites.gaussian.kinds import require_evidence
from ppl.inference.rewrites.gaussian.static import Static
from ppl.inference.rewrites.gaussian.system import Solution
from ppl.program.compilation import BATCH_ELEMENTS
from ppl.results.cases import SampledPosterior
from ppl.results.delegation import Delegating
from ppl.results.posterior import CHAINS, DRAWS, Element, Marginal, Outcomes

COUNT = CHAINS * DRAWS


@dataclass(eq=False, repr=False, kw_only=True)
class GaussianPosterior(Delegating):
    """The plan's sites have marginals in closed form. The others are drawn, given exact draws of those."""

    problem: Problem
    plan: Plan
    solution: Solution  # of each case

    def __post_init__(self) -> None:
        self._log_shared, self._conditional = self.plan.cases.weigh(self.solution.log_evidence)
        self._compiled: dict[tuple[str, ...], Callable[..., Any]] = {}
        self._total = float(np.logaddexp.reduce(self._log_shared))
        self._shared = np.exp(self._log_shared - self._total)
        self._shared /= self._shared.sum()
        self._weights = (self._shared[:, None, None] * self._conditional).reshape(self.plan.cases.count, -1)

    @property
    def log_evidence(self) -> float:
        require_evidence(self.plan.system.latent)
        return self._total

    def _mixture(self, name: str) -> Mixture | None:
        variable, node = self.variable(name), self.plan.program.nodes[name]
        if name in self.solution.moments:
            weights, (means, variances) = self._weights[:, self.plan.rows[name]], self.solution.moments[name]
            means, variances = (np.where(weights > 0, each, 0) for each in (means, variances))
            return Mixture(weights, variable.numeric(means), np.sqrt(np.maximum(variances, 0)))
        if node.is_random and not node.is_latent and not node.sums_gaps:
            seen = variable.numeric(node.known_value)[None]
            return Mixture(np.ones_like(seen), seen, np.zeros_like(seen))
        return None

    def mean(self, name: str) -> np.ndarray:
        mixture = self._mixture(name)
        return super().mean(name) if mixture is None else mixture.mean()

    def sd(self, name: str) -> np.ndarray:
        mixture = self._mixture(name)
        return super().sd(name) if mixture is None else mixture.sd()

    def quantile(self, name: str, q: ArrayLike) -> np.ndarray:
        mixture = self._mixture(name)
        return super().quantile(name, q) if mixture is None else mixture.quantile(q)

    def monte_carlo_statistics(self, name: str) -> dict[str, np.ndarray]:
        return super().monte_carlo_statistics(name) if self._mixture(name) is None else {}

    def marginal(self, name: str, *others: str) -> Marginal:
        names = (name, *others)
        variables, points = list(map(self.variable, names)), {node.name for node in self.plan.points}
        shapes = {variable.shape for variable in variables} - {()}
        if not points.issuperset(names) or len(shapes) > 1:
            return super().marginal(*names)
        rows = self._one_row([self.plan.rows[each] for each in names])
        if rows is None:
            return super().marginal(*names)
        weights = np.moveaxis(self._weights[:, rows], 0, -1)
        columns = [np.moveaxis(self.solution.moments[each][0], 0, -1) for each in names]
        levels = [
            np.array(each.values or np.unique(column)) * 1
            for each, column in zip(variables, columns, strict=True)
        ]
        states = [each.named(own).tolist() for each, own in zip(variables, levels, strict=True)]
        table = {}
        for case, key in zip(product(*levels), product(*states), strict=True):
            chances = weights
            for column, level in zip(columns, case, strict=True):
                chances = chances * (column == level)
            table[key if others else key[0]] = chances.sum(-1) if shapes else float(chances.sum())
        return table

    @staticmethod
    def _one_row(parts: Sequence[Any]) -> np.ndarray | None:
        """The row that elements have in common, unless they lie in different ones."""
        rows = np.max(np.broadcast_arrays(*parts), axis=0)
        return rows if all(np.all((part < 0) | (part == rows)) for part in parts) else None

    def outcomes(self, elements: Sequence[Element]) -> Outcomes:
        """Exact for elements that the case decides."""
        if not elements:
            return Outcomes([], np.ones(1), exact=True)
        moments = self.by_case(elements)
        if moments is None or (moments[2] > 0).any():
            return super().outcomes(elements)
        return Outcomes(list(moments[1].astype(float)), moments[0], exact=True)

    def _chances(self, elements: Sequence[Element]) -> np.ndarray | None:
        """Of each case, in the row that the elements have in common."""
        if not all(name in self.solution.moments for name, _ in elements):
            return None
        row = self._one_row(
            [self.plan.rows[name].flat[at] if self.plan.cases.plate else -1 for name, at in elements]
        )
        return None if row is None else self._weights[:, row]

    def by_case(self, elements: Sequence[Element]) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """The probabilities of the possible cases, and the means and variances by element and case."""
        if (chances := self._chances(elements)) is None:
            return None
        moments, cases = self.solution.moments, np.flatnonzero(chances)
        means, variances = (
            np.array([moments[name][part].reshape(len(chances), -1)[cases, at] for name, at in elements])
            for part in (0, 1)
        )
        return chances[cases], means, variances

    def sum_variance(self, elements: Sequence[Element], weights: np.ndarray) -> np.ndarray | None:
        """The variance of a weighted sum in each possible case, unless the sites form a chain."""
        system, chances = self.plan.system, self._chances(elements)
        if chances is None or not isinstance(system, Static):
            return None
        arrays = {
            name: np.zeros(self.variables[name].shape) for name in dict(elements) if name in system.rows
        }
        for (name, at), weight in zip(elements, weights, strict=True):
            if name in arrays:
                arrays[name].flat[at] = weight
        by_case = self.plan.cases.values(), self.solution.posterior
        inputs = [(*jax.tree.map(itemgetter(case), by_case), arrays) for case in np.flatnonzero(chances)]
        if (names := tuple(sorted(arrays))) not in self._compiled:
            self._compiled[names] = compiled(system.sum_variance, *inputs[0])
        variances = np.array([self._compiled[names](*each) for each in inputs])
        return variances if np.isfinite(variances).all() else None

    def mode(self, names: Iterable[str] | None = None) -> Mode:
        nodes, cases, moments = self.plan.program.nodes, self.plan.cases, self.solution.moments
        chosen = [name for name in self._reported(names) if self.variable(name)]
        if names is None:
            chosen = [name for name in chosen if nodes[name].is_random or name in moments]
        random = [name for name in chosen if names is not None or nodes[name].is_random]
        if others := [name for name in random if name not in moments or not nodes[name].is_random]:
            raise ModelError(
                f"The mode of {listing(others)} has no closed form here. Ask for that of other sites by name."
            )
        fixed = {name: moments[name][0] for name in random if not nodes[name].is_discrete}
        summed = [node.name for node in cases.nodes if node.name not in chosen]
        if not summed:
            best, log_prob = cases.best(self.plan.peaks(fixed) if fixed else self.solution.log_evidence)
        elif not fixed and all((cases.rows[name] < 0).all() for name in chosen):
            best, log_prob = self._best_shared(chosen)
        else:
            raise ModelError(
                f"With {listing(summed)} summed out the mode has no closed form. Name those sites too."
            )
        values = {}
        for name in chosen:
            value = np.take_along_axis(moments[name][0], best[self.plan.rows[name]][None], 0)[0]
            value = np.asarray(self.variables[name].named(np.asarray(value)))
            values[name] = value if value.ndim else value.item()
        return Mode(values, log_prob)

    def _best_shared(self, names: Sequence[str]) -> tuple[np.ndarray, float]:
        count, step = self.plan.cases.shape
        columns = [self.solution.moments[name][0][::step].reshape(count, -1) for name in names]
        _, first, group = np.unique(
            np.hstack([np.zeros((count, 1)), *columns]), axis=0, return_index=True, return_inverse=True
        )
        totals = np.bincount(group.ravel(), self._shared)
        return first[totals.argmax(), None] * step, self._total + float(np.log(totals.max()))

    def _knower(self, *names: str) -> SampledPosterior:
        """Draws that are right for these sites."""
        return self.sampled

    @cached_property
    def sampled(self) -> SampledPosterior:
        arrays = completed(self.problem, self._draws(), (CHAINS, DRAWS))
        return SampledPosterior(variables=self.variables, arrays=arrays)

    def _draws(self) -> dict[str, np.ndarray]:
        """A case for each row, and then the Gaussian sites in those cases."""
        plan, generator = self.plan, self.problem.generator("gaussian")
        shared = generator.choice(len(self._shared), COUNT, p=self._shared)
        firsts = (shared * plan.cases.shape[1]).astype(np.int16)
        cases = np.repeat(firsts[:, None], self._weights.shape[1], axis=1)
        levels = generator.random(cases.shape)
        for cumulative in self._conditional.cumsum(1).swapaxes(0, 1)[:-1]:
            cases += levels >= cumulative[shared]
        drawn = {
            node.name: np.take_along_axis(
                self.solution.moments[node.name][0], cases[:, plan.rows[node.name]], 0
            )
            for node in plan.cases.nodes
        }
        if not plan.system.latent:
            return drawn
        draw = self._sampler(generator)
        for case in np.unique(cases).tolist():
            used = np.flatnonzero((cases == case).any(1))
            for name, rows in draw(case, len(used)).items():
                if len(used) == COUNT and name not in drawn:  # later cases overwrite their own rows
                    drawn[name] = rows
                    continue
                whole = drawn.setdefault(name, np.empty((COUNT, *rows.shape[1:])))
                whole[used] = np.where(cases[used][:, plan.rows[name]] == case, rows, whole[used])
        return drawn

    def _sampler(self, generator: np.random.Generator) -> Callable[[int, int], dict[str, np.ndarray]]:
        system, by_case = self.plan.system, self.solution.posterior
        size = sum(node.value.size for node in system.latent)
        batch = int(np.clip(BATCH_ELEMENTS // max(size, 1), 1, max(COUNT // self.plan.cases.shape[0], 16)))

        run = compiled(
            lambda key, posterior: system.draw(posterior, jax.random.wrap_key_data(key), batch),
            np.zeros(2, np.uint32),
            jax.tree.map(itemgetter(0), by_case),
        )

        def draw(case: int, count: int) -> dict[str, np.ndarray]:
            posterior = jax.device_put(jax.tree.map(itemgetter(case), by_case))
            batches = [run(key, posterior) for key in random_keys(generator, -(-count // batch))]
            return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *batches)

        return draw
