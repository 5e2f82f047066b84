"""`learn_structure` and `score`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.core.errors import DataError, ModelError
from ppl.core.executors import distribute, employing
from ppl.core.garbage import collector_paused
from ppl.core.names import listing, require_known
from ppl.graphs import Graph
from ppl.graphs.sets import Edge
from ppl.learning.dataset import Dataset, read_dataset
from ppl.learning.options import require_at_least
from ppl.learning.structure.knowledge import Knowledge
from ppl.learning.structure.results import Confidence, Found, LearnedGraph
from ppl.learning.structure.scores import SCORES, Score
from ppl.learning.structure.search import ges, hill_climb
from ppl.learning.structure.trees import chow_liu

if TYPE_CHECKING:
    from ppl.networks import Network

Oracle = Callable[[str, str, list[str]], float]

_ROWS_PER_RESTART = 200  # local optima deepen as the rows grow in number
_MOST_REDRAWS = 100
_METHODS = {"hill_climb": "Hill climbing", "ges": "GES", "pc": "PC", "chow_liu": "The Chow-Liu tree"}


def learn_structure(
    table: Any,
    *,
    method: str = "hill_climb",
    score: str = "bic",
    required: Graph | str | Iterable[Edge] = (),
    forbidden: Graph | str | Iterable[Edge] = (),
    max_parents: int | None = None,
    equivalent_sample_size: float = 1,
    tabu: int = 10,
    restarts: int | None = None,
    test: str | Oracle | None = None,
    alpha: float = 0.05,
    bootstrap: int = 0,
    columns: Iterable[str] | None = None,
    states: Mapping[str, Any] | None = None,
    weights: Any = None,
    interventions: Any = None,
    kind: str | None = None,
    seed: int | None = 0,
    executor: Any = None,
) -> LearnedGraph:
    """The graph that fits the table, with an undirected edge wherever the data cannot settle a direction.

    `method` is `"hill_climb"` or `"ges"`, which maximise `score`; `"pc"`, which makes each `test` at level
    `alpha`; or `"chow_liu"`, the tree of highest likelihood. `bootstrap` resamples fill `.confidence`,
    and go to the workers of `executor`, which is as for `infer`.
    """
    require_known([method], _METHODS, "method")
    require_known([score], SCORES, "score")
    require_at_least(
        0, whole=True, tabu=tabu, restarts=restarts or 0, bootstrap=bootstrap, max_parents=max_parents or 0
    )
    if not (isinstance(alpha, Real) and 0 < float(alpha) < 1):
        raise ModelError(f"alpha is {alpha!r}. Give a level between 0 and 1, such as 0.05.")
    if test is not None and method != "pc":
        raise ModelError(f"Only method='pc' makes tests, and this is {method!r}. Drop `test`.")
    chosen = (
        None if columns is None else list(dict.fromkeys([columns] if isinstance(columns, str) else columns))
    )
    data = read_dataset(table, chosen, states=states, kind=kind, weights=weights, interventions=interventions)
    _require_seen(data, "Leave it out of `columns=`.")
    if method == "pc" and data.forced:
        raise ModelError(
            "The tests of PC are for rows with no intervention. Use method='ges' or 'hill_climb'."
        )
    knowledge = Knowledge(data, required, forbidden, 1 if method == "chow_liu" else max_parents)
    test = test or ("g2" if data.states else "fisher_z")
    learner = _Learner(method, score, equivalent_sample_size, tabu, restarts, test, alpha, knowledge, seed)
    with employing(executor):
        with collector_paused():
            found = learner(data)
        jobs = zip(np.random.default_rng(seed).spawn(bootstrap) if bootstrap else ())
        confidence = _confidence(data.names, list(distribute(partial(_relearn, learner, data), jobs)))
    return LearnedGraph(data.names, found, confidence, learner.account(data))


def score(
    graph: Graph | Network | str,
    table: Any,
    score: str = "bic",
    *,
    equivalent_sample_size: float = 1,
    states: Mapping[str, Any] | None = None,
    weights: Any = None,
    interventions: Any = None,
    kind: str | None = None,
) -> float:
    """How well a DAG, or the class that a CPDAG stands for, fits the table. Higher is better.

    `"log_likelihood"` is the maximum, `"bic"` takes off half of ln(rows) for each free parameter, and
    `"bdeu"` is the log marginal likelihood. Columns that the graph does not name are left out.
    """
    from ppl.learning.graphs import as_dag, as_graph, numbered_parents  # which loads the networks

    given, declared = as_graph(graph, states)
    data = read_dataset(
        table, given.nodes, states=declared, kind=kind, weights=weights, interventions=interventions
    )
    _require_seen(data, "A score needs a column for every node.")
    if data.gappy:
        raise DataError(
            f"A score needs complete rows, but {listing(data.names[v] for v in data.gappy)} has empty cells. "
            "Drop those rows, or compare the `.log_likelihood` of what `ppl.learn_parameters` gives."
        )
    return Score(data, score, equivalent_sample_size, searched=False).total(
        numbered_parents(as_dag(given), data.names)
    )


def _require_seen(data: Dataset, remedy: str) -> None:
    if not data.total:
        raise DataError("The table has no rows to learn from.")
    if unseen := [data.names[variable] for variable in data.hidden]:
        raise DataError(f"The table has no values for {listing(unseen)}. {remedy}")


class _Learner(NamedTuple):
    method: str
    score: str
    equivalent_sample_size: float
    tabu: int
    restarts: int | None
    test: str | Oracle
    alpha: float
    knowledge: Knowledge
    seed: int | np.random.Generator | None

    def __call__(self, data: Dataset) -> Found:
        if data.gappy and data.states:
            from ppl.learning.structure.filling import filled  # which loads NumPy's generators

            free = Knowledge(data, (), (), None)
            data = filled(
                data,
                lambda rows: list(map(sorted, hill_climb(Score(rows, "bic"), free, self.tabu, 0))),
                np.random.default_rng(self.seed),
            )
        if self.method == "pc":
            from ppl.learning.structure.testing import by_tests

            return by_tests(data, self.test, self.alpha, self.knowledge)
        scores = Score(data, self._score_name, self.equivalent_sample_size)
        restarts = int(data.total // _ROWS_PER_RESTART) if self.restarts is None else self.restarts
        if self.method == "hill_climb":
            dag = hill_climb(scores, self.knowledge, self.tabu, restarts)
        elif self.method == "ges":
            dag = ges(scores, self.knowledge, restarts)
        else:
            dag = chow_liu(scores, self.knowledge)
        return Found(self.knowledge.pattern(dag), score=scores.total(dag))

    @property
    def _score_name(self) -> str:
        return "log_likelihood" if self.method == "chow_liu" else self.score

    def account(self, data: Dataset) -> str:
        test = "the given test" if callable(self.test) else f"{self.test} tests"
        means = f"{test} at level {self.alpha:g}" if self.method == "pc" else f"the score {self._score_name}"
        held = "states" if data.states else "measurements"
        gaps = " Empty cells were filled in by EM." if data.gappy else ""
        return f"{_METHODS[self.method]}, by {means}, on {data.total:.10g} rows of {held}.{gaps}"


def _relearn(learner: _Learner, data: Dataset, generator: np.random.Generator) -> Found:
    for _ in range(_MOST_REDRAWS):  # a measurement that seldom varies may not do so in a resample
        rows = _resampled(data, generator)
        if rows.states or (np.fmin.reduce(rows.values, axis=1) < np.fmax.reduce(rows.values, axis=1)).all():
            break
    return learner._replace(seed=generator)(rows)


def _resampled(data: Dataset, generator: np.random.Generator) -> Dataset:
    """As many cases, drawn with replacement. A row's weight is the number of cases that it stands for."""
    if data.weights is None:
        return data.take(generator.integers(data.values.shape[1], size=data.values.shape[1]))
    cases = generator.multinomial(max(1, round(data.total)), data.weights / data.total)
    return data.holding(data.values, cases.astype(float)).take(cases > 0)


def _confidence(names: Sequence[str], results: Sequence[Found]) -> dict[Edge, Confidence]:
    arcs = Counter(arc for found in results for arc in found.pattern.arcs())
    joined = Counter(
        (a, b) for found in results for a, others in enumerate(found.pattern.adjacent) for b in sorted(others)
    )
    return {
        (names[a], names[b]): Confidence(*(count / len(results) for count in (times, arcs[a, b], arcs[b, a])))
        for (a, b), times in joined.most_common()
    }
