"""Time pyAgrum's SAMPLER on the network at PATH: the shortest of doubling runs that reaches the error."""

import gzip
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import pyagrum

from benchmarks.messages.problems import MOST_SECONDS, SAMPLING_ERROR, errors, queries


def main(path: str, sampler: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "network.bif").write_bytes(gzip.decompress(Path(path).read_bytes()))
        network = pyagrum.loadBN(str(Path(folder, "network.bif")))
    query = queries(Path(path))[-1]

    def attempt(seconds: float) -> dict[str, float]:
        pyagrum.initRandom(1)
        started = time.perf_counter()
        inference = getattr(pyagrum, sampler)(network)
        inference.setEvidence(query["evidence"])
        inference.setMaxTime(seconds)
        inference.setMaxIter(10**9)
        inference.setEpsilon(1e-300)
        inference.setMinEpsilonRate(1e-300)
        inference.makeInference()

        def marginal(name: str) -> dict[str, float]:
            return dict(zip(network.variable(name).labels(), inference.posterior(name).tolist(), strict=True))

        return {"error": errors(query, marginal).max(), "warm": time.perf_counter() - started}

    for halvings in reversed(range(8)):
        if (result := attempt(MOST_SECONDS / 2**halvings))["error"] <= SAMPLING_ERROR:
            break
    return result


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
