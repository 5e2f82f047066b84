"""causal-learn, from an array of codes. BDeu is its only score for discrete data."""

import numpy as np
from causallearn.search.ConstraintBased.PC import pc
from causallearn.search.ScoreBased.GES import ges

from benchmarks.learning.cases import Data


def prepare(task: str, data: Data):
    codes = data.codes.T.astype(np.int64)

    def edges(graph):
        marks = graph.graph  # marks[a, b] is the mark at a's end: -1 for a tail, 1 for a head
        kinds = (marks == -1) & (marks.T == 1), np.triu((marks != 0) & (marks == marks.T))
        return [[(data.names[a], data.names[b]) for a, b in np.argwhere(kind)] for kind in kinds]

    if task == "ges":
        return lambda: ges(codes, "local_score_BDeu")["G"], edges
    return lambda: pc(codes, indep_test="gsq", show_progress=False).G, edges
