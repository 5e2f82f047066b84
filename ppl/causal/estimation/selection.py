"""Which products and splines a regression needs, by score tests on its residuals."""

from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np

from ppl.causal.estimation.design import MOST_TERMS, Design, Feature, Sample, Term, crossed, is_spline, named
from ppl.causal.estimation.regression import Fit

_EVIDENT = 4.5  # standard errors: chance alone reaches this for fewer than one term in 100,000
_HIGHEST_DEGREE, _ROUNDS, _TERMS_A_ROUND = 3, 8, 4
_MOST_CANDIDATES = 20_000
_LONG_TAIL = 6  # standard deviations
_PIECES = 4, 8, 16, 32, 64
_ROWS_A_PIECE = 25


def fit_enough(
    sample: Sample,
    terms: Sequence[Term],
    response: np.ndarray,
    curved: Collection[str],
    logistic: bool = False,
) -> Fit:
    """A fit to `terms`, and to the products that the data plainly call for. `curved` may become splines."""
    fit = Fit(Design(sample, terms), response, logistic)
    for _ in range(_ROUNDS):
        if _is_exact(fit) or not (wanted := _wanted_terms(fit)):
            break
        fit = fit.extended(wanted)
    numeric = [name for name in named(terms) if name in curved and not sample.variables[name].states]
    room = min(len(sample) / _ROWS_A_PIECE, MOST_TERMS / 2)
    for pieces in _PIECES:
        numeric = [] if _is_exact(fit) else _misfitted(fit, numeric)
        kept = [term for term in fit.design.terms if not _is_curve(term, numeric)]
        if not numeric or len(kept) + pieces * len(numeric) > room:
            break
        splines = [term for name in numeric for term in _spline(sample, name, pieces)]
        fit = Fit(Design(sample, kept + splines), response, logistic)
    return fit


def admits(fit: Fit, term: Term) -> bool:
    """Not a power beside a spline, nor one of a long tail in a logit, which would make outliers certain."""
    if is_spline(term) or not _is_curve(term, name := named([term])[:1]):
        return not is_spline(term)
    if name[0] in named(filter(is_spline, fit.design.terms)):
        return False
    return not fit.logistic or np.abs(fit.design.sample.variables[name[0]].values).max() < _LONG_TAIL


def _is_curve(term: Term, names: Collection[str]) -> bool:
    """Whether it is a power, or a piece of a spline, of one of these variables alone."""
    return len(set(term)) == 1 and term[0].name in names and (len(term) > 1 or is_spline(term))


def _is_exact(fit: Fit) -> bool:
    response = fit.response[fit.glance[0]]
    rounding = 1e-12 * response.var() + 1e-24 * np.abs(response).max() ** 2
    return bool(fit.residual @ fit.residual <= rounding * len(fit.residual))


def _wanted_terms(fit: Fit) -> list[Term]:
    """The products of a term and a feature with the largest score statistics, if those are evident."""
    terms, unit = fit.design.terms, np.sqrt(fit.residual @ fit.residual / len(fit.residual))
    features = [at for at, term in enumerate(terms) if len(term) == 1 and not is_spline(term)]
    if len(terms) * len(features) > _MOST_CANDIDATES or fit.freedom < 4 * len(terms):
        return []
    score, variance = np.zeros((2, len(terms), len(features)))
    for rows, block in fit.design.blocks(np.float32):  # precise enough for a test, and twice as quick
        weighted = block[features]
        weighted *= (fit.residual[rows] / unit).astype(np.float32)
        score += block @ weighted.T
        variance += np.square(block, out=block) @ np.square(weighted, out=weighted).T
    # Where classes are separated, residuals of one sign vanish together, which is no evidence.
    statistic = score**2 / (variance + 1)
    evident = sorted(np.argwhere(statistic > _EVIDENT**2).tolist(), key=lambda at: -statistic[tuple(at)])
    products = (term for a, b in evident for term in crossed([terms[a]], [terms[features[b]]]))
    fresh = (term for term in products if len(term) <= _HIGHEST_DEGREE and term not in terms)
    return list(dict.fromkeys(term for term in fresh if admits(fit, term)))[:_TERMS_A_ROUND]


def _misfitted(fit: Fit, names: Sequence[str]) -> list[str]:
    """Those along which the residuals' mean evidently varies, by chi-square over finer and finer bins."""
    rows, sample = fit.glance
    residual = fit.residual[rows]
    counts = [2 * pieces for pieces in _PIECES if pieces * _ROWS_A_PIECE <= len(residual)]
    overall = residual @ residual / len(residual)

    def is_misfitted(values: np.ndarray) -> bool:
        order = np.argsort(values)
        values, ranked = values[order], residual[order]
        starts = np.searchsorted(values, values[np.arange(counts[-1]) * len(values) // counts[-1]])
        ends = np.append(starts[1:], len(values))  # ties share a bin, which leaves others empty
        sums = np.array([np.add.reduceat(ranked, starts), np.add.reduceat(ranked**2, starts), ends - starts])
        for count in counts:
            score, variance, size = (sums * (ends > starts)).reshape(3, count, -1).sum(2)
            terms = score[size > 0] ** 2 / np.maximum(variance, size * overall)[size > 0]
            spread = 2 / (9 * len(terms))
            if np.cbrt(terms.mean()) > 1 - spread + _EVIDENT * spread**0.5:  # Wilson and Hilferty's normal
                return True
        return False

    return [name for name in names if counts and is_misfitted(sample.variables[name].values)]


def _spline(sample: Sample, name: str, pieces: int) -> list[Term]:
    """Knots lie at even quantiles, with one more in each tail. The main effect serves as the last piece."""
    tail = 1 / (4 * pieces)
    shares = [*np.arange(pieces) / pieces, tail, 1 - tail, 1]
    knots = np.unique(np.quantile(sample.variables[name].values, shares, method="lower"))[:-1].tolist()
    return [(Feature(name, knots=pair),) for pair in pairwise(knots)]
