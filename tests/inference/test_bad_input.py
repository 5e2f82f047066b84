import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import ppl
from ppl import dist

engines = pytest.mark.parametrize("engine", [None, ppl.NUTS()], ids=["default", "nuts"])


def means(y):
    with ppl.plate("row", 3):
        ppl.observe("y", dist.Normal(ppl.sample("mu", dist.Normal(0, 1)), 1), y)


def grouped(g, y):
    with ppl.plate("group", 3):
        a = ppl.sample("a", dist.Normal(0, 1))
    ppl.observe("y", dist.Normal(a[g], 1), y)


def regression(x, y=None):
    b = ppl.sample("b", dist.Normal(0, 1))
    ppl.observe("y", dist.Normal(b * x, 1), y)


def test_a_column_is_not_broadcast_against_a_vector():
    y = np.array([-2.0, 0, 4])
    assert ppl.infer(means, {"y": y}, seed=0).mean("mu") == pytest.approx([-1, 0, 2], abs=0.06)
    with pytest.raises(ppl.DataError, match=r"'y'.*\(3, 1\).*\(3,\)"):
        ppl.infer(means, {"y": y[:, None]})
    with pytest.raises(ppl.DataError, match=r"'y'.*\(4,\).*\(3,\)"):
        ppl.infer(means, {"y": [-2, 0, 4, 1]})
    with pytest.raises(ppl.DataError, match=r"'y'.*\(3,\).*\(3, 1\)"):
        ppl.infer(regression, {"x": y[:, None], "y": y})


def test_a_column_of_parameters_in_a_plate_is_refused():
    def model():
        with ppl.plate("row", 3):
            ppl.sample("x", dist.Normal(np.zeros((3, 1)), 1))

    with pytest.raises(ppl.ModelError, match=r"'x'.*\(3, 1\).*\(3,\)"):
        ppl.infer(model)


def test_an_index_in_range_is_used():
    posterior = ppl.infer(grouped, {"g": [0, 1, 2], "y": [2, 4, 6]}, seed=0)
    assert posterior.mean("a") == pytest.approx([1, 2, 3], abs=0.06)


@engines
@pytest.mark.parametrize("array", [np.array, jnp.array])
@pytest.mark.parametrize(("g", "bad"), [([1, 2, 3], 3), ([0, -1, 2], -1)])
def test_an_index_out_of_range_is_named(g, bad, array, engine):
    with pytest.raises(ppl.DataError, match=f"'y'.*index {bad} .*size 3"):
        ppl.infer(grouped, {"g": array(g), "y": [2, 4, 6]}, engine=engine)


def in_a_scan(a, g):
    return ppl.scan("time", lambda carry, row: (carry, a[row]), 0, g)[1]


@pytest.mark.parametrize(
    "read",
    [
        lambda a, g: a[jnp.asarray(g) + 0],
        lambda a, g: jnp.take(a, g),
        lambda a, g: jax.jit(lambda a, g: a[g])(a, g),
        lambda a, g: jnp.stack([a, a], 1)[g, np.zeros(3, int)],
        lambda a, g: jnp.stack([a, a])[:, g].sum(0),
        lambda a, g: jnp.zeros(3).at[g].add(a),
        lambda a, g: jax.lax.cond(a[0] > -100, lambda: a[jnp.asarray(g) * 1], lambda: a),
        lambda a, g: a[int(g[-1])] + jnp.zeros(3),
        in_a_scan,
    ],
)
def test_every_way_of_indexing_is_checked(read):
    def model(g):
        a = ppl.sample("a", dist.Normal(np.zeros(3), 1))
        ppl.sample("y", dist.Normal(read(a, g), 1))

    assert ppl.simulate(model, {"g": [0, 1, 2]}, draws=2).draws("y").shape == (1, 2, 3)
    with pytest.raises(ppl.DataError, match=r"'y'.*index 3 .*size 3"):
        ppl.simulate(model, {"g": [1, 2, 3]}, draws=2)


def test_counting_from_the_end_in_code_is_allowed():
    def model():
        a = ppl.sample("a", dist.Normal(np.arange(3.0), 1e-9))
        ppl.deterministic("b", a[-1] + a[jnp.arange(3) - 1] + jnp.interp(a[1], jnp.arange(3.0), a))

    assert ppl.simulate(model, draws=2).mean("b") == pytest.approx([5, 3, 4])


def test_a_latent_index_is_checked_over_its_support():
    def model():
        ppl.sample(
            "y", dist.Bernoulli(jnp.array([0.1, 0.2])[ppl.sample("z", dist.Categorical(np.ones(3) / 3))])
        )

    with pytest.raises(ppl.DataError, match=r"'y'.*index 2 .*size 2"):
        ppl.infer(model)


def test_an_observation_outside_the_support_is_named():
    def model(y):
        ppl.observe("y", dist.Poisson(ppl.sample("rate", dist.Exponential(1))), y)

    with pytest.raises(ppl.DataError, match=r"'y'.*-3 at position 1.*non-negative integers"):
        ppl.infer(model, {"y": [2, -3, 1]})
    with pytest.raises(ppl.DataError, match=r"'y'.*1\.5 at position 0"):
        ppl.infer(model, {"y": [1.5]})
    with pytest.raises(ppl.DataError, match=r"'y'.*'n/a'"):
        ppl.infer(model, {"y": [1, "n/a"]})


@pytest.mark.parametrize(
    ("distribution", "message"),
    [
        (lambda x: dist.Normal(x, -1), "scale -1"),
        (lambda x: dist.Normal(0, x), "scale -"),
        (lambda x: dist.Bernoulli(jnp.exp(x)), "probs"),
        (lambda x: dist.Categorical([0.5, 0.6]), "sum to one"),
        (lambda x: dist.Categorical(jnp.exp(x + np.zeros(2))), "sum to one"),
        (lambda x: dist.Uniform(2, 0), "low < high"),
    ],
)
def test_an_invalid_parameter_is_named(distribution, message):
    def model():
        ppl.observe("y", distribution(ppl.sample("x", dist.Normal(0, 1))), 1)

    for ask in (ppl.infer, ppl.simulate):
        with pytest.raises(ppl.ModelError, match=f"'y'.*{message}"):
            ask(model, seed=0)


@engines
def test_nan_in_a_covariate_names_the_argument(engine):
    with pytest.raises(ppl.DataError, match=r"'x' is NaN at position 1.*'y'"):
        ppl.infer(regression, {"x": [1, None, 2], "y": [1, 2, 3]}, engine=engine)


def test_no_finite_start_names_the_site():
    def wall():
        ppl.factor("wall", jnp.where(ppl.sample("x", dist.Normal(0, 1)) > 1e6, 0, -jnp.inf))

    def rough():
        x = ppl.sample("x", dist.Normal(0, 1))
        ppl.factor("f", jnp.where(x > 1e6, jnp.sqrt(x - 1e6), 0))

    with pytest.raises(ppl.ModelError, match=r"starting point.*'wall'"):
        ppl.infer(wall)
    with pytest.raises(ppl.ModelError, match=r"gradient in 'x'"):
        ppl.infer(rough)


def test_a_repeated_name_gives_both_lines():
    def model():
        ppl.sample("x", dist.Normal(0, 1))
        ppl.sample("x", dist.Normal(0, 1))

    with pytest.raises(ppl.ModelError, match=r"'x' is used twice \(test_bad_input.py:\d+ and"):
        ppl.infer(model)


@pytest.mark.parametrize("engine", [None, ppl.Enumerate()])
@pytest.mark.parametrize(
    ("misuse", "remedy"),
    [(lambda z: ~z, "z == 0"), (lambda z: z == "yes", "index"), (lambda z: z != "yes", "index")],
)
def test_misleading_operations_on_a_discrete_value_are_refused(misuse, remedy, engine):
    def model():
        ppl.deterministic("d", misuse(ppl.sample("z", dist.Categorical([0.5, 0.5], states=["no", "yes"]))))

    with pytest.raises(ppl.ModelError, match=remedy):
        ppl.infer(model, engine=engine)


def test_inverting_a_derived_integer_is_refused():
    with pytest.raises(ppl.ModelError, match="`~` to 'z'"):
        ppl.infer(lambda: ppl.deterministic("d", ~(ppl.sample("z", dist.Bernoulli(0.5)) & 1)))


def test_a_numpy_table_indexed_by_a_site_gets_the_remedy():
    with pytest.raises(ppl.ModelError, match=r"jnp\.asarray\(table\)\[z\]"):
        ppl.infer(lambda: ppl.deterministic("d", np.ones(2)[ppl.sample("z", dist.Bernoulli(0.5))]))


def test_branching_on_a_continuous_value_suggests_where():
    def model():
        ppl.sample("z", dist.Bernoulli(0.5))
        if ppl.sample("x", dist.Normal(0, 1)) > 0:
            ppl.sample("y", dist.Normal(0, 1))

    with pytest.raises(ppl.ModelError, match=r"continuous.*if ppl.sample.*jnp\.where"):
        ppl.infer(model)


def test_an_unbounded_count_under_nuts_is_named():
    def model():
        z, mu = ppl.sample("z", dist.Poisson(3)), ppl.sample("mu", dist.Normal(0, 1))
        ppl.observe("y", dist.Normal(mu + 3 * z, 1), 2)

    with pytest.raises(ppl.ModelError, match=r"'z'.*discrete and unbounded"):
        ppl.infer(model, engine=ppl.NUTS())


def test_data_is_matched_to_the_arguments():
    with pytest.raises(ppl.DataError, match=r"'yy'.*Did you mean 'y'"):
        ppl.infer(regression, {"x": [1], "yy": [1]})
    with pytest.raises(ppl.DataError, match="needs 'x'"):
        ppl.infer(regression, {"y": [1]})
    with pytest.raises(ppl.DataError, match=r"column 'Y'.*'y'"):
        ppl.infer(regression, pd.DataFrame({"x": [1], "Y": [1]}))
    frame = pd.DataFrame({"x": [1.0, 2], "y": [2.0, 3], "note": ["a", "b"]})
    assert ppl.infer(regression, frame, seed=0).mean("b") == pytest.approx(8 / 6, abs=0.04)


def test_a_column_of_terms_in_a_plate_is_refused():
    def model():
        with ppl.plate("row", 3):
            ppl.factor("f", dist.Normal(ppl.sample("b", dist.Normal(0, 1)), 1).log_prob(np.zeros((3, 1))))

    with pytest.raises(ppl.ModelError, match=r"'f'.*\(3, 3\)"):
        ppl.infer(model)


@pytest.mark.parametrize(
    ("x", "compare"),
    [
        ([1, None], lambda x: x > 0),
        ([1, None], lambda x: 2 * x[::-1] <= 1),
        ([1, None], lambda x: jnp.asarray(x) > 0),
        (["M", None], lambda x: x == "M"),
    ],
)
def test_a_comparison_does_not_swallow_a_missing_covariate(x, compare):
    with pytest.raises(ppl.DataError, match="argument 'x'"):
        ppl.infer(lambda x: ppl.sample("y", dist.Bernoulli(0.5 * compare(x))), {"x": x})


def test_a_model_that_branches_is_checked_too():
    def model(use):
        a, k = ppl.sample("a", dist.Bernoulli(0.5)), ppl.sample("k", dist.DiscreteUniform(1, 3))
        if a:
            ppl.sample("y", dist.Bernoulli(use(a, k)))

    for ask in (ppl.infer, ppl.simulate):
        with pytest.raises(ppl.DataError, match=r"'y'.*index 3 .*size 3"):
            ask(model, {"use": lambda a, k: jnp.array([0.1, 0.2, 0.9])[k]}, seed=0)
    with pytest.raises(ppl.ModelError, match="z == 0"):
        ppl.infer(model, {"use": lambda a, k: 1.0 if ~(a & k) else 0.0})
    posterior = ppl.infer(model, {"use": lambda a, k: 1.0 if ~((k == 1) & (a > 0)) else 0.0})
    assert posterior.marginal("y")[1] == pytest.approx(1 / 3)
