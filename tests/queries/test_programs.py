import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx
from scipy import stats

import ppl
from ppl import dist

TOWNS = ["Leeds", "York", "Hull"]


def sprinkler():
    cloudy = ppl.sample("cloudy", dist.Bernoulli(0.5))
    water = ppl.sample("sprinkler", dist.Bernoulli(jnp.where(cloudy, 0.1, 0.5)))
    rain = ppl.sample("rain", dist.Bernoulli(jnp.where(cloudy, 0.8, 0.2)))
    ppl.sample("wet", dist.Bernoulli(jnp.array([[0.0, 0.9], [0.9, 0.99]])[water, rain]))
    ppl.deterministic("sources", water + rain)


def coins(labels=range(60)):
    bias = ppl.sample("bias", dist.Categorical(jnp.array([0.25, 0.75]), states=["low", "high"]))
    with ppl.plate("toss", len(labels) if isinstance(labels, range) else labels):
        ppl.sample("y", dist.Bernoulli(jnp.array([0.2, 0.6])[bias]))


def towns(dose, y=None):
    with ppl.plate("town", TOWNS):
        a = ppl.sample("a", dist.Normal(0, 1))
        ppl.observe("y", dist.Normal(a * dose, 1), y)


DATA = {"dose": np.ones(3), "y": np.array([-2.0, 0, 4])}  # so that a ~ N((-1, 0, 2), 1/2)
ERROR = 4 * np.sqrt(0.5 / 2000)


@pytest.fixture(scope="module")
def fit():
    return ppl.infer(towns, DATA, engine=ppl.NUTS(), seed=1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("P(rain=1 | wet=1)", 0.7079276773),
        ("P(sprinkler=true | wet=1.0, rain=1)", 0.1944990177),
        ("P(wet=1 | do(sprinkler=1)) - P(wet=1 | sprinkler=1)", 0.945 - 0.927),
        ("P(cloudy=1 | rain=sprinkler)", 0.13 / 0.38),
        ("P(cloudy=1 | sources=2)", 0.04 / 0.09),
        ("P(cloudy=1, sprinkler=0, rain=1, wet=1, sources=1)", 0.324),
        ("P(rain=2)", 0),
    ],
)
def test_a_discrete_program_is_answered_exactly(text, expected):
    assert ppl.query(sprinkler, text) == approx(expected, abs=1e-10)
    assert ppl.query(ppl.infer(sprinkler), text) == approx(expected, abs=1e-10)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("E[mean(y)]", 0.5),
        ("E[sum(2 * y - 1) / 60 | y[0]=1]", (1 + 59 * (2 * 0.56 - 1)) / 60),
        ("E[mean(y[1:] * y[:-1]) | bias=low]", 0.04),
        ("P(sum(y[:3]) >= 2 | do(bias=high))", stats.binom.sf(1, 3, 0.6)),
        ("P(bias=high | all(y[-2:]=1))", 27 / 28),
        ("E[sum(y[:3]) | do(y[0]=1, y[1]=0)]", 1.5),
        ("E[y]", np.full(60, 0.5)),
        ("P(y=1 | bias != high)", np.full(60, 0.2)),
    ],
)
def test_a_plate_is_exact_without_its_whole_joint(text, expected):
    assert ppl.query(coins, text) == approx(expected, abs=1e-12)


def test_an_element_has_a_marginal():
    assert ppl.query(coins, "P(bias, y[3])") == approx(
        {("low", 0): 0.2, ("low", 1): 0.05, ("high", 0): 0.3, ("high", 1): 0.45}
    )


def test_a_number_that_is_both_a_label_and_a_position_must_be_quoted():
    data = {"labels": [1, 2, 2020]}
    assert ppl.query(coins, 'P(y["1"]=y[0], y[2020]=y[-1])', data) == 1
    with pytest.raises(ppl.ModelError, match="quotes"):
        ppl.query(coins, "P(y[1]=1)", data)


def test_a_sampled_posterior_is_read_from_its_draws(fit):
    a = fit.draws("a").reshape(-1, 3)
    assert ppl.query(fit, 'P(a[1] > a["Leeds"])') == approx(np.mean(a[:, 1] > a[:, 0]))
    assert ppl.query(fit, "E[exp(a)]") == approx(np.exp(a).mean(axis=0))
    assert ppl.query(fit, "E[log(a[York]) | a[York] > 0]") == approx(np.log(a[a[:, 1] > 0, 1]).mean())
    assert ppl.query(fit, "E[max(a) - sd(a)]") == approx(np.mean(a.max(axis=1) - a.std(axis=1)))
    assert ppl.query(fit, "P(sum(a > 0))")[2] == approx(np.mean((a > 0).sum(axis=1) == 2))


def test_a_model_with_data_learns_before_it_intervenes(fit):
    effect = "E[y | do(dose=3)] - E[y | do(dose=1)]"
    assert ppl.query(towns, effect, DATA) == approx([-2, 0, 4], abs=2 * ERROR)
    assert ppl.query(fit, effect) == approx(2 * fit.mean("a"))  # the noise cancels in paired draws
    assert ppl.query(fit, "E[y[Hull] | do(a[Hull]=-1/2)]") == approx(-0.5, abs=ERROR)


def test_a_posterior_predicts_for_new_data(fit):
    assert ppl.query(fit, "E[y[2]]", {"dose": np.full(3, -1.0)}) == approx(-2, abs=2 * ERROR)


def test_equality_on_a_continuous_site_is_evidence_or_else_refused():
    def chain(seen=None):
        x = ppl.sample("x", dist.Normal(0, 1))
        shift = ppl.deterministic("shift", jnp.zeros(()))
        ppl.observe("y", dist.Normal(x + shift, 1), seen)

    assert ppl.query(chain, "E[x | y=3]") == approx(1.5, abs=ERROR)
    fit = ppl.infer(chain, {"seen": 3.0}, seed=0)
    assert ppl.query(fit, "E[x | do(shift=1), y=1]") == approx(1, abs=ERROR)  # as if 3 and 0 were seen
    assert ppl.query(fit, "E[x | x=1]") == 1
    fit = ppl.infer(chain, {"seen": 3.0}, engine=ppl.NUTS(), seed=0)
    with pytest.raises(ppl.ModelError, match=r"None of the .* draws .* ask the model"):
        ppl.query(fit, "E[y | x=1]")


def test_a_condition_that_few_draws_meet_is_reported(fit):
    with pytest.warns(ppl.ConvergenceWarning, match="Only 40 of the") as caught:
        ppl.query(fit, f"E[a[0] | a[1] > {np.sort(fit.draws('a')[..., 1], axis=None)[-41]}]")
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("E[a[3]]", "from 0 to 2"),
        ("E[a[Leads]]", "Did you mean 'Leeds'"),
        ("E[a[0] | a > 0]", r"all\("),
        ("E[a[:2] + a]", "shapes"),
        ("P(a[0])", "continuous"),
        ("E[y | dose=2]", "dose"),
    ],
)
def test_a_bad_question_about_a_plate_names_its_fault(fit, text, message):
    with pytest.raises(ppl.ModelError, match=message):
        ppl.query(fit, text)


def test_a_model_that_branches_is_answered():
    def branching():
        if ppl.sample("first", dist.Bernoulli(0.25)):
            ppl.sample("second", dist.Categorical(jnp.array([0.2, 0.8]), states=["no", "yes"]))

    assert ppl.query(branching, "P(second=yes)") == approx(0.2)
    assert ppl.query(branching, "P(second=yes | first=1)") == approx(0.8)
    assert ppl.query(branching, "P(second=yes or first=0)") == approx(0.95)
