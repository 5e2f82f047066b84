import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import ppl  # noqa: F401  (turns on float64 before any test imports JAX)

# Neither changes what is computed. JAX would write each operation's call stack into the code that it lowers,
# and the collector would go over the objects of a trace many times before they die.
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
gc.set_threshold(20_000)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _fresh_memory():
    """A test that patches a threshold must not meet what another test worked out from the same trace."""
    if memory := sys.modules.get("ppl.program.memory"):
        memory.forget()


@pytest.fixture(scope="session")
def shared_data():
    """The folder of reference models and files, which is kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the reference data (../shared/data) is not beside this checkout")
    return folder


@pytest.fixture
def compilations():
    """A list that grows by one for each computation that XLA compiles."""
    import jax

    compiled = []

    def note(event, *_, **__):
        if event == "/jax/core/compile/backend_compile_duration":
            compiled.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    jax.jit(lambda x: x + 1)(0)
    assert compiled, "JAX no longer reports its compilations under this name"
    compiled.clear()
    yield compiled
    jax.monitoring.unregister_event_duration_listener(note)


@pytest.fixture
def quick_compiles():
    """Skips most of XLA's optimisation, for a test that takes far longer to compile than to run."""
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
