"""A whole process that reads a network and answers one query: ENGINE FILE TARGETS EVIDENCE."""

import json
import sys

from benchmarks.networks.engines import ENGINES

if __name__ == "__main__":
    engine = ENGINES[sys.argv[1]]()
    ask = engine.asker(engine.read(sys.argv[2]), json.loads(sys.argv[3]), engine.variants[0])
    print(len(ask(json.loads(sys.argv[4]))))
