"""Proposals from a program, many at a time in one compiled function."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import require_known
from ppl.handlers import Site, seed, trace
from ppl.handlers.stack import isolated
from ppl.inference.forward import Keep, completed, random_keys
from ppl.inference.functions import refuse_exact_equality
from ppl.inference.importance.source import Rows
from ppl.inference.problem import Problem
from ppl.inference.variables import describe_all
from ppl.program import Node, read_program
from ppl.program.audit import known_rows, require_sound
from ppl.program.compilation import BATCH_ELEMENTS, run_batched, work
from ppl.program.evaluation import stage
from ppl.program.faults import partly_missing
from ppl.results import Variable
from ppl.results.weights import require_usable

_AFFORDABLE_WORK = 2**32
_WORK_OF_A_DRAW = 100  # for its key, and for pooling it
_WORK_OF_A_LOOP = 2000  # for an element that is drawn by rejection
_AUDITED_NUMBERS = 2**18
_LARGEST_BATCH = 2**15


class ProgramSource:
    def __init__(self, problem: Problem, proposal: Callable[..., Any] | None) -> None:
        self.problem, self.program = problem, problem.program
        program = self.program
        self.params = program.params
        self.nodes = program.among(program.relevant)
        self.unknowns = program.unknowns(program.relevant)
        refuse_exact_equality(program, self.nodes)
        self.guide = proposal and read_program(partial(proposal, **problem.data), problem.data)
        self.proposed = self._proposed()
        for node in self.unknowns:
            if node.name not in self.proposed:
                _require_prior(node)
            if node.is_partly_seen:
                raise partly_missing(node.site)
        weighing = [node for node in self.nodes if node.is_evidence]
        self.evidence = [node.site.stands_for or node.name for node in weighing]
        self.is_bounded = all(
            node.is_discrete and node.law.is_proper and not node.is_weighted for node in weighing
        )
        self.is_discrete = all(node.is_discrete for node in self.unknowns)
        self.description = "from the proposal" if self.proposed else "from the prior"
        self.size = 1 + sum(node.value.size for node in program.nodes.values() if node.is_latent)
        self.staged = stage(self._weighed, np.zeros(2, np.uint32), lift=True)
        cost = work(self.staged.block) + _WORK_OF_A_DRAW
        self.batch = min(1 << max(BATCH_ELEMENTS // cost, 1).bit_length() - 1, _LARGEST_BATCH)
        looping = (op for op in self.staged.block.all_ops() if op.name in ("while", "random_gamma"))
        cost += _WORK_OF_A_DRAW * sum(node.value.size for node in self.unknowns)
        cost += _WORK_OF_A_LOOP * sum(max(value.size for value in op.outputs) for op in looping)
        self.affordable = max(_AFFORDABLE_WORK // cost, 1000)

    def propose(self, count: int, generator: np.random.Generator) -> tuple[np.ndarray, Rows]:
        keys = random_keys(generator, self.batch)  # always a whole batch, so that one compilation serves
        results = [rows[:count] for rows in run_batched(self.staged.block, [keys], self.batch)]
        log_weights, rows = self.staged.layout.unflatten(results)
        if (broken := ~(log_weights < np.inf)).any():
            self._audit({name: column[broken] for name, column in rows.items()}, int(broken.sum()))
            require_usable(log_weights)
        return log_weights, rows

    def completed(self, rows: Rows, count: int) -> tuple[Mapping[str, Variable], Mapping[str, np.ndarray]]:
        self._audit(rows, count)
        return describe_all(self.program), completed(self.problem, rows, (1, count))

    def _audit(self, rows: Rows, count: int) -> None:
        random = [node for node in self.nodes if node.is_random]
        count = min(count, 1 + _AUDITED_NUMBERS // (1 + sum(node.value.size for node in random)))
        points = known_rows(random, count) | {name: column[:count] for name, column in rows.items()}
        require_sound(self.program, self.nodes, points, count, tolerant=True)

    def _proposed(self) -> list[str]:
        """Any other site of the proposal is noise: whatever its value, the rest is a valid proposal."""
        if self.guide is None:
            return []
        offered = {name: node for name, node in self.guide.nodes.items() if node.is_latent}
        require_known(offered, self.program.nodes, "site of the model")
        if seen := [node.site.place for node in self.guide.nodes.values() if node.is_evidence]:
            raise ModelError(f"A proposal only samples, but {seen[0]} is observed or weighted. Remove that.")
        shared = [node for node in self.unknowns if node.name in offered]
        for node in shared:
            _require_cover(node, offered[node.name])
        return [node.name for node in shared]

    def _weighed(self, bits: Any) -> tuple[Any, dict[str, Any]]:
        key, program = jax.random.wrap_key_data(bits), self.program
        values, log_proposal = {}, []
        if self.guide is not None:
            with isolated(), seed(key), Keep({}, {}, self.guide), trace() as offers:
                self.guide.model()
            for name in self.proposed:
                values[name] = offers[name].value.astype(program.nodes[name].value.dtype)
                log_proposal.append(_on_unseen(program.nodes[name], offers[name]))
        for number, node in enumerate(self.unknowns):
            if not node.law.is_proper and node.name not in values and (span := node.span):
                own = jax.random.fold_in(key, number)
                values[node.name] = jax.random.randint(own, node.shape, span.start, span.stop)
                log_proposal.append(-node.unseen_count * np.log(len(span)))
        with isolated(), seed(key), Keep(values, {}, program), trace() as sites:
            program.model()
        drawn = {node.name: sites[node.name].value for node in self.unknowns}
        # A plain site that came from its prior has the same term above and below.
        log_proposal += [
            _on_unseen(node, sites[node.name])
            for node in self.unknowns
            if node.is_evidence and node.name not in values
        ]
        counted = [node.name for node in self.nodes if node.is_evidence or node.name in values]
        terms = {name: term.sum() for name, term in program.log_terms(drawn, counted).items()}
        log_weight = sum(terms.values(), jnp.zeros(())) - sum(log_proposal)
        for name in self.proposed:  # outside its support, a site's children may be undefined
            log_weight = jnp.where(terms[name] == -jnp.inf, -jnp.inf, log_weight)
        return log_weight, drawn


def _on_unseen(node: Node, site: Site) -> Any:
    """The log density with which `site` drew the parts of `node` that were not seen."""
    terms = site.unweighted.log_prob()
    return terms.sum() if node.missing is None else jnp.where(node.gaps, terms, 0).sum()


def _require_prior(node: Node) -> None:
    if not node.law.is_proper and node.span is None:
        raise ModelError(
            f"The site {node.site.place} has an improper prior, which cannot be drawn from. Give it a proper "
            "prior, give `ppl.Importance(proposal=)`, or use `ppl.NUTS()`."
        )


def _require_cover(node: Node, offer: Node) -> None:
    place = offer.site.place
    if offer.shape != node.shape or offer.is_discrete != node.is_discrete:
        kinds = {True: "discrete", False: "continuous"}
        raise ModelError(
            f"The proposal's {place} is {kinds[offer.is_discrete]} with shape {offer.shape}, but the model's "
            f"is {kinds[node.is_discrete]} with shape {node.shape}. Make them agree."
        )
    wanted, reached = (each.law.fixed and each.law.fixed.bounds for each in (node, offer))
    if wanted and reached and (np.any(reached[0] > wanted[0]) or np.any(reached[1] < wanted[1])):
        raise ModelError(
            f"The proposal's {place} reaches only {offer.law.fixed}, but the model's takes {node.law.fixed}. "
            "Propose from a distribution that covers all of it."
        )
