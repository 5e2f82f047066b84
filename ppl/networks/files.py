"""Networks from files and back. `ppl.syntax` knows each format; this knows what its records mean."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.core.errors import DataError, ModelError, ParseError, TooLarge
from ppl.core.garbage import collector_paused
from ppl.core.names import listing
from ppl.networks.assembly import Node
from ppl.networks.checks import NodeError, sums_to_one
from ppl.networks.network import Network
from ppl.networks.nodes import Decision, Utility
from ppl.networks.noisy import NoisyMax
from ppl.networks.table import Table, Weights
from ppl.syntax import records
from ppl.syntax.storage import decode, read_bytes, write_lines

if TYPE_CHECKING:
    from ppl.syntax import uai

_FORMATS = {
    ".bif": "bif",
    ".xmlbif": "xmlbif",
    ".bifxml": "xmlbif",
    ".xml": "xmlbif",
    ".net": "hugin",
    ".xdsl": "xdsl",
    ".uai": "uai",
}


def read(path: str | PathLike[str]) -> Network:
    """The network in a BIF, XMLBIF, Hugin NET, GeNIe XDSL or UAI file, gzipped or not."""
    name = _format(path)
    with _naming(path), collector_paused():
        content = read_bytes(path)
        if not content or content.isspace():
            raise ParseError("Expected a network, but the file is empty.", None, 1, 1)
        if name == "uai":
            return _from_factors(_syntax(name).parse(decode(content)))
        # Weka saves XMLBIF as .bif. XML says its own encoding.
        if name in ("xmlbif", "xdsl") or content[:100].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
            return _from_nodes(_parse_xml(content))
        return _from_nodes(_syntax(name).parse(decode(content)))


def read_evidence(network: Network, path: str | PathLike[str]) -> dict[str, Hashable]:
    names = network.variables
    with _naming(path):
        seen = _syntax("uai").parse_evidence(
            decode(read_bytes(path)), [len(network.states(name)) for name in names]
        )
    return {names[variable]: network.states(names[variable])[code] for variable, code in seen.items()}


def write(network: Network, path: str | PathLike[str]) -> None:
    from pathlib import Path

    path = Path(path)
    name = _format(path)
    if network.evidence:
        raise ModelError(
            f"A network file cannot hold the evidence on {listing(network.evidence)}. "
            "Write the network from before it was conditioned."
        )
    if not network.variables:
        raise ModelError("The network has no variables, so there is nothing to write.")
    if name in ("bif", "uai") and (others := [*network.decisions, *network.utilities]):
        raise ModelError(
            f"{name.upper()} cannot hold the decisions and utilities {listing(others)}. "
            "Write .xdsl, .xmlbif or .net."
        )
    if name == "uai":
        write_lines(path, _syntax(name).render(_to_factors(network)))
    elif network.is_markov:
        raise ModelError("Only UAI can hold a Markov network. Write it to a .uai file.")
    else:
        names = [*network.order, *network.utilities] if name == "xdsl" else network.nodes
        nodes = [_to_record(network, node, keeps_noisy=name == "xdsl") for node in names]
        write_lines(path, _syntax(name).render(nodes))


def _format(path: str | PathLike[str]) -> str:
    suffix = "." + fspath(path).lower().removesuffix(".gz").rpartition(".")[2]
    if suffix not in _FORMATS:
        raise DataError(
            f"The suffix of {fspath(path)!r} names no network format. Use one of {listing(_FORMATS)}."
        )
    return _FORMATS[suffix]


@cache
def _syntax(name: str) -> Any:
    return import_module(f"ppl.syntax.{name}")


def _parse_xml(content: bytes) -> list[records.Node]:
    root = _syntax("markup").parse(content)
    return _syntax("xdsl" if root.tag == "smile" else "xmlbif").parse(root)


@contextmanager
def _naming(path: str | PathLike[str]) -> Iterator[None]:
    try:
        yield
    except ParseError as error:
        raise ParseError(error.message, fspath(path), error.line, error.column) from None


def _from_nodes(listed: Sequence[records.Node]) -> Network:
    found = {record.name: record for record in listed}
    sizes = {record.name: len(record.states) for record in listed}

    def node(record: records.Node) -> Node:
        if record.kind == "chance":
            return Table(record.states, record.parents, record.values)
        if record.kind == "noisy_max":
            *effects, leak = record.parts(sizes)
            return NoisyMax(
                record.states, record.parents, effects, leak[0], record.states[-record.is_falling]
            )
        if record.kind == "decision":
            return Decision(record.states, record.parents)
        return Utility(record.parents, record.values)

    try:
        return Network({name: node(record) for name, record in found.items()})
    except NodeError as error:
        record = found[error.node]
        place = (
            record.place_of_row(error.row) if record.place_of_row and error.row is not None else record.place
        )
        raise place.error(str(error)) from None
    finally:
        for record in listed:  # which would otherwise keep itself, and the file's text, alive
            record.place_of_row = None


def _to_record(network: Network, name: str, keeps_noisy: bool) -> records.Node:
    node = network.nodes[name]
    states = () if isinstance(node, Utility) else tuple(map(str, node.states))
    if records.is_undecoded(name + "".join(states)):
        raise ModelError(f"The name or a state of {name!r} is not valid Unicode, so no file can hold it.")
    if isinstance(node, Utility):
        return records.Node(name, "utility", states, node.parents, node.values)
    if isinstance(node, Decision):
        return records.Node(name, "decision", states, node.parents)
    if isinstance(node, NoisyMax) and keeps_noisy and node.has_idle_states:
        rows = np.vstack([*node.effects, node.leak])
        return records.Node(name, "noisy_max", states, node.parents, rows, node.is_falling)
    if isinstance(node, Weights) and not node.is_rounded:
        raise ModelError(f"The rows of {name!r} do not sum to 1, which only UAI allows. Write a .uai file.")
    return records.Node(name, "chance", states, node.parents, _probs(name, node))


def _probs(name: str, table: Table) -> np.ndarray:
    try:
        return table.probs
    except TooLarge as error:
        raise TooLarge(f"This file would need the full table of {name!r}. {error}") from None


def _from_factors(model: "uai.Model") -> Network:
    listed = {size: tuple(map(str, range(size))) for size in set(model.sizes)}
    states = {str(variable): listed[size] for variable, size in enumerate(model.sizes)}
    factors = [(tuple(map(str, scope)), values) for scope, values in model.factors]
    by_child = {scope[-1]: (scope[:-1], values) for scope, values in factors if scope}
    if model.is_directed and len(by_child) == len(factors) == len(states):
        with np.errstate(over="ignore"):
            kinds = {
                name: Table if sums_to_one(values) else Weights for name, (_, values) in by_child.items()
            }
        # Some BAYES files list their scopes in another order. The product is the same, but has no arcs.
        with suppress(NodeError):
            return Network({name: kinds[name](states[name], *by_child[name]) for name in states})
    return Network.from_factors(states, factors)


def _to_factors(network: Network) -> "uai.Model":
    number = {name: i for i, name in enumerate(network.variables)}
    factors = [(factor.scope, factor.values) for factor in network.factors]
    for name in network.nodes:
        table = network.table(name)
        factors.append(((*table.parents, name), _probs(name, table)))
    numbered = [(tuple(number[name] for name in scope), values) for scope, values in factors]
    return _syntax("uai").Model(
        not network.is_markov, [len(network.states(name)) for name in number], numbered
    )
