"""The commands on a model. Each reads its inputs, calls the library and returns a report."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import ppl
from ppl.cli.app import (
    Chains,
    Data,
    Do,
    Draws,
    Engine,
    Evidence,
    Given,
    Json,
    Mistyped,
    Model,
    Seed,
    argument,
    command,
    option,
)
from ppl.cli.inputs import assignments, check_writable, findings, is_saved, load_data, load_model, make_engine
from ppl.cli.output import Report, answer_lines, complain, write_csv
from ppl.cli.reports import outline_report, posterior_report
from ppl.core.errors import DataError, Interrupted

Sites = Annotated[list[str] | None, option("--site", "NAME", "Report only this. May be repeated.")]
Plot = Annotated[Path | None, option("--plot", "FILE", "Plot the posterior to this .png, .svg or .pdf file.")]
Checkpoint = Annotated[Path | None, option("--checkpoint", "FILE", "Keep progress here, and resume from it.")]
Scheduler = Annotated[str | None, option("--scheduler", "ADDRESS", "Run the chains on this Dask cluster.")]


def _check_plot(path: Path | None) -> None:
    if path:
        from ppl.results.plots import pyplot, require_picture

        require_picture(path)
        check_writable(path)
        pyplot()


def _cluster(address: str | None) -> AbstractContextManager[Any]:
    if address is None:
        return nullcontext()
    try:
        from distributed import Client
    except ImportError:
        raise DataError("--scheduler needs Dask. Install ppl with its `distributed` extra.") from None
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DataError(
            f"No Dask scheduler answers at {address!r}: {error}. Give the address that it printed."
        ) from error


def _write(posterior: Any, out: Path) -> None:
    if is_saved(out):
        posterior.save(out)
    else:
        write_csv(posterior.to_frame(), out)


@command
def query(
    source: Model,
    text: Annotated[str, argument("QUERY", "The question, in quotes.")],
    data: Data = None,
    given: Given = None,
    do: Do = None,
    evidence: Evidence = None,
    engine: Engine = None,
    draws: Draws = None,
    chains: Chains = None,
    seed: Seed = None,
    as_json: Json = False,
) -> Report:
    """Answer a question about probabilities or expectations.

      P(lung=yes | dysp=yes, do(smoke=no))    a probability
      P(lung | xray=yes)                      a marginal
      E[y | do(x=1)] - E[y | do(x=0)]         an effect
      P(y[x=1]=1 | x=0, y=0)                  a counterfactual, or bounds on it
      P(theta[2] > a["Leeds"])                elements, by position or label

    MODEL may also be a saved posterior (.nc).
    """
    model = ppl.load(source) if is_saved(source) else load_model(source)
    answer = ppl.query(
        model,
        text,
        load_data(data, model),
        given=findings(model, given, evidence),
        do=assignments("--do", do, model),
        engine=make_engine(engine, draws=draws, chains=chains),
        seed=seed,
    )
    return Report({"query": text, "value": answer}, answer_lines(answer))


@command
def infer(
    source: Model,
    data: Data = None,
    given: Given = None,
    do: Do = None,
    evidence: Evidence = None,
    sites: Sites = None,
    out: Annotated[
        Path | None, option("--out", "FILE", "Save the posterior as .nc, or its draws as .csv.")
    ] = None,
    plot: Plot = None,
    engine: Engine = None,
    draws: Draws = None,
    chains: Chains = None,
    seed: Seed = None,
    checkpoint: Checkpoint = None,
    scheduler: Scheduler = None,
    as_json: Json = False,
) -> Report:
    """Print the posterior, and how it was found."""
    if out is not None:
        if out.suffix.lower() not in (".csv", ".nc"):
            raise DataError(f"A posterior cannot be written to {str(out)!r}. End the name in .nc or .csv.")
        check_writable(out, data, evidence)
        if checkpoint and checkpoint.resolve() == out.resolve():
            raise DataError("--out would overwrite the checkpoint. Give them different names.")
    _check_plot(plot)
    model = load_model(source)
    try:
        with _cluster(scheduler) as executor:
            posterior = ppl.infer(
                model,
                load_data(data, model),
                given=findings(model, given, evidence),
                do=assignments("--do", do, model),
                engine=make_engine(engine, draws=draws, chains=chains),
                seed=seed,
                executor=executor,
                checkpoint=checkpoint,
            )
    except Interrupted as stop:
        if out:  # an unfinished run must not replace a finished one
            path = out.with_stem(f"{out.stem}.partial") if out.exists() else out
            _write(stop.posterior, path)
            complain("warning", f"The run was interrupted. The draws so far are in {str(path)!r}.")
        raise
    if out:
        _write(posterior, out)
    if plot:
        posterior.plot(sites, plot)
    return posterior_report(posterior, sites)


@command
def summary(
    source: Model, data: Data = None, sites: Sites = None, plot: Plot = None, as_json: Json = False
) -> Report:
    """Print a saved posterior (.nc), or list a model's sites, states, parents, size and width."""
    if is_saved(source):
        _check_plot(plot)
        posterior = ppl.load(source)
        if plot:
            posterior.plot(sites, plot)
        return posterior_report(posterior, sites)
    if sites or plot:
        raise Mistyped("--site and --plot are for a saved posterior. See `ppl infer`.")
    from ppl.queries.outline import outline

    model = load_model(source)
    return outline_report(outline(model, load_data(data, model)))


@command
def convert(
    source: Annotated[Path, argument("SOURCE", "The network file to read.")],
    target: Annotated[Path, argument("TARGET", "The file to write.")],
    as_json: Json = False,
) -> Report:
    """Write a network file in another format.

    The suffix names it: .bif, .xmlbif, .net, .xdsl or .uai, with .gz to compress.
    """
    check_writable(target, source)
    ppl.read(source).write(target)
    return Report({"path": target}, [])


@command
def draw(
    source: Model,
    target: Annotated[Path | None, argument("TARGET", "A .svg, .png, .pdf or .dot file to write.")] = None,
    out: Annotated[Path | None, option("--out", "FILE", "The same as TARGET.")] = None,
    data: Data = None,
    marginals: Annotated[bool, option("--marginals", "", "Put bars on the nodes.")] = False,
    given: Given = None,
    do: Do = None,
    evidence: Evidence = None,
    seed: Seed = None,
    as_json: Json = False,
) -> Report:
    """Draw a model's graph, or with no TARGET print it as DOT.

    Evidence or an intervention implies --marginals.
    """
    from ppl.graphs.drawing import drawing_suffix

    if target and out:
        raise Mistyped("Give TARGET or --out, not both.")
    if path := target or out:
        drawing_suffix(path)
        check_writable(path, source, data, evidence)
    model = load_model(source)
    arguments = load_data(data, model)
    seen, settings = findings(model, given, evidence), assignments("--do", do, model)
    graph = ppl.graph(ppl.do(model, settings) if settings else model, arguments, parameters=True)
    wanted = marginals or seen or settings
    posterior = ppl.infer(model, arguments, given=seen, do=settings, seed=seed) if wanted else None
    if path:
        graph.draw(path, posterior)
        return Report({"path": path}, [])
    dot = graph.to_dot(posterior)
    return Report({"dot": dot}, dot.removesuffix("\n").split("\n"))
