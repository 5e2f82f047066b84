"""pyAgrum, on all cores. It takes a frame by way of a CSV file, of which only the reading is timed."""

import os

import pyagrum as gum

from benchmarks.learning.data import EM_STEPS, FITS, Data


def prepare(task: str, data: Data):
    gum.setNumberOfThreads(len(os.sched_getaffinity(0)))
    template = gum.BayesNet()
    for name, states in zip(data.names, data.states, strict=True):
        template.add(gum.LabelizedVariable(name, name, states))
    template.addArcs(data.edges)

    def learn():
        learner = gum.BNLearner(data.csv, template, [""])
        if task == "hill_climb":
            return learner.useScoreBIC().useNoPrior().useExtendedGreedyHillClimbing().learnDAG()
        if task == "pc":
            return learner.usePC().learnPDAG()
        learner.useSmoothingPrior(1)
        if task == "em":
            learner.useEM(1e-12)
            learner.EMsetMaxIter(EM_STEPS)
        return learner.learnParameters(template.dag())

    def edges(graph):
        kinds = graph.arcs(), graph.edges() if task == "pc" else ()
        return [
            [(template.variable(a).name(), template.variable(b).name()) for a, b in kind] for kind in kinds
        ]

    return learn, tables if task in FITS else edges


def tables(network):
    cpts = {name: network.cpt(name) for name in network.names()}
    return {name: (cpt.names[:0:-1], cpt.toarray().ravel().tolist()) for name, cpt in cpts.items()}
