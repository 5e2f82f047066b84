"""Persistent contrastive divergence (Tieleman, 2008), and the likelihood by annealing (Neal, 2001)."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ppl.core.errors import ModelError, TooLarge
from ppl.learning.likelihood import Likelihood
from ppl.learning.undirected.conditionals import Conditionals
from ppl.program.compilation import compile_block, run_once
from ppl.program.evaluation import stage

STEPS = 1800
_RATES = (0.1, 0.002)  # the first and last step, in unconstrained units
_PILOT_STEPS = 40
_MEMORY = 0.95  # of the gradient's running mean square
_FEW_TERMS, _MANY_TERMS = 2**11, 2**15  # in a sweep of all the chains
_FEW_CHAINS, _MOST_CHAINS = 16, 256
_TEMPERATURES = 2000


def _compiled(function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
    staged = stage(function, *examples)
    run = compile_block(staged.block)
    return lambda *inputs: staged.layout.unflatten(run(*inputs))


def _chain_count(conditionals: Conditionals) -> int:
    """One for each row of data, or fewer if they are dear, or more if they cost next to nothing."""
    terms = conditionals.term_count
    wanted = min(conditionals.field.count, max(_MANY_TERMS // terms, _FEW_CHAINS))
    return min(max(wanted, _FEW_TERMS // terms), _MOST_CHAINS)


class Contrastive:
    """The likelihood's gradient is that of the data's log weight, less that of draws from the model.

    One set of Gibbs chains follows the model as it changes. If anything is hidden, another follows that.
    """

    def __init__(self, likelihood: Likelihood, generator: np.random.Generator) -> None:
        self.likelihood, self.generator = likelihood, generator
        program, field = likelihood.program, likelihood.field
        self.conditionals = [Conditionals(field)]
        if likelihood.unknowns(program):
            self.conditionals.append(Conditionals(likelihood.field_of(program)))
        seen = {name: node.known_value for name, node in program.nodes.items() if node.is_random}
        self.chains = [each.field.states(seen).T for each in self.conditionals]
        count = _chain_count(self.conditionals[0])
        self.chains[0] = self.chains[0][:, generator.integers(field.count, size=count)]
        self.advance = _compiled(self._advance, likelihood.start(), *self.chains, *self._uniforms())

    def search(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The average of the last third of the steps, and how steep it is there, where one is too steep."""
        field, chains = self.likelihood.field, self.chains[0].shape[1]
        # The noise of a gradient shows the curvature, and so which params multiply large numbers.
        noise = np.std([self._gradient(x) for _ in range(_PILOT_STEPS)], 0)
        scales = 1 / np.maximum(noise / field.count * math.sqrt(chains / self.conditionals[0].size), 1)
        squares, kept = np.zeros_like(x), STEPS // 3
        totals = np.zeros((3, len(x)))
        for step, rate in enumerate(np.geomspace(*_RATES, STEPS), 1):
            gradient = self._gradient(x)
            squares += max(1 - _MEMORY, 1 / step) * (np.square(gradient) - squares)
            x = x + rate * scales * gradient / np.sqrt(squares + 1e-16)
            if step > STEPS - kept:
                totals += x, gradient, np.square(gradient)
        x, slope, square = totals / kept
        # A slope is tolerated within the sampling error of the data, or of the chains.
        allowance = np.sqrt(np.maximum(square - np.square(slope), 0) * max(chains / field.count, 0.1))
        return x, np.abs(slope) / (allowance + 1e-8 * field.count)

    def _gradient(self, x: np.ndarray) -> np.ndarray:
        gradient, self.chains = self.advance(x, *self.chains, *self._uniforms())
        if not np.isfinite(gradient := np.asarray(gradient, float)).all():
            raise ModelError(
                "The gradient of the log weights is not finite. Check the data for values that a factor "
                "rules out, and constrain each param to where the model is defined."
            )
        return gradient

    def _uniforms(self) -> list[np.ndarray]:
        return [self.generator.random(states.shape) for states in self.chains]

    def _advance(self, x: Any, *arrays: Any) -> tuple[Any, list[Any]]:
        program, constrain = self.likelihood.program, self.likelihood.coordinates.constrain
        count = len(self.conditionals)
        chains = [
            each.sweep(constrain(x)[0], states, uniforms)
            for each, states, uniforms in zip(self.conditionals, arrays, arrays[count:], strict=False)
        ]

        def contrast(x: Any) -> Any:
            values, _ = constrain(x)
            free, *seen = (
                each.field.count * each.terms(values, states).sum(0).mean()
                for each, states in zip(self.conditionals, chains, strict=True)
            )
            names = [name for name in program.nodes if name in program.relevant]
            return sum(seen or (terms.sum() for terms in program.log_terms(values, names).values())) - free

        return jax.grad(contrast)(x), chains


def annealed_log_likelihood(likelihood: Likelihood, x: np.ndarray, generator: np.random.Generator) -> float:
    """With ln Z(free) estimated, and ln Z(observed) too if that is out of reach."""
    values = likelihood.values(x)
    try:
        marginal = likelihood.marginal(likelihood.program)
        block = stage(lambda x: marginal(likelihood.coordinates.constrain(x)[0]), x).block
        observed = float(run_once(block, [x])[0])
    except TooLarge:
        observed = _log_partition(Conditionals(likelihood.field_of(likelihood.program)), values, generator)
    return observed - _log_partition(Conditionals(likelihood.field), values, generator)


def _log_partition(
    conditionals: Conditionals, values: dict[str, np.ndarray], generator: np.random.Generator
) -> float:
    """An estimate of ln Z for all the rows, by importance sampling along a path from equal weights."""
    field, count = conditionals.field, max(_chain_count(conditionals), _FEW_CHAINS)
    is_free = conditionals.members.any(0)
    known = field.states({node.name: node.known_value for node in field.sites})[0]
    drawn = conditionals.lows + generator.integers(conditionals.spans, size=(count, conditionals.size))
    states = np.where(is_free, drawn, known).T

    def advance(states: Any, uniforms: Any, power: Any) -> tuple[Any, Any]:
        return conditionals.terms(values, states).sum(0), conditionals.sweep(values, states, uniforms, power)

    run, log_weights = _compiled(advance, states, np.zeros(states.shape), 1.0), np.zeros(count)
    for power in np.arange(1, _TEMPERATURES + 1) / _TEMPERATURES:
        energies, states = run(states, generator.random(states.shape), power)
        log_weights += np.asarray(energies) / _TEMPERATURES
    if not np.isfinite(log_weights).all() or log_weights.std() > 2:
        raise TooLarge(
            "The partition function is out of reach, and annealing gives no reliable estimate of it, so the "
            "log likelihood is unknown. Compare fits by the pseudo-likelihood in their `objective`."
        )
    log_mean = np.logaddexp.reduce(log_weights) - math.log(count)
    return field.count * float(log_mean + np.log(conditionals.spans[is_free]).sum())
