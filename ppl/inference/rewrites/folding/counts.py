"""Regressions for counts and ranks, with the link and the density fused. The data must be in the support."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from ppl.distributions import Bernoulli, Binomial, NegativeBinomial2, OrderedLogistic, Poisson
from ppl.distributions.discrete.binomial import log_choose
from ppl.distributions.special import log1mexp, log_factorial, log_rising, log_trials
from ppl.inference.rewrites.folding.cells import find_cells
from ppl.inference.rewrites.folding.links import log_link, logit_link
from ppl.inference.rewrites.folding.logistic import log_sigmoid_total
from ppl.inference.rewrites.folding.reading import Opaque
from ppl.inference.rewrites.folding.site import Site
from ppl.inference.rewrites.folding.total import Known, Total
from ppl.program.evaluation import lifted

_MOST_RANKS = 16


def _whole(column: np.ndarray | None, most: Any = np.inf) -> np.ndarray:
    if column is None:
        raise Opaque
    counts = column.astype(float)
    if not (np.isfinite(counts) & (counts == np.abs(np.round(counts))) & (counts <= most)).all():
        raise Opaque
    return counts


def _binomial(site: Site, family: Bernoulli | Binomial) -> Total:
    is_single = not isinstance(family, Binomial)
    trials = _whole(site.column(family.total_count)) if isinstance(family, Binomial) else 1.0
    seen = _whole(site.seen, trials)
    value, sign = (family.logits, 1) if "logits" in vars(family) else logit_link(site, family.probs)
    predictor = site.predictor(value)
    successes, failures = (predictor.pool(each) for each in (seen, trials - seen)[::sign])
    if is_single and not predictor.explanation:
        return predictor.total(lambda eta: log_sigmoid_total((successes - failures) * eta))
    return predictor.total(
        lambda eta: (
            log_trials(eta, successes, failures).sum() + (0 if is_single else log_choose(trials, seen).sum())
        )
    )


def _poisson(site: Site, family: Poisson) -> Total:
    seen, (value, exposure) = _whole(site.seen), log_link(site, family.rate)
    predictor = site.predictor(value)
    counts, exposures = predictor.pool(seen), predictor.pool(exposure)

    def total(eta: Any) -> Any:
        terms = jnp.where(counts > 0, counts * eta, 0) - exposures * jnp.exp(eta)
        return terms.sum() + (lifted(np.asarray(seen @ np.log(exposure))) - log_factorial(seen).sum())

    return predictor.total(total)


def _negative_binomial(site: Site, family: NegativeBinomial2) -> Total | None:
    """It is a sequence of trials but for the gamma functions, which are needed once for each count."""
    seen, (value, exposure) = _whole(site.seen), log_link(site, vars(family)["mean"])
    if family.concentration.size > 1 or (cells := find_cells([seen], len(seen), len(seen))) is None:
        return None
    predictor = site.predictor(value, pools=bool((exposure == 1).all()))
    counts, rows, offsets = map(predictor.pool, (seen, np.ones_like(seen), np.log(exposure)))
    levels, repeats = seen[cells.examples], cells.total().astype(float)

    def compute(known: Known) -> Any:
        shape = jnp.asarray(known[family.concentration], float).reshape(())
        trials = log_trials(predictor.at(known) + offsets - jnp.log(shape), counts, shape * rows)
        return trials.sum() + (repeats * (log_rising(shape, levels) - log_factorial(levels))).sum()

    return Total([*predictor.sources, family.concentration], compute, predictor.explanation)


def _ordinal(site: Site, family: OrderedLogistic) -> Total | None:
    """Each row is above one cutpoint and below the next. A product picks them more quickly than a gather."""
    cutpoints, last = family.cutpoints, family.size - 1
    if cutpoints.ndim > 1 or not 0 < last < _MOST_RANKS:
        return None
    if cutpoints not in site.reader.unknown and not np.isfinite(site.reader.data(cutpoints)).all():
        return None
    predictor = site.predictor(family.predictor, pools=False)
    ranks = predictor.pool(_whole(site.seen, last))
    is_rank = np.equal.outer(np.arange(last + 1), ranks.ravel()).astype(float)
    between = is_rank[1:-1].sum(1)

    def compute(known: Known) -> Any:
        cuts, eta = jnp.asarray(known[cutpoints], float), predictor.at(known)
        lower, upper = ((cuts @ picks).reshape(ranks.shape) for picks in (is_rank[1:], is_rank[:-1]))
        above = log_sigmoid_total(jnp.where(ranks > 0, eta - lower, jnp.inf))
        below = log_sigmoid_total(jnp.where(ranks < last, upper - eta, jnp.inf))
        return above + below + between @ log1mexp(jnp.where(between > 0, -jnp.diff(cuts), -1))

    return Total([*predictor.sources, cutpoints], compute)


FUSED: dict[type, Callable[[Site, Any], Total | None]] = {
    Bernoulli: _binomial,
    Binomial: _binomial,
    NegativeBinomial2: _negative_binomial,
    OrderedLogistic: _ordinal,
    Poisson: _poisson,
}
