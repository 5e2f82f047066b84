"""Rating players from wins and draws, in the manner of TrueSkill (Herbrich, Minka and Graepel, 2007).

Each game turns on one Gaussian difference, through a hard threshold. No gradient sees such a likelihood, but
expectation propagation does. The games are simulated.
"""

import jax.numpy as jnp
import numpy as np

import ppl
from ppl import dist

MARGIN = 0.3  # a smaller lead is a draw
DRAW, WIN = 1, 2  # and 0 is a loss


def skill_rating(players, first, second, result=None):
    """`result` is that of the `first` player of each game."""
    with ppl.plate("player", players):
        skill = ppl.sample("skill", dist.Normal(0, 1))
    advantage = ppl.sample("advantage", dist.Normal(0, 0.5))
    with ppl.plate("game", len(first)):
        lead = ppl.sample("lead", dist.Normal(skill[first] - skill[second] + advantage, 1))
        ppl.observe("result", dist.Categorical(jnp.eye(3)[1 * (lead > -MARGIN) + (lead > MARGIN)]), result)


def data(players=100, games=1000):
    """The arguments, and the skills that the games were drawn from."""
    generator = np.random.default_rng(0)
    skill, first = generator.normal(size=players), generator.integers(players, size=games)
    second = (first + generator.integers(1, players, games)) % players
    lead = generator.normal(skill[first] - skill[second] + 0.25)
    result = np.digitize(lead, [-MARGIN, MARGIN])
    return {"players": players, "first": first, "second": second, "result": result}, skill


def main():
    seen, truth = data()
    posterior = ppl.infer(skill_rating, seen, engine=ppl.EP(), seed=0)
    print(posterior.explain(), end="\n\n")
    mean, sd = posterior.mean("skill"), posterior.sd("skill")
    best = np.argsort(-mean)[:5]
    for player in best:
        print(f"Player {player:2}: {mean[player]:.2f} ± {sd[player]:.2f}, truly {truth[player]:.2f}")
    final = posterior.predict({"first": best[:1], "second": best[1:2]}).marginal("result")
    print(f"Between the best two: a win {final[WIN][0]:.0%}, a draw {final[DRAW][0]:.0%}.")


if __name__ == "__main__":
    main()
