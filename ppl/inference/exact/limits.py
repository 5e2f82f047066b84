"""The limit on the memory of exact inference."""

from ppl.core.errors import TooLarge
from ppl.core.runtime import physical_memory

CEILING = 2**64  # the entries beyond which planning gives up


def default_max_bytes() -> int:
    return physical_memory() // 2


def require_memory(needed: float, max_bytes: int | None) -> None:
    limit = default_max_bytes() if max_bytes is None else max_bytes
    if needed > limit:
        raise too_large(f"about {in_units(needed)} of memory, and the limit is {in_units(limit)}")


def too_large(need: str) -> TooLarge:
    return TooLarge(
        f"An exact answer needs {need}. Ask about fewer variables at once, give more evidence, "
        "sample with `engine=ppl.Gibbs()`, or raise the limit with `engine=ppl.Exact(max_bytes=...)`."
    )


def in_units(count: float) -> str:
    """A number of bytes, as in "1.5 GB"."""
    units = ["bytes", "kB", "MB", "GB", "TB", "PB", "EB"]
    while count >= 999.5 and len(units) > 1:
        count, units = count / 1000, units[1:]
    return f"{count:.3g} {units[0]}"
