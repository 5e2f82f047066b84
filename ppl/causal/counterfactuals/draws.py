"""Counterfactuals from a posterior's draws: abduction is done, so the twin need only be run forwards."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod
from typing import Any

import jax.numpy as jnp
import numpy as np

from ppl.causal.counterfactuals.couplings import highest_mean
from ppl.causal.counterfactuals.programs import Branch, Sites, TwinProgram
from ppl.core.errors import NotIdentifiable, TooLarge
from ppl.core.names import listing
from ppl.core.records import Bounds
from ppl.handlers import Site, deterministic
from ppl.inference.forward import Arrays, Completion, random_keys, sweep
from ppl.inference.problem import Problem
from ppl.inference.variables import describe_all
from ppl.program import Node
from ppl.program.elements import NONE, element_reads
from ppl.results import Posterior
from ppl.results.cases import SampledPosterior

_MOST_COMBINATIONS = 4096
_MOST_NUMBERS = 2**24  # that are bounded at once
_LEAST_MASS = 1 - 1e-9  # of a count, within the values that are tried


class Continuation:
    """A twin program, or a `model` that extends it, with a posterior's draws of its factual sites."""

    def __init__(
        self, twin: TwinProgram, posterior: Posterior, model: Callable[[], Any] | None = None
    ) -> None:
        problem = Problem(model or twin.model, {}, {}, {}, twin.problem.entropy)
        chains, draws = posterior.values(next(iter(posterior.variables))).shape[:2]
        self.program, self.keys = problem.program, random_keys(problem.generator("twin"), chains * draws)
        self.known = {
            name: posterior.values(name).reshape(chains * draws, *node.shape)
            for name, node in twin.factual.nodes.items()
            if node.is_latent
        }
        arrays = Completion(self.program, self.known, (chains, draws), self.keys).checked()
        self.posterior = SampledPosterior(variables=describe_all(self.program), arrays=arrays)


class Envelope(Continuation):
    """Bounds draw by draw, where a discrete site is `free` in one world given its value in an earlier one.

    Whatever the mechanism, a value's probability given the earlier value t is at most its own over that of t.
    """

    def __init__(self, twin: TwinProgram, posterior: Posterior) -> None:
        self.families = [copies for copies in twin.families.values() if len(copies) > 1]
        super().__init__(twin, posterior, partial(self._model, twin))
        ranks = {_label(*copy): rank for copies in self.families for rank, copy in enumerate(copies)}
        self.free = [name for name in self.program.nodes if ranks.get(name)]
        self.capped = {name for name in self.free if ranks[name] == 1}  # a third copy may be anything
        self.moved = self.program.descendants(self.free)

    def bounds(
        self, names: Sequence[str], positions: Any, measure: Callable[[Arrays], np.ndarray], kept: np.ndarray
    ) -> Bounds:
        """`measure` reads the sites `names`, of free arrays only the `positions`, and has draws last."""
        self._require_elementwise(names)
        levels = [self._levels(self.program.nodes[name]) for name in self.free]
        counts = [len(each) for each in levels]
        if prod(counts) > _MOST_COMBINATIONS:
            raise TooLarge(
                f"Bounds would have to try {prod(counts)} values of {listing(self.free)}, over the limit of "
                f"{_MOST_COMBINATIONS}. Write the noise as a site, and each as `ppl.deterministic`."
            )
        size = prod(counts) * sum(node.value.size for node in self.program.nodes.values())
        step, cases, ends = max(1, _MOST_NUMBERS // size), np.array(list(product(*levels))), []
        for start in range(0, len(kept), step):
            known = {name: draws[start : start + step] for name, draws in self.known.items()}
            run = sweep(self.program, known, self.keys[start : start + step], self.free, cases)
            values = measure(run)
            values = np.moveaxis(values.reshape(*values.shape[:-1], prod(counts), -1), -2, 0)
            values = np.stack([-values, values], 1).reshape(*counts, 2, *values.shape[1:])
            for axis in reversed(range(len(counts))):
                caps = self._caps(run, axis, levels, positions)
                caps = np.expand_dims(caps, tuple(range(axis + 1, axis + 1 + values.ndim - caps.ndim)))
                values = highest_mean(np.moveaxis(values, axis, 0), np.moveaxis(caps, axis, 0))
            ends.append(values)
        negated, high = np.concatenate(ends, -1)[..., kept].mean(-1)
        return Bounds(0.0 - negated, high)

    def _caps(self, run: Arrays, axis: int, levels: Sequence[range], positions: Any) -> np.ndarray:
        """Of the free site `axis`: by the values of the free sites up to it, then by element and draw."""
        name, counts = self.free[axis], [len(each) for each in levels]
        parts = np.moveaxis(run[_coupling(name)][:: prod(counts[axis + 1 :])], (-1, 1), (0, -1))
        if parts.ndim > 3:
            parts = parts.reshape(*parts.shape[:2], -1, parts.shape[-1])[:, :, positions]
        chance, earlier, value, its_chance, same = parts.reshape(-1, *counts[: axis + 1], *parts.shape[2:])
        if (chance.sum(axis) < _LEAST_MASS).any():
            raise TooLarge(f"{name!r} has too long a tail to bound. Truncate it with `dist.Truncated`.")
        if name not in self.capped:
            return (chance > 0).astype(float)
        same = (same > 0) & (chance == earlier).all(axis, keepdims=True)
        stays = value == np.reshape(levels[axis], (-1, *[1] * (value.ndim - axis - 1)))
        return np.where(same, stays, np.minimum(chance / np.maximum(its_chance, np.finfo(float).tiny), 1))

    def _levels(self, node: Node) -> range:
        if node.law.event_dim:
            raise NotIdentifiable(
                f"The site {node.site.place} is {node.law.family}, whose joint values are too many to bound. "
                "Write its noise as a site of its own, and it as `ppl.deterministic`."
            )
        values = self.posterior.values(node.name)
        return node.span or range(min(int(values.min()), 0), 2 * int(values.max()) + 12)

    def _require_elementwise(self, names: Sequence[str]) -> None:
        """All the elements of a free site move together, which is right if no element reads another."""
        nodes = self.program.nodes
        numbers = {
            name: np.arange(nodes[name].value.size).reshape(nodes[name].shape)
            for name in self.free
            if nodes[name].shape
        }
        below = self.program.descendants(numbers)
        couplings = list(map(_coupling, self.free))
        random = [name for name, node in nodes.items() if node.is_random]
        for name in sorted(below.intersection([*names, *couplings, *random])):
            node = nodes[name]
            block = self.program.block(random, [node.log_prob or node.value])
            ((whole, slots),) = element_reads(block, random, numbers)
            shape = node.shape[:-1] if name in couplings else node.shape
            if whole or any(each.shape != shape for each in numbers.values()):
                raise mixes_elements(name)
            own = np.arange(prod(shape)).reshape(*shape, *[1] * (1 + (name in couplings)))
            if slots is not None and not ((slots == NONE) | (slots == own)).all():
                raise mixes_elements(name)

    def _model(self, twin: TwinProgram) -> None:
        runs = twin.model()
        for (first, anchor), *others in self.families:
            earlier = runs[first][anchor]
            for branch, name in others:
                assert branch is not None
                site, parents = runs[branch][name], branch.program.nodes[name].parents
                same = _same_parents(runs[branch], runs[first], parents, np.shape(site.value))
                chances = _chance(site, site.value), _chance(earlier, site.value)
                parts = *chances, earlier.value, _chance(earlier, earlier.value), same
                deterministic(_coupling(branch.label(name)), jnp.stack(parts, -1))


def mixes_elements(name: str) -> NotIdentifiable:
    return NotIdentifiable(
        f"The question joins several elements of {name!r}, which has no stated mechanism. Ask about "
        "one element, a mean or a sum, or write the noise as a site of its own."
    )


def _coupling(name: str) -> str:
    """The site with what `_caps` needs to know of a free one."""
    return f"{name} (coupling)"


def _label(branch: Branch | None, name: str) -> str:
    return branch.label(name) if branch else name


def _chance(site: Site, value: Any) -> Any:
    return jnp.exp(replace(site.unweighted, value=value).log_prob())


def _same_parents(one: Sites, other: Sites, parents: Sequence[str], shape: tuple[int, ...]) -> Any:
    """As far as can be told element by element. The distributions are compared too."""
    same = jnp.ones(shape, bool)
    for name in parents:
        if name in other and np.shape(one[name].value) in ((), shape):
            same &= one[name].value == other[name].value
    return same
