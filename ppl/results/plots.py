"""The picture that suits each site of a posterior."""

import io
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ppl.core.errors import DataError, Error, ModelError
from ppl.core.text import printable
from ppl.results.posterior import Posterior
from ppl.results.variable import Variable
from ppl.syntax.storage import replacing

Panel = Callable[[Any], None]  # draws on Matplotlib axes

SUFFIXES = (".png", ".svg", ".pdf")
_MOST_PANELS = 24
_MOST_NAMED = 30  # elements that each get a line and a label
_MOST_SERIES = 6
_MOST_STACKED = 10  # states that each get a colour
_MOST_STEPS = 5000
_LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95)


def require_picture(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise DataError(f"A plot cannot be saved as {str(path)!r}. End the name in .png, .svg or .pdf.")


def pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ImportError:
        raise Error("Plots need Matplotlib. Install ppl with its `plot` extra.") from None
    return pyplot


def plot(posterior: Posterior, names: Sequence[str], path: Path | None) -> Any:
    if path:
        require_picture(path)
    panels = [panel for name in names for panel in _panels(posterior, posterior.variable(name))]
    if len(history := getattr(posterior.diagnostics, "elbo_history", ())) > 1:
        panels.insert(0, partial(_elbo, np.asarray(history)))
    if not panels:
        raise ModelError("There is nothing to plot: every site was observed or set.")
    shown, plt = panels[:_MOST_PANELS], pyplot()
    columns = 1 if len(shown) == 1 else 2 if len(shown) <= 8 else 4
    rows = math.ceil(len(shown) / columns)
    # Names are text, even with dollar signs in them.
    with plt.rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = plt.figure(figsize=(max(4.5 * columns, 7), max(2.6 * rows, 3.6)), layout="constrained")
        for number, panel in enumerate(shown, 1):
            panel(figure.add_subplot(rows, columns, number))
        if len(shown) < len(panels):
            figure.suptitle(f"The first {len(shown)} of {len(panels)} panels. Name the sites to see others.")
        if path:
            plt.close(figure)
            figure.savefig(content := io.BytesIO(), format=path.suffix[1:].lower())
            with replacing(path) as file:
                file.write(content.getvalue())
    return figure


def _panels(posterior: Posterior, variable: Variable) -> list[Panel]:
    has_few = variable.values is not None and len(variable.values) <= _MOST_STACKED
    is_tabled = (
        has_few or variable.states or variable.is_optional or (variable.is_discrete and not variable.axes)
    )
    if 0 in variable.shape:
        return []
    if is_tabled:
        kinds = [_shares if variable.axes else _bars]
    elif variable.axes:
        kinds = [_band if variable.axes[0].is_time else _intervals]
    else:
        kinds = [_density, _trace] if posterior.moves else [_density]
    return [partial(_titled, kind, posterior, variable) for kind in kinds]


def _titled(kind: Callable[..., None], posterior: Posterior, variable: Variable, axes: Any) -> None:
    axes.set_title(printable(variable.name), loc="left")
    kind(posterior, variable, axes)


def _density(posterior: Posterior, variable: Variable, axes: Any) -> None:
    draws = posterior.values(variable.name)
    edges = np.histogram_bin_edges(draws, 40, tuple(np.quantile(draws, [0.001, 0.999])))
    axes.hist(draws.ravel(), edges, density=True, color="0.8" if posterior.moves else "C0")
    for chain in draws if posterior.moves else ():
        axes.hist(chain, edges, density=True, histtype="step", linewidth=0.8)
    axes.set_yticks([])


def _trace(posterior: Posterior, variable: Variable, axes: Any) -> None:
    draws = posterior.values(variable.name)
    axes.plot(draws.T, linewidth=0.4, alpha=0.8)
    if (diverging := posterior.moves.get("diverging")) is not None and diverging.any():
        axes.plot(diverging.nonzero()[1], draws[diverging], "kx", markersize=4, label="diverged")
        axes.legend(fontsize="small")
    axes.set_xlabel("draw")


def _bars(posterior: Posterior, variable: Variable, axes: Any) -> None:
    marginal = posterior.marginal(variable.name)
    if len(marginal) > _MOST_NAMED // 2:
        axes.bar(range(len(marginal)), list(marginal.values()))
        _label(axes.set_xticks, list(marginal), 8)
        return
    bars = axes.barh(range(len(marginal)), list(marginal.values()))
    axes.bar_label(bars, fmt="%.3f", padding=2)
    _label(axes.set_yticks, list(marginal), _MOST_NAMED)
    axes.set(xlim=(0, 1.1), ylim=(len(marginal) - 0.5, -0.5))


def _shares(posterior: Posterior, variable: Variable, axes: Any) -> None:
    """Each element's probabilities, stacked."""
    marginal = posterior.marginal(variable.name)
    probs = np.reshape(list(marginal.values()), (len(marginal), -1))
    stride = math.ceil(probs.shape[1] / _MOST_STEPS)
    edges = np.append(np.arange(0, probs.shape[1], stride), probs.shape[1]) - 0.5
    tops = probs[:, ::stride].cumsum(0)
    patches = [
        axes.stairs(top, edges, baseline=top - own, fill=True)
        for top, own in zip(tops, probs[:, ::stride], strict=True)
    ]
    if probs.shape[1] <= _MOST_NAMED:
        _label(axes.set_xticks, _positions(variable), 8)
    if len(marginal) <= _MOST_STACKED:
        axes.legend(patches, [printable(state) for state in marginal], fontsize="small", loc="upper right")
    axes.set(
        xlim=edges[[0, -1]], ylim=(0, 1), ylabel="probability", xlabel=printable(variable.axes[0].name or "")
    )


def _band(posterior: Posterior, variable: Variable, axes: Any) -> None:
    """The median over time, within the central 50% and 90%."""
    steps = variable.shape[0]
    times = np.arange(0, steps, math.ceil(steps / _MOST_STEPS))
    levels = posterior.quantile(variable.name, _LEVELS).reshape(len(_LEVELS), steps, -1)[:, times]
    for number, (low, lower, median, upper, high) in enumerate(np.moveaxis(levels, 2, 0)[:_MOST_SERIES]):
        for bottom, top in ((low, high), (lower, upper)):
            axes.fill_between(times, bottom, top, color=f"C{number}", alpha=0.2, linewidth=0)
        axes.plot(times, median, color=f"C{number}", linewidth=1)
    axes.set_xlabel(printable(variable.axes[0].name))


def _intervals(posterior: Posterior, variable: Variable, axes: Any) -> None:
    """Each element's median, within its central 50% and 90%."""
    levels = posterior.quantile(variable.name, _LEVELS).reshape(len(_LEVELS), -1)
    places = np.arange(0, levels.shape[1], math.ceil(levels.shape[1] / _MOST_STEPS))
    low, lower, median, upper, high = levels[:, places]
    width = 1 if len(places) <= _MOST_NAMED else 0.5
    axes.hlines(places, low, high, linewidth=width)
    axes.hlines(places, lower, upper, linewidth=3 * width)
    axes.plot(median, places, "k.", markersize=4 * width)
    if len(places) == levels.shape[1]:
        _label(axes.set_yticks, _positions(variable), _MOST_NAMED // 2)
    axes.set_ylim(levels.shape[1] - 0.5, -0.5)


def _elbo(history: np.ndarray, axes: Any) -> None:
    axes.plot(history)
    low, high = np.nanquantile(history[len(history) // 5 :], [0, 1])  # the first few may be far below
    axes.set_ylim(low - (high - low) - 1e-3, high + 0.2 * (high - low) + 1e-3)
    axes.set_title("ELBO", loc="left")
    axes.set_xlabel("round")


def _positions(variable: Variable) -> list[str]:
    return [each[len(variable.name) + 1 : -1] for each in variable.element_names()]


def _label(set_ticks: Callable[..., None], labels: Sequence[Any], most: int) -> None:
    places = range(0, len(labels), math.ceil(len(labels) / most))
    set_ticks(places, [printable(labels[place]) for place in places], fontsize="small")
