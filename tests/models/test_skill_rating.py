import numpy as np

import ppl
from models.skill_rating import data, skill_rating


def test_the_ratings_are_calibrated():
    seen, truth = data(games=600)
    posterior = ppl.infer(skill_rating, seen, engine=ppl.EP(), seed=0)
    errors = (posterior.mean("skill") - truth) / posterior.sd("skill")
    assert abs(np.mean(errors**2) - 1) < 3 * np.sqrt(2 / len(truth))
    assert np.corrcoef(posterior.mean("skill"), truth)[0, 1] > 0.85
