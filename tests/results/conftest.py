import numpy as np
import pytest

import ppl
from ppl import dist


def wages(town, years, pay=None):
    slope = ppl.sample("slope", dist.Normal(0, 1))
    noise = ppl.sample("noise/sd", dist.HalfNormal(1))
    with ppl.plate("town", town):
        level = ppl.sample("level", dist.Normal(0, 2))
    with ppl.plate("person", len(years)):
        ppl.observe("pay", dist.Normal(level[ppl.index("town", town)] + slope * years, noise), pay)


@pytest.fixture(scope="session")
def model():
    return wages


@pytest.fixture(scope="session")
def data():
    years = np.linspace(-1, 1, 30)
    pay = np.tile([1.0, -1.0, 0.0], 10) + 0.8 * years + 0.5 * np.sin(7.0 * np.arange(30))
    pay[4] = np.nan
    return {"town": ["Leeds", "York", "$x^$"] * 10, "years": years, "pay": pay}


@pytest.fixture(scope="session")
def fitted(data):
    return ppl.infer(wages, data, engine=ppl.NUTS(draws=400), seed=0)


@pytest.fixture(scope="session")
def lawn():
    rain = ppl.Table(["no", "yes"], [], [0.8, 0.2])
    return ppl.Network({"rain": rain, "<b>wet": ppl.Table(["no", "yes"], ["rain"], [[0.9, 0.1], [0.3, 0.7]])})
