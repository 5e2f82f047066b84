"""causal-learn, from an array of codes. BDeu is its only score for discrete data."""

import os

import numpy as np
from causallearn.score.LocalScoreFunction import local_score_BDeu
from causallearn.search.ConstraintBased.PC import pc
from causallearn.search.ScoreBased import GES
from scipy.special import gammaln

from benchmarks.learning.data import Data


def quick_bdeu(codes: np.ndarray, child: int, parents: list[int], _: None = None) -> float:
    """The value of its own score, without which its GES would take too long to have its graph judged."""
    columns = [codes[:, variable] for variable in (*parents, child)]
    sizes = [column.max() + 1 for column in columns]
    counts = np.bincount(np.ravel_multi_index(columns, sizes), minlength=np.prod(sizes))
    family, others = (
        (gammaln(table + 1 / table.size) - gammaln(1 / table.size)).sum()
        for table in (counts, counts.reshape(-1, sizes[-1]).sum(axis=1))
    )
    rest = codes.shape[1] - 1
    return family - others + len(parents) * np.log(1 / rest) + (rest - len(parents)) * np.log(1 - 1 / rest)


def prepare(task: str, data: Data):
    codes = data.codes.T.astype(np.int64)

    def edges(graph):
        marks = graph.graph  # marks[a, b] is the mark at a's end: -1 for a tail, 1 for a head
        kinds = (marks == -1) & (marks.T == 1), np.triu((marks != 0) & (marks == marks.T))
        return [[(data.names[a], data.names[b]) for a, b in np.argwhere(kind)] for kind in kinds]

    if task == "ges":
        if os.environ.get("UNTIMED"):
            assert np.isclose(quick_bdeu(codes, 0, [1, 2]), local_score_BDeu(codes, 0, [1, 2]), rtol=1e-12)
            GES.local_score_BDeu = quick_bdeu
        return lambda: GES.ges(codes, "local_score_BDeu")["G"], edges
    return lambda: pc(codes, indep_test="gsq", show_progress=False).G, edges
