"""A program's open decisions have no probabilities. Engines toss a fair coin, which the user must hear of."""

import warnings

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.handlers import Site
from ppl.inference.problem import Problem
from ppl.program.reading import ContinuousControlFlow, RandomControlFlow
from ppl.results import Posterior

_REMEDY = "Fix them with `do=`, or find the best ones with `ppl.solve`."


def report_open_decisions(problem: Problem, posterior: Posterior) -> None:
    """Evidence that follows from one is refused, since every answer would then rest on the coin."""
    try:
        program = problem.program
    except (RandomControlFlow, ContinuousControlFlow):
        from ppl.inference.prediction.replays import Replay

        names = [site.name for site in Replay(problem, posterior).visit(0) if _is_open(site)]
    else:
        names = [name for name, node in program.nodes.items() if node.is_latent and _is_open(node.site)]
        if seen := names and sorted(program.descendants(names).intersection(program.evidence)):
            causes = [name for name in names if name in program.ancestors(seen)]
            raise ModelError(
                f"The evidence on {listing(seen)} depends on the open decisions {listing(causes)}. {_REMEDY}"
            )
    if names:
        warnings.warn(
            f"The decisions {listing(names)} are open, so they were taken at random, and what they affect "
            f"is averaged over their options. {_REMEDY}",
            stacklevel=3,
        )


def _is_open(site: Site) -> bool:
    return site.knows is not None and not (site.intervened or site.observed or site.stands_for)
