"""Time a peer: `python -m benchmarks.variational.with_peer PEER CASE DATA.npz GOAL CAP`.

It fits the same family as ppl, by Adam with a decaying step. Measuring its ELBO is not on its clock.
"""

import json
import sys
import time
from typing import Any

from benchmarks.variational.with_ppl import load

RATES, NETWORK_RATES = (0.3, 0.03, 0.003), (0.01, 0.003, 0.03)


def main(peer: str, case: str, path: str, goal: str, cap: str) -> None:
    data, started = load(path), time.perf_counter()
    import jax

    jax.config.update("jax_enable_x64", True)
    from benchmarks.variational import peers

    start, step, elbo, arrays = getattr(peers, f"with_{peer}")(case, data)

    @jax.jit
    def run(state: Any, done: int, count: int, rate: float, arrays: Any) -> Any:
        return jax.lax.fori_loop(
            done, done + count, lambda number, state: step(state, number, rate, arrays), state
        )

    jax.block_until_ready(run(start, 0, 1, RATES[0], arrays))
    preparation, best, reached = time.perf_counter() - started, float(cap), False
    for rate in NETWORK_RATES if case == "digits_vae" else RATES:
        state, done, seconds = start, 0, 0.0
        while seconds < best:
            count, began = 50 + done // 4, time.perf_counter()
            state = jax.block_until_ready(run(state, done, count, rate, arrays))
            done, seconds = done + count, seconds + time.perf_counter() - began
            found = float(elbo(state, arrays))
            if found >= float(goal) and (seconds < best or not reached):
                best, reached = seconds, True
            if found != found:
                break
    print(json.dumps({"reached": reached, "cold": preparation + best, "steps": best}))


if __name__ == "__main__":
    main(*sys.argv[1:])
