"""The commands and their options. Each reads its inputs, calls the library and returns a report."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

import ppl
from ppl.cli.inputs import assignments, check_writable, findings, load_data, load_model, make_engine
from ppl.cli.output import Report, answer_lines, write_csv
from ppl.cli.reports import outline_report, posterior_report
from ppl.core.errors import DataError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # markup would swallow E[y]
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
)


def _option(name: str, metavar: str, text: str, **limits: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False, **limits)


_MODEL = "A network file (.bif, .xmlbif, .net, .xdsl or .uai, perhaps .gz), or file.py:function."
Model = Annotated[str, typer.Argument(metavar="MODEL", help=_MODEL)]
Data = Annotated[Path | None, _option("--data", "FILE", "The model's arguments: CSV or JSON, perhaps .gz.")]
Given = Annotated[list[str] | None, _option("--given", "NAME=VALUE", "What was seen. May be repeated.")]
Do = Annotated[list[str] | None, _option("--do", "NAME=VALUE", "An intervention. May be repeated.")]
Evidence = Annotated[Path | None, _option("--evidence", "FILE", "What was seen, as a UAI evidence file.")]
Engine = Annotated[str | None, _option("--engine", "NAME", "Such as exact or nuts. Default: by the model.")]
Draws = Annotated[int | None, _option("--draws", "N", "Draws in each chain. Alone, it picks nuts.", min=1)]
Chains = Annotated[int | None, _option("--chains", "N", "Chains to run. Alone, it picks nuts.", min=1)]
Seed = Annotated[int | None, _option("--seed", "N", "The same seed gives the same result.", min=0)]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, for programs.")]


def _command(function: Callable[..., Report]) -> Callable[..., None]:
    @wraps(function)
    def run(**options: Any) -> None:
        with redirect_stdout(sys.stderr):  # what a model prints must not mix with the answer
            report = function(**options)
        report.show(options["as_json"])

    return app.command()(run)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"ppl {version('ppl-jax')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Ask questions of Bayesian networks and probabilistic programs.

    \b
      ppl query asia.bif "P(lung=yes | dysp=yes, do(smoke=no))"
      ppl infer radon.py:radon --data radon.csv --out draws.csv
    """


@_command
def query(
    source: Model,
    text: Annotated[str, typer.Argument(metavar="QUERY", help="The question, in quotes.")],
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

    \b
      P(lung=yes | dysp=yes, do(smoke=no))    a probability
      P(lung | xray=yes)                      a marginal
      E[y | do(x=1)] - E[y | do(x=0)]         an effect
      P(theta[2] > a["Leeds"])                elements, by position or label
    """
    model = load_model(source)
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


@_command
def infer(
    source: Model,
    data: Data = None,
    given: Given = None,
    do: Do = None,
    evidence: Evidence = None,
    sites: Annotated[
        list[str] | None, _option("--site", "NAME", "Report only this. May be repeated.")
    ] = None,
    out: Annotated[Path | None, _option("--out", "FILE", "Write the draws to this .csv file.")] = None,
    engine: Engine = None,
    draws: Draws = None,
    chains: Chains = None,
    seed: Seed = None,
    as_json: Json = False,
) -> Report:
    """Print the posterior, and how it was found."""
    if out is not None:
        if out.suffix.lower() != ".csv":
            raise DataError(f"Draws can be written only as CSV, not to {str(out)!r}. End the name in .csv.")
        check_writable(out, data, evidence)
    model = load_model(source)
    posterior = ppl.infer(
        model,
        load_data(data, model),
        given=findings(model, given, evidence),
        do=assignments("--do", do, model),
        engine=make_engine(engine, draws=draws, chains=chains),
        seed=seed,
    )
    if out is not None:
        write_csv(posterior.to_frame(), out)
    return posterior_report(posterior, sites)


@_command
def summary(source: Model, data: Data = None, as_json: Json = False) -> Report:
    """List a model's sites, states, parents, size and width."""
    from ppl.queries.outline import outline

    model = load_model(source)
    return outline_report(outline(model, load_data(data, model)))


@_command
def convert(
    source: Annotated[Path, typer.Argument(metavar="SOURCE", help="The network file to read.")],
    target: Annotated[Path, typer.Argument(metavar="TARGET", help="The file to write.")],
    as_json: Json = False,
) -> Report:
    """Write a network file in another format.

    The suffix names it: .bif, .xmlbif, .net, .xdsl or .uai, with .gz to compress.
    """
    check_writable(target, source)
    ppl.read(source).write(target)
    return Report({"path": target}, [])


@_command
def draw(
    source: Model,
    target: Annotated[
        Path | None, typer.Argument(metavar="[TARGET]", help="A .svg, .png, .pdf or .dot file to write.")
    ] = None,
    out: Annotated[Path | None, _option("--out", "FILE", "The same as TARGET.")] = None,
    data: Data = None,
    marginals: Annotated[bool, typer.Option("--marginals", help="Put bars on the nodes.")] = False,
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
        raise typer.BadParameter("Give TARGET or --out, not both.")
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
