"""The `Program` that one trace of a model gives, and the analyses of its jaxpr."""

from ppl.program.program import Node, Program
from ppl.program.reading import RandomControlFlow, read_program

__all__ = ["Node", "Program", "RandomControlFlow", "read_program"]
