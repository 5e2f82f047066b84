"""A model and a guide that the user wrote, matched site by site."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl import handlers
from ppl.core.errors import ModelError
from ppl.core.names import listing, require_known
from ppl.distributions import Mixture, VonMises
from ppl.handlers import Handler, Site, seed, trace
from ppl.handlers.stack import Forward, isolated
from ppl.handlers.values import local_part, observed
from ppl.inference.arguments import parameters as arguments_of
from ppl.inference.arguments import require_complete, takes_any
from ppl.inference.mcmc.target import Target
from ppl.inference.parameters import Parameters
from ppl.inference.problem import Problem
from ppl.inference.rewrites.marginal import Marginal
from ppl.inference.rewrites.summing import sum_out
from ppl.program import Node, Program, read_program
from ppl.program.evaluation import Staged, stage

# NumPy draws the noise of these, since JAX's generator takes longer to compile than most models.
_FROM_NORMALS: dict[str, Callable[[Any], Any]] = {"Normal": jnp.asarray, "LogNormal": jnp.exp}


class Pairing(Target):
    """The target of a written guide, whose unknowns are the guide's sites and the model's params."""

    def __init__(self, problem: Problem, guide: Callable[..., Any]) -> None:
        self.parameters = Parameters()
        model = problem.program
        if model.params:
            model = read_program(self.parameters.as_latent(problem.bound), problem.data)
        self.learned = [*self.parameters.starts]  # the model's own arrays
        unknowns = model.unknowns(model.relevant)
        gapped = {node.name: node.observation for node in unknowns if node.missing is not None}
        self.guide = read_program(
            self.parameters.as_latent(_SeeingGaps(gapped).wrap(_bound(guide, problem))), problem.data
        )
        if clashes := (self.parameters.starts.keys() - self.learned) & model.nodes.keys():
            raise ModelError(
                f"The guide's param {listing(sorted(clashes))} has the name of a site of the model. Rename "
                "it. For a point estimate, hand the param to `ppl.deterministic` under the site's name."
            )
        own = {name: node for name, node in self.guide.nodes.items() if name not in self.parameters.starts}
        _require_only_draws(own, model, gapped)
        self.guided = [
            name
            for name in own
            if name in model.nodes and model.nodes[name].is_latent
            if name in gapped or model.nodes[name].observation is None
        ]
        for name in self.guided:
            _require_alike(own[name], model.nodes[name])
        self.dimension = sum(own[name].value.size for name in self.guided)
        self.names = model.relevant | model.ancestors(self.guided)
        unsummed = (model.nodes[name] for name in self.guided)
        marked = {node.name: replace(node, support=replace(node.law, is_finite=False)) for node in unsummed}
        self.program = replace(model, nodes={**model.nodes, **marked})
        self.marginal = Marginal(self.program, self.names, [sum_out])
        self.unknowns = self.marginal.unknowns
        self.nodes = [node for name, node in self.program.nodes.items() if name in self.names]
        given = {*self.guided, *self.learned}
        if left := [node.name for node in self.unknowns if node.name not in given]:
            raise ModelError(
                f"The guide has no site for {listing(left)}. Only finite sites may be left out, since they "
                "are summed over. Add the others, or use an automatic guide. To fill an observation's gaps, "
                "sample the whole site: what was seen is kept."
            )

    def sampler(self, guide: Program) -> tuple[Staged, set[str]]:
        """The guide's values from a key, normal noise and its params, and the sites that pass no gradient."""
        params, scored = [name for name in self.parameters.starts if name in guide.nodes], set[str]()

        normals = [
            node for node in guide.nodes.values() if node.is_random and node.law.family in _FROM_NORMALS
        ]
        ends = np.cumsum([0, *(node.value.size for node in normals)])

        def draw(key: Any, z: Any, *arrays: Any) -> dict[str, Any]:
            noise = {
                node.name: z[end - node.value.size : end].reshape(node.shape)
                for node, end in zip(normals, ends[1:], strict=True)
            }
            drawing = _Drawing(dict(zip(params, arrays, strict=True)), noise, scored)
            with isolated(), seed(jax.random.wrap_key_data(key)), drawing, trace() as sites:
                guide.model()
            wanted = (name for name, site in sites.items() if site.kind == "sample" or name in self.guided)
            return {name: sites[name].value for name in wanted if name not in params}

        starts = (self.parameters.starts[name] for name in params)
        return stage(draw, np.zeros(2, np.uint32), np.zeros(ends[-1]), *starts, lift=True), scored


class _SeeingGaps(Handler):
    """Gives a guide's sites the model's `observations`, so that only their gaps are drawn."""

    def __init__(self, observations: Mapping[str, Any]) -> None:
        self.observations = observations

    def process(self, site: Site, forward: Forward) -> Site:
        if site.kind == "sample" and site.name in self.observations:
            return forward(observed(site, local_part(site, self.observations[site.name])))
        return forward(site)


class _Drawing(Handler):
    def __init__(self, params: Mapping[str, Any], noise: Mapping[str, Any], scored: set[str]) -> None:
        self.params, self.noise, self.scored = params, noise, scored

    def process(self, site: Site, forward: Forward) -> Site:
        if site.kind == "subsample":
            return site
        if site.name in self.params:
            return forward(replace(site, value=self.params[site.name]))
        if site.name in self.noise:
            family: Any = site.family
            normal = family.loc + family.scale * site.this_step(self.noise[site.name])
            return forward(site.filled(_FROM_NORMALS[type(family).__name__](normal)))
        site = forward(site)
        if site.kind != "sample" or all(map(_is_reparameterised, site.law.nested())):
            return site
        self.scored.add(site.name)
        return replace(site, value=jax.lax.stop_gradient(site.value))


def _is_reparameterised(part: Any) -> bool:
    """Whether a draw is a smooth function of the parameters. Of a user's own family that is not known."""
    is_ours = type(part).__module__.startswith("ppl.")
    is_smooth = part.has_density and not part.support.is_discrete and not isinstance(part, Mixture | VonMises)
    return is_smooth and (is_ours or part.is_location_scale)


def _bound(guide: Callable[..., Any], problem: Problem) -> Callable[[], Any]:
    """The guide on the data that it names, after any intervention on those arguments."""
    named = arguments_of(guide)
    data = {name: value for name, value in problem.data.items() if name in named or takes_any(guide)}
    require_complete(guide, data)
    changed = {
        name: value
        for name, value in problem.do.items()
        if name in named and name not in problem.program.nodes
    }
    edited = handlers.do(changed).wrap(guide) if changed else guide
    return lambda: edited(**data)


def _require_only_draws(sites: Mapping[str, Node], model: Program, gapped: Collection[str]) -> None:
    for name, node in sites.items():
        if name in gapped:
            if node.missing is None or not node.missing[node.gaps].all():
                raise ModelError(
                    f"The guide's site {node.site.place} fills gaps, so it must sample each entry apart. Use "
                    "a distribution of single numbers, with no `to_event`."
                )
        elif node.is_evidence:
            raise ModelError(
                f"The guide's site {node.site.place} is observed, weighted, improper or a factor. A guide "
                "must be a plain distribution: use `ppl.sample`, and leave the evidence to the model."
            )
        if node.is_random:
            require_known([name], model.nodes, "site of the model")


def _require_alike(ours: Node, theirs: Node) -> None:
    place = f"The guide's site {ours.site.place}"
    if ours.shape != theirs.shape:
        raise ModelError(
            f"{place} has shape {ours.shape}, but the model's has {theirs.shape}. Give both the same plates."
        )
    if not ours.is_random:
        return
    if ours.is_discrete != theirs.is_discrete or ours.site.states not in (None, theirs.site.states):
        raise ModelError(
            f"{place} is {ours.law.family}, whose values are not those of the model's {theirs.law.family}. "
            "Give both the same support, and the same states in the same order."
        )
    inner, outer = (getattr(node.law.fixed, "bounds", None) for node in (ours, theirs))
    if inner and outer and (np.any(inner[0] < outer[0]) or np.any(inner[1] > outer[1])):
        raise ModelError(
            f"{place} ranges over {ours.law.fixed}, but the model allows only {theirs.law.fixed}. Choose a "
            "family with that support, such as LogNormal for a positive site or Beta for a probability."
        )
