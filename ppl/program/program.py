"""A model as one trace shows it: its sites in order, their parents, and their terms as pure functions."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np

from ppl.distributions.constraints import Constraint
from ppl.graphs.sets import closure
from ppl.handlers.site import Frame, Site
from ppl.handlers.values import finite_range
from ppl.program.ir import Block, Value
from ppl.program.lean import evaluate_leanly
from ppl.program.memory import Memory
from ppl.program.slicing import slice_between


@dataclass(frozen=True)
class Support:
    """What the router needs to know of a site's distribution."""

    family: str
    is_discrete: bool
    is_finite: bool
    is_proper: bool
    has_density: bool
    is_sequence: bool  # whether one event is a whole series, as a `HiddenMarkov`'s is
    takes_gaps: bool  # whether it marginalises missing entries itself
    event_dim: int
    free_shape: tuple[int, ...]  # of the unconstrained reals behind one step's continuous value
    fixed: Constraint | None  # the support itself, unless it depends on something traced


@dataclass(frozen=True, eq=False)
class Node:
    """A random, deterministic or factor site. In a scan it stands for all the steps."""

    site: Site  # without its arrays
    axes: Mapping[int, Frame]
    value: Value
    log_prob: Value | None = None  # one term for each event
    support: Support | None = None
    parameters: tuple[Value, ...] = ()  # the distribution's leaves
    layout: Any = None  # and its pytree structure
    bounds: tuple[Value, ...] = ()  # of a finite support, for each element
    is_weighted: bool = False  # scaled or masked, so that its terms do not sum to one
    observation: np.ndarray | None = None
    missing: np.ndarray | None = None  # which entries of the observation are gaps, if any are
    parents: tuple[str, ...] = ()
    lagged: frozenset[str] = frozenset()  # the parents that are read only at earlier steps

    @property
    def name(self) -> str:
        return self.site.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def is_random(self) -> bool:
        return self.site.kind == "sample"

    @property
    def is_latent(self) -> bool:
        """Whether any of it is random and unseen."""
        return self.is_random and (self.observation is None or self.missing is not None)

    @property
    def is_evidence(self) -> bool:
        """Whether its terms can fail to sum to one, and so bear on its ancestors."""
        if self.support is None:
            return self.site.kind == "factor"
        seen = self.observation is not None and (self.missing is None or not self.missing.all())
        return seen or self.is_weighted or not self.support.is_proper

    @property
    def is_discrete(self) -> bool:
        return self.support is not None and self.support.is_discrete

    @property
    def is_finite(self) -> bool:
        return self.support is not None and self.support.is_finite

    @property
    def is_sequence(self) -> bool:
        return self.support is not None and self.support.is_sequence

    @property
    def law(self) -> Support:
        """The support of a site that is known to be random."""
        assert self.support is not None
        return self.support

    @cached_property
    def sums_gaps(self) -> bool:
        """Whether it has gaps that its own terms leave out, so that inference need not find them."""
        return self.observation is not None and self.law.takes_gaps and bool(np.isnan(self.observation).any())

    @property
    def gaps(self) -> np.ndarray:
        """Which terms belong to events with missing entries."""
        assert self.missing is not None
        return np.asarray(self.missing.any(tuple(range(-self.law.event_dim, 0))))

    @property
    def unseen(self) -> np.ndarray:
        """Which elements of a latent site were not seen."""
        return np.ones(self.shape, bool) if self.missing is None else self.missing

    @property
    def unseen_count(self) -> int:
        return self.value.size if self.missing is None else int(self.missing.sum())

    @property
    def is_partly_seen(self) -> bool:
        """Whether one of its vectors has both entries that were seen and gaps."""
        return self.missing is not None and not self.missing[self.gaps].all()

    @property
    def span(self) -> range | None:
        """The values of a finite site, unless they depend on something traced."""
        return finite_range(self.law.fixed)

    @cached_property
    def known_value(self) -> np.ndarray:
        """The observation with something harmless in its gaps, or a stand-in if there is none."""
        if self.observation is None:
            bounds = self.law.fixed.bounds if self.is_finite and self.law.fixed else None
            return np.full(self.shape, bounds[0] if bounds else 0, self.value.dtype)
        seen = self.observation
        if self.missing is not None:
            seen = np.where(self.missing, 0 if self.missing.all() else seen[~self.missing][0], seen)
        return seen if seen.dtype == self.value.dtype else np.nan_to_num(seen).astype(self.value.dtype)


@dataclass(frozen=True, eq=False)
class Program:
    """`model` takes no arguments, and runs the same way under any handlers."""

    model: Callable[[], Any]
    nodes: Mapping[str, Node]
    params: Mapping[str, Any] = field(default_factory=dict)
    data: Mapping[str, Any] = field(default_factory=dict)
    opaque: frozenset[str] = frozenset()  # known sites that Python reads, whose children are only guessed
    # Shared by programs with the very same nodes, so `replace` does not hand it on.
    memory: Memory = field(default_factory=Memory, init=False, repr=False)

    def remembering(self, memory: Memory) -> Program:
        object.__setattr__(self, "memory", memory)
        return self

    def ancestors(self, names: Iterable[str]) -> set[str]:
        """The names themselves, and everything upstream."""
        return closure(names, lambda name: self.nodes[name].parents)

    def descendants(self, names: Iterable[str]) -> set[str]:
        """The names themselves, and everything downstream."""
        return closure(names, self.children.__getitem__)

    @cached_property
    def children(self) -> Mapping[str, list[str]]:
        children: dict[str, list[str]] = {name: [] for name in self.nodes}
        for node in self.nodes.values():
            for parent in node.parents:
                children[parent].append(node.name)
        return children

    @cached_property
    def evidence(self) -> list[str]:
        return [name for name, node in self.nodes.items() if node.is_evidence]

    @cached_property
    def relevant(self) -> frozenset[str]:
        """The evidence and its ancestors. The other sites are barren: they can be drawn afterwards."""
        return frozenset(self.ancestors(self.evidence))

    def among(self, names: Container[str]) -> list[Node]:
        """The sites of these names, in order."""
        return [node for name, node in self.nodes.items() if name in names]

    def only(self, names: Container[str]) -> Program:
        """The part with these sites, which must include their ancestors."""
        return replace(self, nodes={node.name: node for node in self.among(names)})

    def unknowns(self, names: Iterable[str]) -> list[Node]:
        """The sites among `names` that inference must find. A gap that none of them reads is dropped."""
        chosen = set(names)
        return [
            node
            for node in self.nodes.values()
            if node.name in chosen and node.is_latent and not self._drops_gaps(node, chosen)
        ]

    def _drops_gaps(self, node: Node, chosen: set[str]) -> bool:
        if node.missing is None or not chosen.isdisjoint(self.children[node.name]):
            return False
        return node.law.is_proper and not node.is_partly_seen

    def inputs_of(self, node: Node, cuts: Iterable[str] = ()) -> list[str]:
        """The random sites, and deterministic ones in `cuts`, that the node's own formula reads."""

        def stops(name: str) -> bool:
            return self.nodes[name].is_random or name in cuts

        found = closure(node.parents, lambda name: () if stops(name) else self.nodes[name].parents)
        names = {name for name in found if stops(name)} | ({node.name} if node.is_random else set())
        return sorted(names, key=self._positions.__getitem__)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.nodes)}

    def block(self, inputs: Sequence[str], outputs: Sequence[Value]) -> Block:
        """The part of the trace that leads from the values of the sites `inputs` to `outputs`."""
        return slice_between([self.nodes[name].value for name in inputs], outputs)

    def evaluate(self, values: Mapping[str, Any], outputs: Sequence[Value]) -> list[Any]:
        """`outputs` where the latent sites have `values`. It can be traced."""
        seen = (
            node for name, node in self.nodes.items() if node.observation is not None and name not in values
        )
        data = {node.value: node.known_value for node in seen}
        inputs = {self.nodes[name].value: array for name, array in values.items()}
        return evaluate_leanly(slice_between([*data, *inputs], outputs), inputs, data)

    def log_terms(self, values: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
        """The terms of the log joint of `names`. Gaps in a site that `values` lacks contribute nothing."""
        nodes = [self.nodes[name] for name in names if self.nodes[name].log_prob is not None]
        terms = self.evaluate(values, [node.log_prob for node in nodes if node.log_prob is not None])
        return {
            node.name: term if node.name in values or node.missing is None else jnp.where(node.gaps, 0, term)
            for node, term in zip(nodes, terms, strict=True)
        }
