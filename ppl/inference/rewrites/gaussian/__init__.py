"""Integrating linear-Gaussian sites out of a density. The machinery loads only when it is needed."""

from collections.abc import Collection, Sequence

from ppl.inference.rewrites.gaussian.kinds import is_gaussian
from ppl.inference.rewrites.removal import Removal
from ppl.program import Program


def integrate_chains(
    program: Program, names: Collection[str], keep: Collection[str] | None = None
) -> Sequence[Removal]:
    """Remove the Gaussian sites of scans, where a Kalman filter is shown to do so exactly.

    By default only a Gaussian initial state goes with them, which suits a sampler. With `keep`, so does every
    other site before the scan that can, Flat ones too, except those named.
    """
    stepped = (node for node in program.nodes.values() if node.site.time_shape and node.is_latent)
    if not any(node.name in names and is_gaussian(node) for node in stepped):
        return []
    from ppl.inference.rewrites.gaussian.search import find_chains

    return find_chains(program, frozenset(names), keep)


def integrate_static(
    program: Program, names: Collection[str], keep: Collection[str] = ()
) -> Sequence[Removal]:
    """Remove all the Gaussian and Flat sites that least squares can, except those in `keep`."""
    from ppl.inference.rewrites.gaussian.search import find_static

    return find_static(program, frozenset(names), keep)
