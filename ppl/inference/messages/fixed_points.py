"""Sum-product from several starts, since round strong loops the start decides where messages settle."""

from collections.abc import Callable

import numpy as np

from ppl.inference.messages.engine import BeliefPropagation
from ppl.inference.messages.field import Field, is_barred
from ppl.inference.messages.propagation import Beliefs, Propagation

_MOST_CODES = 16  # that are weighed as starts
_STARTS = 2
_LOOK, _WEIGHING = 4, 32  # iterations from one to the next
_SAME = 0.1  # beliefs that differ by less are taken to be one fixed point
_HOPELESS = 10.0  # a shortfall in the Bethe estimate


def settle(
    field: Field, settings: BeliefPropagation, advance: Callable[[int], None] = lambda _: None
) -> tuple[Beliefs, float]:
    """The fixed points found, mixed by their Bethe estimates, and the share of the other starts."""
    passing = Propagation(field, settings)
    found = [first := passing.finish(advance)]
    known = [passing.loop_probs()]
    for codes in _orderly_states(field) if first.iterations and passing.is_settled else ():
        passing.restart(codes)
        if _settles_elsewhere(passing, known, first.log_total - _HOPELESS, advance):
            found.append(passing.beliefs())
            known.append(passing.loop_probs())
    if len(found) == 1:
        return first, 0.0
    log_total = float(np.logaddexp.reduce([each.log_total for each in found]))
    logs = np.logaddexp.reduce([each.logs + each.log_total - log_total for each in found])
    mixture = first._replace(logs=logs, probs=np.exp(logs), log_total=log_total)
    return mixture, float(-np.expm1(first.log_total - log_total))


def _settles_elsewhere(
    passing: Propagation, known: list[np.ndarray], least: float, advance: Callable[[int], None]
) -> bool:
    """The run is given up near a `known` fixed point, or if its Bethe estimate stays below `least`."""
    while not passing.is_over:
        passing.step()
        advance(1)
        if passing.is_over or passing.iterations % _LOOK == 0:
            probs = passing.loop_probs()
            if any(np.abs(probs - each).max() < _SAME for each in known):
                return False
        if passing.iterations % _WEIGHING == 0 and passing.beliefs().log_total < least:
            return False
    return passing.is_settled


def _orderly_states(field: Field) -> np.ndarray:
    """The heaviest few of the states in which all variables that can have the same code. Each is a row."""
    count = int(field.sizes.max())
    codes = np.minimum(np.arange(0, count, -(-count // _MOST_CODES)), field.sizes[:, None] - 1)
    if codes.shape[1] <= _STARTS:
        return codes.T
    if is_barred(field.unary).any():
        is_out = is_barred(field.unary[field.starts[:, None] + codes])
        codes = np.where(is_out, field.best(field.unary)[:, None], codes)
    return codes.T[np.argsort(-field.log_weights(codes))[:_STARTS]]
