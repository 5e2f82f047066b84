"""Digests that are the same in every process, wherever in its file a model stands."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from ppl.program import Program
    from ppl.program.ir import Block

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def digest(*values: Any) -> str:
    total = hashlib.sha256()
    for piece in _pieces(values):
        total.update(b"%d:" % len(piece))
        total.update(piece)
    return total.hexdigest()


@cache
def edition() -> str:
    """What decides a run's course: libraries, and ppl's source, which can change under one version."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[2].rglob("*.py"))]
    return digest(sources, [version(name) for name in ("ppl-jax", "jaxlib", "numpy", "optax", "scipy")])[:16]


def _pieces(value: Any) -> Iterator[bytes]:
    if isinstance(value, Mapping):
        value = list(value.items())
    if isinstance(value, bytes):
        yield value
    elif isinstance(value, tuple | list):
        yield b"[%d" % len(value)
        for item in value:
            yield from _pieces(item)
    elif isinstance(value, float | np.generic | np.ndarray):
        array = np.asarray(value)
        yield f"{array.dtype} {array.shape}".encode()
        yield from _pieces(array.tolist()) if array.dtype.hasobject else [array.tobytes()]
    else:
        yield _ADDRESS.sub("", repr(value)).encode()


def block_description(block: Block) -> Any:
    """Its operations, shapes and constants."""
    import jax

    from ppl.program.structure import Structure

    def plain(array: Any) -> np.ndarray:
        is_key = jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(array) if is_key else array)

    structure = Structure(block)
    return structure.key, [plain(value.constant) for value in structure.constants]


def program_description(program: Program) -> Any:
    """Its sites, what was seen of them, and the formula of each term."""
    nodes = program.nodes.values()
    block = program.block(
        [node.name for node in nodes if node.is_random], [node.log_prob or node.value for node in nodes]
    )
    return [(node.name, node.observation, node.missing) for node in nodes], block_description(block)
