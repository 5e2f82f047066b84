import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ppl
from models.sprinkler import sprinkler
from ppl import dist


def edges(model, data=None, **options):
    return set(ppl.graph(model, data, **options).directed_edges)


def test_the_graph_is_read_from_the_trace():
    assert ppl.graph(sprinkler) == ppl.Graph("cloudy -> sprinkler -> wet; cloudy -> rain -> wet")


@pytest.mark.parametrize(
    ("combine", "parents"),
    [
        (lambda a, b: jax.jit(lambda a, b: (a, 2 * b))(a, b)[0], "a"),
        (lambda a, b: jax.nn.softplus(a), "a"),
        (lambda a, b: jax.lax.cond(a > 0, lambda: 1.0, lambda: 2.0), "a"),
        (lambda a, b: jax.lax.cond(a > 0, lambda: b, lambda: 2.0), "ab"),
        (lambda a, b: jax.lax.scan(lambda c, _: ((c[0] + 1, c[1] * 2), None), (a, b), length=3)[0][0], "a"),
        (
            lambda a, b: jax.lax.scan(lambda c, _: ((c[1], c[2], b), None), (0.0, 0.0, 0.0), length=5)[0][0],
            "b",
        ),
        (lambda a, b: jax.lax.while_loop(lambda x: x < b, lambda x: x + 1, 0.0), "b"),
        (lambda a, b: jnp.arange(3.0)[(a > 0).astype(int)], "a"),
    ],
)
def test_parents_are_followed_through_jax(combine, parents):
    def model():
        ppl.sample("y", dist.Normal(combine(*(ppl.sample(name, dist.Normal(0, 1)) for name in "ab")), 1))

    assert edges(model) == {(parent, "y") for parent in parents}


def test_observed_and_deterministic_sites_are_parents():
    def model():
        x = ppl.observe("x", dist.Normal(0, 1), 1.0)
        ppl.sample("y", dist.Normal(ppl.deterministic("m", 2 * x), 1))

    assert edges(model) == {("x", "m"), ("m", "y")}


def test_a_scan_has_a_node_for_each_site():
    def model():
        rho = ppl.sample("rho", dist.Normal(0, 1))

        def step(last, _):
            x = ppl.sample("x", dist.Normal(rho * last, 1))
            return ppl.sample("y", dist.Normal(x, 1)), None

        ppl.scan("time", step, 0.0, length=3)

    graph = ppl.graph(model)
    assert set(graph.directed_edges) == {("rho", "x"), ("x", "y")}
    assert ("x", "y") in graph.bidirected_edges


def test_a_factor_ties_its_sites():
    def model():
        a, b = (ppl.sample(name, dist.Flat(states=["down", "up"])) for name in "ab")
        ppl.factor("agree", 1.0 * (a == b))

    assert ppl.graph(model) == ppl.Graph("a -- b")


def test_the_graph_of_a_model_with_plates_is_one_rows():
    def model(age, dose, clinic, outcome=None):
        with ppl.plate("coefficient", 2):
            beta = ppl.sample("beta", dist.Normal(0, 1))
        with ppl.plate("site", 2):
            effect = ppl.sample("effect", dist.Normal(0, 1))
        with ppl.plate("patient", len(age)):
            health = ppl.sample("health", dist.Normal(beta[0] * age, 1))
            ppl.observe("outcome", dist.Normal(health + beta[1] * dose + effect[clinic], 1), outcome)

    data = {"age": [1.0, 2, 3], "dose": [0.0, 1, 0], "clinic": [0, 1, 1], "outcome": np.ones(3)}
    assert ppl.graph(model, data) == ppl.Graph(
        "age -> health -> outcome; dose -> outcome; clinic -> outcome; effect -> outcome;"
        "age <-> dose; age <-> clinic; dose <-> clinic"
    )
    assert ("beta", "health") in edges(model, data, parameters=True)
