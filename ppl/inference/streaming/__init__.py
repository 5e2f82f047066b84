"""More steps for a problem that has been solved: joining the data, and resuming a scan where it stopped."""

from ppl.inference.streaming.joining import History, joined
from ppl.inference.streaming.posterior import Resumed
from ppl.inference.streaming.stream import Steps, Stream

__all__ = ["History", "Resumed", "Steps", "Stream", "joined"]
