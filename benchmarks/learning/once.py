"""A cold run: `python -m benchmarks.learning.once LIBRARY TASK PATH`. With no arguments, only its floor."""

import json
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.learning.data import Data

if __name__ == "__main__":
    result = None
    if sys.argv[1:]:
        library, task, path = sys.argv[1:]
        call, answer = import_module(f"benchmarks.learning.with_{library}").prepare(
            task, Data(Path(path), True)
        )
        result = answer(call())
    print(json.dumps(result))
