"""Time PGMax on the grid NAME, for as few iterations as bring it within ERROR of the beliefs in FILE."""

import json
import sys
import time
from typing import Any

_MOST_ITERATIONS = 300


def main(name: str, file: str, allowed: str) -> dict[str, Any]:
    started = time.perf_counter()
    import jax
    import jax.extend
    import jax.lib
    import numpy as np

    jax.config.update("jax_enable_x64", True)
    jax.lib.xla_bridge = jax.extend.backend  # where PGMax 0.6 looks for `get_backend`
    from pgmax import fgraph, fgroup, infer, vgroup

    from benchmarks.messages.problems import COUPLING, grid_evidence

    evidence = grid_evidence(name)
    side, _, states = evidence.shape
    labels = vgroup.NDVarArray(num_states=states, shape=(side, side))
    graph, cells = fgraph.FactorGraph(variable_groups=labels), labels[:, :]
    pairs = [[cells[at], cells[at + side]] for at in range(side * (side - 1))]
    pairs += [[cells[at], cells[at + 1]] for at in range(side * side) if (at + 1) % side]
    graph.add_factors(fgroup.PairwiseFactorGroup(pairs, log_potential_matrix=COUPLING * np.eye(states)))
    bp = infer.build_inferer(graph.bp_state, backend="bp")
    building = time.perf_counter() - started

    def run(arrays: Any, iterations: int) -> tuple[Any, Any]:
        # Damping would only slow it on these grids.
        arrays = bp.run(arrays, num_iters=iterations, damping=0.0, temperature=1.0)
        return arrays, infer.get_marginals(bp.get_beliefs(arrays))[labels]

    wanted, arrays = np.load(file), bp.init(evidence_updates={labels: evidence})
    step, iterations, error = jax.jit(lambda arrays: run(arrays, 1)), 0, np.inf
    while error > float(allowed) and iterations < _MOST_ITERATIONS:
        arrays, beliefs = step(arrays)
        iterations, error = iterations + 1, float(np.abs(beliefs - wanted).max())

    solve = jax.jit(lambda evidence: run(bp.init(evidence_updates={labels: evidence}), iterations)[1])
    times: list[float] = []
    while len(times) < 2 or (len(times) < 6 and sum(times) < 2):
        started = time.perf_counter()
        solve(evidence).block_until_ready()
        times.append(time.perf_counter() - started)
    return {"cold": building + times[0], "warm": min(times[1:]), "error": error, "iterations": iterations}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
