"""`ppl.sensitivity`: how an answer depends on each entry of a network's tables."""

from typing import TYPE_CHECKING

from ppl.core.errors import ModelError
from ppl.inference.ancestral import network_variables
from ppl.inference.editing import under_open_blocks
from ppl.networks import Network
from ppl.queries.binding import Scope
from ppl.queries.clauses import interventions, split_conditions
from ppl.syntax.query import Term, parse_query

if TYPE_CHECKING:
    import pandas as pd


def sensitivity(network: Network, text: str) -> "pd.DataFrame":
    """The derivative of `P(a=x | b=y, do(c=z))` in each table entry, the rest of its row being rescaled.

    The columns are `variable`, `state`, `parents`, `probability` and `derivative`, the largest first.
    """
    from ppl.inference.exact.derivatives import sensitivity_frame

    if not isinstance(network, Network):
        raise ModelError("Sensitivity is to the entries of tables, so it needs a `ppl.Network`.")
    network = under_open_blocks(network)
    term, scope = parse_query(text), Scope(network_variables(network))
    if isinstance(term, Term) and term.kind == "P":
        target, odd_targets = split_conditions(scope, term.targets, ())
        given, odd_conditions = split_conditions(scope, term.conditions, ())
        if not (odd_targets or odd_conditions):
            return sensitivity_frame(network, target, given, interventions(scope, term.settings))
        for clause in odd_targets + odd_conditions:
            scope.subject(clause)  # a misspelt name is the likelier fault
    raise ModelError("Sensitivity needs one probability of equalities, as in P(a=x | b=y, do(c=z)).")
