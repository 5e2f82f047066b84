"""The commands that identify and estimate causal effects."""

from pathlib import Path
from typing import Annotated, Any

import ppl
from ppl.cli.app import Data, Json, argument, command, option
from ppl.cli.inputs import load_data, load_model
from ppl.cli.output import Report, answer_lines, table
from ppl.syntax.storage import decode, read_bytes

_GRAPH = (
    'Text such as "z -> x -> y", a .txt or .graph file that holds it, a network file, or file.py:function.'
)
Source = Annotated[str, argument("GRAPH", _GRAPH)]
Table = Annotated[Path, argument("TABLE", "A CSV file, perhaps .gz.")]
Missing = Annotated[str, option("--missing", "error|drop", "What to do about empty cells. Default: error.")]
Names = list[str] | None


def _names(flag: str, text: str) -> Any:
    return option(flag, "NAME", f"{text} May be repeated.")


Categorical = Annotated[Names, _names("--categorical", "A column of numbers that are labels.")]


def _load_graph(source: str) -> Any:
    if any(mark in source for mark in ("->", "<-", " -- ", ";")):
        return ppl.Graph(source)
    if source.endswith((".txt", ".graph")):
        return ppl.Graph(decode(read_bytes(Path(source))))
    return load_model(source)


@command
def identify(
    source: Source,
    text: Annotated[str, argument("QUERY", 'Such as "P(y | do(x))", in quotes.')],
    hidden: Annotated[Names, _names("--hidden", "A node that is not observed.")] = None,
    data: Data = None,
    rows: Annotated[Path | None, option("--table", "FILE", "Evaluate the formula on this CSV file.")] = None,
    latex: Annotated[bool, option("--latex", "", "Print the formula as LaTeX.")] = False,
    as_json: Json = False,
) -> Report:
    """Write a causal quantity in the observed variables, or show why that cannot be done.

    ppl identify "x -> m -> y; x <-> y" "P(y | do(x))"
    ppl identify asia.bif "P(dysp=yes | do(bronc=yes))" --hidden smoke --table visits.csv
    """
    model = _load_graph(source)
    estimand = ppl.identify(
        model, text, hidden or (), data=load_data(data, model) if callable(model) else data
    )
    values = {
        "query": text,
        "estimand": str(estimand),
        "latex": estimand.to_latex(),
        "strategy": estimand.strategy,
        "through": estimand.through,
    }
    lines = [*values["latex" if latex else "estimand"].splitlines(), f"Strategy: {estimand.strategy}"]
    if rows is not None:
        values["value"] = estimand.evaluate(rows)
        lines += answer_lines(values["value"])
    return Report(values, lines)


@command
def effect(
    rows: Table,
    source: Source,
    treatment: Annotated[str, argument("TREATMENT", "The column to intervene on.")],
    outcome: Annotated[str, argument("OUTCOME", "The column that it may affect.")],
    method: Annotated[
        str | None,
        option(
            "--method",
            "NAME",
            "regression, ipw, doubly_robust, front_door, instrument, formula, direct or indirect. "
            "Default: by the graph.",
        ),
    ] = None,
    adjust: Annotated[Names, _names("--adjust", 'A covariate, or "" for none.')] = None,
    instrument: Annotated[Names, _names("--instrument", "An instrument.")] = None,
    mediator: Annotated[Names, _names("--mediator", "A mediator.")] = None,
    contrast: Annotated[
        tuple[str, str] | None, option("--contrast", "FROM TO", "The two treatments to compare.")
    ] = None,
    categorical: Categorical = None,
    terms: Annotated[list[str] | None, option("--term", "TERM", "Such as age^2. May be repeated.")] = None,
    missing: Missing = "error",
    level: Annotated[float, option("--level", "P", "The interval's confidence. Default: 0.95.")] = 0.95,
    as_json: Json = False,
) -> Report:
    """Estimate an average causal effect from a table.

    ppl effect trial.csv "age -> dose -> pain; age -> pain" dose pain
    """
    found = ppl.effect(
        rows,
        _load_graph(source),
        treatment,
        outcome,
        method=method,
        adjust=list(filter(None, adjust)) if adjust else None,
        instrument=instrument or None,
        mediator=mediator or None,
        contrast=contrast,
        categorical=categorical or (),
        terms=terms or None,
        missing=missing,
        level=level,
    )
    diagnostics = {"ok": found.diagnostics.ok, **vars(found.diagnostics)}
    return Report({**vars(found), "diagnostics": diagnostics}, found.explain().splitlines())


@command
def check(
    rows: Table,
    source: Source,
    alpha: Annotated[float, option("--alpha", "P", "The chance of a false alarm. Default: 0.05.")] = 0.05,
    categorical: Categorical = None,
    missing: Missing = "error",
    as_json: Json = False,
) -> Report:
    """Test the independences that a graph implies against a table."""
    found = ppl.check_graph(
        rows, _load_graph(source), alpha=alpha, categorical=categorical or (), missing=missing
    )
    tests = [{**each._asdict(), "claim": each.claim._asdict()} for each in found.tests]
    cells = [("claim", "test", "p", "adjusted"), *((str(claim), *rest) for claim, *rest in found.tests)]
    return Report(
        {"ok": found.ok, "tests": tests}, [str(found).splitlines()[0], *table(cells if tests else [])]
    )
