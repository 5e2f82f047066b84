"""Checking nodes against the states of the variables that they read, as they join a network."""

from collections import defaultdict
from collections.abc import Mapping

from ppl.core.names import choices, listing
from ppl.networks.checks import NodeError, States, normalised_together
from ppl.networks.nodes import Decision, Utility
from ppl.networks.table import Table

Node = Table | Decision | Utility


def axes(name: str, parents: tuple[str, ...], states: Mapping[str, States]) -> list[tuple[str, States]]:
    for parent in parents:
        if parent not in states:
            message = f"{name!r} depends on {parent!r}, which is not a variable."
            raise NodeError(f"{message} {choices(parent, states)}", name)
    if len(set(parents)) < len(parents):
        raise NodeError(f"{name!r} repeats a variable among {listing(parents)}. List each once.", name)
    return [(parent, states[parent]) for parent in parents]


def checked(name: str, node: Node, states: Mapping[str, States]) -> Node:
    return node.checked(name, axes(name, node.parents, states))


def all_checked(nodes: Mapping[str, Node], states: Mapping[str, States]) -> dict[str, Node]:
    """Plain tables of one width are checked together, and singly only to say where a fault lies."""
    sound, sizes = dict(nodes), {name: len(listed) for name, listed in states.items()}
    by_width: dict[int, dict[str, Table]] = defaultdict(dict)
    for name, node in nodes.items():
        if (
            type(node) is Table
            and node.probs.shape == (*map(sizes.get, node.parents), sizes[name])
            and len(set(node.parents)) == len(node.parents)
        ):
            by_width[sizes[name]][name] = node
        else:
            sound[name] = checked(name, node, states)
    for tables in by_width.values():
        mended = normalised_together([table.probs for table in tables.values()])
        for position, (name, table) in enumerate(tables.items()):
            if mended is None:
                sound[name] = checked(name, table, states)
            elif mended[position] is not table.probs:
                sound[name] = Table(table.states, table.parents, mended[position])
    return sound
