"""Sum-product for many rows of evidence at once, a bounded batch at a time."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.core.context import WORKERS
from ppl.core.counting import distinct_rows
from ppl.core.errors import TooLarge
from ppl.core.executors import distribute
from ppl.core.factors import Factor
from ppl.core.runtime import available_cores
from ppl.inference.exact.limits import default_max_bytes, require_memory
from ppl.inference.exact.planner import Marginals, Planner, Scope
from ppl.inference.exact.structure import Structure

_PLANNING = 50_000  # the entries that could be computed in the time it takes to plan for one factor
_WORTH_THREADS = 2 * 10**7


class Answers(NamedTuple):
    """For each scope its joint, of shape (case, row), and for each row the log of its scaled total."""

    joints: dict[Scope, np.ndarray]
    log_totals: np.ndarray


def answer_rows(
    structure: Structure,
    variables: Scope,
    codes: np.ndarray,
    scopes: tuple[Scope, ...],
    max_bytes: int | None,
) -> Answers:
    """Answer each row of `codes`, of shape (variable, row). A variable's size stands for an empty cell.

    Rows with different cells empty share one plan, unless they would be cheaper with a plan for each pattern.
    """
    count = codes.shape[1]
    empty = (
        codes == np.array([structure.sizes[variable] for variable in variables], dtype=codes.dtype)[:, None]
    )
    if not count:
        return _blank(structure, scopes, 0)
    gappy = empty[empty.any(axis=1) & ~empty.all(axis=1)]
    if not len(gappy):
        return _Job(structure, variables, codes, empty, scopes, max_bytes).run()
    first, kinds = distinct_rows(gappy, [2] * len(gappy))
    with suppress(TooLarge):
        job = _Job(structure, variables, codes, empty, scopes, max_bytes)
        if job.work < 8 * _PLANNING * len(first) * len(job.planner.framer.needed()):
            return job.run()
    answers = _blank(structure, scopes, count)
    groups = np.split(np.argsort(kinds, kind="stable"), np.cumsum(np.bincount(kinds))[:-1])
    parts = distribute(
        partial(_answer_pattern, structure, variables, scopes, max_bytes),
        ((codes[:, rows], empty[:, rows]) for rows in groups),
    )
    for rows, part in zip(groups, parts, strict=True):
        answers.log_totals[rows] = part.log_totals
        for scope, joint in part.joints.items():
            answers.joints[scope][:, rows] = joint
    return answers


def _answer_pattern(
    structure: Structure,
    variables: Scope,
    scopes: tuple[Scope, ...],
    max_bytes: int | None,
    codes: np.ndarray,
    empty: np.ndarray,
) -> Answers:
    return _Job(structure, variables, codes, empty, scopes, max_bytes).run()


def _blank(structure: Structure, scopes: tuple[Scope, ...], count: int) -> Answers:
    cases = {scope: np.prod([structure.sizes[variable] for variable in scope]) for scope in scopes}
    return Answers({scope: np.empty((cases[scope], count)) for scope in scopes}, np.empty(count))


class _Sensed(NamedTuple):
    planner: Planner
    nbytes: int


def sensed(structure: Structure, variables: Scope, indirect: tuple[bool, ...]) -> _Sensed:
    """A planner that observes some variables through a sensor, which either copies the state or is silent."""
    sizes, sensors, observed = list(structure.sizes), [], []
    for variable, through_sensor in zip(variables, indirect, strict=True):
        observed.append(len(sizes) if through_sensor else variable)
        if through_sensor:
            size = sizes[variable]
            sensors.append(Factor((variable, len(sizes)), np.hstack([np.eye(size), np.ones((size, 1))])))
            sizes.append(size + 1)
    return _Sensed(Planner(structure.extended(sizes, sensors), tuple(observed)), 200 * len(sizes))


class _Question(NamedTuple):
    """What decides a plan. Plans cannot be pickled, so a worker makes its own from this."""

    structure: Structure
    present: Scope
    indirect: tuple[bool, ...]
    scopes: tuple[Scope, ...]
    rows: int
    max_bytes: int

    @property
    def planner(self) -> Planner:
        return self.structure.cache.get(self[:3], sensed, *self[:3]).planner

    @property
    def plan(self) -> Marginals:
        return self.structure.cache.get((self.planner, *self[3:]), self.planner.plan_rows, *self[3:])

    def answer(self, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The joints end to end, and the log totals, for a batch of rows."""
        sums, count = self.plan.sums, len(self.scopes)
        flat, logs = sums.for_rows(codes.astype(np.intp), self.max_bytes)
        return flat[: int(sums.lengths[:count].sum())], logs[count:].sum(axis=0)


class _Job:
    """Rows that share a plan."""

    def __init__(
        self,
        structure: Structure,
        variables: Scope,
        codes: np.ndarray,
        empty: np.ndarray,
        scopes: tuple[Scope, ...],
        max_bytes: int | None,
    ) -> None:
        seen = np.flatnonzero(~empty.all(axis=1))
        asked = {variable for scope in scopes for variable in scope}
        present = tuple(variables[at] for at in seen)
        indirect = tuple(bool(variables[at] in asked or empty[at].any()) for at in seen)
        self.codes, self.scopes = codes[seen], scopes
        self.max_bytes = default_max_bytes() if max_bytes is None else max_bytes
        rows = 2 ** (codes.shape[1] - 1).bit_length()
        self.question = _Question(structure, present, indirect, scopes, rows, self.max_bytes)
        self.planner, self.plan = self.question.planner, self.question.plan
        self.work = self.plan.sums.cost * -(-codes.shape[1] // self.plan.batch)

    def run(self) -> Answers:
        sums, count = self.plan.sums, self.codes.shape[1]
        cases = int(sums.lengths[: len(self.scopes)].sum())
        require_memory(8 * cases * count, self.max_bytes)
        probs, log_totals = np.empty((cases, count)), np.empty(count)

        answer = self.question.answer
        batches = [slice(start, start + self.plan.batch) for start in range(0, count, self.plan.batch)]

        def run_batch(rows: slice) -> None:
            probs[:, rows], log_totals[rows] = answer(self.codes[:, rows])

        threads = min(available_cores(), len(batches), self.max_bytes // (4 * sums.bytes_needed))
        if threads > 1 and self.work > _WORTH_THREADS and not WORKERS.get():
            from threadpoolctl import threadpool_limits

            with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
                list(pool.map(run_batch, batches))
        else:
            parts = distribute(answer, ((self.codes[:, rows],) for rows in batches))
            for rows, part in zip(batches, parts, strict=True):
                probs[:, rows], log_totals[rows] = part
        probs[:, log_totals == -np.inf] = np.nan
        places = zip(self.plan.starts.items(), sums.lengths, strict=False)
        return Answers(
            {scope: probs[start : start + length] for (scope, start), length in places}, log_totals
        )
