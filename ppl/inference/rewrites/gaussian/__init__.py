"""Integrating linear-Gaussian sites out of a density. The machinery loads only when it is needed."""

from collections.abc import Collection, Sequence

from ppl.distributions.constraints import Independent, Interval
from ppl.inference.rewrites.removal import Removal
from ppl.program import Node, Program

GAUSSIAN_FAMILIES = ("Normal", "MultivariateNormal")


def is_flat(node: Node) -> bool:
    """Whether the site is unseen, and Flat over all the reals: the limit of a wide Gaussian."""
    if not node.is_random or node.law.family != "Flat" or node.observation is not None:
        return False
    support = node.law.fixed
    while isinstance(support, Independent):
        support = support.base
    return type(support) is Interval and support.low is None and support.high is None


def integrate_chains(
    program: Program, names: Collection[str], keep: Collection[str] | None = None
) -> Sequence[Removal]:
    """Remove the Gaussian sites of scans, where a Kalman filter is shown to do so exactly.

    By default only a Gaussian initial state goes with them, which suits a sampler. With `keep`, so does every
    other site before the scan that can, Flat ones too, except those named.
    """
    stepped = (node for node in program.nodes.values() if node.site.time_shape and node.is_latent)
    if not any(node.name in names and node.law.family in GAUSSIAN_FAMILIES for node in stepped):
        return []
    from ppl.inference.rewrites.gaussian.search import find_chains

    return find_chains(program, frozenset(names), keep)


def integrate_static(
    program: Program, names: Collection[str], keep: Collection[str] = ()
) -> Sequence[Removal]:
    """Remove all the Gaussian and Flat sites that least squares can, except those in `keep`."""
    from ppl.inference.rewrites.gaussian.search import find_static

    return find_static(program, frozenset(names), keep)
