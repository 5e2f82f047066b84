"""The command that solves a decision problem."""

from typing import Annotated, Any

import ppl
from ppl.cli.app import Chains, Data, Do, Draws, Engine, Given, Json, Model, Seed, command, option
from ppl.cli.inputs import assignments, load_data, load_model, make_engine
from ppl.cli.output import Report
from ppl.core.errors import ModelError


@command
def solve(
    source: Model,
    data: Data = None,
    given: Given = None,
    do: Do = None,
    names: Annotated[
        list[str] | None,
        option("--value-of", "NAME", "Also print the gain from seeing this. May be repeated."),
    ] = None,
    before: Annotated[str | None, option("--before", "NAME", "When it is seen. Default: at once.")] = None,
    engine: Engine = None,
    draws: Draws = None,
    chains: Chains = None,
    seed: Seed = None,
    as_json: Json = False,
) -> Report:
    """Print the best policies of a decision problem, and their expected utility."""
    if before and not names:
        raise ModelError("--before says when a site is seen. Name the site with --value-of.")
    model = load_model(source)
    options: dict[str, Any] = {
        "data": load_data(data, model),
        "given": assignments("--given", given, model),
        "do": assignments("--do", do, model),
        "engine": make_engine(engine, draws=draws, chains=chains),
        "seed": seed,
    }
    solution = ppl.solve(model, **options)
    gains = {name: ppl.value_of_information(model, name, before=before, **options) for name in names or ()}
    values = {
        "expected_utility": solution.expected_utility,
        "stderr": solution.stderr,
        "policy": {
            name: [
                {"knows": dict(zip(policy.knows, states, strict=True)), "choice": choice}
                for states, choice in policy.items()
            ]
            for name, policy in solution.policy.items()
        },
        "alternatives": solution.alternatives,
        "value_of_information": gains,
    }
    lines = [*str(solution).splitlines(), *(f"value of {name}: {gain:.6g}" for name, gain in gains.items())]
    return Report(values, lines)
