import numpy as np
from scipy import stats

import ppl
from models.skill_rating import WIN, data, skill_rating


def test_the_ratings_are_calibrated_and_predict_a_new_game():
    seen, truth = data(games=600)
    posterior = ppl.infer(skill_rating, seen, engine=ppl.EP(), seed=0)
    errors = (posterior.mean("skill") - truth) / posterior.sd("skill")
    assert abs(np.mean(errors**2) - 1) < 3 * np.sqrt(2 / len(truth))
    assert np.corrcoef(posterior.mean("skill"), truth)[0, 1] > 0.85
    skill = posterior.draws("skill")
    expected = stats.norm.sf(0.3, skill[..., 0] - skill[..., 1] + posterior.draws("advantage")).mean()
    game = posterior.predict({"first": np.array([0]), "second": np.array([1])})
    assert abs(game.marginal("result")[WIN][0] - expected) < 4 * np.sqrt(0.25 / 4000)
