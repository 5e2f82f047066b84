"""Reading the link function off a parameter."""

import numpy as np

from ppl.inference.rewrites.folding.reading import Opaque
from ppl.inference.rewrites.folding.site import Site
from ppl.program.ir import Value


def _operands(value: Value, name: str) -> list[Value]:
    """What `value` is that function of, if it is, even when it was then named with `deterministic`."""
    while value.op is not None and value.op.name == "name":
        value = value.op.inputs[0]
    return list(value.op.inputs) if value.op is not None and value.op.name == name else []


def log_link(site: Site, rate: Value) -> tuple[Value, np.ndarray]:
    """The predictor and the positive exposures such that `rate` is `exposure * exp(predictor)`."""
    if found := _operands(rate, "exp"):
        return found[0], np.ones(len(site.seen))
    product = _operands(rate, "mul")
    for operands, power in ((product, 1), (product[::-1], 1), (_operands(rate, "div"), -1)):
        if operands and (factor := site.column(operands[1])) is not None and (factor > 0).all():
            predictor, exposure = log_link(site, operands[0])
            return predictor, exposure * factor**power
    raise Opaque


def logit_link(site: Site, probs: Value) -> tuple[Value, int]:
    """The predictor and the sign such that `probs` is `sigmoid(sign * predictor)`, however it is spelt."""

    def is_one(value: Value) -> bool:
        return (column := site.column(value)) is not None and bool((column == 1).all())

    if found := _operands(probs, "logistic"):
        return found[0], 1
    if quotient := _operands(probs, "div"):
        below = _operands(quotient[1], "add")
        for one, other in zip(below, below[::-1], strict=True):
            if (found := _operands(other, "exp")) and is_one(one):
                if _operands(quotient[0], "exp") == found:
                    return found[0], 1
                if is_one(quotient[0]):
                    return found[0], -1
    raise Opaque
