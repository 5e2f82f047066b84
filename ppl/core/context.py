"""The handlers in force, outermost first. Each thread has its own."""

from contextvars import ContextVar
from typing import Any

HANDLERS: ContextVar[tuple[Any, ...]] = ContextVar("ppl handlers", default=())
