"""Process-wide settings that must be in place before JAX starts."""

import os
import sys
from functools import cache

# Before jaxlib 0.12, only a loop below this size is compiled to one kernel, and only a flag raises it.
_EXTRA_OPTIONS = "--xla_backend_extra_options="
_LOOP_THRESHOLD = "xla_cpu_small_while_loop_byte_threshold"

# Library fusions are calls, which would split a loop into operations that are dispatched one by one.
# A sum that is left whole fuses with its terms and is vectorised; one rewritten as a tree is neither.
ONE_KERNEL = {"xla_cpu_experimental_ynn_fusion_type": "", "xla_disable_hlo_passes": "tree_reduction_rewriter"}
"""Compiler options for a function whose time goes into a loop of small operations."""


def configure_jax() -> None:
    """Turn on float64, unless the user has said otherwise, and let large loops become one kernel."""
    if "JAX_ENABLE_X64" not in os.environ:
        os.environ["JAX_ENABLE_X64"] = "1"
        if "jax" in sys.modules:
            sys.modules["jax"].config.update("jax_enable_x64", True)
    flags = os.environ.get("XLA_FLAGS", "")
    if _LOOP_THRESHOLD not in flags:
        option = f"{_EXTRA_OPTIONS}{_LOOP_THRESHOLD}={2**40}"
        merged = flags.replace(_EXTRA_OPTIONS, option + ",")
        os.environ["XLA_FLAGS"] = merged if _EXTRA_OPTIONS in flags else f"{flags} {option}".strip()


@cache
def physical_memory() -> int:
    """The machine's memory, in bytes."""
    if not hasattr(os, "sysconf"):
        return 2**34
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def available_cores() -> int:
    """The cores that this process may run on."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def on_accelerator() -> bool:
    """Whether JAX computes on something other than the CPU by default."""
    import jax

    return jax.default_backend() != "cpu"
