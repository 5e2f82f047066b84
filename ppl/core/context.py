"""What is in force for the code that is running. Each thread has its own."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ppl.core.workers import Workers
    from ppl.inference.checkpoints.store import Store

HANDLERS: ContextVar[tuple[Any, ...]] = ContextVar("ppl handlers", default=())  # outermost first
CHECKPOINT: ContextVar[Store | None] = ContextVar("ppl checkpoint", default=None)
WORKERS: ContextVar[Workers | None] = ContextVar("ppl workers", default=None)
IS_JOB: ContextVar[bool] = ContextVar("ppl job", default=False)  # one of several, and so worth sending away
