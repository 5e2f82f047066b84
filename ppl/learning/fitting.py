"""Maximum likelihood, and its stand-ins where the partition function is out of reach."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from ppl.core.errors import ModelError, TooLarge, warn
from ppl.core.names import require_known
from ppl.handlers import substitute
from ppl.inference.asking import pose
from ppl.learning.likelihood import Likelihood
from ppl.learning.optimising import minimise
from ppl.learning.undirected.contrastive import Contrastive, annealed_log_likelihood
from ppl.learning.undirected.pseudolikelihood import pseudolikelihood
from ppl.program.compilation import compile_block, run_once
from ppl.program.evaluation import stage
from ppl.program.gradients import stage_gradient
from ppl.results import Diagnostics

OBJECTIVES = ("likelihood", "pseudolikelihood", "contrastive")
_MOST_SLOPE = 1e-2  # of the objective, for each root of its size, at a point that counts as a maximum


@dataclass(frozen=True)
class Fit:
    """`model` is the model with its params at `params`, and takes the same data.

    `objective` is the value that was maximised. Contrastive divergence has none.
    """

    params: Mapping[str, Any]
    model: Callable[..., Any]
    diagnostics: Diagnostics
    objective: float | None
    _score: Callable[[], tuple[float, bool]] = field(repr=False, compare=False)

    @property
    def log_likelihood(self) -> float:
        """At `params`, whichever objective found them. It is estimated if it is out of reach."""
        return self._scored[0]

    @property
    def likelihood_is_exact(self) -> bool:
        return self._scored[1]

    @cached_property
    def _scored(self) -> tuple[float, bool]:
        return self._score()


def fit(model: Any, data: Any = None, *, objective: str = "likelihood", seed: int | None = 0) -> Fit:
    """Maximise the likelihood of the `param` sites from their `init`, with latent sites removed exactly.

    With factors it is ln Z(observed) - ln Z(free). Where Z is out of reach, `objective` may be
    "pseudolikelihood" or "contrastive", which draws by `seed`. The maximum is a local one: start a mixture's
    components apart.
    """
    require_known([objective], OBJECTIVES, "objective")
    problem = pose(model, data, seed=seed)
    likelihood = Likelihood(problem)
    start = likelihood.start()
    likelihood.values(start)
    # A normalised model has no partition function to avoid.
    is_exact = (
        objective == "likelihood" or likelihood.free is None or not likelihood.unknowns(likelihood.free)
    )
    value = None
    if is_exact or objective == "pseudolikelihood":
        x, value, slope = _maximise(_exact(likelihood) if is_exact else pseudolikelihood(likelihood), start)
        steepness = np.abs(slope) / (_MOST_SLOPE * np.sqrt(1 + abs(value)))
    else:
        x, steepness = Contrastive(likelihood, problem.generator("contrastive")).search(start)
    problems: tuple[str, ...] = ()
    if steepness.max() > 1:
        slices = likelihood.coordinates.slices
        steepest = next(name for name, own in slices.items() if own.stop > steepness.argmax())
        problems = (
            f"The likelihood was still rising in {steepest!r} when the search ended. It may have no "
            "maximum, as when a scale shrinks to zero: constrain it, start elsewhere, or rescale the data.",
        )
        warn(problems[0])
    params = {**problem.program.params, **likelihood.parameters.trees(likelihood.values(x))}
    score = partial(_score, likelihood, x, problem.generator("annealing"), value if is_exact else None)
    return Fit(params, substitute(params).wrap(problem.model), Diagnostics(problems=problems), value, score)


def _exact(likelihood: Likelihood) -> Callable[[Any], Any]:
    try:
        return likelihood.exact()
    except TooLarge as error:
        if likelihood.free is None:
            raise
        raise TooLarge(
            "The partition function is out of reach: use `objective='pseudolikelihood'` or "
            f"`objective='contrastive'`. {error}"
        ) from None


def _score(
    likelihood: Likelihood, x: np.ndarray, generator: np.random.Generator, known: float | None
) -> tuple[float, bool]:
    """The log likelihood, and whether it is exact."""
    if known is not None:
        return known, True
    try:
        log_likelihood = likelihood.exact()
    except TooLarge:
        return annealed_log_likelihood(likelihood, x, generator), False
    return float(run_once(stage(log_likelihood, x).block, [x])[0]), True


def _maximise(function: Callable[[Any], Any], start: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    block = stage_gradient(function, start)
    compiled = compile_block(block)

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = map(np.asarray, compiled(x.astype(block.inputs[0].dtype)))
        is_finite = np.isfinite(value) and np.isfinite(gradient).all()
        return (-float(value), -gradient.astype(float)) if is_finite else (np.inf, np.zeros_like(x))

    if loss(start)[0] == np.inf:
        raise ModelError(
            "The log likelihood or its gradient is not finite where the params start. "
            "Check the data for gaps and values outside the support, and change each `init`."
        )
    x, value, slope = minimise(loss, start)
    return x, -value, slope
