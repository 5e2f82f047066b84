"""What a library is given. A cold run imports this, so it imports nothing that the libraries do not."""

import json
from pathlib import Path

import numpy as np

FITS = ("count", "count_csv", "em")
EM_STEPS = 4  # that every library takes


class Data:
    """A case's rows, in each form that some library reads fastest."""

    def __init__(self, path: Path, is_cold: bool = False) -> None:
        described = json.loads(path.with_suffix(".json").read_text())
        self.names, self.edges = described["names"], list(map(tuple, described["edges"]))
        self.codes, self.csv = np.load(path), str(path.with_suffix(".csv"))
        self.is_cold = is_cold
        self.states = [[f"s{code}" for code in range(column.max() + 1)] for column in self.codes]

    def frame(self):
        import pandas as pd

        columns = zip(self.names, self.codes, self.states, strict=True)
        return pd.DataFrame(
            {name: pd.Categorical.from_codes(codes, states) for name, codes, states in columns}
        )
