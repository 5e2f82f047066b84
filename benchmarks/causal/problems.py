"""Graphs to identify effects in, and simulated tables in which the effect of x on y is 2."""

import random
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np

TRUTH = 2.0
NODES = 200
CAP = 12  # seconds for one estimate
RESAMPLES = {1_000: 20, 100_000: 2, 1_000_000: 2}  # by rows, where DoWhy's interval is a bootstrap
COVARIATES = [f"w{number}" for number in range(8)]

Edges = list[tuple[str, str]]


class Question(NamedTuple):
    outcome: str
    treatments: list[str]
    conditions: list[str]

    def __str__(self) -> str:
        clauses = [f"do({', '.join(self.treatments)})", *self.conditions]
        return f"P({self.outcome} | {', '.join(clauses)})"


class Family(NamedTuple):
    """Random graphs with so many -> and <-> edges, none longer than `span` in the order of the nodes."""

    directed: int
    bidirected: int
    span: int = NODES
    treatments: int = 1
    conditions: int = 0

    def draw(self, seed: int) -> tuple[Edges, Edges, Question]:
        """The two kinds of edge, and a question. A path through all nodes makes each of them matter."""
        generator, names = random.Random(seed), [f"v{number}" for number in range(NODES)]
        pairs = [(names[a], names[b]) for a, b in combinations(range(NODES), 2) if 1 < b - a <= self.span]
        directed = [*pairwise(names), *generator.sample(pairs, self.directed - NODES + 1)]
        chosen = generator.sample(names[20:-20], self.treatments + self.conditions)
        question = Question(names[-1], chosen[: self.treatments], chosen[self.treatments :])
        return directed, generator.sample(pairs, self.bidirected), question


FAMILIES = {
    "sparse": Family(300, 40),
    "dense": Family(2000, 100),
    "heavily confounded": Family(400, 200),
    "local": Family(400, 120, span=6),
    "five treatments": Family(400, 80, treatments=5),
    "twenty conditions": Family(400, 80, treatments=2, conditions=20),
}


def edges(method: str) -> Edges:
    """The node u is no column."""
    if method == "instrument":
        return [("z", "x"), ("x", "y"), ("u", "x"), ("u", "y")]
    if method == "front_door":
        return [("x", "m"), ("m", "y"), ("u", "x"), ("u", "y")]
    return [("x", "y"), *((name, child) for name in COVARIATES for child in "xy")]


def table(method: str, rows: int) -> dict[str, np.ndarray]:
    generator = np.random.default_rng(0)
    u, a, b, c = generator.normal(size=(4, rows))
    if method == "instrument":
        return {"z": a, "x": a + u + b, "y": TRUTH * (a + u + b) + 3 * u + c}
    if method == "front_door":
        return {"x": u + a, "m": u + a + b, "y": TRUTH * (u + a + b) + 3 * u + c}
    covariates = generator.normal(size=(len(COVARIATES), rows))
    risk = 0.3 * covariates.sum(axis=0)
    x = (risk > generator.logistic(size=rows)).astype(int)
    return {**dict(zip(COVARIATES, covariates, strict=True)), "x": x, "y": TRUTH * x + 2 * risk + c}
