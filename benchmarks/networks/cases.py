"""The questions asked of each network, written to a folder from which every engine reads them."""

import gzip
import json
import pickle
from pathlib import Path

import numpy as np

import ppl

ROWS = 100_000
TARGETS = 3
_REPEATS = 64


def write_case(source: Path, folder: Path) -> None:
    """Write NAME.bif and NAME.pickle for the network in `source`, a .bif.gz file with a reference beside it.

    Evidence is on the variables of the reference's queries. Its first values are the reference's, and the
    others are drawn from the network, each different from the one before.
    """
    name = source.name.removesuffix(".bif.gz")
    (folder / f"{name}.bif").write_bytes(gzip.decompress(source.read_bytes()))
    network, generator = ppl.read(source), np.random.default_rng(0)
    _, leaves, tenth = json.loads(source.with_name(f"{name}.ref.json").read_text())["queries"]
    draws = _forward_sample(network, generator)
    columns = list(leaves["evidence"] | tenth["evidence"])
    known = [each for each in leaves["marginals"] if each not in columns]
    patterns = {}
    for label, query in ("leaves", leaves), ("tenth", tenth):
        evidence = [query["evidence"]]
        for row in range(ROWS):
            drawn = {each: network.states(each)[draws[each][row]] for each in query["evidence"]}
            if drawn != evidence[-1]:
                evidence.append(drawn)
            if len(evidence) >= _REPEATS and evidence[-1] != evidence[0]:
                break
        patterns[label] = {"evidence": evidence, "reference": query["marginals"]}
    case = {
        "tables": {
            each: (list(table.states), list(table.parents), table.probs.tolist())
            for each, table in network.nodes.items()
        },
        "targets": generator.permutation(known)[:TARGETS].tolist(),
        "patterns": patterns,
        "rows": {each: draws[each].tobytes() for each in columns},
    }
    (folder / f"{name}.pickle").write_bytes(pickle.dumps(case))


def _forward_sample(network: ppl.Network, generator: np.random.Generator) -> dict[str, np.ndarray]:
    draws: dict[str, np.ndarray] = {}
    for name in network.order:
        table = network.table(name)
        cumulative = table.probs.reshape(-1, len(table.states)).cumsum(axis=-1).T
        rows = np.zeros(ROWS, np.intp)
        for parent, size in zip(table.parents, table.probs.shape, strict=False):
            rows = rows * size + draws[parent]
        levels = generator.random(ROWS) * cumulative[-1].take(rows)
        draws[name] = np.zeros(ROWS, np.uint8)
        for column in cumulative[:-1]:
            draws[name] += column.take(rows) < levels
    return draws
