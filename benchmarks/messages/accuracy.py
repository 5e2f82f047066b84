"""Each engine's error with default settings, on the published networks and on the UAI problems."""

import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ppl
from benchmarks.harness import markdown_table, shared_data
from benchmarks.messages.problems import SAMPLING_ERROR, errors, queries

SAMPLERS = ("Gibbs", "Importance")
APPROXIMATIONS = ("BeliefPropagation", "MeanField")


def outcomes(path: Path, query: dict[str, Any], engines: Sequence[str]) -> Iterator[tuple[Any, Any]]:
    """For each engine, its posterior and the variables' errors; None twice if it refused."""
    network = ppl.read(path)
    for engine in engines:
        try:
            posterior = ppl.infer(network, given=query["evidence"], engine=getattr(ppl, engine)(), seed=0)
        except ppl.Error:
            yield None, None
        else:
            yield posterior, errors(query, posterior.marginal)


def cell(posterior: Any, found: Any) -> str:
    if posterior is None:
        return "refused"
    return f"{found.max():.3f} ({found.mean():.3f})" + ("" if posterior.diagnostics.ok else " !")


def network_rows(pattern: str) -> Iterator[list[str]]:
    for path in sorted((shared_data() / "networks").glob("*.bif.gz")):
        for query in queries(path) if re.search(pattern, path.name) else ():
            results = list(outcomes(path, query, SAMPLERS))
            claimed = [found.max() for posterior, found in results if posterior and posterior.diagnostics.ok]
            verdict = "met" if claimed and max(claimed) <= SAMPLING_ERROR else "MISSED"
            name = f"{path.name.partition('.')[0]}, {len(query['evidence'])} seen"
            yield [name, *(cell(*result) for result in results), verdict]


def uai_rows(pattern: str) -> Iterator[list[str]]:
    for solution in sorted((shared_data() / "formats").glob("*.uai.MAR")):
        if re.search(pattern, (path := solution.with_suffix("")).name):
            query = queries(path)[-1]
            results = list(outcomes(path, query, SAMPLERS + APPROXIMATIONS))
            totals = [f"{each.log_evidence - query['log_z']:+.2f}" if each else "" for each, _ in results[2:]]
            yield [path.stem, *(cell(*result) for result in results), *totals]


def report(pattern: str) -> None:
    warnings.simplefilter("ignore", ppl.ConvergenceWarning)
    print(
        "The largest error of a probability (the mean over variables), and ! where the run failed its checks."
    )
    print(f"The bar: some sampler passes its checks, and any that does is within {SAMPLING_ERROR}.\n")
    print(markdown_table(["query", *SAMPLERS, "bar"], network_rows(pattern)), end="\n\n", flush=True)
    header = ["problem", *SAMPLERS, *APPROXIMATIONS, "Bethe − ln Z", "ELBO − ln Z"]
    print(markdown_table(header, uai_rows(pattern)))
