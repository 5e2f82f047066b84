"""Which treatment for kidney stones is better? The raw rates say one thing, and the intervention another.

The counts are those of Charig, Webb, Payne and Wickham (1986), British Medical Journal 292, 879-882. Open
surgery was mostly given for large stones, which are harder to treat whatever is done.
"""

import numpy as np

import ppl
from ppl import dist

# (large stone, open surgery): (successes, patients)
COUNTS = {(0, 0): (234, 270), (0, 1): (81, 87), (1, 0): (55, 80), (1, 1): (192, 263)}


def kidney_stones(patients, large=None, surgery=None, success=None):
    """`surgery` is 1 for open surgery and 0 for the keyhole procedure."""
    size = ppl.plate("stone", ["small", "large"])
    p_large = ppl.sample("p_large", dist.Beta(1, 1))
    with size:
        p_surgery = ppl.sample("p_surgery", dist.Beta(1, 1))
    with size, ppl.plate("treatment", ["keyhole", "open"]):
        p_success = ppl.sample("p_success", dist.Beta(1, 1))
    with ppl.plate("patient", patients):
        large = ppl.observe("large", dist.Bernoulli(p_large), large)
        surgery = ppl.observe("surgery", dist.Bernoulli(p_surgery[large]), surgery)
        ppl.observe("success", dist.Bernoulli(p_success[surgery, large]), success)


def data():
    """A row for each patient."""
    rows = [(*group, case < cured) for group, (cured, total) in COUNTS.items() for case in range(total)]
    large, surgery, success = np.array(rows, int).T
    return {"patients": len(rows), "large": large, "surgery": surgery, "success": success}


def main():
    seen = data()
    posterior = ppl.infer(kidney_stones, seen, seed=0)
    print(posterior.summary().round(3).to_string(), posterior.explain(), sep="\n\n", end="\n\n")
    raw = seen["success"][seen["surgery"] == 1].mean() - seen["success"][seen["surgery"] == 0].mean()
    effect = ppl.query(posterior, "E[mean(success) | do(surgery=1)] - E[mean(success) | do(surgery=0)]")
    print(f"Difference in success, open surgery less keyhole: {raw:+.3f} as seen, {effect:+.3f} if assigned.")


if __name__ == "__main__":
    main()
