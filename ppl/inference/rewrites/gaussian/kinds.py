"""Which sites are Gaussian. This is asked of every model, so it imports none of the algebra."""

from collections.abc import Sequence
from typing import Any

from ppl.core.errors import ModelError
from ppl.core.names import listing
from ppl.distributions import MultivariateNormal, Normal
from ppl.distributions.constraints import Independent, Interval
from ppl.distributions.wrappers.reshaped import unwrapped
from ppl.program import Node
from ppl.program.ir import Value


class Unsuited(ModelError):
    """The sites cannot be integrated out in this way. The message completes "because"."""


def family(node: Node, parameters: Sequence[Any]) -> Any:
    """The site's distribution with these leaves, inside any expansion or regrouping of axes."""
    return unwrapped(node.layout.unflatten(parameters))


def _kind(node: Node) -> Any:
    return family(node, range(len(node.parameters))) if node.is_random and not node.is_weighted else None


def is_gaussian(node: Node) -> bool:
    return type(_kind(node)) in (Normal, MultivariateNormal)


def is_vector(node: Node) -> bool:
    return type(_kind(node)) is MultivariateNormal


def location_and_spread(node: Node) -> tuple[Value, Value]:
    first = _kind(node).loc
    return node.parameters[first], node.parameters[1 - first]


def is_flat(node: Node) -> bool:
    """Whether the site is unseen, and Flat over all the reals: the limit of a wide Gaussian."""
    if not node.is_random or node.law.family != "Flat" or node.observation is not None:
        return False
    support = node.law.fixed
    while isinstance(support, Independent):
        support = support.base
    return type(support) is Interval and support.low is None and support.high is None


def unlike_gaussian(node: Node) -> str:
    """What the site is instead, as a reason."""
    if node.site.kind == "factor":
        what = "a factor"
    elif node.law.family == "Flat" and not (node.is_finite or is_flat(node)):
        what = f"Flat, and confined to {node.law.fixed or 'a random set'}"
    else:
        what = "scaled or masked" if node.is_weighted else node.law.family
    return f"{node.site.place} is {what}"


def require_evidence(latent: Sequence[Node]) -> None:
    if flat := [node.name for node in latent if is_flat(node)]:
        raise ModelError(
            f"The prior of {listing(flat)} is improper, so there is no evidence. Give a proper one."
        )
