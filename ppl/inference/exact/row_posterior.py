"""The posteriors of many rows of evidence, as one with a leading row axis."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from ppl.core.counting import distinct_rows
from ppl.core.errors import ImpossibleEvidence
from ppl.core.names import as_names, listing, require_known
from ppl.core.records import Mode
from ppl.inference.exact.batches import Answers, answer_rows
from ppl.inference.exact.limits import require_memory
from ppl.inference.exact.planner import Planner, Scope
from ppl.inference.exact.posterior import ExactPosterior
from ppl.inference.exact.sites import DiscreteSite, TabulatedPosterior, elementwise
from ppl.inference.exact.structure import Structure
from ppl.results import Axis, Diagnostics
from ppl.results.posterior import CHAINS, DRAWS, Element, Marginal, Outcomes


@dataclass(frozen=True, kw_only=True)
class RowDiagnostics(Diagnostics):
    """`impossible_rows` count from 0."""

    impossible_rows: tuple[int, ...] = ()


@dataclass(eq=False, repr=False, kw_only=True)
class RowPosterior(TabulatedPosterior):
    """`codes` has the distinct rows of evidence on `observed`, and `kinds` says which of them each row is."""

    structure: Structure
    sites: Mapping[str, DiscreteSite]
    observed: Scope
    codes: np.ndarray
    kinds: np.ndarray
    answers: Answers
    seed: int | None
    max_bytes: int | None

    @property
    def log_evidence(self) -> np.ndarray:
        return self.answers.log_totals[self.kinds] + self.structure.shift

    def marginal(self, name: str, *others: str) -> Marginal:
        sites = [self._site(each) for each in (name, *others)]
        ids, counts = elementwise(sites), [len(site.states) for site in sites]
        groups = ids.reshape(-1, len(sites)).tolist()
        scopes = [tuple(dict.fromkeys(group)) for group in groups]
        require_memory(8 * math.prod(counts) * len(groups) * len(self.kinds), self.max_bytes)
        joints = self.answers.joints
        if missing := tuple(dict.fromkeys(scope for scope in scopes if scope not in joints)):
            joints = (
                joints
                | answer_rows(self.structure, self.observed, self.codes, missing, self.max_bytes).joints
            )
        table = np.zeros((*counts, self.codes.shape[1], len(groups)))
        for element, (group, scope) in enumerate(zip(groups, scopes, strict=True)):
            cases = np.indices([self.structure.sizes[variable] for variable in scope]).reshape(len(scope), -1)
            table[..., element][*(cases[scope.index(variable)] for variable in group)] = joints[scope]
        probs = table.take(self.kinds, axis=-2).reshape(math.prod(counts), len(self.kinds), *ids.shape[:-1])
        keys = product(*(site.states for site in sites)) if others else sites[0].states
        return dict(zip(keys, probs, strict=True))

    def mode(self, names: Iterable[str] | None = None) -> Mode:
        """Each row's most probable values of `names` (default: the targets), the rest summed out."""
        names = list(self.sites) if names is None else as_names(names)
        require_known(names, self.sites)
        possible = self.answers.log_totals > -np.inf
        modes = [self._posterior(kind).mode(names) for kind in np.flatnonzero(possible)]
        log_probs = np.full(len(possible), -np.inf)
        log_probs[possible] = [mode.log_prob for mode in modes]
        values = {}
        for name in names:
            best = np.array([mode.values[name] for mode in modes], dtype=object)
            values[name] = np.full((len(possible), *self.sites[name].variable.shape), None)
            values[name][possible] = best.reshape(-1, *values[name].shape[1:])
            values[name] = values[name][self.kinds]
            if possible.all() and len(set(map(type, self.sites[name].states))) == 1:
                values[name] = np.array(values[name].tolist())
        return Mode(values, log_probs[self.kinds])

    def values(self, name: str) -> np.ndarray:
        self._site(name)
        return self._draws[name]

    def outcomes(self, elements: Sequence[Element]) -> Outcomes:
        by_row = defaultdict(list)
        for at, (name, position) in enumerate(elements):
            row, within = divmod(position, self._site(name).ids.size)
            by_row[row].append((at, (name, within)))
        columns: dict[int, np.ndarray] = {}
        weights = np.ones(1)
        for row, members in by_row.items():  # the rows are independent
            part = self._row(row).outcomes([element for _, element in members])
            require_memory(8 * (len(elements) + 1) * len(weights) * len(part.weights), self.max_bytes)
            columns = {at: column.repeat(len(part.weights)) for at, column in columns.items()}
            for (at, _), column in zip(members, part.columns, strict=True):
                columns[at] = np.tile(column, len(weights))
            weights = np.outer(weights, part.weights).ravel()
        return Outcomes([columns[at] for at in range(len(elements))], weights, exact=True)

    @cached_property
    def _draws(self) -> dict[str, np.ndarray]:
        shapes = {name: (CHAINS, DRAWS, *variable.shape) for name, variable in self.variables.items()}
        require_memory(8 * sum(map(math.prod, shapes.values())), self.max_bytes)
        possible = self.log_evidence > -np.inf  # the draws of any other row are NaN
        draws = {
            name: np.full(shapes[name], site.values(0) if possible.all() else np.nan)
            for name, site in self.sites.items()
        }
        seeds = np.random.default_rng(self.seed).integers(2**63, size=len(self.kinds))
        for row in np.flatnonzero(possible).tolist():
            posterior = replace(self._row(row), seed=int(seeds[row]))
            for name in self.sites:
                draws[name][:, :, row] = posterior.values(name)
        return draws

    @cached_property
    def _planners(self) -> dict[Scope, Planner]:
        return {}

    def _site(self, name: str) -> DiscreteSite:
        require_known([name], self.sites, "target")
        return self.sites[name]

    def _row(self, row: int) -> ExactPosterior:
        if self.answers.log_totals[self.kinds[row]] == -np.inf:
            raise ImpossibleEvidence(
                f"The evidence of row {row} is impossible. Drop that row from the table."
            )
        return self._posterior(self.kinds[row])

    def _posterior(self, kind: Any) -> ExactPosterior:
        cells = zip(self.observed, self.codes[:, kind].tolist(), strict=True)
        seen = {variable: code for variable, code in cells if code < self.structure.sizes[variable]}
        if tuple(seen) not in self._planners:
            self._planners[tuple(seen)] = Planner(self.structure, tuple(seen))
        return ExactPosterior(
            variables={name: site.variable for name, site in self.sites.items()},
            sites=self.sites,
            planner=self._planners[tuple(seen)],
            evidence=list(seen.values()),
            max_bytes=self.max_bytes,
        )


def answer_table(
    structure: Structure,
    sites: Mapping[str, DiscreteSite],
    observed: Scope,
    codes: np.ndarray,
    seed: int | None,
    max_bytes: int | None,
) -> RowPosterior:
    """The marginals of `sites` for codes of shape (variable, row). Identical rows are computed once."""
    sites = {name: DiscreteSite(site.variable, np.asarray(site.ids)) for name, site in sites.items()}
    first, kinds = distinct_rows(codes, [structure.sizes[variable] + 1 for variable in observed])
    codes = codes[:, first]
    scopes = dict.fromkeys((variable,) for site in sites.values() for variable in site.ids.ravel().tolist())
    answers = answer_rows(structure, observed, codes, tuple(scopes), max_bytes)
    impossible = tuple(np.flatnonzero(answers.log_totals[kinds] == -np.inf).tolist())
    problem = (
        f"The evidence is impossible in {len(impossible)} of {len(kinds)} rows, whose probabilities are NaN: "
        f"{listing(impossible)}, counting from 0. `ppl.infer` names the findings at fault in a row."
    )
    rows = Axis(len(kinds), "row")
    return RowPosterior(
        variables={name: replace(v, axes=(rows, *v.axes), observed=False) for name, (v, _) in sites.items()},
        explanation=(
            f"Exact inference on {len(kinds)} rows of evidence, because every variable is discrete.",
            f"The {len(first)} distinct rows went through a junction tree together, in batches.",
        ),
        diagnostics=RowDiagnostics(problems=(problem,) if impossible else (), impossible_rows=impossible),
        structure=structure,
        sites=sites,
        observed=observed,
        codes=codes,
        kinds=kinds,
        answers=answers,
        seed=seed,
        max_bytes=max_bytes,
    )
