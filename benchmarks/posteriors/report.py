"""The tables: ppl's score on each posterior, and its ratio to the best peer's."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import median

from benchmarks.harness import geometric_mean, markdown_table
from benchmarks.posteriors.runs import MAX_RHAT, Result


def report(results: Sequence[Result], ours: Sequence[str], peers: Sequence[str]) -> str:
    """Markdown for `results`, in which `ours` and `peers` name the columns."""
    parts = [
        "Smallest bulk ESS per second, as the median over seeds. A run scores zero if it misses the "
        f"reference, has an R-hat above {MAX_RHAT}, crashes or passes the time limit. "
        "A ratio is to the best peer on that posterior.",
        "### Whole cold process",
        _scores(results, Result.cold_score, ours, peers),
        "### Warm-up and sampling alone",
        _scores(results, Result.sampling_score, ours, peers),
        "For ppl this is a second, identical call of `infer`, with its tracing, start and diagnostics; "
        "for NumPyro, its run less the time spent compiling; for nutpie, its call of `sample`. "
        "On models with a recursion nutpie uses its JAX backend, which finishes a cold process sooner "
        "than Numba does but samples several times more slowly.",
    ]
    if zeros := [f"- {r.posterior}, {r.column}, seed {r.seed}: {r.fault}" for r in results if r.fault]:
        parts += ["### Runs that scored zero", "\n".join(zeros)]
    return "\n\n".join(parts)


def _scores(
    results: Sequence[Result], score: Callable[[Result], float], ours: Sequence[str], peers: Sequence[str]
) -> str:
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        scores[result.posterior][result.column].append(score(result))

    columns = [*ours, *peers]
    ratios: dict[str, list[float]] = {column: [] for column in ours}
    rows, unrivalled = [], []
    for posterior, by_column in scores.items():
        medians = {column: median(values) for column, values in by_column.items()}
        best_peer = max((medians.get(peer, 0.0) for peer in peers), default=0.0)
        row = [posterior, *(medians.get(column, "-") for column in columns)]
        for column in ours:
            if best_peer and column in medians:
                ratios[column].append(medians[column] / best_peer)
                row.append(ratios[column][-1])
            else:
                row.append("-")
        rows.append(row)
        if not best_peer:
            unrivalled.append(posterior)

    means = [geometric_mean(values) if values else "-" for values in ratios.values()]
    rows.append(["geometric mean", *("" for _ in columns), *means])
    table = markdown_table(["posterior", *columns, *(f"ratio of {column}" for column in ours)], rows)
    if unrivalled:
        table += f"\n\nLeft out of the mean, because no peer has a score: {', '.join(unrivalled)}."
    return table
