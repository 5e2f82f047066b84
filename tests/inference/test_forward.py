import numpy as np
import pytest

import ppl
from ppl import dist

pytestmark = pytest.mark.usefixtures("quick_compiles")


def test_a_sequence_with_gaps_still_weighs_a_prediction():
    def model(y):
        centres = np.array([-1.0, 1]) + ppl.sample("shift", dist.Normal(0, 1))
        ppl.observe("y", dist.HiddenMarkov([1.0, 0], np.eye(2), dist.Normal(centres, 1), num_steps=2), y)

    prior = ppl.simulate(model, {"y": np.zeros(2)}, draws=4000, seed=0)
    prediction = prior.predict(given={"y": [0.0, np.nan]})
    assert prediction.mean("shift") == pytest.approx(0.5, abs=4 * (0.5 / 1500) ** 0.5)


def test_a_prediction_does_not_drop_a_vector_that_is_partly_given():
    def model(y):
        centre = ppl.sample("centre", dist.Normal(0, 1))
        ppl.observe("y", dist.MultivariateNormal(centre * np.ones(2), np.eye(2)), y)

    with pytest.raises(ppl.ModelError, match=r"'y'.* partly missing"):
        ppl.simulate(model, {"y": np.zeros(2)}, seed=0).predict(given={"y": [3.0, np.nan]})
