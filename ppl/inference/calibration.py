"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman 2018)."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ppl.core.errors import ConvergenceWarning, ModelError
from ppl.inference.asking import pose, simulate
from ppl.inference.engine import Engine, require_count
from ppl.inference.router import solve
from ppl.networks import Network
from ppl.results import Posterior

_FALSE_ALARMS = 0.01  # the chance that a calibrated engine fails


@dataclass(frozen=True, eq=False)
class Calibration:
    """`ranks` has a row for each simulation: the share of the posterior below each element's true value.

    They are uniform if inference is right. `failed_fits` counts the fits that failed their own checks.
    """

    ranks: pd.DataFrame
    failed_fits: int

    def summary(self) -> pd.DataFrame:
        """For each element, how often the central 90% held the truth, and a p-value for uniform ranks."""
        ranks = self.ranks.to_numpy()
        offsets = np.abs(2 * ranks - 1)  # which are uniform too, and show a wrong width better
        tests = [stats.ks_1samp(each, stats.uniform.cdf, axis=0).pvalue for each in (ranks, offsets)]
        columns = {"coverage_90": (offsets < 0.9).mean(0), "p_value": np.minimum(2 * np.min(tests, 0), 1)}
        return pd.DataFrame(columns, self.ranks.columns)

    @property
    def ok(self) -> bool:
        return bool(self.summary()["p_value"].min() > _FALSE_ALARMS / self.ranks.shape[1])


def calibrate(
    model: Any,
    data: Any = None,
    *,
    given: Any = None,
    engine: Engine | None = None,
    simulations: int = 100,
    seed: int | None = None,
) -> Calibration:
    """Fit the model to data drawn from its own prior, many times, and rank the truth in each posterior.

    `data` and `given` say what is observed, and give the covariates. The observed values are not used.
    """
    require_count("simulations", simulations, least=10)
    asked = pose(model, data, given, None, seed, False, engine)
    generator = asked.generator("calibration")
    if isinstance(model, Network):
        gaps = dict.fromkeys(asked.edited.evidence)
        blind = Network(model.nodes).do(model.interventions)
    else:
        from ppl.inference.simulation import without_observations

        nodes = asked.program.nodes.values()
        gaps = {node.name: node.missing for node in nodes if node.observation is not None}
        blind = without_observations(asked.edited)
    if not gaps:
        raise ModelError(
            "Nothing is observed, so there is no inference to check. Give data, as to `ppl.infer`."
        )
    truths = simulate(blind, asked.data, draws=simulations, seed=int(generator.integers(2**32)))
    rows, failed = [], 0
    for number in range(simulations):
        seen = {name: _with_gaps(truths.draws(name)[0, number], each) for name, each in gaps.items()}
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fit = solve(replace(asked, model=blind, given=seen, seed=int(generator.integers(2**32))))
        failed += not fit.diagnostics.ok
        rows.append(_ranks(fit, truths, number, set(gaps), generator))
    return Calibration(pd.DataFrame(rows), failed)


def _with_gaps(value: np.ndarray, gaps: np.ndarray | None) -> Any:
    return value if gaps is None else np.where(gaps, None if value.dtype.kind in "OU" else np.nan, value)  # type: ignore[arg-type]


def _ranks(
    fit: Posterior, truths: Posterior, number: int, seen: set[str], generator: np.random.Generator
) -> dict[str, float]:
    """Ties are broken at random, so that a discrete site's ranks are uniform too."""
    ranks: dict[str, float] = {}
    for name, variable in fit.variables.items():
        if not (name in seen or variable.observed or variable.is_helper):
            draws, truth = fit.values(name), truths.values(name)[0, number]
            below, tied = (draws < truth).sum((0, 1)), (draws == truth).sum((0, 1))
            share = (below + (tied + 1) * generator.random(truth.shape)) / (draws.size / truth.size + 1)
            ranks.update(zip(variable.element_names(), share.ravel().tolist(), strict=True))
    return ranks
