"""Whole passes of a small filter inside one compiled function, for engines that need thousands of them."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ppl.core.runtime import ONE_KERNEL
from ppl.inference.checkpoints import remember
from ppl.inference.particles import noise, sweeps
from ppl.inference.particles.labels import Arrays
from ppl.inference.particles.resampling import multinomial
from ppl.inference.particles.stepping import StateSpace
from ppl.inference.particles.sweeps import Chunk, Particles, Scheme
from ppl.inference.runner import Runner
from ppl.program.compilation import compile_around
from ppl.program.evaluation import stage
from ppl.sequences.linalg import pick

_MOST_IN_A_JOB = 32
_JOB_WORK = 2**16  # steps of one particle


def compiled(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    """The function on NumPy arrays, through the cache of compiled code."""
    staged = stage(function, *examples)
    run = compile_around(staged.block, _call, *jax.tree.leaves(examples), options=ONE_KERNEL)
    return lambda *arguments: staged.layout.unflatten(map(np.asarray, run(*jax.tree.leaves(arguments))))


def _call(function: Callable[..., Any], *inputs: Any) -> Any:
    return function(*inputs)


class Passes:
    """A pass is decided by its key and the parameters, so the states can be had by running it again."""

    def __init__(self, model: StateSpace, scheme: Scheme) -> None:
        self.model, self.scheme = model, scheme
        self.batch = int(np.clip(_JOB_WORK // (scheme.size * model.length), 1, _MOST_IN_A_JOB))

    def log_likelihoods(self, keys: np.ndarray, parameters: Arrays, runner: Runner) -> np.ndarray:
        """For each row, the logarithm of an unbiased estimate."""
        return self._spread("estimates", self._estimates, keys, parameters, runner)

    def paths(self, keys: np.ndarray, parameters: Arrays, runner: Runner) -> Arrays:
        """For each row, the path of one particle."""
        return self._spread("paths", self._paths, keys, parameters, runner)

    def path(self, key: Array, parameters: Arrays, reference: Arrays | None = None, tries: int = 0) -> Arrays:
        """One path, given that one particle follows `reference`. It can be traced."""
        start, chunk, (last, _, history) = self._forward(key, parameters, reference, remembers=True)
        chosen = multinomial(last.weights, jax.random.uniform(noise.key_of((key[1], key[0])), (1,)))
        first, values = sweeps.retrace(self.model.step, tries, key, chosen, start.shared, chunk, history)
        initial = {name: pick(rows, first[0]) for name, rows in start.values.items()}
        return initial | {name: rows[::-1, 0] for name, rows in values.items()}

    def _log_likelihood(self, key: Array, parameters: Arrays) -> Array:
        *_, (_, statistics, _) = self._forward(key, parameters, None, remembers=False)
        return statistics[:, 0].sum()

    def _forward(self, key: Array, parameters: Arrays, reference: Arrays | None, remembers: bool) -> Any:
        model, scheme, reference = self.model, self.scheme, reference or self.model.blank_path
        start = sweeps.begin(
            model.start, scheme, key, parameters, {name: reference[name] for name in model.initial}
        )
        path = {name: reference[name] for name in model.latent}
        chunk = Chunk(np.int32(0), np.int32(model.length), model.columns(start.columns), path)
        first = Particles(start.carries, jnp.full(scheme.size, 1 / scheme.size))
        return (
            start,
            chunk,
            sweeps.advance(model.step, scheme, model.length, remembers, key, first, start.shared, chunk),
        )

    @cached_property
    def _estimates(self) -> Callable[..., Any]:
        return self._batched(self._log_likelihood)

    @cached_property
    def _paths(self) -> Callable[..., Any]:
        return self._batched(self.path)

    def _batched(self, function: Callable[[Array, Arrays], Any]) -> Callable[..., Any]:
        def each(rows: Any, count: Array) -> Any:
            def one(_: None, row: Array) -> tuple[None, Any]:
                return None, function(*jax.tree.map(lambda array: pick(array, row), rows))

            return sweeps.repeat(one, None, count, self.batch)[1]

        row = np.zeros(2, np.uint32), self.model.parameters
        return compiled(each, jax.tree.map(lambda array: np.stack([array] * self.batch), row), np.int32(0))

    def _spread(
        self, purpose: str, run: Callable[..., Any], keys: np.ndarray, parameters: Arrays, runner: Runner
    ) -> Any:
        def job(first: int) -> Any:
            rows = np.minimum(np.arange(first, first + self.batch), len(keys) - 1)
            count = np.int32(min(self.batch, len(keys) - first))
            runner.advance(0)
            inputs = keys[rows], {name: array[rows] for name, array in parameters.items()}
            return remember(partial(run, inputs, count), purpose, self.scheme, inputs, count)

        parts = runner.map(job, range(0, len(keys), self.batch)) if len(keys) > self.batch else [job(0)]
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[: len(keys)], *parts)
