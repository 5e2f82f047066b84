"""Solving a problem under a checkpoint, once it is certain that the file is of this very run."""

import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ppl.core.context import CHECKPOINT
from ppl.core.errors import DataError, ModelError
from ppl.inference.checkpoints.fingerprints import digest, edition, program_description
from ppl.inference.checkpoints.store import Store
from ppl.inference.engine import Engine
from ppl.inference.exact.engine import Enumerate, Exact
from ppl.inference.gaussian import Kalman
from ppl.inference.gibbs.engine import Gibbs
from ppl.inference.mcmc.engine import ChainSampler
from ppl.inference.particles.engine import SMC, ParticleMCMC
from ppl.inference.problem import Problem
from ppl.inference.router import solve
from ppl.inference.variational.engine import SVI
from ppl.networks import Network
from ppl.results import Posterior

_RESUMABLE = ChainSampler, Gibbs, SVI, SMC, ParticleMCMC
_EXACT = Exact, Enumerate, Kalman


def solve_resumably(problem: Problem, checkpoint: str | os.PathLike[str]) -> Posterior:
    if not (problem.engine is None or isinstance(problem.engine, _RESUMABLE + _EXACT)):
        raise ModelError(
            f"{type(problem.engine).__name__} cannot resume. Drop `checkpoint`, or use MCMC, SVI or SMC."
        )
    store = Store(_file(checkpoint), edition())
    if store.is_of_another_edition:
        warnings.warn(
            f"The checkpoint {str(store.path)!r} was written with another version of ppl or its libraries, "
            "which may draw differently, so this run starts afresh. That version can still resume from it.",
            stacklevel=3,
        )
    if problem.seed is None:
        problem.seed = store.header.get("seed", problem.entropy)
        vars(problem).pop("entropy")
    store.agree("seed", int(problem.seed))
    store.agree("engine or setting", digest(_settings(problem.engine)))
    store.agree("model or data", digest(_description(problem)))
    token = CHECKPOINT.set(store)
    try:
        posterior = solve(problem)
    except BaseException:
        with suppress(DataError):  # what stopped the run matters more
            store.close()
        raise
    finally:
        CHECKPOINT.reset(token)
    try:
        store.close()
    except DataError as error:  # the run is over, and its result must not be lost for its checkpoint
        warnings.warn(str(error), stacklevel=3)
    if not (store.is_used or isinstance(problem.engine, _EXACT) or posterior.outcomes([]).exact):
        message = f"No checkpoint was kept, since this kind of run cannot resume. {posterior.explanation[0]}"
        warnings.warn(message, stacklevel=3)
    return posterior


def _file(checkpoint: Any) -> Path:
    if not isinstance(checkpoint, str | os.PathLike):
        raise ModelError(f"`checkpoint` must be the name of a file, not {checkpoint!r}.")
    path = Path(checkpoint).expanduser().absolute()
    if not path.parent.is_dir():
        raise DataError(f"Cannot write the checkpoint {str(path)!r}. Name a file in a folder that exists.")
    return path / "checkpoint.ppl" if path.is_dir() else path


def _settings(engine: Engine | None) -> Any:
    """Guides and optimizers are known only by what they compute, which the engines themselves compare."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: np.asarray(value[name]) for name in sorted(value)}
        return "code" if callable(value) or hasattr(value, "update") else value

    settings = vars(engine) if engine else {}
    return type(engine).__name__, {name: plain(value) for name, value in settings.items()}


def _description(problem: Problem) -> Any:
    if isinstance(problem.model, Network):  # Gibbs compares the tables
        return problem.model.variables
    from ppl.program import RandomControlFlow
    from ppl.program.reading import ContinuousControlFlow

    try:
        return program_description(problem.program)
    except (RandomControlFlow, ContinuousControlFlow) as error:
        raise ModelError(
            "A run cannot resume when the model's control flow depends on a site. Drop `checkpoint`, "
            "or choose between the branches with `jnp.where`."
        ) from error
