"""SVI with a guide that the user wrote."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ppl.core.names import listing
from ppl.inference.forward import random_keys
from ppl.inference.problem import Problem
from ppl.inference.rewrites.summing import sum_out
from ppl.inference.runner import Runner, running
from ppl.inference.variational.ascent import (
    Noise,
    Objective,
    ascend,
    default_particles,
    paired_normals,
    param_step_sizes,
)
from ppl.inference.variational.checks import Rows, Run, judge
from ppl.inference.variational.credit import find_credit, find_independence
from ppl.inference.variational.engine import SVI
from ppl.inference.variational.minibatches import Batched, Plates, Unsplittable, row_constants, split
from ppl.inference.variational.pairing import Pairing
from ppl.inference.variational.report import Rest, draw_count, report, weighed_count
from ppl.program.compilation import run_batched, work
from ppl.program.evaluation import evaluate, lifted, stage
from ppl.program.ir import Value
from ppl.program.slicing import slice_between
from ppl.results import Posterior

Arrays = Mapping[str, Any]
_FEWEST_SCORED = 2  # particles, since each one's baseline comes from the others
_USUAL_SCORED = 8
_ROW_THRIFT = 4  # a row has few dimensions, so fewer draws serve to weigh it


class Elbo:
    """The ELBO's estimator, on minibatches of the `plates`."""

    def __init__(self, pairing: Pairing, plates: Plates) -> None:
        self.pairing, self.plates = pairing, plates
        self.model, self.guide = Batched(pairing.program), Batched(pairing.guide)
        self.marginal = pairing.marginal
        self.sampler, self.scored = pairing.sampler(pairing.guide)
        self.labels: dict[Value, str] = {}  # of the sampler's constants among the guide's data
        if plates.sizes:
            self.model = split(pairing.program, pairing.names, plates)
            self.guide = split(pairing.guide, pairing.guide.nodes, plates)
            if odd := [name for name in pairing.guided if self.model.within[name] != self.guide.within[name]]:
                raise Unsplittable(f"the model and the guide subsample {listing(odd)} differently")
            self.marginal = self.model.marginal(pairing.names, [sum_out])
            whole, self.sampler = self.sampler, pairing.sampler(self.guide.program)[0]
            # Data that both read is gathered once, so the compiler sees that an encoder runs twice alike.
            data = dict(self.guide.rows)
            for value, rows in row_constants(self.sampler.block, whole.block, plates, "the guide").items():
                label = next((name for name in data if data[name].equals(rows)), f"(drawn {len(data)})")
                self.labels[value], data[label] = label, rows
            self.guide = replace(self.guide, rows=data)
        nodes = self.guide.program.nodes
        self.drawn = [name for name in pairing.guided if nodes[name].is_random]
        # Where a guide's support moves with its params, the term that sticking the landing drops is not zero.
        self.moving = [name for name in self.drawn if nodes[name].law.fixed is None]
        self.credits = {
            name: find_credit(node, self.guide.program, self.marginal, pairing.guided)
            for name, node in nodes.items()
            if name in self.scored
        }

    @property
    def cost(self) -> int:
        program = self.model.program
        terms = [node.log_prob for node in program.nodes.values() if node.log_prob is not None]
        return work(program.block([], terms)) + work(self.sampler.block)

    def noise(self, generator: np.random.Generator, *shape: int) -> list[np.ndarray]:
        """The keys and the normal noise of so many draws."""
        normals = self.sampler.block.inputs[1]
        keys = random_keys(generator, math.prod(shape)).reshape(*shape, 2)
        return [keys, generator.standard_normal((*shape, normals.size), normals.dtype)]

    def draw(
        self, params: Arrays, noise: Sequence[Array], indices: Sequence[Any] = ()
    ) -> tuple[Arrays, Arrays, Arrays]:
        """The guide's values, and the terms that the model and the guide add to the log weight."""
        own = {name: array for name, array in params.items() if name in self.guide.program.nodes}
        data = self.guide.data(indices)
        constants = {value: data[label] for value, label in self.labels.items()}
        values = self.sampler.layout.unflatten(
            evaluate(self.sampler.block, [*noise, *own.values()], constants)
        )
        nodes = self.model.program.nodes
        given = {name: jnp.asarray(values[name], nodes[name].value.dtype) for name in self.pairing.guided}
        given |= {name: array for name, array in params.items() if name in nodes}
        stuck = [name for name in self.drawn if name not in self.moving]
        log_probs = self._log_probs(values, lax.stop_gradient(own), data, stuck)
        log_probs |= self._log_probs(values, own, data, self.moving)
        guide_terms = {name: -self.guide.scaled(name, term) for name, term in log_probs.items()}
        return values, self.model.terms(self.marginal, {**given, **self.model.data(indices)}), guide_terms

    def estimate(self, free: Arrays, keys: Array, normals: Array, *indices: Array) -> Array:
        supports = self.pairing.parameters.supports
        params = {name: supports[name].bijection().forward(free[name]) for name in supports}

        def particle(*noise: Array) -> tuple[Array, Arrays, Arrays]:
            values, model_terms, guide_terms = self.draw(params, noise, indices)
            totals = {name: credit.totals(guide_terms, model_terms) for name, credit in self.credits.items()}
            log_probs = self._log_probs(values, params, self.guide.data(indices), [*totals]) if totals else {}
            return _total(model_terms, guide_terms), totals, log_probs

        if len(keys) == 1:
            return particle(keys[0], normals[0])[0]
        log_weights, totals, log_probs = jax.vmap(particle)(keys, normals)
        elbo = log_weights.mean()
        for name, total in lax.stop_gradient(totals).items():
            # Measured from the mean of the other particles. The term is zero, and its gradient the score's.
            advantage = (total - total.mean(0)) / (len(keys) - 1)
            elbo += (advantage * (log_probs[name] - lax.stop_gradient(log_probs[name]))).sum()
        return elbo

    def _log_probs(self, values: Arrays, params: Arrays, data: Arrays, names: list[str]) -> dict[str, Any]:
        """Of what the guide drew, which at an observation is only the gaps."""
        nodes = self.guide.program.nodes
        known = {
            name: array
            for name, array in {**values, **params, **data}.items()
            if name in nodes and nodes[name].is_random
        }
        terms = self.guide.program.log_terms(known, names) if names else {}
        return {
            name: term if nodes[name].missing is None else jnp.where(nodes[name].gaps, term, 0)
            for name, term in terms.items()
        }


def _total(*terms: Arrays) -> Any:
    return sum((term.sum() for each in terms for term in each.values()), jnp.zeros(()))


def fit_written(problem: Problem, guide: Callable[..., Any], settings: SVI) -> Posterior:
    pairing, generator = Pairing(problem, guide), problem.generator("variational")
    parameters, whole = pairing.parameters, Elbo(pairing, Plates({}))
    elbo, plates = whole, Plates.of(pairing.program, pairing.guide)
    notes = plates.explanation
    try:
        elbo = Elbo(pairing, plates) if plates.sizes else whole
    except Unsplittable as reason:
        notes = [reason.explanation]

    free: Arrays = {name: parameters.free(name) for name in parameters.starts}
    steps, converged, history = 0, True, tuple[float, ...]()
    with running(problem.progress) as runner:
        if free:
            runner.begin("compiling")
            objective = _objective(elbo, free, settings.particles)
            free, steps, converged, history = ascend(objective, settings, generator, runner)
        params = {
            name: np.asarray(parameters.supports[name].bijection().forward(free[name])) for name in free
        }
        runner.begin("checking")
        values, log_weights, rows, rest = _weighed_draws(whole, params, generator, runner)
    columns = {name: values[name].reshape(len(values[name]), -1) for name in whole.drawn}
    remedy = "Write a guide with more freedom, or let `ppl.infer` choose the engine."
    diagnostics = judge(log_weights, rows or columns, Run(steps, converged, remedy, history=history))
    explanation = [
        f"SVI fitted the guide of {listing(pairing.guided) or 'no site'} with seed {problem.entropy}, in "
        f"{steps} steps on {listing(parameters.sites) or 'no param'}.",
        *([f"Score-function gradients served for {listing(elbo.credits)}."] if elbo.scored else []),
        *notes,
        *([f"The rows of {rows.plate!r} are independent, so each was weighed apart."] if rows else []),
    ]
    evidence = diagnostics.elbo if whole.drawn == pairing.guided else None  # a point mass bounds nothing
    return report(
        problem, pairing, values, diagnostics, explanation, evidence, parameters.trees(params), rest
    )


def _objective(elbo: Elbo, start: Arrays, particles: int | None) -> Objective:
    has_shared = not all(elbo.guide.within.get(name) for name in elbo.drawn)  # a site that every row reads
    count = particles or (_USUAL_SCORED if elbo.scored else default_particles(elbo.cost, 1 + has_shared))
    count = max(count, _FEWEST_SCORED) if elbo.scored else count

    def noise(generator: np.random.Generator) -> Noise:
        batches = elbo.plates.epochs(generator.spawn(1)[0])

        def draw(steps: int) -> list[np.ndarray]:
            keys, normals = elbo.noise(generator, steps, count)
            if count > 1 and not elbo.scored:  # a baseline must be independent of its particle
                normals = paired_normals(generator, *normals.shape)
            return [keys, normals, *batches(steps)]

        return draw

    sizes = param_step_sizes(elbo.pairing.parameters)
    epoch, dimension = elbo.plates.epoch, elbo.pairing.dimension
    return Objective(elbo.estimate, start, sizes, noise, epoch, dimension, count * elbo.cost)


def _weighed_draws(
    elbo: Elbo, params: Arrays, generator: np.random.Generator, runner: Runner
) -> tuple[Arrays, np.ndarray, Rows | None, Rest | None]:
    """As many draws of the model's unknowns as there is time to weigh, their log weights, and the rest."""
    pairing = elbo.pairing
    guided, nodes = pairing.guided, pairing.program.nodes
    apart = find_independence(elbo.guide.program, elbo.marginal, guided) if elbo.drawn == guided else None

    def draw(*noise: Array) -> list[Array]:
        values, in_model, in_guide = elbo.draw({name: lifted(each) for name, each in params.items()}, noise)
        by_row = apart.credit.totals(in_guide, in_model) if apart else jnp.zeros(0)
        drawn = (jnp.asarray(values[name], nodes[name].value.dtype) for name in guided)
        return [_total(in_model, in_guide), by_row, *drawn]

    count = draw_count(pairing.dimension)
    block = stage(draw, *(rows[0] for rows in elbo.noise(generator, 1))).block
    weighed = weighed_count(count, work(block) * (_ROW_THRIFT if apart else 1))
    seed = generator.integers(2**63)

    def named(arrays: Sequence[np.ndarray], size: int) -> Arrays:
        learned = {
            name: np.broadcast_to(params[name], (size, *params[name].shape)) for name in pairing.learned
        }
        return dict(zip(guided, arrays, strict=True)) | learned

    def draw_rest() -> Arrays:
        size, part = count - weighed, slice_between(block.inputs, block.outputs[2:])
        return named(
            run_batched(part, elbo.noise(np.random.default_rng(seed), size), size) if guided else [], size
        )

    log_weights, by_row, *first = run_batched(block, elbo.noise(generator, weighed), weighed, each=runner.map)
    values = named(first, weighed)
    rows = apart and Rows(
        apart.plate, by_row, {name: np.moveaxis(values[name], 1 + apart.axes[name], 1) for name in guided}
    )
    return values, log_weights, rows, Rest(count - weighed, draw_rest) if weighed < count else None
