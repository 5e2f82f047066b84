"""Running a program forwards from draws of some of its sites, to get the others."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.core.errors import ModelError
from ppl.distributions.wrappers.reshaped import unwrapped
from ppl.handlers import Handler, Site, seed, trace
from ppl.handlers.site import map_steps
from ppl.handlers.stack import Forward, isolated
from ppl.inference.problem import Problem
from ppl.program import Node, Program
from ppl.program.audit import require_sound
from ppl.program.compilation import run_batched
from ppl.program.evaluation import stage
from ppl.program.faults import partly_missing
from ppl.program.ir import Block, Value
from ppl.program.slicing import slice_between

Arrays = Mapping[str, np.ndarray]
_MOST_EAGER = 2**22  # numbers in a site's draws, above which they wait until they are asked for
_MOST_AUDITED = 2**20


class Completion(Mapping[str, np.ndarray]):
    """Draws of every site, of shape `layout + the site's`, given `known` rows for some.

    A site in `kept` takes its known values only where that mask is true, and is drawn elsewhere.
    """

    def __init__(
        self,
        program: Program,
        known: Arrays,
        layout: tuple[int, int],
        keys: np.ndarray,
        kept: Arrays | None = None,
    ) -> None:
        self.program, self.known, self.layout, self.seeds = program, known, layout, keys
        self.kept = kept or {}
        self.imputed: dict[str, np.ndarray] = {}
        self.names = [name for name, node in program.nodes.items() if node.site.kind != "factor"]
        self.rows = {name: rows for name, rows in known.items() if name not in self.kept}
        for name, node in program.nodes.items():
            if node.is_random and not node.is_latent:
                self.rows[name] = np.broadcast_to(node.known_value, (len(keys), *node.shape))
        self.drawn = [
            node for name, node in program.nodes.items() if node.is_latent and name not in self.rows
        ]

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.rows:
            self._compute([name])
        rows = self._imputed(name) if self.program.nodes[name].sums_gaps else self.rows[name]
        return rows.reshape(*self.layout, *rows.shape[1:])

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    def checked(self) -> "Completion":
        """Draw the random sites now, and raise if any was drawn with an invalid parameter or index."""
        nodes, count = self.program.nodes, len(self.seeds)
        fresh = [
            node for name, node in nodes.items() if name not in self.program.relevant and name in self.names
        ]
        if self.drawn:
            small = [name for name in self.names if nodes[name].value.size * count <= _MOST_EAGER]
            self._compute([name for name in small if name not in self.rows])
        random = [name for name, node in nodes.items() if node.is_random]
        count = max(1, min(count, _MOST_AUDITED // (1 + sum(nodes[name].value.size for name in random))))
        waiting = [name for name in random if name not in self.rows]
        points = {name: self.rows[name][:count] for name in random if name in self.rows}
        require_sound(self.program, fresh, points | self._run(waiting, count), count)
        return self

    def log_weights(self, names: Collection[str]) -> np.ndarray:
        """The log likelihood of the evidence on `names`, in each draw."""
        block, _ = self._from_model(weighed=names)
        return run_batched(block, [self.seeds, *self.known.values()], len(self.seeds))[0]

    def _compute(self, names: Sequence[str]) -> None:
        self.rows.update(self._run(names, len(self.seeds)))

    def _imputed(self, name: str) -> np.ndarray:
        """A sequence with its gaps drawn. Nothing reads them, so they can wait until they are asked for."""
        if name not in self.imputed:
            node, count = self.program.nodes[name], len(self.seeds)
            parents = [each for each in self.program.inputs_of(node) if each != name]
            rows = [self[each].reshape(count, *self.program.nodes[each].shape) for each in parents]

            def run(words: Any, *values: Any) -> Any:
                leaves = self.program.evaluate(dict(zip(parents, values, strict=True)), node.parameters)
                key = jax.random.fold_in(jax.random.wrap_key_data(words), self.names.index(name))
                inputs = jax.random.split(key, node.site.time_shape), node.known_value
                return map_steps(_impute, node.layout.unflatten(leaves), node.site.varying, inputs)

            staged = stage(run, self.seeds[0], *(each[0] for each in rows), lift=False)
            (self.imputed[name],) = run_batched(staged.block, [self.seeds, *rows], count)
        return self.imputed[name]

    def _run(self, names: Sequence[str], count: int) -> dict[str, np.ndarray]:
        if not names:
            return {}
        whole, outputs = self._formulas
        block = slice_between(whole.inputs, [outputs[name] for name in names])
        results = run_batched(block, [self.seeds, *self.known.values()], count)
        return {name: _as_number(rows) for name, rows in zip(names, results, strict=True)}

    @cached_property
    def _formulas(self) -> tuple[Block, dict[str, Value]]:
        return self._from_model() if self.drawn else self._from_trace()

    def _from_trace(self) -> tuple[Block, dict[str, Value]]:
        """With nothing to draw, the program's own trace serves, and the model need not run again."""
        names = [name for name in self.names if name not in self.rows]

        def run(_: Any, *known: Any) -> dict[str, Any]:
            values = dict(zip(self.known, known, strict=True))
            outputs = self.program.evaluate(values, [self.program.nodes[name].value for name in names])
            return dict(zip(names, outputs, strict=True))

        return self._staged(run, lift=False)

    def _from_model(self, weighed: Collection[str] = ()) -> tuple[Block, dict[str, Value]]:
        def run(key: Any, *known: Any) -> dict[str, Any]:
            keep = Keep(dict(zip(self.known, known, strict=True)), self.kept, self.program)
            with isolated(), seed(jax.random.wrap_key_data(key)), keep, trace() as sites:
                self.program.model()
            if weighed:
                evidence = (site for site in sites.values() if (site.stands_for or site.name) in weighed)
                terms = (
                    _seen_terms(self.program.nodes[site.name], site) for site in evidence if site.observed
                )
                return {"log_weight": sum(each.sum() for each in terms)}
            return {name: sites[name].value for name in self.names}

        return self._staged(run, lift=True)

    def _staged(self, run: Any, lift: bool) -> tuple[Block, dict[str, Value]]:
        examples = [rows[0].astype(self.program.nodes[name].value.dtype) for name, rows in self.known.items()]
        staged = stage(run, self.seeds[0], *examples, lift=lift)
        return staged.block, staged.layout.unflatten(staged.block.outputs)


def completed(problem: Problem, known: Arrays, layout: tuple[int, int]) -> Completion:
    """A posterior's draws of every site, checked."""
    keys = random_keys(problem.generator("forward"), layout[0] * layout[1])
    return Completion(problem.program, known, layout, keys).checked()


def sweep(
    program: Program, known: Arrays, keys: np.ndarray, names: Sequence[str], cases: np.ndarray
) -> Completion:
    """The same draws for each row of `cases`, which gives all the elements of each of `names` one value."""
    rows = np.tile(np.arange(len(keys)), len(cases))
    repeated = {name: draws[rows] for name, draws in known.items()}
    for name, values in zip(names, cases.T, strict=True):
        repeated[name] = np.multiply.outer(values.repeat(len(keys)), np.ones(program.nodes[name].shape, int))
    return Completion(program, repeated, (len(cases), len(keys)), keys[rows])


class Deferred(Mapping[str, np.ndarray]):
    """The draws at hand, and the rest of `names` from one call of `complete` when one of them is wanted."""

    def __init__(self, at_hand: Arrays, complete: Callable[[], Arrays], names: Sequence[str]) -> None:
        self.at_hand, self.complete, self.names = at_hand, cache(complete), names

    def __getitem__(self, name: str) -> np.ndarray:
        return (self.at_hand if name in self.at_hand else self.complete())[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)


class Keep(Handler):
    """Give latent sites these `values`: wholly, or where their mask in `kept` is true."""

    def __init__(self, values: Mapping[str, Any], kept: Arrays, program: Program) -> None:
        self.values, self.kept, self.program = values, kept, program

    def process(self, site: Site, forward: Forward) -> Site:
        if site.kind == "subsample":  # as in the trace, a plate has all its elements
            return site
        if site.kind != "sample" or site.value is not None:
            return forward(site)
        if not self.program.nodes[site.name].is_latent:  # in a scan, where gaps cannot be seen
            return forward(site.filled(0))
        if site.name not in self.values:
            return forward(site)
        value = site.this_step(self.values[site.name])
        if site.name not in self.kept:
            return forward(site.filled(value))
        fresh = forward(site)
        return replace(fresh, value=jnp.where(site.this_step(self.kept[site.name]), value, fresh.value))


def _seen_terms(node: Node, site: Site) -> Any:
    """Gaps were drawn from the site's own distribution, so their terms are no part of the weight."""
    if node.is_partly_seen:
        raise partly_missing(site)
    return site.log_prob() if node.missing is None else jnp.where(node.gaps, 0, site.log_prob())


def _impute(law: Any, inputs: tuple[Any, Any]) -> Any:
    sequence: Any = unwrapped(law)
    return sequence.impute(*inputs)


def _as_number(rows: np.ndarray) -> np.ndarray:
    return rows.astype(int) if rows.dtype == bool else rows


def random_keys(generator: np.random.Generator, count: int) -> np.ndarray:
    return generator.integers(2**32, size=(count, 2), dtype=np.uint32)


def require_drawable(program: Program, names: set[str], remedy: str) -> None:
    """Forward draws of `names` would ignore a factor that bears on them."""
    for name in sorted(program.descendants(names)):
        node = program.nodes[name]
        if node.site.kind == "factor":
            raise ModelError(f"The factor {node.site.place} bears on sites that would be drawn. {remedy}")
