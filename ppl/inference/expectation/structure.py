"""The proof that a program's latent sites are jointly Gaussian, and that each other term reads one number."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.names import listing
from ppl.inference.rewrites.gaussian.kinds import Unsuited, is_flat, is_gaussian, unlike_gaussian
from ppl.inference.rewrites.gaussian.rows import Entangled, rows_read
from ppl.inference.rewrites.gaussian.sites import Linearity, filled
from ppl.inference.rewrites.gaussian.static import standard_residuals
from ppl.inference.rewrites.restaging import restaged, rewritten, without_scans
from ppl.inference.rewrites.summing.terms import summands
from ppl.program import Node, Program
from ppl.program.affine import Degree, Degrees
from ppl.program.evaluation import evaluate
from ppl.program.ir import Block, Op, Value
from ppl.program.slicing import reads, slice_between

_COMPARISONS = ("lt", "le", "gt", "ge")


class Projected(NamedTuple):
    """Terms of the site `name`, of which the one numbered i reads only element `owners[i]` of an array."""

    name: str
    projection: Block  # from the latent sites to that array, which is affine in them
    terms: Block  # and on from there
    owners: np.ndarray

    @property
    def array(self) -> Value:
        return self.terms.inputs[0]


class LatentGaussian:
    """A density of squared affine residuals, times a function of each of some projections.

    Raises `Unsuited` unless the program is shown to have that form.
    """

    def __init__(self, program: Program) -> None:
        self.program, self.latent = program, program.unknowns(program.relevant)
        self.names = [node.name for node in self.latent]
        self.inputs = [node.value for node in self.latent]
        for node in self.latent:
            if not (is_gaussian(node) or is_flat(node)):
                raise Unsuited(f"the latent site {unlike_gaussian(node)}")
        linearity = Linearity(program, self.names, program.relevant)
        self.gaussian: list[Node] = []
        self.constant: list[str] = []
        self.projected: list[Projected] = []
        for node in linearity.nodes:
            if node.log_prob is None or is_flat(node):
                continue
            if not linearity.reads_latent(node):
                self.constant.append(node.name)
            elif not (fault := linearity.fault(node)):
                self.gaussian.append(node)
            elif node.name in self.names:
                raise Unsuited(fault)
            else:
                self.projected += self._projected(node)

    @property
    def unseen(self) -> list[np.ndarray]:
        return [node.unseen for node in self.latent]

    def sites(self, arrays: Sequence[Any]) -> dict[str, Any]:
        return {node.name: filled(node, array) for node, array in zip(self.latent, arrays, strict=True)}

    def affine_parts(self, *arrays: Any) -> tuple[Array, Array]:
        """The residuals and then the projections in one vector, and the log of the constant factor."""
        sites = self.sites(arrays)
        residuals, log_scales = standard_residuals(self.program, sites, self.gaussian)
        projections = [evaluate(each.projection, list(sites.values()))[0].ravel() for each in self.projected]
        constants = [terms.sum() for terms in self.program.log_terms(sites, self.constant).values()]
        return jnp.concatenate([residuals, *projections]), sum(constants, -log_scales.sum())

    def log_likelihoods(self, projections: Array) -> tuple[Array, Array]:
        """The total of the terms that read each projection, and of those that read none."""
        totals, rest, start = [jnp.zeros(0)], jnp.zeros(()), 0
        for each in self.projected:
            size = each.array.size
            (terms,) = evaluate(each.terms, [projections[start : start + size].reshape(each.array.shape)])
            terms, start = terms.ravel().astype(float), start + size
            if not np.array_equal(each.owners, np.arange(size)):
                sums = jax.ops.segment_sum(terms, each.owners % (size + 1), size + 1)
                terms, rest = sums[:-1], rest + sums[-1]
            totals.append(terms)
        return jnp.concatenate(totals), rest

    def _projected(self, node: Node) -> list[Projected]:
        def terms(*arrays: Any) -> Any:
            return self.program.log_terms(dict(zip(self.names, arrays, strict=True)), [node.name])[node.name]

        block = _with_differences(without_scans(restaged(terms, self.inputs)))
        if whole := _through_one_array(node.name, block):
            return [whole]
        addends = summands(replace(node, log_prob=block.outputs[0]), drops_gaps=False)
        parts = [
            _through_one_array(node.name, slice_between(block.inputs, [each.scaled()])) for each in addends
        ]
        if all(parts):
            return list(filter(None, parts))
        read = listing(name for name in self.program.inputs_of(node) if name in self.names)
        raise Unsuited(f"a term of {node.site.place} does not read {read} through a single affine function")


def _with_differences(block: Block) -> Block:
    """The block with `a > b` as `a - b > 0`, which reads one projection where that read two."""
    degree = Degrees(block, block.inputs)

    def compares(op: Op) -> bool:
        return op.name in _COMPARISONS and all(degree(value) == Degree.AFFINE for value in op.inputs)

    def rule(op: Op, inputs: list[Any]) -> Any:
        return (
            op.primitive.bind(inputs[0] - inputs[1], np.zeros((), op.inputs[0].dtype))
            if compares(op)
            else None
        )

    return rewritten(block, rule) if any(map(compares, block.ops)) else block


def _through_one_array(name: str, block: Block) -> Projected | None:
    """Walk back from the last affine values to one through which all passes, element by element.

    The earliest such array is best: terms that share an element of it are approximated together.
    """
    degree, found = Degrees(block, block.inputs), None
    last = [value for op in block.ops if degree(*op.outputs) == Degree.OTHER for value in reads(op)]
    cut = {value for value in (*last, *block.outputs) if degree(value) == Degree.AFFINE}
    if not cut:  # a constant, for which any array serves
        cut = {min(block.inputs, key=lambda value: value.size)}
    while True:
        if len(cut) == 1:
            (array,) = cut
            terms, owners = slice_between([array], block.outputs), None
            with suppress(Entangled):
                (owners,) = rows_read(terms, {array: np.arange(array.size).reshape(array.shape)}).values()
            if owners is not None and (found is None or array.size < found.array.size):
                found = Projected(name, slice_between(block.inputs, [array]), terms, owners.ravel())
            elif owners is None and found:
                return found
        if not (makers := [value.op for value in cut if value.op is not None]):
            return found
        latest = max(makers, key=lambda op: op.serial)
        cut = (cut - set(latest.outputs)) | set(filter(degree, reads(latest)))
