import threading

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppl
from ppl import dist
from ppl.handlers import Handler, block, mask, reparam, scale, scope, seed, substitute, trace


def log_joint(model, values):
    return sum(site.log_prob().sum() for site in trace(substitute(model, values))().values())


def chain():
    a = ppl.sample("a", dist.Normal(1, 1))
    b = ppl.sample("b", dist.Normal(2 * a, 1))
    ppl.sample("c", dist.Normal(a + 3 * b, 1))


def walk():
    def step(position, _):
        position = ppl.sample("x", dist.Normal(position, 1))
        return position, position

    return ppl.scan("time", step, 0.0, length=4)


def test_replaying_a_trace_reproduces_its_density():
    values = {name: site.value for name, site in trace(seed(chain, 0))().items()}
    a, b, c = map(float, values.values())
    expected = stats.norm.logpdf([a, b, c], [1, 2 * a, a + 3 * b]).sum()
    assert log_joint(chain, values) == pytest.approx(expected)


def test_an_intervened_site_leaves_the_density():
    assert log_joint(ppl.do(chain, {"b": 2}), {"a": 1, "c": 7}) == pytest.approx(-np.log(2 * np.pi))


def test_handlers_work_as_blocks():
    with trace() as sites, seed(0), ppl.condition({"c": 5.0}), ppl.do({"b": 2.0}):
        chain()
    assert sites["b"].value == 2 and sites["b"].intervened
    assert sites["c"].value == 5 and sites["c"].observed


def test_a_site_keeps_its_noise_when_another_is_set():
    plain, changed = (trace(seed(model, 3))() for model in (chain, ppl.do(chain, {"b": 0.0})))
    noise = [sites["c"].value - sites["a"].value - 3 * sites["b"].value for sites in (plain, changed)]
    assert noise[0] == pytest.approx(noise[1])


def test_repeated_runs_under_one_seed_differ():
    with seed(0):
        first, second = (ppl.sample("x", dist.Normal(0, 1)) for _ in range(2))
    assert first != second


def test_sites_in_a_scan_gain_a_time_axis_and_have_the_chain_density():
    x = np.array([0.5, -1.0, 0.0, 2.0])
    assert trace(seed(walk, 0))()["x"].value.shape == (4,)
    assert log_joint(walk, {"x": x}) == pytest.approx(stats.norm.logpdf(np.diff(x, prepend=0)).sum())


def test_a_later_handler_sees_the_sites_of_a_scan():
    seed(walk, 0)()
    _, path = seed(ppl.do(walk, {"x": np.arange(4.0)}), 0)()
    np.testing.assert_array_equal(path, np.arange(4.0))


def test_nested_scans_and_plates_order_their_axes():
    def model():
        def inner(carry, _):
            with ppl.plate("unit", 2):
                return carry + ppl.sample("x", dist.Normal(carry, 1)).mean(), None

        ppl.scan("year", lambda carry, _: ppl.scan("month", inner, carry, length=3), 0.0, length=4)

    site = trace(seed(model, 0))()["x"]
    assert site.value.shape == site.log_prob().shape == (4, 3, 2)
    assert len(np.unique(site.value)) == 24


def test_a_plate_takes_distinct_labels_and_index_finds_them():
    cities = pd.Series(["York", "Leeds", "York", "Hull"])
    with trace(), ppl.plate("city", cities) as positions:
        assert list(positions) == [0, 1, 2]
        assert list(ppl.index("city", cities)) == [0, 1, 0, 2]
        with pytest.raises(ppl.DataError, match=r"'Leds'.*Did you mean 'Leeds'"):
            ppl.index("city", ["Leds"])


def test_a_minibatch_is_scaled_to_the_whole():
    y = np.arange(1.0, 6)

    def model(batch):
        mu = ppl.sample("mu", dist.Normal(0, 1))
        with ppl.plate("row", 5, subsample=batch) as rows:
            ppl.observe("y", dist.Normal(mu, 1), y[rows])

    value, slope = jax.value_and_grad(lambda mu: log_joint(lambda: model(np.array([0, 1])), {"mu": mu}))(0.0)
    assert (value, slope) == pytest.approx((-11.76363120, 7.5))
    drawn = trace(seed(model, 0))(2)["y"]
    assert len(set(drawn.value.tolist()) & set(y)) == 2 and drawn.scale == 2.5


@pytest.mark.parametrize("filler", [np.nan, np.inf, -500.0])
def test_a_masked_entry_affects_neither_value_nor_gradient(filler):
    def model():
        mu = ppl.sample("mu", dist.Normal(0, 1))
        with mask(np.array([True, False, True])):
            ppl.observe("y", dist.Normal(mu, 1), np.array([1, filler, 3]))

    def density(mu):
        return sum(site.log_prob().sum() for site in trace(seed(substitute(model, {"mu": mu}), 0))().values())

    assert jax.value_and_grad(density)(0.0) == pytest.approx((-7.756815600, 4))


def test_scales_multiply():
    values = {"a": 0.0, "b": 1.0, "c": 2.0}
    assert log_joint(scale(scale(chain, 2.0), 3.0), values) == pytest.approx(6 * log_joint(chain, values))


def test_scope_and_block():
    def model():
        scope(chain, "left")()
        block(seed(chain, 1), hide=["a", "b"])()

    assert list(trace(seed(model, 0))()) == ["left/a", "left/b", "left/c", "c"]


@pytest.mark.parametrize("centring", [0.0, 0.4])
def test_reparam_changes_coordinates_and_not_the_model(centring):
    def model():
        ppl.sample("x", dist.StudentT(4, 3.0, 2.0))

    sites = trace(substitute(reparam(model, {"x": centring}), {"x (noise)": 0.7}))()
    jacobian = (1 - centring) * np.log(2)
    assert sites["x (noise)"].log_prob() - jacobian == pytest.approx(
        stats.t.logpdf(sites["x"].value, 4, 3, 2)
    )


def test_a_users_handler_can_wrap_a_model():
    class Temper(Handler):
        def __init__(self, power):
            self.power = power

        def process(self, site, forward):
            return forward(site.weighted(self.power) if site.name == "c" else site)

    assert trace(seed(Temper(chain, 0.5), 0))()["c"].scale == 0.5


def test_each_thread_has_its_own_handlers():
    seen = []
    with trace() as sites:
        thread = threading.Thread(target=lambda: seen.append(trace(seed(chain, 0))()))
        thread.start()
        thread.join()
    assert not sites and list(seen[0]) == ["a", "b", "c"]


def test_a_param_may_be_a_pytree_and_be_named_twice():
    def model():
        return [ppl.param("weights", {"w": np.ones(2)}) for _ in range(2)]

    assert substitute(model, {"weights": {"w": 3}})() == [{"w": 3}] * 2
    assert list(trace(model)()) == ["weights"]


@pytest.mark.parametrize(
    "transformed",
    [
        lambda draw: jax.vmap(draw)(jnp.zeros(2)),
        lambda draw: jax.jit(draw)(0.0),
        lambda draw: jax.lax.scan(lambda carry, _: (draw(carry), None), 0.0, length=2),
        lambda draw: jax.lax.cond(jnp.ones(()) > 0, draw, lambda x: x, 0.0),
    ],
)
def test_a_primitive_under_a_jax_transformation_is_refused(transformed):
    with pytest.raises(ppl.ModelError, match=r"'x'.*ppl\.scan"):
        ppl.infer(lambda: transformed(lambda loc: ppl.sample("x", dist.Normal(loc, 1))))


def test_calling_a_model_bare_says_what_to_do():
    with pytest.raises(ppl.ModelError, match=r"'a'.*ppl\.infer"):
        chain()
