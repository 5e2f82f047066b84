"""The effect by any identifying formula, with the frequencies of discrete columns put into it."""

import numpy as np

from ppl.causal.estimation.regression import Estimate
from ppl.causal.estimation.study import Study
from ppl.causal.identification.evaluation import Evaluator
from ppl.causal.identification.sources import Rows
from ppl.core.errors import DataError, TooLarge
from ppl.graphs.identification.formulas import Formula

_MOST_CELLS = 1000
_NUDGE = 1e-6


def plug_in(study: Study, formula: Formula) -> Estimate:
    """The error is by the delta method, over the combinations of states that occur.

    Only the outcome's mean matters, so each row counts partly towards its largest value and partly towards
    its smallest, and the outcome has just two states however many values it takes.
    """
    variables = {}
    for name, variable in study.sample.variables.items():
        if (categories := variable.categories()) is None or (name == study.treatment and not variable.states):
            raise DataError(
                f"The formula for this effect needs {name!r} to be categorical. Name it in `categorical=`."
            )
        variables[name] = categories
    shape = [len(variable.states) for variable in variables.values()]
    if np.prod(shape, dtype=float) > _MOST_CELLS:
        raise TooLarge(
            f"The formula's variables have over {_MOST_CELLS:,} combinations of states. Merge some, or "
            "take a value with no standard error from `ppl.identify(...).evaluate(table)`."
        )
    cells, row_cells = np.unique(
        np.ravel_multi_index([variable.values for variable in variables.values()], shape), return_inverse=True
    )
    span = np.ptp(study.response) or 1.0
    top = (study.response - study.response.min()) / span
    shares = np.concatenate([np.bincount(row_cells, part) for part in (1 - top, top)]) / len(top)
    states = {name: variable.states for name, variable in variables.items()} | {study.outcome: (0, 1)}
    codes = dict(zip(variables, np.unravel_index(np.tile(cells, 2), shape), strict=True))
    codes[study.outcome] = np.repeat([0, 1], len(cells))

    def effect(weights: np.ndarray) -> float:
        table = Evaluator(Rows(states, codes, weights)).table
        high, low = (
            table(formula, {study.outcome: 1, study.treatment: int(code)}, [])
            for code in (study.high, study.low)
        )
        return float(span * (high - low))

    value, slopes = effect(shares), np.zeros(len(shares))
    for at in np.flatnonzero(shares):
        nudged = shares.copy()
        nudged[at] *= 1 + _NUDGE
        slopes[at] = (effect(nudged) - value) / (_NUDGE * shares[at])
    influence = (1 - top) * slopes[row_cells] + top * slopes[len(cells) + row_cells]
    return Estimate(value, influence - influence.mean())
