"""`python -m benchmarks.width.simulate MODEL ROWS OUTCOMES.npy SITE` saves outcomes drawn from a model.

It prints the number of parameters and the site's true value. It runs apart because on Linux a process starts
with its parent's peak memory, so the parent of the timed runs must stay small.
"""

import json
import sys

import numpy as np

import ppl
from benchmarks.width import models

if __name__ == "__main__":
    name, rows, outcomes, site = sys.argv[1:]
    truth = ppl.simulate(getattr(models, name)(int(rows)), draws=1, seed=0)
    np.save(outcomes, truth.draws("y")[0, 0])
    size = sum(truth.draws(each).size for each in truth.variables if each != "y")
    print(json.dumps([size, np.asarray(truth.mean(site)).tolist()]))
