"""The command that learns a network from a table."""

from collections.abc import Iterator
from typing import Annotated, Any

import ppl
from ppl.cli.app import Json, Mistyped, Seed, argument, command, option
from ppl.cli.inputs import check_writable
from ppl.cli.output import Report, answer_lines, table
from ppl.core.errors import ModelError
from ppl.core.tables import read_coded

_GRAPH = "Learn only the parameters of this graph: text such as 'a -> b', or a network file."
_OUT = "Write the network to this .bif, .xmlbif, .net, .xdsl or .uai file."


@command
def learn(
    source: Annotated[str | None, argument("TABLE", "A CSV file, perhaps .gz.")] = None,
    data: Annotated[str | None, option("--data", "FILE", "The same as TABLE.")] = None,
    graph: Annotated[str | None, option("--graph", "GRAPH", _GRAPH)] = None,
    out: Annotated[str | None, option("--out", "FILE", _OUT)] = None,
    question: Annotated[str | None, option("--query", "QUERY", "Ask this of the learned network.")] = None,
    method: Annotated[
        str | None, option("--method", "NAME", "hill_climb (default), ges, pc or chow_liu.")
    ] = None,
    score: Annotated[str | None, option("--score", "NAME", "bic (default) or bdeu.")] = None,
    test: Annotated[str | None, option("--test", "NAME", "For pc: g2, chi_square or fisher_z.")] = None,
    alpha: Annotated[float | None, option("--alpha", "LEVEL", "For pc: the level of each test.")] = None,
    required: Annotated[list[str] | None, option("--required", "EDGES", "As in 'a -> b'.")] = None,
    forbidden: Annotated[list[str] | None, option("--forbidden", "EDGES", "As in 'a -> b; c -- d'.")] = None,
    max_parents: Annotated[int | None, option("--max-parents", "N", "For any one variable.", least=0)] = None,
    columns: Annotated[
        list[str] | None, option("--column", "NAME", "Use only this. May be repeated.")
    ] = None,
    bootstrap: Annotated[
        int | None, option("--bootstrap", "N", "Resamples, for confidence.", least=0)
    ] = None,
    pseudo_count: Annotated[
        float | None, option("--pseudo-count", "N", "Added to each count: 1.", least=0)
    ] = None,
    prior_weight: Annotated[
        float | None, option("--prior-weight", "N", "Update the --graph file, each row worth N cases.")
    ] = None,
    weights: Annotated[str | None, option("--weights", "COLUMN", "It holds each row's weight.")] = None,
    interventions: Annotated[
        str | None, option("--interventions", "COLUMN", "It names what was set.")
    ] = None,
    kind: Annotated[
        str | None, option("--kind", "KIND", "discrete or gaussian. Default: by the cells.")
    ] = None,
    seed: Seed = None,
    as_json: Json = False,
) -> Report:
    """Learn a network's graph and parameters from a table.

    ppl learn patients.csv --method ges --out patients.bif
    ppl learn patients.csv --graph "smoke -> lung" --query "P(lung | smoke=yes)"
    """
    if (source is None) == (data is None):
        raise Mistyped("Give the table once, as TABLE or as --data.")
    path = source or data
    if out is not None:
        check_writable(out, path, graph if _is_file(graph) else None)
    shared = _given(weights=weights, interventions=interventions, kind=kind, seed=seed)
    search = _given(
        method=method,
        score=score,
        test=test,
        alpha=alpha,
        max_parents=max_parents,
        columns=columns or None,
        bootstrap=bootstrap,
    )
    search |= _given(required="; ".join(required or ()) or None, forbidden="; ".join(forbidden or ()) or None)
    rows = path if graph is not None or columns else read_coded(path, {})  # so that it is read only once
    if graph is None:
        structure = ppl.learn_structure(rows, **shared, **search)
    elif search:
        raise Mistyped("With --graph there is no search. Drop it, or the options of the search.")
    else:
        structure = ppl.read(graph) if _is_file(graph) else ppl.Graph(graph)
    network = ppl.learn_parameters(
        structure, rows, **shared, **_given(pseudo_count=pseudo_count, prior_weight=prior_weight)
    )
    if out is not None:
        if not isinstance(network, ppl.Network):
            raise ModelError(
                "Network files hold only discrete variables. Drop --out, and use --query or --json."
            )
        network.write(out)
    values = _described(structure, network) | _given(path=out)
    lines = list(_lines(values))
    if question is not None:
        values |= {"query": question, "value": ppl.query(network, question)}
        lines += ["", question, *answer_lines(values["value"])]
    return Report(values, lines)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _is_file(graph: str | None) -> bool:
    return graph is not None and not any(arrow in graph for arrow in ("->", "<-", " -- ")) and "." in graph


def _described(structure: Any, network: Any) -> dict[str, Any]:
    graph = getattr(structure, "graph", structure)
    values = {
        "graph": str(graph),
        "directed_edges": list(graph.directed_edges),
        "undirected_edges": list(graph.undirected_edges),
        "oriented": network.report.oriented,
        "log_likelihood": network.log_likelihood,
        "explanation": network.explain(),
    }
    if hasattr(graph, "confidence"):
        values |= {"score": graph.score, "conflicts": list(graph.conflicts)}
        values["explanation"] = f"{graph.explain()}\n{network.explain()}"
        values["confidence"] = [
            {"edge": edge, **shares._asdict()}
            for edge, shares in graph.confidence.items()
            if edge[0] < edge[1]
        ]
    if isinstance(network, ppl.Network):
        tables = {
            name: {"states": each.states, "parents": each.parents, "probs": each.probs}
            for name, each in network.nodes.items()
        }
        return values | {"tables": tables, "empty_rows": network.empty_rows}
    return values | {"regressions": {name: each._asdict() for name, each in network.regressions.items()}}


def _lines(values: dict[str, Any]) -> Iterator[str]:
    for arrow, edges in ("->", values["directed_edges"]), ("--", values["undirected_edges"]):
        yield from (f"{tail} {arrow} {head}" for tail, head in edges)
    if shares := values.get("confidence"):
        yield ""
        yield from table(
            [
                ("a", "b", "joined", "a -> b", "b -> a"),
                *((*edge, *rest) for edge, *rest in map(dict.values, shares)),
            ]
        )
    if regressions := values.get("regressions"):
        yield ""
        for name, each in regressions.items():
            terms = "".join(f" {slope:+.6g} {parent}" for parent, slope in each["slopes"].items())
            yield f"{name} ~ Normal({each['intercept']:.6g}{terms}, {each['sd']:.6g})"
    yield ""
    yield from values["explanation"].split("\n")
