import jax
import numpy as np
import pytest

QUICK = {"xla_backend_optimization_level": 0}


@pytest.fixture(scope="session")
def run():
    """Call a function as one program, compiled with little optimisation, and return NumPy arrays."""

    def call(function, *arguments):
        return jax.tree.map(np.asarray, jax.jit(function, compiler_options=QUICK)(*arguments))

    return call
