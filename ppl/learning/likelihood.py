"""The log likelihood of a model's params, with its latent sites summed or integrated out."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ppl.core.errors import DataError, ModelError
from ppl.core.names import listing
from ppl.distributions import Flat
from ppl.handlers import Handler, Site
from ppl.handlers.stack import Forward
from ppl.inference.problem import Problem
from ppl.inference.rewrites.gaussian import integrate_chains, integrate_static
from ppl.inference.rewrites.marginal import Marginal
from ppl.inference.rewrites.summing import sum_out
from ppl.inference.simulation import without_observations
from ppl.program import Program
from ppl.program.audit import require_sound
from ppl.program.compilation import run_once
from ppl.program.unconstrained import Unconstrained


class _AsLatent(Handler):
    """Turns each array of each param into a latent site with a flat density, and notes where it starts."""

    def __init__(self, starts: dict[str, np.ndarray]) -> None:
        self.starts = starts

    def reset(self) -> None:
        self.values: dict[str, Any] = {}

    def process(self, site: Site, forward: Forward) -> Site:
        if site.kind != "param" or site.value is not None:
            return forward(site)

        def latent(path: Any, init: Any) -> Any:
            name = leaf_name(site.name, path)
            self.starts[name] = np.asarray(init, float)
            return forward(
                Site(name, "sample", Flat(site.constraint, np.shape(init)), location=site.location)
            ).value

        if site.name not in self.values:
            self.values[site.name] = jax.tree.map_with_path(latent, site.init)
        return replace(site, value=self.values[site.name])


def leaf_name(name: str, path: Any) -> str:
    return name + jax.tree_util.keystr(path)


class Likelihood:
    """A function of one vector of unconstrained reals, which can be traced.

    Where factors or improper sites make the observations' own terms unnormalised, it is
    ln Z(observed) - ln Z(free).
    """

    def __init__(self, problem: Problem) -> None:
        self.starts: dict[str, np.ndarray] = {}
        model = _AsLatent(self.starts).wrap(problem.model)
        self.program = program = replace(problem, model=model).program
        if not self.starts:
            raise ModelError("The model has nothing to fit. Mark what is to be optimised with `ppl.param`.")
        self.coordinates = Unconstrained(program, [program.nodes[name] for name in self.starts])
        self.observed = self._marginal(program)
        self.free = None
        if not _is_normalised(program):
            self.free = self._marginal(replace(problem, model=without_observations(model)).program)

    def __call__(self, x: Any) -> Any:
        values, _ = self.coordinates.constrain(x)
        return self.observed.log_density(values) - (self.free.log_density(values) if self.free else 0)

    def start(self) -> np.ndarray:
        pieces = []
        for name, value in self.starts.items():
            support = self.program.nodes[name].law.fixed
            with np.errstate(all="ignore"):
                pieces.append(self.coordinates.inverse(name, value))
            if not (np.isfinite(pieces[-1]).all() and support and np.all(support.check(value))):
                raise DataError(
                    f"The param {name!r} must start strictly inside {support}. Change its `init`."
                )
        return np.concatenate(pieces)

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

    def _marginal(self, program: Program) -> Marginal:
        keep = self.starts.keys()
        rewrites = (
            sum_out,
            lambda program, names: integrate_chains(program, names, keep),
            lambda program, names: integrate_static(program, names, keep),
        )
        marginal = Marginal(program, program.relevant, rewrites)
        if left := [node.name for node in marginal.unknowns if node.name not in keep]:
            raise ModelError(
                f"`fit` cannot sum or integrate out {listing(left)}, which are neither finite nor "
                "linear-Gaussian. Make them params too, or give the params priors and use `ppl.infer`."
            )
        return marginal


def _is_normalised(program: Program) -> bool:
    observed = [node for node in program.nodes.values() if node.observation is not None]
    below = (program.nodes[name] for name in program.descendants(node.name for node in observed))
    return all(node.law.is_proper for node in observed) and all(node.site.kind != "factor" for node in below)
