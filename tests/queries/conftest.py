import numpy as np
import pytest

from ppl import Network, Table


@pytest.fixture(scope="session")
def confounded():
    """Z causes X and Y, X causes Y, and D is a noisy copy of Y."""

    def bit(parents, ones):
        return Table([0, 1], parents, np.stack([1 - np.array(ones), ones], axis=-1))

    return Network(
        {
            "Z": bit([], 0.3),
            "X": bit(["Z"], [0.2, 0.9]),
            "Y": bit(["X", "Z"], [[0.1, 0.5], [0.4, 0.8]]),
            "D": bit(["Y"], [0.25, 0.75]),
        }
    )
