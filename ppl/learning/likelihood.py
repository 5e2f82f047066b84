"""The log likelihood of a model's params, with its latent sites summed or integrated out."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.inference.gaussian.conditional import conditional_parts, log_marginal
from ppl.inference.parameters import Parameters
from ppl.inference.problem import Problem
from ppl.inference.rewrites.gaussian import integrate_chains, integrate_static
from ppl.inference.rewrites.gaussian.kinds import Unsuited
from ppl.inference.rewrites.marginal import Marginal
from ppl.inference.rewrites.summing import sum_out
from ppl.inference.simulation import without_observations
from ppl.learning.undirected.field import Field
from ppl.program import Node, Program
from ppl.program.audit import require_sound
from ppl.program.compilation import run_once
from ppl.program.unconstrained import Unconstrained

_REMEDY = "Make them params too, or give the params priors and use `ppl.infer`."


class Likelihood:
    """Functions of one vector of unconstrained reals, which can be traced.

    Where factors or improper sites leave the model unnormalised, `free` is the program with nothing seen, and
    the log likelihood is ln Z(observed) - ln Z(free).
    """

    def __init__(self, problem: Problem) -> None:
        self.parameters = Parameters()
        self.starts, model = self.parameters.starts, self.parameters.as_latent(problem.model)
        self.program = program = replace(problem, model=model).program
        if not self.starts:
            raise ModelError("The model has nothing to fit. Mark what is to be optimised with `ppl.param`.")
        self.coordinates = Unconstrained(program, [program.nodes[name] for name in self.starts])
        self.free = None
        if not self._is_normalised():
            self.free = replace(problem, model=without_observations(model)).program

    def exact(self) -> Callable[[Any], Any]:
        """The log likelihood. Raises `TooLarge` if a sum is out of reach."""
        observed, free, copies = self.marginal(self.program), None, 1
        if self.free is not None:
            sites = self.unknowns(self.free)
            if sites and all(node.is_finite for node in sites):
                copies = self.field.count
            free = self.marginal(self.field.row_program() if copies > 1 else self.free)

        def log_likelihood(x: Any) -> Any:
            values, _ = self.coordinates.constrain(x)
            return observed(values) - (copies * free(values) if free else 0)

        return log_likelihood

    def unknowns(self, program: Program) -> list[Node]:
        """The latent sites that evidence bears on, other than the params."""
        return [node for node in program.unknowns(program.relevant) if node.name not in self.starts]

    @cached_property
    def field(self) -> Field:
        """Of the program with nothing seen."""
        assert self.free is not None
        return self.field_of(self.free)

    def field_of(self, program: Program) -> Field:
        sites = self.unknowns(program)
        if others := [node.name for node in sites if not node.is_finite]:
            raise ModelError(
                f"This objective needs the conditional distributions of {listing(others)}, which are not "
                "finite. Give them finitely many states, or write the model without factors."
            )
        return Field(program, self.starts, sites)

    def start(self) -> np.ndarray:
        return np.concatenate([self.parameters.free(name).ravel() for name in self.starts])

    def values(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """Each array of each param, after a check that the model is sound there."""
        constrain = self.coordinates.constrain
        values = constrain.layout.unflatten(run_once(constrain.block, [x]))[0]
        nodes = [node for name, node in self.program.nodes.items() if name in self.program.relevant]
        point = {node.name: node.known_value for node in nodes if node.is_random} | values
        require_sound(
            self.program, nodes, {name: np.asarray(value)[None] for name, value in point.items()}, 1, True
        )
        return values

    def marginal(self, program: Program) -> Callable[[Mapping[str, Any]], Any]:
        """The log density of the program, as a function of the params alone."""
        keep, rest, parts = self.starts.keys(), program.relevant, []
        for sites, names in conditional_parts(program, self.unknowns(program)):
            try:
                parts.append(log_marginal(program, sites, names, self.starts))
            except Unsuited as reason:
                continuous = listing(node.name for node in sites if not node.is_finite)
                raise ModelError(
                    f"`fit` cannot integrate out {continuous}, because {reason}. {_REMEDY}"
                ) from None
            rest -= names
        rewrites = (
            sum_out,
            lambda program, names: integrate_chains(program, names, keep),
            lambda program, names: integrate_static(program, names, keep),
        )
        marginal = Marginal(program, rest, rewrites)
        if left := [node.name for node in marginal.unknowns if node.name not in keep]:
            raise ModelError(
                f"`fit` cannot sum or integrate out {listing(left)}, which are neither finite nor "
                f"linear-Gaussian. {_REMEDY}"
            )
        return lambda values: sum((part(values) for part in parts), marginal.log_density(values))

    def _is_normalised(self) -> bool:
        """With nothing observed, or if they read only params and data, factors are likelihoods themselves."""
        nodes = [node for name, node in self.program.nodes.items() if name not in self.starts]
        seen = [node for node in nodes if node.observation is not None]
        below = self.program.descendants(node.name for node in nodes if node.is_random)
        has_factor = any(self.program.nodes[name].site.kind == "factor" for name in below)
        counted = [*seen, *(node for node in nodes if node.is_finite)]
        return not seen or (not has_factor and all(node.law.is_proper for node in counted))
