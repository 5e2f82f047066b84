"""Which of a program's sites are decisions, and which are utilities."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.decisions.schedule import Parents, require_settled
from ppl.handlers import Site
from ppl.program import Program


def knowledge(sites: Iterable[Site]) -> dict[str, tuple[str, ...]]:
    """What each decision knows."""
    return {site.name: site.knows for site in sites if site.knows is not None and not site.stands_for}


def utilities(sites: Iterable[Site]) -> list[str]:
    if not (names := [site.name for site in sites if site.is_utility]):
        raise ModelError("The model has no utility, so there is nothing to maximise. Add `ppl.utility`.")
    return names


def is_open(site: Site) -> bool:
    is_fixed = site.intervened or site.observed or site.stands_for
    return site.knows is not None and site.kind == "sample" and not is_fixed


def open_decisions(program: Program) -> list[str]:
    return [name for name, node in program.nodes.items() if is_open(node.site) and node.is_latent]


def causes(program: Program) -> Parents:
    return {name: node.parents for name, node in program.nodes.items()}


def require_earlier_evidence(program: Program, undecided: Sequence[str]) -> None:
    require_settled(causes(program), program.evidence, undecided, "The evidence on")


def require_finite(tables: Iterable[Any], names: Sequence[str]) -> None:
    if not all(np.isfinite(table).all() for table in tables):
        raise ModelError(
            f"In some cases the utility ({listing(names)}) is NaN or infinite. "
            "Give finite values, such as a large loss for what must not be done."
        )
