"""Expectation propagation on a program, from its trace to its posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.linalg import LinAlgError

from ppl.core.errors import ImpossibleEvidence, ModelError
from ppl.core.names import listing
from ppl.inference.expectation.design import affine_form, numbering
from ppl.inference.expectation.engine import EP
from ppl.inference.expectation.precision import Belief, stored
from ppl.inference.expectation.propagation import Progress, Propagation
from ppl.inference.expectation.quadrature import POINTS
from ppl.inference.expectation.structure import LatentGaussian
from ppl.inference.forward import Completion, Deferred, completed
from ppl.inference.gaussian.mixtures import Mixture
from ppl.inference.problem import Problem
from ppl.inference.rewrites.gaussian.kinds import Unsuited, is_flat, require_evidence
from ppl.inference.rewrites.gaussian.sites import Linearity
from ppl.inference.runner import running
from ppl.inference.variables import describe_all
from ppl.program import Node
from ppl.program.affine import Degree
from ppl.program.audit import known_rows, require_sound
from ppl.program.compilation import compile_block
from ppl.program.evaluation import stage
from ppl.results import Diagnostics, Posterior
from ppl.results.cases import SampledPosterior
from ppl.results.posterior import CHAINS, DRAWS

_MOST_EAGER = 2**22  # numbers in the draws, above which they wait until they are asked for
_AUDITED_DRAWS = 8


@dataclass(frozen=True, kw_only=True)
class EPDiagnostics(Diagnostics):
    """`change` is the most by which the last update, undamped, moved a projection's moments."""

    iterations: int
    change: float
    converged: bool
    evidence: str = "estimate"


@dataclass(eq=False, repr=False, kw_only=True)
class EPPosterior(SampledPosterior):
    """Sites that are affine in the latent ones have `normal` marginals. The others are drawn."""

    normal: Callable[[str], Mixture | None]
    latent: list[Node]

    def mean(self, name: str) -> np.ndarray:
        return normal.mean() if (normal := self._normal(name)) else super().mean(name)

    def sd(self, name: str) -> np.ndarray:
        return normal.sd() if (normal := self._normal(name)) else super().sd(name)

    def quantile(self, name: str, q: ArrayLike) -> np.ndarray:
        return normal.quantile(q) if (normal := self._normal(name)) else super().quantile(name, q)

    def monte_carlo_statistics(self, name: str) -> dict[str, np.ndarray]:
        return {} if self._normal(name) else super().monte_carlo_statistics(name)

    @property
    def log_evidence(self) -> float:
        require_evidence(self.latent)
        return super().log_evidence

    def _normal(self, name: str) -> Mixture | None:
        return self.normal(self.variable(name).name)


def approximate(problem: Problem, settings: EP) -> Posterior:
    program, count = problem.program, CHAINS * DRAWS
    try:
        model = LatentGaussian(program)
    except Unsuited as reason:
        raise ModelError(
            "EP needs jointly Gaussian latent sites, and other terms that each read one linear combination "
            f"of them, but {reason}. Use `ppl.NUTS()` or `ppl.SVI()`, or give no engine."
        ) from None
    progress, diagnostics = _propagate(model, settings, problem.progress)
    belief = progress.state.belief
    _audit(model, belief.draw(problem.generator("audit"), _AUDITED_DRAWS))

    def complete() -> Completion:
        return completed(problem, _sites(model, belief.draw(problem.generator("ep"), count)), (CHAINS, DRAWS))

    variables = describe_all(program)
    # A fault in a site that is only drawn afterwards is better raised here.
    is_eager = len(belief.mean) * count <= _MOST_EAGER and not program.relevant.issuperset(variables)
    likelihoods = listing(dict.fromkeys(each.name for each in model.projected))
    explanation = (
        f"Expectation propagation fitted a Gaussian to {listing(model.names) or 'no sites'} (dimension "
        f"{len(belief.mean)}), matching moments along {len(progress.changes)} projections"
        f"{likelihoods and f' that are read by {likelihoods}'}.",
        f"After {diagnostics.iterations} updates, the last change was {diagnostics.change:.1e}.",
        "The moments and draws are those of that Gaussian, and the evidence is an estimate, not a bound.",
    )
    return EPPosterior(
        variables=variables,
        arrays=complete() if is_eager else Deferred({}, complete, list(variables)),
        evidence=progress.log_evidence,
        diagnostics=diagnostics,
        explanation=explanation,
        params=program.params,
        normal=cache(lambda name: _normal(model, belief, name)),
        latent=model.latent,
    )


def _propagate(model: LatentGaussian, settings: EP, bar: bool | None) -> tuple[Progress, EPDiagnostics]:
    flat = [node.name for node in model.latent if is_flat(node)]
    propagation, log_constant, owners = _in_matrices(model)
    try:  # under a flat prior, the likelihoods have to make the first Gaussian proper
        start = propagation.approximation(np.full(len(owners), float(bool(flat))), np.zeros(len(owners)))
    except LinAlgError:
        raise ModelError(
            f"EP finds a combination of {listing(flat or model.names)} undetermined, or so nearly that "
            "rounding hides it. Give narrower priors, remove a collinear column, or add jitter."
        ) from None
    with running(bar) as runner:
        runner.begin("propagating")
        for iterations, progress in enumerate(propagation.iterate(start, 1 - settings.damping)):
            runner.advance(1)
            change = float(progress.changes.max(initial=0))
            if change <= settings.tolerance or iterations == settings.iterations:
                break

    def sites(where: np.ndarray) -> str:
        return listing(model.projected[owner].name for owner in np.unique(owners[where]))

    if (impossible := progress.log_masses == -np.inf).any():
        raise ImpossibleEvidence(
            f"EP found no value at which the evidence on {sites(impossible)} is possible. Check those "
            "values; if they fix a continuous quantity exactly, or very nearly, observe it with some noise."
        )
    problems = []
    if not change <= settings.tolerance:
        problems.append(
            f"EP did not converge in {iterations} updates: the terms of "
            f"{sites(~(progress.changes <= settings.tolerance))} still move by {change:.2g}. The posterior "
            "may be improper, impossible or far from Gaussian. Raise `damping` and `iterations`, or use "
            "`ppl.NUTS()`."
        )
    if not progress.is_accurate.all():
        problems.append(
            f"The likelihood of {sites(~progress.is_accurate)} is too rough to integrate accurately. "
            "Use `ppl.NUTS()` or `ppl.SMC()`."
        )
    diagnostics = EPDiagnostics(
        problems=tuple(problems), iterations=iterations, change=change, converged=change <= settings.tolerance
    )
    return progress._replace(log_evidence=progress.log_evidence + log_constant), diagnostics


def _in_matrices(model: LatentGaussian) -> tuple[Propagation, float, np.ndarray]:
    """The problem for the kernel, the log of its constant factor, and where each likelihood is from."""
    matrix, offset, (log_scale,) = affine_form(model.affine_parts, model.inputs, model.unseen)
    sizes = [each.array.size for each in model.projected]
    first = len(offset) - sum(sizes)
    projections, centres = matrix[first:], np.tile(offset[first:], (POINTS, 1))
    run = compile_block(stage(jax.vmap(model.log_likelihoods), centres).block)
    is_read = np.concatenate(
        [[], *(np.isin(np.arange(each.array.size), each.owners) for each in model.projected)]
    )
    varies = (is_read > 0) & (np.diff(projections.indptr) > 0)
    totals, rest = (np.asarray(each)[0] for each in run(centres))
    log_constant = float(log_scale + rest + totals[~varies].sum())
    if not (np.isfinite(offset).all() and np.isfinite(matrix.data).all() and np.isfinite(log_constant)):
        _audit(model, np.zeros((1, matrix.shape[1])), tolerant=False)
        evidence = listing(model.program.evidence)
        if log_constant == -np.inf:
            raise ImpossibleEvidence(f"The evidence on {evidence} is impossible. Check those values.")
        raise ModelError(
            f"The terms of {evidence} come to NaN. Check for a mean, scale or factor that overflows."
        )
    columns = slice(None) if varies.all() else np.flatnonzero(varies)

    def log_likelihood(points: np.ndarray) -> np.ndarray:
        whole = centres.copy()
        whole[:, columns] += points
        return np.asarray(run(whole)[0], float)[:, columns]

    propagation = Propagation(matrix[:first], offset[:first], projections[columns], log_likelihood)
    return propagation, log_constant, np.repeat(np.arange(len(sizes)), sizes)[columns]


def _sites(model: LatentGaussian, rows: np.ndarray) -> dict[str, np.ndarray]:
    """The latent sites' values, for each row of unknowns."""
    return {
        node.name: rows[:, own]
        if node.missing is None
        else np.where(node.missing, rows[:, own], node.known_value)
        for node, own in zip(model.latent, numbering(model.unseen), strict=True)
    }


def _audit(model: LatentGaussian, rows: np.ndarray, tolerant: bool = True) -> None:
    nodes = model.program.among(model.program.relevant)
    seen = known_rows(nodes, len(rows))
    require_sound(model.program, nodes, seen | _sites(model, rows), len(rows), tolerant)


def _normal(model: LatentGaussian, belief: Belief, name: str) -> Mixture | None:
    program, node = model.program, model.program.nodes[name]
    if name in model.names:
        own = numbering(model.unseen)[model.names.index(name)]
        design = sparse.eye_array(len(belief.mean), format="csr")[own.ravel()]
        means, variances = (
            _sites(model, belief.mean[None])[name],
            belief.variances(design) * (own.ravel() >= 0),
        )
    else:
        latent = {each for each in program.inputs_of(node) if program.nodes[each].is_latent}
        if node.is_random or not latent.issubset(model.names):
            return None
        if Linearity(program, model.names, [name]).degree(node.value) != Degree.AFFINE:
            return None

        def value(*arrays: Any) -> Any:
            return program.evaluate(model.sites(arrays), [node.value])[0].ravel()

        design, offset, _ = affine_form(value, model.inputs, model.unseen)
        means, variances = design @ belief.mean + offset, belief.variances(stored(design))
    shape = (1, *node.shape)
    return Mixture(np.ones(shape), means.reshape(shape), np.sqrt(np.maximum(variances, 0)).reshape(shape))
