"""`learn_parameters`: from a graph and a table to a network that can be queried."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import listing, require_known
from ppl.graphs import Graph
from ppl.learning.dataset import Dataset, read_dataset
from ppl.learning.graphs import as_dag, as_graph, numbered_parents
from ppl.learning.options import require_at_least
from ppl.learning.parameters.em import EM, Ascent
from ppl.learning.parameters.layout import Layout, joined
from ppl.learning.parameters.results import LearnedNetwork, Report, Tallies
from ppl.learning.parameters.tables import estimate_tables
from ppl.networks import Network, Table


def learn_parameters(
    graph: Graph | Network | str,
    table: Any,
    *,
    pseudo_count: float = 1,
    prior_weight: float | Mapping[str, Any] | None = None,
    states: Mapping[str, Any] | None = None,
    weights: Any = None,
    interventions: Any = None,
    kind: str | None = None,
    restarts: int | None = None,
    max_iterations: int = 1000,
    tolerance: float = 1e-9,
    seed: int | None = 0,
) -> Any:
    """A `LearnedNetwork` for columns of states, or a `GaussianNetwork` for columns of measurements.

    `pseudo_count` is added to every cell of every table, so 0 is maximum likelihood. To update a `Network`,
    give it with `prior_weight`, the number of cases that each row of its tables is worth; that prior then
    takes the place of the pseudo-count. Empty cells, and nodes that have no column, are dealt with by EM.
    """
    require_at_least(0, pseudo_count=pseudo_count, tolerance=tolerance)
    require_at_least(0, whole=True, restarts=restarts or 0, max_iterations=max_iterations)
    if prior_weight is not None and (states or not isinstance(graph, Network)):
        raise ModelError("`prior_weight` weighs the tables of a Network. Give one, and no `states=`.")
    given, declared = as_graph(graph, states)
    data = read_dataset(
        table, given.nodes, states=declared, kind=kind, weights=weights, interventions=interventions
    )
    dag, em = as_dag(given), EM(restarts, max_iterations, tolerance, seed)

    def report(estimator: str, log_likelihood: float, ascent: Ascent) -> Report:
        oriented = (
            () if dag is given else tuple(e for e in dag.directed_edges if e not in given.directed_edges)
        )
        hidden = tuple(data.names[variable] for variable in data.hidden)
        return Report(
            data.total, estimator, log_likelihood, oriented, hidden, ascent.history, ascent.converged
        )

    parents = numbered_parents(dag, data.names)
    if data.states is None:
        from ppl.learning.parameters.gaussian import GaussianNetwork, Regression
        from ppl.learning.parameters.regressions import estimate_regressions

        numbers = {name: at for at, name in enumerate(data.names)}
        (intercepts, slopes, variances), total, ascent = estimate_regressions(data, parents, em)
        regressions = {
            name: Regression(
                float(intercepts[child := numbers[name]]),
                {data.names[parent]: float(slopes[child, parent]) for parent in parents[child]},
                float(np.sqrt(variances[child])),
            )
            for name in dag.nodes
        }
        return GaussianNetwork(dag, regressions, report("Linear-Gaussian maximum likelihood", total, ascent))

    layout = Layout(data, parents)
    if isinstance(graph, Network) and prior_weight is not None:
        estimator, prior = "The given network, updated", _weighted_tables(graph, data, prior_weight)
    else:
        estimator = (
            f"Posterior means with {pseudo_count:g} added to each count"
            if pseudo_count
            else "Maximum likelihood"
        )
        prior = np.full(layout.size, float(pseudo_count))
    found = estimate_tables(data, layout, prior, em, from_prior=prior_weight is not None)
    found.probs.setflags(write=False)
    named = [tuple([data.names[parent] for parent in others]) for others in parents]
    tables = dict(
        zip(data.names, map(Table.of_frozen, data.states, named, layout.split(found.probs)), strict=True)
    )
    network = LearnedNetwork(
        dag,
        tables,
        Tallies(data.names, layout, found.counts, prior),
        report(estimator, found.log_likelihood, found.ascent),
    )
    if not prior.any() and (
        unknown := [name for name, counts in network.counts.items() if not counts.any(axis=-1).all()]
    ):
        warnings.warn(
            f"No data for some states of the parents of {listing(unknown)}, so those rows are uniform. "
            "See `.empty_rows`, or give a `pseudo_count`.",
            stacklevel=2,
        )
    return network


def _weighted_tables(network: Network, data: Dataset, weight: float | Mapping[str, Any]) -> np.ndarray:
    weights = weight if isinstance(weight, Mapping) else dict.fromkeys(data.names, weight)
    require_known(weights, data.names, "variable")
    tables = []
    for name in data.names:
        probs, each = network.table(name).probs, np.asarray(weights.get(name, np.nan), dtype=float)
        if each.shape not in ((), probs.shape[:-1]) or not (np.isfinite(each) & (each >= 0)).all():
            raise ModelError(
                f"The prior weight of {name!r} is {weights.get(name)!r}. Give a number from 0 up, "
                f"or an array of them with shape {probs.shape[:-1]}."
            )
        tables.append(probs * each[..., None])
    return joined(tables)
