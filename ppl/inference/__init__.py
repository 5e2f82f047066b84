"""From a model and a question to a posterior. JAX is imported only when a model has to be traced."""

from ppl.inference.asking import graph, infer, simulate
from ppl.inference.editing import condition, do
from ppl.inference.engine import Engine
from ppl.inference.exact.engine import Enumerate, Exact
from ppl.inference.gaussian import Kalman
from ppl.inference.gibbs.engine import Gibbs
from ppl.inference.importance.engine import Importance, Rejection
from ppl.inference.mcmc.engine import HMC, NUTS, Metropolis
from ppl.inference.messages.engine import BeliefPropagation, MeanField
from ppl.inference.particles.engine import SMC, ParticleMCMC
from ppl.inference.variational.engine import SVI, Laplace, Pathfinder

__all__ = [
    "HMC",
    "NUTS",
    "SMC",
    "SVI",
    "BeliefPropagation",
    "Engine",
    "Enumerate",
    "Exact",
    "Gibbs",
    "Importance",
    "Kalman",
    "Laplace",
    "MeanField",
    "Metropolis",
    "ParticleMCMC",
    "Pathfinder",
    "Rejection",
    "condition",
    "do",
    "graph",
    "infer",
    "simulate",
]
