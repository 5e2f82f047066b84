"""The ways in to Gaussian inference. JAX is imported only when one is run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ppl.core.errors import ModelError
from ppl.core.names import require_known
from ppl.inference.engine import Engine

if TYPE_CHECKING:
    from ppl.inference.problem import Problem
    from ppl.results import Posterior


@dataclass(frozen=True)
class Kalman(Engine):
    """A Kalman filter and smoother for a scan whose sites are Gaussian, with means that may be nonlinear.

    `method` is "extended", which linearises each step at the current mean, or "unscented", which fits a line
    through points spread over the current belief. Both are exact if the model is linear.
    """

    method: str = "extended"

    def __post_init__(self) -> None:
        require_known([self.method], ("extended", "unscented"), "Kalman method")

    def run(self, problem: Problem) -> Posterior:
        from ppl.inference.gaussian.solving import plan_filter, run_plan
        from ppl.inference.rewrites.gaussian.kinds import Unsuited

        try:
            plan = plan_filter(problem.program, self.method)
        except Unsuited as reason:
            raise ModelError(
                f"A Kalman filter needs one scan of Gaussian sites with known parameters, but {reason}. "
                "Fix unknown parameters with `do=`, or use `ppl.NUTS()`."
            ) from None
        return run_plan(problem, plan)


def infer_gaussian(problem: Problem) -> Posterior:
    """The exact posterior of a program that is linear-Gaussian given its discrete sites."""
    from ppl.inference.gaussian.solving import run_plan
    from ppl.inference.gaussian.suitability import plan_if_exact

    if isinstance(plan := plan_if_exact(problem.program), str):
        raise ModelError(
            f"Exact inference needs continuous sites to be linear-Gaussian, but {plan}. "
            "Use `ppl.NUTS()`, or give no engine."
        )
    return run_plan(problem, plan)
