import jax
import pytest

from ppl.core import runtime
from ppl.sequences import parallel


@pytest.fixture
def at_once(monkeypatch):
    """Compiles a function as for an accelerator, on which every sequence counts as long."""

    def compile_(function):
        def traced(*arguments):
            with monkeypatch.context() as patch:
                patch.setattr(runtime, "on_accelerator", lambda: True)
                patch.setattr(parallel, "_FEWEST_STEPS", 1)
                return function(*arguments)

        return jax.jit(traced)

    return compile_
