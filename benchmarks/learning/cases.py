"""The cases, and the rows that are simulated for them."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import RESULTS, shared_data

GAPS = 0.1  # the share of cells that EM finds empty

_TASKS = {
    "count": "counting",
    "count_csv": "counting from CSV",
    "em": "EM",
    "hill_climb": "hill climbing",
    "ges": "GES",
    "pc": "PC",
    "chow_liu": "Chow-Liu",
}
_STARTS = {"warm": "", "cold": ", cold process", "command": ", command line"}


class Case(NamedTuple):
    task: str
    network: str
    rows: int
    seed: int = 0
    start: str = "warm"  # or a whole new process that reads the file: "cold" Python, or ppl's "command"

    def __str__(self) -> str:
        return f"{self.task} {self.network} {self.rows} {self.start}"

    @property
    def title(self) -> str:
        return f"{_TASKS[self.task]}, {self.network}{_STARTS[self.start]}"

    @property
    def path(self) -> Path:
        """Of the codes, beside which lie the same rows as CSV and the network as JSON."""
        gaps = "-gaps" * (self.task == "em")
        return RESULTS / "learning" / f"{self.network}-{self.rows}-{self.seed}{gaps}.npy"


_SIZES = {
    "count": "alarm 1000, alarm 20000, alarm 1000000, andes 1000, andes 20000",
    "count_csv": "alarm 1000, alarm 20000, alarm 1000000",
    "em": "alarm 1000, alarm 20000, alarm 1000000, hepar2 1000",
    "hill_climb": "alarm 1000, alarm 20000, alarm 1000000, andes 1000, andes 20000",
    "ges": "alarm 1000, alarm 20000, alarm 1000000, andes 1000",
    "pc": "alarm 1000, alarm 20000, alarm 1000000, andes 1000, andes 20000",
}
TIMED = [
    Case(task, network, int(rows))
    for task, sizes in _SIZES.items()
    for network, rows in map(str.split, sizes.split(","))
]
TIMED += [
    Case(task, "alarm", rows, start=start)
    for start in ("cold", "command")
    for task in ("count_csv", "hill_climb", "pc")
    for rows in (1000, 20_000)
]
ACCURACY = [
    Case(task, name, 20_000, seed=3)  # the searches were developed on seeds 0 to 2
    for task in ("hill_climb", "ges", "pc", "chow_liu")
    for name in ("alarm", "insurance", "hepar2")
]


def true_network(name: str):
    import ppl

    return ppl.read(shared_data() / "networks" / f"{name}.bif.gz")


def simulate(case: Case) -> None:
    """Draw the rows once, and keep them. A state is written as its position, and -1 is an empty cell."""
    if case.path.exists():
        return
    network, generator = true_network(case.network), np.random.default_rng(case.seed)
    drawn: dict[str, np.ndarray] = {}
    for name in network.order:
        table = network.table(name)
        levels = table.probs.cumsum(axis=-1)[tuple(drawn[parent] for parent in table.parents)][..., :-1]
        drawn[name] = (generator.random((case.rows, 1)) > levels).sum(axis=1, dtype=np.int8)
    names = generator.permutation(network.variables).tolist()  # a file's order would hint at the directions
    codes = np.array([drawn[name] for name in names])
    if case.task == "em":
        codes[generator.random(codes.shape) < GAPS] = -1
    for column in codes:  # peers know only the states that occur
        column[column >= 0] = np.unique(column[column >= 0], return_inverse=True)[1]
    case.path.parent.mkdir(parents=True, exist_ok=True)
    text = np.full((case.rows, len(names), 3), list(b"s0,"), np.uint8)
    text[..., 1] = np.frombuffer(b"0123456789?", np.uint8)[codes.T]
    text[:, -1, 2] = ord("\n")
    case.path.with_suffix(".csv").write_bytes(
        f"{','.join(names)}\n".encode() + text.tobytes().replace(b"s?", b"")
    )
    case.path.with_suffix(".json").write_text(
        json.dumps({"names": names, "edges": list(network.graph.directed_edges)})
    )
    np.save(case.path, codes)
