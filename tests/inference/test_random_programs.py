"""Every engine that applies agrees with brute force, on random programs.

A structure is compiled once, so each is tried with several tables, findings and interventions.
"""

import warnings
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import ppl
from ppl import dist

pytestmark = pytest.mark.usefixtures("quick_compiles")

ROWS, STEPS = 2, 3
SHAPES = {"a": (), "b": (), "z": (ROWS,), "x": (ROWS,), "s": (STEPS,), "y": (STEPS,), "end": ()}
# Each site's certain parents, then its possible ones. "before" is `s` at the step before.
PARENTS = {
    "a": ([], []),
    "b": (["a"], []),
    "z": ([], ["a", "b"]),
    "x": (["z"], ["a", "b"]),
    "s": (["before"], ["a", "b"]),
    "y": (["s"], ["b", "before"]),
    "end": (["last"], ["a", "first"]),
}


@dataclass
class Case:
    """A program with a plate and a scan. `law(name, values of its parents)` is a site's distribution."""

    parents: dict
    law: object
    seen: dict
    given: dict
    do: dict

    def model(self, x, y):
        def site(name, values, *seen):
            law = self.law(name, [values[parent] for parent in self.parents[name]])
            values[name] = ppl.observe(name, law, *seen) if seen else ppl.sample(name, law)
            return values[name]

        def step(before, seen):
            inner = values | {"before": before}
            site("s", inner)
            site("y", inner, seen)
            return inner["s"], None

        values = {}
        site("a", values)
        site("b", values)
        with ppl.plate("row", ROWS):
            values["first"] = site("z", values)[0]
            site("x", values, x)
        values["last"], _ = ppl.scan("time", step, 0 * values["b"], y)
        site("end", values)

    def infer(self, engine):
        with warnings.catch_warnings(action="ignore", category=ppl.ConvergenceWarning):  # the runs are short
            return ppl.infer(self.model, self.seen, given=self.given, do=self.do, engine=engine, seed=0)

    def elements(self):
        """Each element, with its parents' elements (None for the scan's zero) and what was seen of it."""
        for name, shape in SHAPES.items():
            for at in range(np.prod(shape, dtype=int)):
                special = {
                    "before": ("s", at - 1) if at else None,
                    "last": ("s", STEPS - 1),
                    "first": ("z", 0),
                }
                parents = [
                    special.get(each, (each, at * len(SHAPES.get(each, ())))) for each in self.parents[name]
                ]
                yield (name, at), parents, np.ravel((self.seen | self.given).get(name, [np.nan] * STEPS))[at]


def random_question(structure, variant, draw):
    """The structure fixes the parents, the gaps, and which sites are given or set."""
    fixed, varied = np.random.default_rng(structure), np.random.default_rng([structure, variant])
    parents = {
        name: sure + [each for each in maybe if fixed.random() < 0.6]
        for name, (sure, maybe) in PARENTS.items()
    }
    seen = {name: draw(varied, SHAPES[name]).astype(float) for name in "xy"}
    for values in seen.values():
        values[fixed.integers(len(values))] = np.nan
    setting = [("b",), (), ("z",)][structure % 3]
    do = {name: draw(varied, SHAPES[name]) for name in setting}
    return parents, seen, {"end": draw(varied, ())}, do, varied


def discrete_case(structure, variant):
    """A case, each site's probability of being 1, and the log evidence, by listing every assignment."""
    *question, random = random_question(
        structure, variant, lambda random, shape: np.asarray(random.integers(2, size=shape))
    )
    tables = {name: random.uniform(0.15, 0.85, (2,) * len(each)) for name, each in question[0].items()}
    case = Case(
        question[0], lambda name, values: dist.Bernoulli(jnp.asarray(tables[name])[*values]), *question[1:]
    )
    elements = list(case.elements())
    grid = np.indices((2,) * len(elements)).reshape(len(elements), -1)
    value = {None: 0} | {element: column for (element, _, _), column in zip(elements, grid, strict=True)}
    weights = 1.0
    for (name, at), parents, seen in elements:
        own = value[name, at]
        if name in case.do:
            weights = weights * (own == case.do[name].flat[at])
        else:
            chance = tables[name][*(value[each] for each in parents)]
            weights = weights * np.where(own, chance, 1 - chance) * (np.isnan(seen) | (own == seen))
    return case, by_site(elements, grid @ weights / weights.sum()), np.log(weights.sum())


def gaussian_case(structure, variant):
    """A case, each site's mean and standard deviation, and the log evidence, by dense algebra."""
    *question, random = random_question(
        structure, variant, lambda random, shape: np.asarray(random.normal(size=shape))
    )
    slopes = {name: random.uniform(-0.9, 0.9, len(each)) for name, each in question[0].items()}
    shifts, scales = (dict(zip(SHAPES, random.uniform(0.7, 1.3, len(SHAPES)), strict=True)) for _ in "ab")

    def law(name, values):
        return dist.Normal(shifts[name] + sum(map(jnp.multiply, slopes[name], values)), scales[name])

    case = Case(question[0], law, *question[1:])
    elements = list(case.elements())
    forms, unit = {None: 0}, np.eye(1 + len(elements))  # in a constant and each element's noise
    for number, ((name, at), parents, _) in enumerate(elements, 1):
        natural = shifts[name] * unit[0] + scales[name] * unit[number]
        natural += sum(slope * forms[each] for slope, each in zip(slopes[name], parents, strict=True))
        forms[name, at] = case.do[name].flat[at] * unit[0] if name in case.do else natural
    matrix, values = np.array([*forms.values()][1:]), np.array([seen for *_, seen in elements])
    mean, cov, seen = matrix[:, 0], matrix[:, 1:] @ matrix[:, 1:].T, ~np.isnan(values)
    gain = np.linalg.solve(cov[seen][:, seen], cov[seen]).T
    log_evidence = stats.multivariate_normal(mean[seen], cov[seen][:, seen]).logpdf(values[seen])
    sd = np.sqrt(np.abs(np.diag(cov - gain @ cov[seen])))
    return case, by_site(elements, mean + gain @ (values - mean)[seen]), by_site(elements, sd), log_evidence


def by_site(elements, numbers):
    names = np.array([name for (name, _), _, _ in elements])
    return {name: numbers[names == name].reshape(shape) for name, shape in SHAPES.items()}


def assert_close(answer, expected, tolerance):
    for name, value in expected.items():
        np.testing.assert_allclose(answer(name), value, 0, tolerance, err_msg=name)


def assert_within_error(posterior, means):
    for name, mean in means.items():
        error = np.nan_to_num(posterior.monte_carlo_statistics(name).get("mcse", 0.02))
        assert np.all(abs(posterior.mean(name) - mean) <= 5 * error + 1e-9), name


@pytest.mark.parametrize("structure", range(3))
def test_exact_engines_match_a_sum_over_every_case(structure):
    for variant in range(5):
        case, means, log_evidence = discrete_case(structure, variant)
        posterior = case.infer(ppl.Enumerate() if (structure, variant) == (2, 0) else None)
        assert_close(posterior.mean, means, 1e-10)
        assert posterior.log_evidence == pytest.approx(log_evidence, abs=1e-10)


@pytest.mark.parametrize(
    ("structure", "engine"),
    [
        (0, ppl.Gibbs()),
        (1, ppl.Gibbs()),
        (2, ppl.Gibbs()),
        (2, ppl.Importance(4000)),
        (2, ppl.Rejection(2000)),
    ],
    ids=lambda each: str(each).partition("(")[0],
)
def test_samplers_match_it_within_their_error(structure, engine):
    for variant in range(2):
        case, means, _ = discrete_case(structure, variant)
        assert_within_error(case.infer(engine), means)


@pytest.mark.parametrize("structure", range(3))
def test_message_passing_is_close_and_mean_field_is_a_bound(structure):
    case, means, log_evidence = discrete_case(structure, 0)
    assert_close(case.infer(ppl.BeliefPropagation()).mean, means, 0.05)
    assert log_evidence - 1 < case.infer(ppl.MeanField()).log_evidence <= log_evidence + 1e-10


@pytest.mark.parametrize("engine", [None, ppl.EP()], ids=["exact", "EP"])
def test_gaussian_engines_match_dense_algebra(engine):
    for variant in range(3):
        case, means, sds, log_evidence = gaussian_case(0, variant)
        posterior = case.infer(engine)
        assert posterior.log_evidence == pytest.approx(log_evidence, abs=1e-5)
        assert_close(posterior.mean, means, 1e-6 if engine is None else 0.1)
        assert_close(posterior.sd, sds, 1e-6 if engine is None else 0.1)
