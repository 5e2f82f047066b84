import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ppl
from ppl import dist


def test_the_tree_has_named_dimensions_and_pointwise_terms(fitted, data):
    tree = fitted.to_arviz()
    level = tree.posterior["level"].sel(town="Leeds").to_numpy()
    assert tree.posterior["level"].dims == ("chain", "draw", "town")
    assert tree.sample_stats["diverging"].dtype == bool and tree.sample_stats["energy"].shape == (4, 400)
    expected = stats.norm(level + fitted.draws("slope") * data["years"][3], fitted.draws("noise/sd"))
    np.testing.assert_allclose(tree.log_likelihood["pay"].sel(pay_seen=3), expected.logpdf(data["pay"][3]))
    assert 4 not in tree.log_likelihood["pay_seen"] and tree.posterior_predictive["pay"].shape == (4, 400, 30)
    np.testing.assert_array_equal(tree.observed_data["pay"], data["pay"])
    assert "log_likelihood" not in fitted.to_arviz(pointwise=False).children


def test_arviz_agrees_on_the_held_out_score(fitted):
    with warnings.catch_warnings(action="ignore"):
        import arviz

        tree = fitted.to_arviz()
        theirs = arviz.loo(arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree)
    ours = ppl.compare({"only": fitted}).loc["only"]
    assert ours["elpd_loo"] == pytest.approx(
        theirs.elpd if hasattr(theirs, "elpd") else theirs.elpd_loo, abs=0.05
    )
    assert ours["se"] == pytest.approx(theirs.se, abs=0.05)


def location(y, width):
    ppl.observe("y", dist.Normal(ppl.sample("mu", dist.Normal(0, width)), 1), y)


def test_scores_match_exact_cross_validation():
    y = np.random.default_rng(0).normal(1, 1, 40)
    fits = {width: ppl.infer(location, {"y": y, "width": width}, seed=0) for width in (0.05, 3.0)}
    table = ppl.compare(fits)
    for width in fits:
        variance = 1 / (width**-2 + 39)
        exact = stats.norm((y.sum() - y) * variance, np.sqrt(1 + variance)).logpdf(y).sum()
        error = fits[width].sd("mu") * abs((y - fits[width].mean("mu")).sum()) + 1  # the sd of the total
        assert table.loc[width, "elpd_loo"] == pytest.approx(exact, abs=4 * error / np.sqrt(4000))
    assert list(table.index) == [3.0, 0.05] and table["elpd_diff"].iloc[0] == 0
    with pytest.raises(ppl.DataError, match="same observations"):
        ppl.compare({"a": fits[3.0], "b": ppl.infer(location, {"y": 2 * y, "width": 3.0})})


def test_plots_and_html_keep_names_as_text(fitted, lawn, tmp_path):
    figure = fitted.plot(path=tmp_path / "fit.png")
    assert [axes.get_title("left") for axes in figure.axes] == ["slope"] * 2 + ["noise/sd"] * 2 + [
        "level",
        "pay",
    ]
    assert figure.axes[4].get_yticklabels()[2].get_text() == "$x^$"
    page = ppl.infer(lawn, given={"rain": "yes"})._repr_html_()
    assert "&lt;b&gt;wet" in page and "<b>" not in page


@pytest.mark.parametrize(
    "number", [lambda g: np.unique(g, return_inverse=True)[1], lambda g: pd.factorize(g)[0], None]
)
def test_a_model_that_numbers_its_labels_cannot_predict_for_others(number):
    def groups(g, y=None):
        level = ppl.sample("level", dist.Normal(0, 10).expand([2]))
        ppl.observe("y", dist.Normal(level[number(g) if number else (g == "b").astype(int)], 1), y)

    post = ppl.infer(groups, {"g": ["a", "b", "a", "b"], "y": [0.0, 9.0, 0.0, 9.0]}, seed=0)
    if number:
        with pytest.raises(ppl.ModelError, match="numbers its labels"):
            post.predict({"g": ["b"]})
    else:
        assert post.predict({"g": ["b"]}).mean("y") == pytest.approx([9], abs=0.2)
