"""The application, and the options that its commands share."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from ppl.cli.output import Report

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # markup would swallow E[y]
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
)


def option(name: str, metavar: str, text: str, **limits: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False, **limits)


_MODEL = "A network file (.bif, .xmlbif, .net, .xdsl or .uai, perhaps .gz), or file.py:function."
Model = Annotated[str, typer.Argument(metavar="MODEL", help=_MODEL)]
Data = Annotated[Path | None, option("--data", "FILE", "The model's arguments: CSV or JSON, perhaps .gz.")]
Given = Annotated[list[str] | None, option("--given", "NAME=VALUE", "What was seen. May be repeated.")]
Do = Annotated[list[str] | None, option("--do", "NAME=VALUE", "An intervention. May be repeated.")]
Evidence = Annotated[Path | None, option("--evidence", "FILE", "What was seen, as a UAI evidence file.")]
Engine = Annotated[str | None, option("--engine", "NAME", "Such as exact or nuts. Default: by the model.")]
Draws = Annotated[int | None, option("--draws", "N", "Draws in each chain. Alone, it picks nuts.", min=1)]
Chains = Annotated[int | None, option("--chains", "N", "Chains to run. Alone, it picks nuts.", min=1)]
Seed = Annotated[int | None, option("--seed", "N", "The same seed gives the same result.", min=0)]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object, for programs.")]


def command(function: Callable[..., Report]) -> Callable[..., None]:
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
      ppl infer radon.py:radon --data radon.csv --out fit.nc
    """
