"""Draws from the prior."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ppl.core.names import listing
from ppl.distributions import Delta
from ppl.handlers import Handler, Site
from ppl.handlers.site import broadcast
from ppl.handlers.stack import Forward
from ppl.inference.forward import Completion, random_keys, require_drawable
from ppl.inference.problem import Problem
from ppl.inference.reexecution import simulate_runs
from ppl.inference.variables import describe_all
from ppl.networks import Network
from ppl.program import RandomControlFlow
from ppl.results import Posterior
from ppl.results.cases import SampledPosterior


class Unobserve(Handler):
    """Forget what was seen, but of the sites `spared`. Each keeps the shape of its observation."""

    def __init__(self, spared: Collection[str]) -> None:
        self.spared = spared

    def process(self, site: Site, forward: Forward) -> Site:
        if not site.observed or site.name in self.spared:
            return forward(site)
        if isinstance(point := site.family, Delta):  # a deterministic site that was conditioned on
            value = broadcast(point.v, site.shape)
            return forward(
                replace(site, kind="deterministic", distribution=None, observation=None, value=value)
            )
        return forward(replace(site, observation=None, value=None, scale=None, mask=None))


def without_observations(model: Any, spared: Collection[str] = ()) -> Any:
    if isinstance(model, Network) and not model.evidence:
        return model
    return Unobserve(spared).wrap(model)


@dataclass(eq=False)
class _Simulated(Problem):
    """It sees nothing, but predicts by way of the problem `asked`, whose data tells what the outcomes are."""

    asked: Problem = field(kw_only=True)

    def predict(self, posterior: Posterior, data: Any, given: Any, do: Any) -> Posterior:
        return self.asked.predict(posterior, data, given, do)


def simulate_prior(asked: Problem, draws: int) -> Posterior:
    problem = _Simulated(
        without_observations(asked.model), asked.data, {}, asked.do, asked.entropy, asked=asked
    )
    explanation: tuple[str, ...] = (f"{draws} independent draws from the prior, with nothing observed.",)
    if problem.do:
        explanation += (f"Set by do: {listing(problem.do)}.",)
    arrays: Mapping[str, Any]
    try:
        program = problem.program
    except RandomControlFlow:
        variables, arrays = simulate_runs(problem, draws)
    else:
        latent = {name for name, node in program.nodes.items() if node.is_latent}
        require_drawable(program, latent, "Use `ppl.infer`, which weighs it.")
        keys = random_keys(problem.generator("forward"), draws)
        variables, arrays = describe_all(program), Completion(program, {}, (1, draws), keys).checked()
    return SampledPosterior(variables=variables, arrays=arrays, explanation=explanation, origin=problem)
