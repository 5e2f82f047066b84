"""The twin of a program: a model that runs it once as it was, and then once for each other world."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from ppl.causal.counterfactuals.worlds import FACTUAL, Copy, World
from ppl.core.errors import ModelError, NotIdentifiable
from ppl.core.names import require_known
from ppl.distributions import MultivariateNormal, MultivariateStudentT
from ppl.graphs.sets import closure
from ppl.handlers import Handler, Site, trace
from ppl.handlers.site import broadcast, broadcasts_to, map_steps
from ppl.handlers.stack import Forward
from ppl.inference.prediction.retention import intervened
from ppl.inference.problem import Problem
from ppl.inference.rewrites.gaussian.kinds import family
from ppl.inference.simulation import without_observations
from ppl.program import Node, Program
from ppl.program.slicing import used_by
from ppl.program.structure import Structure

Sites = dict[str, Site]
_SHIFTED = MultivariateNormal, MultivariateStudentT  # a new covariance would leave a rotation unstated


def unseen_in(problem: Problem, world: World) -> Problem:
    """The model with nothing observed, and with the world's constants set."""
    return Problem(without_observations(problem.edited), problem.data, {}, world.constants)


@dataclass(eq=False)
class Branch:
    """One world's program, the sites that may differ there, and those of them that are `needed`."""

    world: World
    program: Program
    changed: set[str]
    needed: set[str] = field(default_factory=set)
    sources: dict[str, str] = field(default_factory=dict)  # the twin's site that each link reads

    def label(self, name: str) -> str:
        return Copy(name, self.world).label


class TwinProgram:
    """`place` adds copies. Those of a discrete `sample` are drawn independently in `model`."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.factual = problem, problem.program
        if self.factual.opaque:  # raises if Python branches on what was seen, which other worlds may change
            _ = unseen_in(problem, FACTUAL).program
        self.branches: dict[World, Branch] = {}
        self._shared: set[str] = set()  # the factual sites that copies or the question read

    def place(self, copy: Copy) -> str:
        """The site of the twin that is this copy."""
        branch = None if copy.world is FACTUAL else self._branch(copy.world)
        if branch is None or copy.name not in branch.changed:
            self._shared.add(copy.name)
            return copy.name
        nodes, links = branch.program.nodes, copy.world.links

        def causes(name: str) -> tuple[str, ...]:
            return nodes[name].parents if name in branch.changed and name not in links else ()

        for name in closure([copy.name], causes) - branch.needed:
            if name not in branch.changed:
                self._shared.add(self.counterpart(nodes[name].site))
                continue
            branch.needed.add(name)
            if name in links:
                self._require_alike(nodes[name], self.factual.nodes[links[name].name])
                branch.sources[name] = self.place(links[name])
            else:
                self._require_mechanism(branch, nodes[name])
        return branch.label(copy.name)

    @property
    def needed(self) -> set[str]:
        """The factual sites that bear on the answer."""
        return self.factual.ancestors(self._shared) | self.factual.relevant

    @property
    def families(self) -> dict[str, list[tuple[Branch | None, str]]]:
        """For each discrete site that is drawn again, its copies that matter. No branch means the factual."""
        found: dict[str, list[tuple[Branch | None, str]]] = {}
        needed = self.needed
        for branch in self.branches.values():
            for name, node in branch.program.nodes.items():
                if name in branch.needed and name not in branch.sources and node.is_discrete:
                    own = self.counterpart(node.site)
                    found.setdefault(own, [(None, own)] if own in needed else []).append((branch, name))
        return found

    @property
    def states_mechanism(self) -> bool:
        return not self.families

    @property
    def is_identified(self) -> bool:
        return all(len(copies) == 1 for copies in self.families.values())

    def model(self) -> dict[Branch | None, Sites]:
        with trace() as factual:
            self.factual.model()
        runs: dict[Branch | None, Sites] = {None: factual}
        values = {name: site.value for name, site in factual.items()}
        for branch in self.branches.values():
            with _Rerun(self, branch, factual, values), trace() as runs[branch]:
                branch.program.model()
            values |= {branch.label(name): runs[branch][name].value for name in branch.needed}
        return runs

    def counterpart(self, site: Site) -> str:
        """The factual site. The natural value of one that is set in part has that of the site itself."""
        return site.name if site.name in self.factual.nodes else site.stands_for or site.name

    def _branch(self, world: World) -> Branch:
        if world not in self.branches:
            for link in world.links.values():  # these run first
                if link.world is not FACTUAL:
                    self._branch(link.world)
            require_known(world.links, self.factual.nodes)
            problem = unseen_in(self.problem, world)
            for node in problem.program.nodes.values():
                earlier = self.factual.nodes.get(self.counterpart(node.site))
                if earlier is None or earlier.shape != node.shape:
                    raise ModelError(
                        f"With {world.label}, the site {node.site.place} is new or has another shape, so "
                        "there is no telling which unit is which. Use do(...) after the '|' instead."
                    )
            changed = problem.program.descendants([*intervened(problem), *world.links])
            self.branches[world] = Branch(world, problem.program, changed)
        return self.branches[world]

    def _require_alike(self, node: Node, source: Node) -> None:
        if node.site.states != source.site.states or not broadcasts_to(source.shape, node.shape):
            raise ModelError(
                f"{node.name!r} cannot take the value of {source.name!r}, which has another shape or other "
                "states. Set it to a number, a state, or its own value in another world."
            )

    def _require_mechanism(self, branch: Branch, node: Node) -> None:
        if not node.is_random or node.is_discrete:
            return
        law = family(node, range(len(node.parameters)))
        if law.is_location_scale or isinstance(law, _SHIFTED):
            free = ("loc", "scale") if law.is_location_scale else ("loc",)
            others = [place for name, place, _ in law.arguments() if name not in free]
            if not (others and self._differs(branch, node, others)):
                return
        raise NotIdentifiable(
            f"The site {node.site.place} is {node.law.family}, and {branch.world.label} changes more than a "
            "location and a scale, so the model does not say what it would have been. Write its noise as a "
            'site of its own, as in `u = ppl.sample("u", dist.Normal(0, 1))` and then '
            f'`ppl.deterministic("{node.name}", jnp.exp(m + s * u))`, or `u / rate` for a standard gamma `u`.'
        )

    def _differs(self, branch: Branch, node: Node, places: list[int]) -> bool:
        """Whether some parameters read a changed site, or are not computed as they were."""

        def formula(program: Program, own: Node) -> tuple[Any, bool]:
            block = program.block(own.parents, [own.parameters[place] for place in places])
            used = used_by(block)
            moved = any(
                program.nodes[name].value in used for name in branch.changed.intersection(own.parents)
            )
            return [value.constant.tobytes() for value in Structure(block).constants], moved

        constants, moved = formula(branch.program, node)
        return moved or constants != formula(self.factual, self.factual.nodes[self.counterpart(node.site)])[0]


class _Rerun(Handler):
    """States the needed sites under their new names, and gives the others their factual values."""

    def __init__(self, twin: TwinProgram, branch: Branch, factual: Sites, values: Mapping[str, Any]) -> None:
        self.twin, self.branch, self.factual, self.values = twin, branch, factual, values

    def process(self, site: Site, forward: Forward) -> Site:
        if site.kind in ("param", "subsample"):
            return forward(site)
        earlier = self.factual[self.twin.counterpart(site)]
        if site.name not in self.branch.needed:
            return replace(site, value=_at_step(site, earlier.value))
        copy = replace(
            site, name=self.branch.label(site.name), intervened=False, knows=None, is_utility=False
        )
        if site.name in self.branch.sources:
            value = broadcast(self.values[self.branch.sources[site.name]], site.time_shape + site.shape)
            copy = copy.computed(_at_step(site, value))
        elif site.kind == "sample" and not site.law.support.is_discrete:
            law: Any = site.law
            noise = site.this_step(map_steps(_noise, earlier.law, earlier.varying, earlier.value))
            copy = copy.computed(law.loc + _scale(law) * noise)
        return replace(site, value=forward(copy).value)


def _noise(law: Any, value: Any) -> Any:
    return (value - law.loc) / _scale(law)


def _scale(law: Any) -> Any:
    return jnp.where(law.scale > 0, law.scale, np.nan) if law.is_location_scale else 1.0


def _at_step(site: Site, whole: Any) -> Any:
    return site.this_step(jnp.asarray(whole)) if site.steps else whole
