"""The table: each sampler's score on each posterior, and ppl's ratio to the best peer's."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import median

from benchmarks.harness import geometric_mean, pivot_table
from benchmarks.posteriors.runs import Result

Cells = dict[tuple[str, str], float]  # by posterior and column

TITLES = {
    "numpyro": "NumPyro",
    "nutpie diag": "nutpie, diagonal",
    "nutpie low_rank": "nutpie, low-rank",
    "stan diag": "Stan, diagonal",
    "stan dense": "Stan, dense",
}


def report(results: Sequence[Result], ours: Sequence[str], peers: Sequence[str]) -> str:
    """Markdown for `results`. The first of `ours` has its score shown, and the rest only their ratios."""
    cold, sampling = _medians(results, Result.cold_score), _medians(results, Result.sampling_score)
    main, *others = ours
    posteriors = list(dict.fromkeys(result.posterior for result in results))
    cells = {
        (posterior, "ppl" if column == main else TITLES[column]): cold[posterior, column]
        for column in (main, *peers)
        for posterior in posteriors
        if (posterior, column) in cold
    }
    ratios = [("ratio", cold, main), *((f"ratio of {column}", cold, column) for column in others)]
    for title, scores, column in (*ratios, ("ratio once compiled", sampling, main)):
        for posterior, ratio in _ratios(scores, column, peers).items():
            cells[posterior, title] = ratio

    zeros = [
        f"- {r.posterior}, {r.column}, seed {r.seed}: {r.fault}"
        for r in results
        if r.fault and r.column in ours
    ]
    verdict = (
        ["These runs of ppl scored zero:", "\n".join(zeros)] if zeros else ["No run of ppl scored zero."]
    )
    return "\n\n".join([pivot_table("posterior", cells), *verdict])


def details(results: Sequence[Result]) -> str:
    """Every sampler's score for warm-up and sampling alone."""
    return pivot_table("once compiled", _medians(results, Result.sampling_score))


def _medians(results: Sequence[Result], score: Callable[[Result], float]) -> Cells:
    scores = defaultdict(list)
    for result in results:
        scores[result.posterior, result.column].append(score(result))
    return {key: median(values) for key, values in scores.items()}


def _ratios(scores: Cells, column: str, peers: Sequence[str]) -> dict[str, float]:
    """By posterior, and then their geometric mean. One on which no peer has a score is left out."""
    ratios = {
        posterior: score / best
        for (posterior, whose), score in scores.items()
        if whose == column and (best := max(scores.get((posterior, peer), 0) for peer in peers))
    }
    return ratios and ratios | {"geometric mean": geometric_mean(ratios.values())}
