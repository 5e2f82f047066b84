"""A posterior as data frames."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ppl.core.errors import ModelError
from ppl.results.posterior import Posterior

LEVELS = {"5%": 0.05, "50%": 0.5, "95%": 0.95}


def summarise(posterior: Posterior, names: Sequence[str]) -> pd.DataFrame:
    """A site whose states are names gets a row for each, whose mean is the state's probability."""
    frames = [_summarise_site(posterior, name) for name in names]
    return pd.concat(frames) if frames else pd.DataFrame(columns=["mean", "sd", *LEVELS])


def _summarise_site(posterior: Posterior, name: str) -> pd.DataFrame:
    elements = list(posterior.variable(name).element_names())
    try:
        columns = {"mean": posterior.mean(name), "sd": posterior.sd(name)}
    except ModelError:
        marginal = posterior.marginal(name)
        probs = np.reshape(list(marginal.values()), (len(marginal), len(elements))).T.ravel()
        index = [f"{element}={state}" for element in elements for state in marginal]
        return pd.DataFrame({"mean": probs, "sd": np.sqrt(np.maximum(probs * (1 - probs), 0))}, index)
    columns.update(zip(LEVELS, posterior.quantile(name, list(LEVELS.values())), strict=True))
    columns.update(posterior.monte_carlo_statistics(name))
    return pd.DataFrame({title: np.ravel(column) for title, column in columns.items()}, elements)


def tabulate_draws(posterior: Posterior, names: Sequence[str]) -> pd.DataFrame:
    frames = []
    for name in names:
        draws = posterior.draws(name)
        index = pd.MultiIndex.from_product([range(size) for size in draws.shape[:2]], names=["chain", "draw"])
        elements = list(posterior.variable(name).element_names())
        frames.append(pd.DataFrame(draws.reshape(len(index), len(elements)), index, elements))
    return pd.concat(frames, axis=1) if frames else pd.DataFrame()
