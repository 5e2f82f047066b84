"""A network run as a program, for the engines that work on traces."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np

from ppl.distributions import Categorical, Flat
from ppl.handlers import condition, factor, sample
from ppl.networks.network import Network
from ppl.networks.noisy import NoisyMax
from ppl.networks.table import Table, Weights


def run(network: Network, tables: Mapping[str, Table]) -> dict[str, Any]:
    values: dict[str, Any] = {}

    def weigh(label: str, scope: tuple[str, ...], weights: np.ndarray) -> None:
        with np.errstate(divide="ignore"):
            factor(label, jnp.asarray(np.log(weights))[tuple(values[name] for name in scope)])

    with condition(network.evidence):
        for name in network.order:
            table, states = tables.get(name), network.states(name)
            if table is None or isinstance(table, Weights):
                values[name] = sample(name, Flat(states=states))
                if table is not None:
                    weigh(f"table of {name}", (*table.parents, name), table.probs)
            else:
                probs = _row(table, [values[parent] for parent in table.parents])
                values[name] = sample(name, Categorical(probs, states=states))
        for position, potential in enumerate(network.factors):
            weigh(f"factor {position}", potential.scope, potential.values)
    return values


def _row(table: Table, parents: list[Any]) -> Any:
    if not isinstance(table, NoisyMax):
        return jnp.asarray(table.probs)[tuple(parents)] if parents else table.probs
    level: Any = table.leak
    for step, parent in zip(table.steps, parents, strict=True):
        level = (level[..., None] * jnp.asarray(step)[parent]).sum(-2)
    return level
