"""The statements of an influence diagram."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from ppl.core.errors import ModelError
from ppl.distributions import Categorical
from ppl.handlers.discrete import guard
from ppl.handlers.primitives import new_site
from ppl.handlers.repetition import plate_shape
from ppl.handlers.site import broadcast
from ppl.handlers.stack import send
from ppl.handlers.values import as_array


def decide(name: str, options: Iterable[Hashable] | int, knows: Iterable[str] = ()) -> Any:
    """A choice among `options`, made knowing the sites `knows`. Returns the position of the option.

    `ppl.solve` finds the best choice, and `do` fixes one. Otherwise the options are equally likely.
    """
    site = new_site(name, "sample")
    if site.frames:
        raise ModelError(
            f"The decision {site.place} is inside {site.frames[-1].name!r}, but a decision is one choice. "
            "Write a Python loop that gives each a name of its own."
        )
    listed: Any = range(options) if isinstance(options, Integral) else options
    if isinstance(listed, str | set) or not isinstance(listed, Iterable) or not (listed := tuple(listed)):
        raise ModelError(f"The decision {site.place} needs a list of options, not {options!r}.")
    known = (knows,) if isinstance(knows, str) else tuple(knows) if isinstance(knows, list | tuple) else None
    if known is None or not all(isinstance(each, str) for each in known):
        raise ModelError(
            f"`knows` of {site.place} lists sites by name, as in knows=['result'], not by value."
        )
    law = Categorical(np.full(len(listed), 1 / len(listed)), states=listed)
    return guard(send(replace(site, distribution=law, states=law.states, knows=known)).value)


def utility(name: str, value: Any) -> None:
    """Add `value` to the payoff: every entry of it, and in a plate or scan once for each element."""
    site, array = new_site(name, "deterministic"), as_array(value)
    if array.dtype == np.dtype(object):
        raise ModelError(f"The utility {site.place} must be a number or an array of them, not {value!r}.")
    send(replace(site, value=broadcast(array.astype(float), plate_shape(site, array.shape)), is_utility=True))
