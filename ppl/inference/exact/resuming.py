"""Taking a discrete scan further, at a cost for each step that does not depend on how many came before.

All that the past says of the future is the distribution of the scan's carry, jointly with the sites outside
that its steps read. That belief is a short list of cases, which each new step expands, weighs and merges.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ppl.core.errors import TooLarge
from ppl.handlers.site import Site
from ppl.inference.exact.sites import DiscreteSite
from ppl.inference.exact.summed import Formula, SummedPosterior, computed
from ppl.inference.rewrites.summing.variables import Cases, sites_read
from ppl.inference.router import solve
from ppl.inference.streaming import History, Resumed, Steps, Stream
from ppl.program import Node, Program
from ppl.program.audit import survey
from ppl.program.evaluation import stage
from ppl.program.ir import Value
from ppl.program.loops import Loop
from ppl.results import Posterior
from ppl.results.posterior import Assignments, Marginal

_MOST_CASES = 2**16  # of the belief and one step's sites together
_FEW_STEPS = 256  # beyond this many, and that share of the past, solving afresh is the quicker way


class Belief(NamedTuple):
    """Each array of `state` has a row for each case."""

    state: list[np.ndarray]
    log_probs: np.ndarray
    log_evidence: float
    filtered: Mapping[str, History]  # with a last axis for the states


class Stepper:
    """One step of a scan, as a function of the state, a row of each column, and the step's own sites."""

    def __init__(self, posterior: SummedPosterior, loop: Loop, outputs: Mapping[str, list[Value]]) -> None:
        self.posterior, self.loop, self.program = posterior, loop, posterior.total.program
        self.nodes = [self.program.nodes[name] for name in outputs]
        self.random = [node for node in self.nodes if node.is_random]
        self.outputs = outputs
        wanted = [value for each in outputs.values() for value in each]
        self.needs = loop.needs([value for value in wanted if value.constant is None])
        self.carries = [value for value in loop.carries if value in self.needs]
        self.columns = [i for i, value in enumerate(loop.columns) if value in self.needs]
        self.outer = [value for value in self.needs if loop.is_outer(value)]
        latent = [name for name, node in self.program.nodes.items() if node.is_latent]
        self.shared = [self.program.nodes[name] for name in sites_read(self.program, latent, self.outer)]
        self.sites: dict[str, DiscreteSite] = {
            node.name: posterior.sites[node.name] for node in self.random if node.name in posterior.sites
        }

    @classmethod
    def around(cls, posterior: SummedPosterior, name: str) -> "Stepper | None":
        """For the scan around a site, unless its steps cannot be told apart from the rest of the model."""
        program = posterior.total.program
        if (loop := Loop.around(name, program.nodes)) is None:
            return None
        inside = [node for node in program.nodes.values() if node.site.time_shape]
        below = (program.nodes[each] for each in program.descendants(node.name for node in inside))
        if any(node.is_evidence and not node.site.time_shape for node in below):
            return None
        outputs = {}
        for node in inside:
            if (
                node.is_evidence
                or node.observation is not None
                or node.name in posterior.total.variables.numbers
            ):
                if (own := _at_one_step(loop, node)) is None:
                    return None
                outputs[node.name] = own
        stepper = cls(posterior, loop, outputs)
        read = {loop.random[value] for value in stepper.needs if value in loop.random}
        fixed = all(not node.site.time_shape and node.name in posterior.sites for node in stepper.shared)
        return stepper._staged() if fixed and read <= outputs.keys() else None

    def start(self) -> Belief:
        """The belief after the steps that the posterior has seen."""
        posterior, loop = self.posterior, self.loop
        anything = replace(self.nodes[0], parents=tuple(self.program.nodes))
        last = [loop.op.outputs[loop.carries.index(value)] for value in self.carries]
        cases = [Cases(posterior.total.variables, anything, [value]) for value in last]
        tables = computed(lambda: [each.table({}, jnp.asarray) for each in cases])
        formulas = [Formula(each.scopes, table) for each, table in zip(cases, tables, strict=True)]
        formulas += [posterior.formulas[node.name] for node in self.shared]
        if sum(len(formula.scopes) for formula in formulas) > 256:
            raise TooLarge("The state of the scan has too many elements to list its cases.")
        elements = [(formula, np.array([at])) for formula in formulas for at in range(len(formula.scopes))]
        probs, columns = posterior.cases(elements)
        possible, found = probs > 0, iter(columns)
        state = [
            np.stack([next(found)[possible] for _ in range(value.size)], -1).reshape(-1, *value.shape)
            for value in (*self.carries, *(node.value for node in self.shared))
        ]
        filtered = {name: History(np.moveaxis(posterior.filtered_table(name), 0, -1)) for name in self.sites}
        return Belief(state, np.log(probs[possible]), posterior.log_evidence, filtered)

    def advance(self, belief: Belief, steps: Steps, at: int) -> Belief | None:
        """The belief after one of the new steps. None if that needs a full solution, or its errors."""
        rows = [column[at] for index in self.columns if (column := steps.columns[index]) is not None]
        seen = {name: each[at] for name, each in steps.observations.items()}
        if len(rows) < len(self.columns) or not (found := self._own_cases(seen, len(belief.log_probs))):
            return None
        own, gaps = found
        count = len(belief.log_probs) * len(own[0])
        size = max(16, 1 << (count - 1).bit_length())  # so that similar steps share their code
        before, now = np.divmod(np.arange(size) % count, len(own[0]))
        inputs = [
            *(each[before] for each in belief.state),
            *(np.broadcast_to(each, (size, *np.shape(each))) for each in (*rows, *gaps)),
            *(each[now] for each in own[1:]),
        ]
        points = dict(zip(self._step.nodes, inputs, strict=False))
        (terms, *carried), verdicts = survey(self._step, self._checked, points, size, self._results)
        log_probs = (belief.log_probs[before] + terms)[:count]
        if verdicts.any() or not np.isfinite(gain := np.logaddexp.reduce(log_probs)):
            return None
        log_probs -= gain
        filtered = {}
        for node, values in zip(self.random, own[1:], strict=True):
            if node.name in self.sites:
                is_state = values[now[:count], ..., None] == np.array(self.sites[node.name].variable.values)
                row = np.tensordot(np.exp(log_probs), is_state, 1)
                filtered[node.name] = belief.filtered[node.name].grown(row[None])
        state = [*carried, *(each[before] for each in belief.state[len(carried) :])]
        return Belief(*_merged(state, log_probs), belief.log_evidence + float(gain), filtered)

    def _own_cases(self, seen: Mapping[str, Any], before: int) -> tuple[list[Any], list[Any]] | None:
        """The cases' numbers, then each site's value in them; and which of its terms are dropped."""
        values: list[np.ndarray] = []
        gaps, ranges = [], []
        for node in self.random:
            value = np.array(np.broadcast_to(seen.get(node.name, np.nan), node.shape[1:]), float)
            missing, events = np.isnan(value), tuple(range(-node.law.event_dim, 0))
            dropped = missing.any(events) & (node.name not in self.sites)
            if node.name in self.sites:
                levels = self.sites[node.name].variable.values
                ranges += [(len(values), at, levels) for at in np.flatnonzero(missing)]
            elif (
                dropped.any() and (self.program.children[node.name] or not missing[dropped].all())
            ) or not node.law.is_proper:
                return None
            value = np.where(missing, node.known_value[0], value)
            if node.is_discrete and (value != np.rint(value)).any():
                return None
            values.append(value)
            gaps.append(dropped)
        sizes = [len(levels or ()) for *_, levels in ranges]
        if (count := math.prod(sizes)) * before > _MOST_CASES or len(sizes) > 32:
            return None
        cases = [np.tile(value.ravel(), (count, 1)) for value in values]
        for (site, at, levels), codes in zip(ranges, np.indices(sizes), strict=True):
            cases[site][:, at] = np.array(levels)[codes.ravel()]
        shaped = (each.reshape(count, *value.shape) for each, value in zip(cases, values, strict=True))
        return [range(count), *shaped], gaps

    def _staged(self) -> "Stepper":
        """Trace the step as a program of its own, so that it can be audited as it runs."""
        loop, columns = self.loop, list(self.loop.columns)
        groups = [
            self.carries,
            [node.value for node in self.shared],
            [columns[index] for index in self.columns],
            [Value(node.shape[1 : len(node.shape) - node.law.event_dim], bool) for node in self.random],
            [loop.sites[node.name] for node in self.random],
        ]
        inputs = [value for group in groups for value in group]

        def step(*arrays: Any) -> tuple[list[Any], list[Any]]:
            known = dict(zip(inputs, arrays, strict=True))
            outer = self.program.evaluate({node.name: known[node.value] for node in self.shared}, self.outer)
            known.update(zip(self.outer, outer, strict=True))
            parameters = [loop.run(known, self.outputs[node.name]) for node in self.nodes]
            gaps, total = iter(groups[3]), jnp.zeros(())
            for node, own in zip(self.nodes, parameters, strict=True):
                if node.is_random:
                    terms = node.layout.unflatten(own).log_prob(known[loop.sites[node.name]])
                    own = [jnp.where(known[next(gaps)], 0.0, terms)]
                total += jnp.sum(own[0])
            return [total, *loop.run(known, [loop.successors[value] for value in self.carries])], parameters

        staged = stage(step, *(np.zeros(value.shape, value.dtype) for value in inputs))
        self._results, parameters = staged.layout.unflatten(staged.block.outputs)
        given = (
            Node(Site(str(i), "deterministic"), {}, value) for i, value in enumerate(staged.block.inputs)
        )
        self._step = Program(self.program.model, {node.name: node for node in given})
        self._checked = [
            replace(node, site=replace(node.site, frames=(), varying=()), parameters=tuple(own))
            for node, own in zip(self.nodes, parameters, strict=True)
            if node.is_random
        ]
        return self


@dataclass(eq=False, repr=False, kw_only=True)
class FilteredPosterior(Resumed):
    stepper: Stepper
    belief: Belief

    @property
    def log_evidence(self) -> float:
        return self.belief.log_evidence

    def filtered(self, name: str) -> Marginal:
        if name not in self.belief.filtered:
            return self.whole.filtered(name)
        probs = np.moveaxis(self.belief.filtered[name].array, -1, 0)
        probs.flags.writeable = False  # a view of what later posteriors share
        return dict(zip(self.stepper.sites[name].states, probs, strict=True))

    def update(self, data: Any = None, *, given: Assignments | None = None) -> Posterior:
        return resumed(self, self.stepper, self.belief, *self.stream.extended(data, given))


def resumed(
    before: Posterior, stepper: Stepper, belief: Belief, stream: Stream, steps: Steps | None
) -> Posterior:
    """The posterior after the steps that led to `stream`."""
    if steps is None or steps.count > _FEW_STEPS + stepper.loop.length // _FEW_STEPS:
        return solve(stream.problem)
    for at in range(steps.count):
        if (following := stepper.advance(belief, steps, at)) is None:
            return solve(stream.problem)
        belief = following
    return FilteredPosterior(
        variables=stream.variables(before.variables, steps),
        explanation=("Exact, by resuming the forward algorithm. The past is smoothed when it is asked for.",),
        params=before.params,
        stream=stream,
        stepper=stepper,
        belief=belief,
    )


def _at_one_step(loop: Loop, node: Node) -> list[Value] | None:
    """A site's parameters or a factor's value at one step, unless its term takes more than those."""
    if node.is_weighted or len(node.site.time_shape) > 1:
        return None
    if not node.is_random:
        return [loop.at_step[node.value]] if node.value in loop.at_step else None
    has_range = node.law.fixed is not None or not (node.is_latent and node.is_finite)
    if node.name not in loop.sites or node.law.takes_gaps or not has_range:
        return None
    pairs = list(zip(node.parameters, node.site.varying[0], strict=True))
    if any(axis is not None and value not in loop.at_step for value, axis in pairs):
        return None
    return [value if axis is None else loop.at_step[value] for value, axis in pairs]


def _merged(state: list[np.ndarray], log_probs: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """One case for each different state that is possible."""
    possible = np.flatnonzero(log_probs > -np.inf)
    rows = np.hstack(
        [np.zeros((len(possible), 1)), *(each[possible].reshape(len(possible), -1) for each in state)]
    )
    _, first, kinds = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    totals = np.full(len(first), -np.inf)
    np.logaddexp.at(totals, kinds.ravel(), log_probs[possible])
    return [each[possible[first]] for each in state], totals
