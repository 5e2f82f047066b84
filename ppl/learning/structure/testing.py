"""PC on a dataset, with the test that suits its columns."""

from collections.abc import Callable

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.independence import TESTS, contingency_tests, fisher_z
from ppl.core.names import require_known
from ppl.learning.dataset import Dataset
from ppl.learning.structure.knowledge import Knowledge
from ppl.learning.structure.pc import Test, pc
from ppl.learning.structure.results import Found


def by_tests(data: Dataset, test: str | Callable[..., float], alpha: float, knowledge: Knowledge) -> Found:
    return Found(*pc(_tester(data, test), alpha, knowledge))


def _tester(data: Dataset, test: str | Callable[..., float]) -> Test:
    names = data.names
    if callable(test):
        return lambda asked: np.array(
            [test(names[x], names[y], [names[v] for v in given]) for x, y, *given in asked], float
        )
    require_known([test], TESTS, "test")
    if (test == "fisher_z") != (data.states is None):
        held, other = ("states", "gaussian") if data.states else ("measurements", "discrete")
        raise ModelError(
            f"The test {test!r} is not for columns of {held}. Drop `test`, or give kind={other!r}."
        )
    if test == "fisher_z":
        from ppl.learning.parameters.regressions import saturated_moments

        rows, _, covariance = saturated_moments(data)[0]
        return lambda asked: fisher_z(covariance, rows * _complete_share(data, asked), asked).p_value
    sample = data.sample()
    return lambda asked: contingency_tests(sample, asked, test).p_value


def _complete_share(data: Dataset, questions: np.ndarray) -> np.ndarray:
    """About how many of the rows hold all the variables of each test."""
    x, y, given = questions[:, 0], questions[:, 1], questions[:, 2:]
    return data.seen_together[x, y] * data.seen_together[given, given].prod(axis=1)
