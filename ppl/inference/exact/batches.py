"""Sum-product for many rows of evidence at once, a bounded batch at a time."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ppl.core.counting import distinct_rows
from ppl.core.errors import TooLarge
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
    for rows in np.split(np.argsort(kinds, kind="stable"), np.cumsum(np.bincount(kinds))[:-1]):
        part = _Job(structure, variables, codes[:, rows], empty[:, rows], scopes, max_bytes).run()
        answers.log_totals[rows] = part.log_totals
        for scope, joint in part.joints.items():
            answers.joints[scope][:, rows] = joint
    return answers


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
        cache = structure.cache
        self.planner = cache.get((structure, present, indirect), sensed, structure, present, indirect).planner
        self.codes, self.scopes = codes[seen], scopes
        self.max_bytes = default_max_bytes() if max_bytes is None else max_bytes
        rows = 2 ** (codes.shape[1] - 1).bit_length()
        self.plan: Marginals = cache.get(
            (self.planner, scopes, rows, self.max_bytes), self.planner.plan_rows, scopes, rows, self.max_bytes
        )
        self.work = self.plan.sums.cost * -(-codes.shape[1] // self.plan.batch)

    def run(self) -> Answers:
        sums, count = self.plan.sums, self.codes.shape[1]
        cases = int(sums.lengths[: len(self.scopes)].sum())
        require_memory(8 * cases * count, self.max_bytes)
        probs, log_totals = np.empty((cases, count)), np.empty(count)

        def run_batch(start: int) -> None:
            rows = slice(start, start + self.plan.batch)
            flat, logs = sums.for_rows(self.codes[:, rows].astype(np.intp), self.max_bytes)
            probs[:, rows], log_totals[rows] = flat[:cases], logs[len(self.scopes) :].sum(axis=0)

        starts = range(0, count, self.plan.batch)
        workers = min(available_cores(), len(starts), self.max_bytes // (4 * sums.bytes_needed))
        if workers > 1 and self.work > _WORTH_THREADS:
            from threadpoolctl import threadpool_limits

            with threadpool_limits(1, "blas"), ThreadPoolExecutor(workers) as pool:
                list(pool.map(run_batch, starts))
        else:
            for start in starts:
                run_batch(start)
        probs[:, log_totals == -np.inf] = np.nan
        places = zip(self.plan.starts.items(), sums.lengths, strict=False)
        return Answers(
            {scope: probs[start : start + length] for (scope, start), length in places}, log_totals
        )
