import jax
import numpy as np
import pytest

from ppl.sequences.loops import Constant, shortcut, sweep


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("width", [40, 41], ids=["in place", "apart"])
def test_a_sweep_in_blocks_takes_each_step_once_and_in_order(width, reverse):
    values = np.random.default_rng(0).normal(size=(1001, width))

    def step(total, inputs):
        total += inputs[0] * inputs[1]
        return total, total

    @jax.jit
    def run(values, length):
        def prepare(block):
            return block[0][:, :40] ** 2, block[1]

        inputs = (values, Constant(np.array(3.0)))
        return sweep(step, np.zeros(40), inputs, len(values), length, reverse=reverse, prepare=prepare)

    order = slice(None, None, -1 if reverse else 1)
    for length in 1, 32, 51, 52, 970, 1001:
        total, running = jax.device_get(run(values, length))
        expected = np.cumsum(3 * values[:length, :40][order] ** 2, 0)
        np.testing.assert_allclose(total, expected[-1])
        np.testing.assert_allclose(running[:length], expected[order])
        assert not running[length:].any()


def test_only_a_wide_batch_on_an_accelerator_leaves_the_shortcut(at_once):
    def scaled(values):
        return jax.vmap(shortcut(lambda x, by: x * by, lambda x, by: -x * by), (0, None))(values, 2.0)

    for run, count, factor in (at_once(scaled), 3, 2), (at_once(scaled), 40, -2), (jax.jit(scaled), 40, 2):
        np.testing.assert_array_equal(run(np.arange(count)), factor * np.arange(count))
