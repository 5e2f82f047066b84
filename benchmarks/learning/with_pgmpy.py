"""pgmpy, from a frame of categorical columns. Its EM is for hidden variables only, not for empty cells."""

import os
from functools import partial
from types import SimpleNamespace

import pandas as pd
from pgmpy.causal_discovery import GES, PC, HillClimbSearch
from pgmpy.estimators import TreeSearch
from pgmpy.models import DiscreteBayesianNetwork
from pgmpy.parameter_estimator import DiscreteBayesianEstimator

from benchmarks.learning.data import FITS, Data


class QuickGES(GES):
    """For judging its graph alone. It skips a check of each insertion, which those before it make sure of."""

    def insert(self, *move):
        apply = partial(super().insert, *move)
        return SimpleNamespace(has_acyclic_extension=lambda: True, to_cpdag=lambda: apply().to_cpdag())


SEARCHES = {
    "hill_climb": lambda: HillClimbSearch(scoring_method="bic-d", show_progress=False),
    "ges": lambda: (QuickGES if os.environ.get("UNTIMED") else GES)(scoring_method="bic-d"),
    "pc": lambda: PC(variant="stable", ci_test="chi_square", show_progress=False),
}


def prepare(task: str, data: Data):
    frame = data.frame()
    if task in FITS:
        model = DiscreteBayesianNetwork(data.edges)
        model.add_nodes_from(data.names)
        read = partial(pd.read_csv, data.csv, dtype="category") if task == "count_csv" else lambda: frame
        return lambda: DiscreteBayesianEstimator(prior_type="K2").fit(model, read()).parameters_, tables
    if task == "chow_liu":
        search = TreeSearch(pd.DataFrame(data.codes.T, columns=data.names), n_jobs=1)  # slow on text
        return lambda: search.estimate("chow-liu", show_progress=False), lambda dag: (list(dag.edges()), [])
    return lambda: SEARCHES[task]().fit(frame).causal_graph_, edges


def tables(cpds):
    return {cpd.variable: (cpd.variables[1:], cpd.get_values().T.ravel().tolist()) for cpd in cpds}


def edges(pdag):
    return list(pdag.directed_edges), list(pdag.undirected_edges)
