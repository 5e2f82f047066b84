"""A probabilistic programming language on JAX.

Public names load on first use, so that a query on a network file never imports JAX.
"""

from importlib import import_module
from typing import Any

from ppl.core.garbage import collector_paused
from ppl.core.runtime import configure_jax

configure_jax()

_EXPORTS = {
    "ppl.core.errors": (
        "ConvergenceWarning DataError Error ImpossibleEvidence Interrupted ModelError NotIdentifiable "
        "ParseError TooLarge"
    ),
    "ppl.core.records": "Bounds Likelihood Mode at",
    "ppl.graphs": "Graph",
    "ppl.handlers": "decide deterministic factor index observe param plate sample scan utility",
    "ppl.networks": "Decision Network Table Utility read",
    "ppl.results": "Posterior",
    "ppl.inference": "Engine condition do graph infer simulate",
    "ppl.inference.exact.engine": "Enumerate Exact",
    "ppl.inference.gaussian": "Kalman",
    "ppl.inference.mcmc.engine": "HMC Metropolis NUTS",
    "ppl.inference.importance.engine": "Importance Rejection",
    "ppl.inference.particles.engine": "ParticleMCMC SMC",
    "ppl.inference.gibbs.engine": "Gibbs",
    "ppl.inference.messages.engine": "BeliefPropagation MeanField",
    "ppl.inference.calibration": "calibrate",
    "ppl.inference.loading": "load",
    "ppl.results.comparison": "compare",
    "ppl.inference.variational.engine": "Laplace Pathfinder SVI",
    "ppl.inference.exact.rows": "infer_rows",
    "ppl.inference.expectation.engine": "EP",
    "ppl.causal.identification": "Estimand identify",
    "ppl.causal.estimation": "Effect check_graph effect",
    "ppl.decisions": "solve value_of_information",
    "ppl.queries": "query sensitivity",
    "ppl.learning.undirected.crf": "CRF",
    "ppl.learning": "fit learn_parameters learn_structure score",
    "ppl.graphs.equivalence": "hamming_distance",
}
_MODULES = {
    "constraints": "ppl.distributions.constraints",
    "dist": "ppl.distributions",
    "handlers": "ppl.handlers",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}

__all__ = sorted([*_HOMES, *_MODULES])


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'ppl' has no attribute {name!r}")
    with collector_paused():  # importing JAX makes many objects, and no garbage
        module = import_module(_MODULES.get(name) or _HOMES[name])
    value = module if name in _MODULES else getattr(module, name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__
