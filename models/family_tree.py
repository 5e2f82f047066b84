"""A recursive program: everyone has no children or two. How large was the family that left these traces?"""

import ppl
from ppl import dist


def family_tree(traces):
    fertility = ppl.sample("fertility", dist.Uniform(0, 0.45))

    def size(name):
        if ppl.sample(f"{name} has children", dist.Bernoulli(fertility)):
            return 1 + size(f"{name}.1") + size(f"{name}.2")
        return 1

    members = ppl.deterministic("members", size("founder"))
    ppl.observe("traces", dist.Poisson(0.8 * members), traces)


if __name__ == "__main__":
    posterior = ppl.infer(family_tree, {"traces": 3}, seed=0)
    print(posterior.explain())
    print({members: round(chance, 3) for members, chance in posterior.marginal("members").items()})
    print(f"The fertility is about {posterior.mean('fertility'):.2f}.")
