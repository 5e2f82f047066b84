"""The benchmark posteriors: their data, their reference summaries, and whether draws agree with those."""

import gzip
import importlib
import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import shared_data

NAMES = (
    "eight_schools_noncentered",
    "kidiq_interaction",
    "diamonds",
    "kilpisjarvi",
    "arK",
    "garch11",
    "gp_pois_regr",
    "accel_gp",
    "hmm_example",
    "low_dim_gauss_mix",
    "lotka_volterra",
    "one_comp_mm_elim_abs",
    "radon_all_intercept",
    "irt_2pl",
)
INFINITE_VARIANCE = {"one_comp_mm_elim_abs": ("K_m", "V_m")}

FALSE_ALARM_RATE = 0.005  # of a right run's means, taken together
FEWEST_SIGMAS = 4.0
SD_SLACK = 0.1  # the references give no error for their sds, and ours is understated in heavy tails

Draws = Mapping[str, np.ndarray]  # each (chain, draw, ...)


class Summary(NamedTuple):
    """What the reference run says of one parameter. Each field has the parameter's shape."""

    mean: np.ndarray
    sd: np.ndarray
    q05: np.ndarray
    q95: np.ndarray
    mcse_mean: np.ndarray


class Comparison(NamedTuple):
    statistic: str
    found: np.ndarray
    expected: np.ndarray | float
    tolerance: np.ndarray


def load_model(name: str) -> Callable[..., Any]:
    """The posterior's model in the gallery."""
    return getattr(importlib.import_module(f"models.{name}"), name)


def load_fields(name: str) -> dict[str, Any]:
    """The posterior's data as they are stored."""
    (path,) = (shared_data() / "posteriors" / name).glob("data.json*")
    return json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())


def load_data(name: str, model: Callable[..., Any] | None = None) -> dict[str, Any]:
    """The fields that `model` (by default the gallery's) takes, with lists as arrays."""
    fields = load_fields(name)
    wanted = inspect.signature(model or load_model(name)).parameters
    return {key: np.array(fields[key]) if isinstance(fields[key], list) else fields[key] for key in wanted}


def load_reference(name: str) -> dict[str, Summary]:
    """The reference summary of each parameter that has one."""
    reference = json.loads((shared_data() / "posteriors" / name / "reference.json").read_bytes())
    return {
        parameter: Summary(*(np.array(summary[field]) for field in Summary._fields))
        for parameter, summary in reference["parameters"].items()
    }


def mismatches(name: str, draws: Draws) -> list[str]:
    """A line for each way in which `draws` differ from the reference by more than Monte Carlo error."""
    reference = load_reference(name)
    elements = sum(summary.mean.size for summary in reference.values())
    sigmas = max(FEWEST_SIGMAS, -NormalDist().inv_cdf(FALSE_ALARM_RATE / (2 * elements)))

    lines = []
    for parameter, summary in reference.items():
        values = np.asarray(draws[parameter])
        if values.shape[2:] != summary.mean.shape:
            lines.append(f"{parameter} has shape {values.shape[2:]}, not {summary.mean.shape}")
            continue
        compare = _quantiles if parameter in INFINITE_VARIANCE.get(name, ()) else _moments
        for statistic, *figures in compare(values, summary, sigmas):
            found, expected, tolerance = np.broadcast_arrays(*figures)
            lines += [
                f"{parameter}{list(at) or ''}: {statistic} is {found[at]:.5g}, "
                f"not {expected[at]:.5g} ± {tolerance[at]:.2g}"
                for at in np.ndindex(found.shape)
                if not abs(found[at] - expected[at]) <= tolerance[at]  # so that NaN fails
            ]
    return lines


def smallest_bulk_ess(draws: Draws) -> float:
    return float(np.min([_diagnostic("ess", values, method="bulk").min() for values in draws.values()]))


def largest_rhat(draws: Draws) -> float:
    return float(np.max([_diagnostic("rhat", values).max() for values in draws.values()]))


def _moments(values: np.ndarray, reference: Summary, sigmas: float) -> Iterator[Comparison]:
    mean_error = np.hypot(_diagnostic("mcse", values, method="mean"), reference.mcse_mean)
    yield Comparison("the mean", values.mean(axis=(0, 1)), reference.mean, sigmas * mean_error)
    sd_tolerance = sigmas * _diagnostic("mcse", values, method="sd") + SD_SLACK * reference.sd
    yield Comparison("the sd", values.std(axis=(0, 1)), reference.sd, sd_tolerance)


def _quantiles(values: np.ndarray, reference: Summary, sigmas: float) -> Iterator[Comparison]:
    """Compare on the scale of probability, where both runs' errors are binomial whatever the tails."""
    reference_ess = (reference.sd / reference.mcse_mean) ** 2
    for level, quantile in ((0.05, reference.q05), (0.95, reference.q95)):
        ess = _diagnostic("ess", values, method="quantile", prob=level)
        error = np.sqrt(level * (1 - level) * (1 / ess + 1 / reference_ess))
        share = (values < quantile).mean(axis=(0, 1))
        yield Comparison(
            f"the share below the reference's {level:.0%} quantile", share, level, sigmas * error
        )


def _diagnostic(name: str, values: np.ndarray, **options: Any) -> np.ndarray:
    from arviz_stats.base import array_stats  # slow to import, and timed processes load their data here

    return np.asarray(getattr(array_stats, name)(values, chain_axis=0, draw_axis=1, **options))
