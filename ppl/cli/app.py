"""Functions as commands, and the options that they share. A parameter's annotation says how it is typed.

The parser is argparse, since richer ones take longer to load than most commands take to run.
"""

import argparse
import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from types import UnionType
from typing import Annotated, Any, NamedTuple, NoReturn, get_args, get_origin

from ppl.cli.output import Report
from ppl.core.names import choices

_ABOUT = """\
Ask questions of Bayesian networks and probabilistic programs.

  ppl query asia.bif "P(lung=yes | dysp=yes, do(smoke=no))"
  ppl infer radon.py:radon --data radon.csv --out fit.nc
"""
_MODULES = "learning", "commands", "causal", "decisions"  # each registers its commands, the lightest first
_COMMANDS: dict[str, Callable[..., Report]] = {}


class Mistyped(Exception):
    """The command line itself is at fault."""


class Parameter(NamedTuple):
    """An option, or with no `flag` an argument that is known by its place."""

    flag: str | None
    metavar: str
    text: str
    least: float | None = None


option = Parameter
argument = partial(Parameter, None)

_MODEL = "A network file (.bif, .xmlbif, .net, .xdsl or .uai, perhaps .gz), or file.py:function."
Model = Annotated[str, argument("MODEL", _MODEL)]
Data = Annotated[str | None, option("--data", "FILE", "The model's arguments: CSV or JSON, perhaps .gz.")]
Given = Annotated[list[str] | None, option("--given", "NAME=VALUE", "What was seen. May be repeated.")]
Do = Annotated[list[str] | None, option("--do", "NAME=VALUE", "An intervention. May be repeated.")]
Evidence = Annotated[str | None, option("--evidence", "FILE", "What was seen, as a UAI evidence file.")]
Engine = Annotated[str | None, option("--engine", "NAME", "Such as exact or nuts. Default: by the model.")]
Draws = Annotated[int | None, option("--draws", "N", "Draws in each chain. Alone, it picks nuts.", least=1)]
Chains = Annotated[int | None, option("--chains", "N", "Chains to run. Alone, it picks nuts.", least=1)]
Seed = Annotated[int | None, option("--seed", "N", "The same seed gives the same result.", least=0)]
Json = Annotated[bool, option("--json", "", "Print one JSON object, for programs.")]


def command(function: Callable[..., Report]) -> Callable[..., Report]:
    _COMMANDS[function.__name__] = function
    return function


def run(words: Sequence[str]) -> None:
    name, *rest = words or [""]
    for module in _MODULES:
        if name not in _COMMANDS:
            import_module(f"ppl.cli.{module}")
    if name in _COMMANDS:
        options = vars(_parser(name, "-h" in rest or "--help" in rest).parse_intermixed_args(rest))
        with redirect_stdout(sys.stderr):  # what a model prints must not mix with the answer
            report = _COMMANDS[name](**options)
        report.show(options["as_json"])
    elif name == "--version":
        from importlib.metadata import version

        print(f"ppl {version('ppl-jax')}")
    elif name in ("", "-h", "--help"):
        print(f"usage: ppl [--help] [--version] COMMAND ...\n\n{_ABOUT}\ncommands:")
        for each, function in sorted(_COMMANDS.items()):
            summary = (function.__doc__ or "").partition("\n")[0]
            print(f"  {each:<10}{summary}")
        sys.exit(0 if name else 2)
    else:
        raise Mistyped(f"There is no command named {name!r}. {choices(name, sorted(_COMMANDS))}")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Mistyped(f"{message}. See `{self.prog} --help`.")


class _Bounded(argparse.Action):
    """Stores a number that is at least `const`."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if not value >= self.const:
            parser.error(f"{flag} is {value}. Give a number from {self.const} up")
        setattr(namespace, self.dest, value)


def _parser(name: str, shows_help: bool) -> _Parser:
    function, width = _COMMANDS[name], None if shows_help else 80  # finding the terminal's takes an import
    layout = partial(argparse.RawDescriptionHelpFormatter, max_help_position=28, width=width)
    parser = _Parser(
        f"ppl {name}", description=inspect.getdoc(function), formatter_class=layout, allow_abbrev=False
    )
    parser.usage = None if shows_help else ""  # or argparse lays it out, only to discard it
    for key, parameter in inspect.signature(function).parameters.items():
        kind, (flag, metavar, text, least) = get_args(parameter.annotation)
        kind = get_args(kind)[0] if isinstance(kind, UnionType) else kind
        settings: dict[str, Any] = {"metavar": metavar, "type": kind}
        if kind is bool:
            settings = {"action": "store_true"}
        elif get_origin(kind) is list:
            settings |= {"type": str, "action": "append"}
        elif get_origin(kind) is tuple:
            settings = {"metavar": tuple(metavar.split()), "nargs": len(get_args(kind))}
        elif least is not None:
            settings |= {"action": _Bounded, "const": least}
        if parameter.default is not parameter.empty:
            settings |= {"default": parameter.default, **({"dest": key} if flag else {"nargs": "?"})}
        parser.add_argument(flag or key, help=text, **settings)
    return parser
