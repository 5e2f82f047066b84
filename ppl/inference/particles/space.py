"""A program as tempering sees it: a prior and a likelihood over one vector, for many particles at once."""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.core import runtime
from ppl.core.errors import ModelError, TooLarge
from ppl.core.runtime import ONE_KERNEL
from ppl.handlers import seed, trace
from ppl.handlers.site import map_steps
from ppl.handlers.stack import isolated
from ppl.inference.forward import Keep, random_keys
from ppl.inference.functions import refuse_exact_equality
from ppl.inference.mcmc.target import Target
from ppl.inference.particles import noise
from ppl.inference.particles.moves import Cloud, Generator
from ppl.inference.particles.structure import is_drawable
from ppl.inference.rewrites.marginal import Marginal
from ppl.program import Node, Program
from ppl.program.compilation import compile_around, run_batched, run_once, work
from ppl.program.evaluation import stage
from ppl.program.unconstrained import Unconstrained, count_coordinates
from ppl.results.weights import require_usable

_BATCH_WORK, _ACCELERATED_BATCH_WORK = 2**20, 2**28  # what a cache holds, and what a card does
_DEGREES, _WIDTH = 3.0, 2.0  # of the Student distribution that stands in for a prior that cannot be drawn


def is_movable(node: Node) -> bool:
    """Whether a vector of reals can stand for it: a density, or whole numbers from 0."""
    if not node.is_discrete:
        return node.law.has_density
    bounds = node.law.fixed and node.law.fixed.bounds
    return not bounds or bool(np.all(bounds[0] >= 0))


def split_sites(program: Program) -> tuple[list[Node], Marginal]:
    """The sites that particles hold, and the likelihood, from which all others are summed or integrated.

    The prior must be one that can be drawn, so the ancestors of a site that stays must stay too.
    """
    names = program.relevant
    unknowns = program.unknowns(names)
    staying = {node.name for node in unknowns if not (node.is_finite or node.site.time_shape)}
    with suppress(TooLarge, ModelError):  # what cannot be summed is moved
        while True:
            staying = program.ancestors(staying).intersection(node.name for node in unknowns)
            likelihood = Marginal(program, names - staying)
            if not likelihood.unknowns:
                return [node for node in unknowns if node.name in staying], likelihood
            staying.update(node.name for node in likelihood.unknowns)
    return unknowns, plain_terms(program, names, unknowns)


class Space(Target):
    """`likelihood` holds the terms of every site but the `unknowns`."""

    def __init__(
        self,
        program: Program,
        unknowns: Sequence[Node],
        likelihood: Marginal,
        size: int,
        gradients: bool = True,
    ) -> None:
        self.program, self.unknowns, self.marginal = program, list(unknowns), likelihood
        names = {*likelihood.terms, *(node.name for node in unknowns)}
        names.update(name for removal in likelihood.removals for name in removal.absorbed)
        self.nodes = [node for name, node in program.nodes.items() if name in names]
        refuse_exact_equality(program, self.nodes)
        self.coordinates = Unconstrained(program, unknowns)
        self.dimension = self.coordinates.dimension
        self.smooth = np.zeros(self.dimension, bool)
        for node in unknowns:
            self.smooth[self.coordinates.slices[node.name]] = gradients and not node.is_discrete
        self.improper = [node.name for node in self.nodes if node.is_latent and _is_unbounded_flat(node)]
        self.has_prior = all(is_drawable(node) and not node.is_weighted for node in unknowns)
        self.dtype = jax.dtypes.canonicalize_dtype(float)
        self.staged = stage(self._evaluate, np.zeros(self.dimension), np.ones(()))
        budget = _ACCELERATED_BATCH_WORK if runtime.on_accelerator() else _BATCH_WORK
        self.batch = -(-size // math.ceil(size / max(budget // (1 + work(self.staged.block)), 8)))

    @cached_property
    def compiled(self) -> Callable[..., Any]:
        examples = np.zeros((self.batch, self.dimension), self.dtype), np.ones((), self.dtype)
        return compile_around(self.staged.block, _mapped, *examples, options=ONE_KERNEL)

    def log_parts(self, x: Any) -> tuple[Any, Any, dict[str, Any]]:
        """The log prior with its Jacobian, the log likelihood, and the sites' values. It can be traced."""
        values, prior = self.coordinates.constrain(x)
        likelihood = self.marginal.log_density(values) + jnp.zeros(())
        for name, terms in self.program.log_terms(values, values).items():
            node = self.program.nodes[name]
            prior += jnp.sum(terms if node.missing is None else jnp.where(node.gaps, terms, 0))
            likelihood += 0 if node.missing is None else jnp.where(node.gaps, 0, terms).sum()
        if self.has_prior:
            return prior + jnp.zeros(()), likelihood, values
        stand_in = jax.scipy.stats.t.logpdf(x, _DEGREES, scale=_WIDTH).sum()
        return stand_in, prior + likelihood - stand_in, values

    def _evaluate(self, x: Any, temperature: Any) -> Any:
        def tempered(x: Any) -> tuple[Any, Any]:
            prior, likelihood, _ = parts = self.log_parts(x)
            return prior + temperature * likelihood, parts

        gradient, parts = (
            jax.grad(tempered, has_aux=True)(x) if self.smooth.any() else (0 * x, tempered(x)[1])
        )
        return *parts, jnp.where(jnp.isfinite(gradient), gradient, 0)

    def raw(self, x: np.ndarray, temperature: float = 1.0) -> Any:
        """For each row: the parts of `log_parts`, and the gradient."""
        padded = np.zeros((-(-len(x) // self.batch), self.batch, self.dimension), self.dtype)
        padded.reshape(len(padded) * self.batch, self.dimension)[: len(x)] = x
        batches = [self.compiled(rows, np.asarray(temperature, self.dtype)) for rows in padded]
        results = (
            np.concatenate(list(map(np.asarray, parts)))[: len(x)] for parts in zip(*batches, strict=True)
        )
        return self.staged.layout.unflatten(results)

    def sites(self, positions: np.ndarray) -> dict[str, np.ndarray]:
        return self.raw(positions)[2]

    def evaluate(self, x: np.ndarray, temperature: float, generator: Generator) -> Cloud:
        return _cleaned(self.cloud(x, temperature, generator))

    def cloud(self, x: np.ndarray, temperature: float, generator: Generator) -> Cloud:
        prior, likelihood, _, gradient = self.raw(x, temperature)
        return Cloud(x, prior, likelihood, gradient, np.zeros((len(x), 0), np.uint32))

    def from_prior(self, count: int, generator: Generator) -> np.ndarray:
        if not (self.has_prior and self.dimension):
            return _WIDTH * generator.standard_t(_DEGREES, (count, self.dimension))
        keys = random_keys(generator, count)
        return np.hstack(run_batched(stage(self._draw, keys[0], lift=True).block, [keys], count), dtype=float)

    def _draw(self, words: Any) -> Any:
        return noise.sampled(self._prior_point, noise.key_of((words[0], words[1])))

    def _prior_point(self, key: Any) -> Any:
        with isolated(), seed(key), Keep({}, {}, self.program), trace() as sites:
            self.program.model()
        parts = []
        for number, node in enumerate(self.unknowns):
            site = sites[node.name]
            if node.is_discrete:
                real = site.value + jax.random.uniform(jax.random.fold_in(key, number), node.shape)
                free = map_steps(
                    lambda law, value: count_coordinates(law.support, value), site.law, site.varying, real
                )
            else:
                free = map_steps(
                    lambda law, value: law.support.bijection().inverse(value),
                    site.law,
                    site.varying,
                    site.value,
                )
            parts.append(jnp.ravel(free if node.missing is None else free[node.missing]))
        return parts  # XLA can take minutes to compile them joined

    def start(self, x: np.ndarray, generator: Generator) -> Cloud:
        """The particles at draws from the prior. Raises if all have zero weight, or if some are broken."""
        for node in self.unknowns:
            if np.isnan(x[:, self.coordinates.slices[node.name]]).any():
                raise ModelError(
                    f"Some draws of {node.site.place} are NaN, or negative counts, at the first step of "
                    "tempering. Check its parameters, and shift a discrete site so that it starts at 0."
                )
        cloud = self.cloud(x, 0.0, generator)
        is_broken = ~(cloud.log_density() < np.inf) & np.isfinite(x).all(1) & (cloud.log_prior != -np.inf)
        cleaned = _cleaned(cloud)
        if not np.isfinite(cleaned.log_likelihood).any():
            self.blame(cloud, np.arange(len(x)), overflow_is_zero=False)
            require_usable(cleaned.log_likelihood, " at the first step of tempering")
        if self.has_prior and is_broken.any():
            self.blame(cloud, np.flatnonzero(is_broken), overflow_is_zero=True)
        return cleaned

    def blame(self, cloud: Cloud, rows: np.ndarray, overflow_is_zero: bool) -> None:
        """Raise for the first site whose terms fail at the mildest of these rows.

        A wide prior makes parameters overflow, where the likelihood is as good as zero.
        """
        row = mildest(cloud, rows)
        values = {name: each[0] for name, each in self.sites(cloud.x[row][None]).items()}
        point = {node.name: node.known_value for node in self.nodes if node.is_random} | values
        removed = {name for removal in self.marginal.removals for name in removal.absorbed}
        for node in self.nodes:
            if node.log_prob is None or node.name in removed:
                continue
            block = self.program.block(list(point), [node.log_prob, *node.parameters])
            terms, *parameters = run_once(block, list(point.values()))
            total = np.sum(terms if node.missing is None or node.name in values else terms[~node.gaps])
            if overflow_is_zero and any((np.isinf(each) | (each == 0)).any() for each in parameters):
                if not total < np.inf:
                    return
            elif not (overflow_is_zero and total == -np.inf):
                where = f" at the first step of tempering, after the site {node.site.place}"
                require_usable(np.full(len(cloud.x), total), where)
        if overflow_is_zero and self.unknowns:
            self.audit(self.sites(cloud.x[rows]))


def mildest(cloud: Cloud, rows: np.ndarray) -> int:
    return rows[np.abs(np.nan_to_num(cloud.x[rows], nan=np.inf)).max(1, initial=0).argmin()]


def _mapped(function: Callable[..., Any], x: Any, temperature: Any) -> Any:
    return jax.vmap(function, (0, None))(x, temperature)


def _cleaned(cloud: Cloud) -> Cloud:
    with np.errstate(invalid="ignore"):
        is_possible = np.isfinite(cloud.log_density())
    return cloud._replace(
        log_prior=np.where(is_possible, cloud.log_prior, -np.inf),
        log_likelihood=np.where(is_possible, cloud.log_likelihood, -np.inf),
    )


def _is_unbounded_flat(node: Node) -> bool:
    return not (node.law.is_proper or node.is_finite)


def plain_terms(program: Program, names: Collection[str], unknowns: Sequence[Node]) -> Marginal:
    """The likelihood with nothing removed."""
    return Marginal(program, set(names) - {node.name for node in unknowns}, rewrites=())
