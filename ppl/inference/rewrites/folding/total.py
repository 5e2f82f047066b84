"""What a cheaper form of a likelihood provides."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ppl.program.ir import Value

Known = Mapping[Value, Any]


class Total(NamedTuple):
    """`compute` gives the sum of a site's terms from the arrays of `sources`, and can be traced."""

    sources: list[Value]
    compute: Callable[[Known], Any]
    explanation: str = ""
