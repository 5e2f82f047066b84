"""A network's tables as the numbered factors that engines work on."""

from collections.abc import Mapping, Sequence

import numpy as np

from ppl.core.factors import Factor, FactorGraph
from ppl.networks.checks import States
from ppl.networks.nodes import Potential
from ppl.networks.noisy import NoisyMax
from ppl.networks.table import Table, Weights

# A noisy table this small costs less whole than as a chain.
_MOST_ENTRIES_KEPT_WHOLE = 64


def factorise(
    states: Mapping[str, States], tables: Mapping[str, Table], potentials: Sequence[Potential]
) -> FactorGraph:
    """Factor i is the table of variable i, or the last link of its chain. The other links follow them."""
    number = {name: i for i, name in enumerate(states)}
    sizes = [len(listed) for listed in states.values()]
    factors, links = [], []
    for name, table in tables.items():
        child, parents = number[name], [number[parent] for parent in table.parents]
        if (
            isinstance(table, NoisyMax)
            and len(parents) > 1
            and (table.size > _MOST_ENTRIES_KEPT_WHOLE or len(parents) > 6)
        ):
            levels = [*range(len(sizes), len(sizes) + len(parents) - 1), child]
            sizes += [len(table.states)] * (len(parents) - 1)
            links.append(Factor((parents[0], levels[0]), np.matmul(table.leak, table.steps[0]), levels[0]))
            for i in range(1, len(parents)):
                links.append(Factor((parents[i], levels[i - 1], levels[i]), table.steps[i], levels[i]))
            factors.append(links.pop())
        else:
            factors.append(
                Factor((*parents, child), table.probs, None if isinstance(table, Weights) else child)
            )
    factors += [Factor(tuple(number[name] for name in factor.scope), factor.values) for factor in potentials]
    return FactorGraph(tuple(sizes), (*factors, *links))
