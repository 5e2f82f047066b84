import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit, ndtr

import ppl
from ppl import Graph

BACK_DOOR = "z -> x -> y; z -> y"
FRONT_DOOR = "x -> m -> y; x <-> y"
INSTRUMENT = "z -> x -> y; x <-> y"
MEDIATION = "x -> m -> y; x -> y; z -> {x m y}"
ADJUSTING = ["regression", "ipw", "doubly_robust"]


def noise(seed, rows, count=5):
    return np.random.default_rng(seed).normal(size=(count, rows))


def coin(logits, normal):
    return (ndtr(normal) < expit(logits)).astype(int)


def near(effect, truth):
    return abs(effect.value - truth) < 4 * effect.stderr


def varying(z, a, b, *_):
    x = coin(z - 0.7, a)
    return {"z": z, "x": x, "y": x * (2 + z) + z + (1 + x) * b}


def dosed(z, a, b, *_):
    return {"z": z, "x": 3 * (z + a), "y": 6 * (z + a) + 3 * z + b}


def yes_or_no(z, a, b, *_):
    x = coin(z, a)
    return {"z": z, "x": x, "y": coin(2 * x - 1 + z, b)}


def front_doored(u, a, b, c, _):
    x = coin(u, a)
    return {"x": x, "m": x + b, "y": (x + b) * (2 + u) + u + c}


def instrumented(z, u, a, b, _):
    return {"z": z, "x": z + u + a, "y": 2 * (z + u + a) + 3 * u + b}


def mediated(z, a, b, c, _):
    x = coin(z, a)
    m = 1 + 2 * x + z + b
    return {"z": z, "x": x, "m": m, "y": x + m + 0.5 * x * m + z + c}


def napkin(u, v, a, b, c):
    w = coin(u + v, a)
    z = coin(2 * w - 1, b)
    x = coin(z - 0.5 + u, c)
    return {"w": w, "z": z, "x": x, "y": 2 * x + v + np.roll(a, 1)}


NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(40)
RISK_DIFFERENCE = WEIGHTS @ (expit(NODES + 1) - expit(NODES - 1)) / WEIGHTS.sum()


@pytest.mark.parametrize(
    ("world", "graph", "method", "truth"),
    [
        *((varying, BACK_DOOR, method, 2) for method in ADJUSTING),
        *((dosed, BACK_DOOR, method, 2) for method in ADJUSTING),
        (yes_or_no, BACK_DOOR, "regression", RISK_DIFFERENCE),
        (front_doored, FRONT_DOOR, "front_door", 2),
        (instrumented, INSTRUMENT, "instrument", 2),
        (mediated, MEDIATION, "direct", 1.5),
        (mediated, MEDIATION, "indirect", 3),
    ],
)
def test_intervals_cover_at_their_nominal_rate(world, graph, method, truth):
    runs, graph = 80, Graph(graph)
    effects = [
        ppl.effect(world(*noise(k, 500)), graph, "x", "y", method=method, level=0.8) for k in range(runs)
    ]
    covered = np.mean([low < truth < high for low, high in (effect.interval for effect in effects)])
    values = np.array([effect.value for effect in effects])
    assert covered == approx(0.8, abs=3.5 * np.sqrt(0.16 / runs))
    assert values.mean() == approx(truth, abs=4 * values.std() / np.sqrt(runs))
    assert np.mean([effect.stderr for effect in effects]) == approx(values.std(), rel=3.5 / np.sqrt(2 * runs))


@pytest.mark.parametrize(
    ("world", "graph", "method"),
    [
        (yes_or_no, BACK_DOOR, "doubly_robust"),
        (yes_or_no, BACK_DOOR, "ipw"),
        (dosed, BACK_DOOR, "doubly_robust"),
        (front_doored, FRONT_DOOR, "front_door"),
        (mediated, MEDIATION, "indirect"),
    ],
)
def test_standard_errors_agree_with_the_jackknife(world, graph, method):
    table, graph, rows = world(*noise(1, 200)), Graph(graph), 200

    def fit(kept):
        return ppl.effect({k: v[kept] for k, v in table.items()}, graph, "x", "y", method=method, terms=[])

    left_out = [fit(np.arange(rows) != row).value for row in range(rows)]
    assert fit(slice(None)).stderr == approx(np.sqrt(rows - 1) * np.std(left_out), rel=0.06)


def test_a_formula_is_used_where_no_named_criterion_applies():
    table = napkin(*noise(0, 3000))
    effect = ppl.effect(table, "w -> z -> x -> y; w <-> x; w <-> y", "x", "y")
    assert effect.method == "formula"
    assert near(effect, 2)
    assert effect.value == approx(effect.estimand.evaluate(table))


def test_the_formulas_error_is_that_of_the_same_estimator_by_regression():
    table = yes_or_no(np.sign(noise(0, 2000)[0]), *noise(1, 2000))
    by_formula, by_strata = (
        ppl.effect(table, BACK_DOOR, "x", "y", method=m) for m in ("formula", "regression")
    )
    assert by_formula.value == approx(by_strata.value)
    assert by_formula.stderr == approx(by_strata.stderr, rel=2e-3)


def test_a_collider_is_never_adjusted_for():
    a, b, e1, e2, e3 = noise(0, 20_000)
    table, graph = {"X": a + e1, "M": a + b + e2, "Y": 2 * (a + e1) + b + e3}, "A -> X -> Y; A -> M <- B -> Y"
    effect = ppl.effect(table, graph, "X", "Y")
    assert near(effect, 2)
    assert effect.adjust == ()
    with pytest.raises(ppl.ModelError, match="'M' opens a back-door path, as a collider"):
        ppl.effect(table, graph, "X", "Y", adjust=["M"])


def test_an_instrument_gives_the_total_effect_and_says_that_it_rests_on_linearity():
    z, u, e1, e2, e3 = noise(0, 20_000)
    x, m = z + u + e1, 2 * (z + u + e1) + e2
    table, graph = (
        {"Z": z, "X": x, "M": m, "Y": x + 1.5 * m + 2 * u + e3},
        "Z -> X -> M -> Y; X -> Y; X <- U -> Y",
    )
    effect = ppl.effect(table, graph, "X", "Y")
    assert effect.value == approx(np.cov(z, table["Y"])[0, 1] / np.cov(z, x)[0, 1])
    assert near(effect, 4)
    assert (effect.instrument, effect.adjust) == (("Z",), ())
    assert "linear" in str(effect)
    with pytest.raises(ppl.ModelError, match="'M' is affected by the treatment"):
        ppl.effect(table, graph, "X", "Y", instrument="Z", adjust=["M"])
    with pytest.raises(ppl.ModelError, match="'Z' is no instrument"):
        ppl.effect(table, f"{graph}; Z -> Y", "X", "Y", instrument="Z")
    with pytest.raises(ppl.NotIdentifiable, match="hedge"):
        ppl.effect(table, f"{graph}; Z -> Y", "X", "Y")
    assert near(ppl.effect(instrumented(z, u, e1, e2, e3), "z -> x -> y", "x", "y", adjust=[]), 3)


def test_two_stage_least_squares_with_two_instruments_and_a_covariate():
    w, a, b, u, e = noise(0, 1000)
    x = (w + a) + b + w + u
    y = 2 * x + 3 * w + u + e
    effect = ppl.effect(
        {"w": w, "a": w + a, "b": b, "x": x, "y": y},
        "w -> {a x y}; {a b} -> x -> y; x <-> y",
        "x",
        "y",
        instrument=["a", "b"],
    )
    exogenous, regressors = np.stack([w * 0 + 1, w, a, b], 1), np.stack([x, w * 0 + 1, w], 1)
    fitted = exogenous @ np.linalg.lstsq(exogenous, regressors)[0]
    solver = np.linalg.pinv(fitted)
    assert effect.adjust == ("w",)
    assert effect.value == approx(solver[0] @ y)
    assert effect.stderr == approx(np.linalg.norm(solver[0] * (y - regressors @ solver @ y)), rel=2e-3)


def test_a_weak_instrument_is_named_and_its_interval_still_covers():
    covered = []
    for seed in range(60):
        z, u, e, *_ = noise(seed, 200)
        table = {"z": z, "x": 0.03 * z + u, "y": 2 * (0.03 * z + u) + 3 * u + 0.1 * e}
        with pytest.warns(ppl.ConvergenceWarning, match="Weak instrument: 'z'"):
            effect = ppl.effect(table, INSTRUMENT, "x", "y")
        assert not effect.diagnostics.ok
        covered.append(effect.interval.low < 2 < effect.interval.high)
    assert np.mean(covered) > 0.85


@pytest.mark.parametrize("method", ADJUSTING)
def test_discrete_covariates_give_the_stratified_answer_whatever_their_coding(method):
    counts = {
        ("open", 7): (81, 87),
        ("open", 3): (192, 263),
        ("keyhole", 7): (234, 270),
        ("keyhole", 3): (55, 80),
    }
    rows = [(x, z, "yes" if k < won else "no") for (x, z), (won, size) in counts.items() for k in range(size)]
    truth = (357 * (81 / 87 - 234 / 270) + 343 * (192 / 263 - 55 / 80)) / 700
    effect = ppl.effect(pd.DataFrame(rows, columns=list("xzy")), BACK_DOOR, "x", "y", method=method)
    assert effect.contrast == ("keyhole", "open")
    assert effect.value == approx(truth)


@pytest.mark.parametrize("method", ADJUSTING)
def test_three_treatments_and_a_covariate_of_text(method):
    a, b, c, z, _ = noise(0, 3000)
    region = np.digitize(a, [-0.5, 0.5])
    x = np.digitize(b + 0.5 * (region == 1), [-0.3, 0.6])
    table = {
        "r": np.array(["east", "north", "west"])[region],
        "z": z,
        "x": np.array(["none", "pill", "drip"])[x],
    }
    table["y"] = np.array([0, 1, 5])[x] + 4 * (region == 1) + z + c
    graph = "r -> x -> y; {r z} -> y"
    assert near(ppl.effect(table, graph, "x", "y", method=method, contrast=("pill", "drip")), 4)
    with pytest.raises(ppl.DataError, match="contrast="):
        ppl.effect(table, graph, "x", "y", method=method)


@pytest.mark.parametrize(
    "column",
    [
        *(
            np.repeat(pair, 2)
            for pair in [("drug", "placebo"), ("exposed", "unexposed"), ("drug", "no drug")]
        ),
        pd.Categorical(list("aabb"), ["b", "a"]),
    ],
)
def test_words_or_their_declared_order_say_which_state_is_the_treatment(column):
    table = {"x": column, "y": [5, 7, 1, 3]}
    assert ppl.effect(table, "x -> y", "x", "y").value == approx(4)


@pytest.mark.parametrize("method", ADJUSTING)
def test_curvature_that_the_data_show_is_modelled(method):
    z, a, b, *_ = noise(0, 4000)
    z = z.clip(-2, 2)
    x = coin(0.7 * z**2 - 0.7, a)
    effect = ppl.effect({"z": z, "x": x, "y": x + 2 * z**2 + b}, BACK_DOOR, "x", "y", method=method)
    assert near(effect, 1)
    assert "z^2" in effect.explain()


@pytest.mark.parametrize("method", ADJUSTING)
def test_confounding_that_no_polynomial_fits_is_removed(method):
    z, a, b, *_ = noise(0, 4000)
    for seen, cause in (z, np.sign(z)), (np.exp(z), z), (np.floor(30 * ndtr(z)), np.floor(30 * ndtr(z)) % 2):
        x = coin(cause, a)
        effect = ppl.effect({"z": seen, "x": x, "y": x + 2 * cause + b}, BACK_DOOR, "x", "y", method=method)
        assert near(effect, 1) and effect.stderr < 0.15


def test_curvature_too_faint_for_a_test_is_modelled_if_it_moves_the_answer():
    z, a, b, *_ = noise(0, 1000)
    z = z.clip(-2, 2)
    x = coin(z**2 - 1, a)
    columns = np.column_stack([x, z**0, z, z**2])
    b -= columns @ np.linalg.lstsq(columns, b)[0]
    effect = ppl.effect({"z": z, "x": x, "y": x + 0.1 * z**2 + b}, BACK_DOOR, "x", "y", method="regression")
    assert effect.value == approx(1, abs=0.25 * effect.stderr)


def test_a_linear_world_gives_least_squares():
    for world in dosed(*noise(0, 2000)), mediated(*noise(0, 2000)):
        table = {"z": world["z"], "x": world["x"], "y": world.get("m", world["y"])}
        columns = np.column_stack([table["x"], table["z"], np.ones(2000)])
        effect = ppl.effect(table, BACK_DOOR, "x", "y", method="regression")
        assert effect.value == approx(np.linalg.lstsq(columns, table["y"])[0][0])


def test_a_continuous_treatment_has_an_average_slope_and_contrasts():
    z, a, b, *_ = noise(0, 4000)
    x = 1 + z + a
    table = {"z": z, "x": x, "y": x**2 + z + b}
    assert near(ppl.effect(table, BACK_DOOR, "x", "y"), 2)
    assert near(ppl.effect(table, BACK_DOOR, "x", "y", contrast=(0, 3)), 9)
    with pytest.raises(ppl.DataError, match="no overlap"):
        ppl.effect(table, BACK_DOOR, "x", "y", contrast=(0, 30))


def test_a_long_table_goes_by_blocks_and_units_do_not_matter():
    table = varying(*noise(0, 120_000))
    effect = ppl.effect(table, BACK_DOOR, "x", "y")
    shifted = ppl.effect({**table, "z": 1e9 + 1e3 * table["z"], "y": 1e6 + table["y"]}, BACK_DOOR, "x", "y")
    assert near(effect, 2)
    assert (shifted.value, shifted.stderr) == approx((effect.value, effect.stderr), rel=1e-5)


def test_the_front_door_on_discrete_columns_is_the_formula():
    u, a, b, c, _ = noise(0, 3000)
    x = coin(2 * u, a)
    m = np.digitize(x + b, [0, 1])
    table = {"x": x, "m": m, "y": coin((m == 1) + u, c)}
    effect = ppl.effect(table, FRONT_DOOR, "x", "y")
    assert effect.method == "front_door"
    assert effect.value == approx(effect.estimand.evaluate(table))


def test_a_front_door_with_a_continuous_treatment_and_a_covariate():
    w, u, a, b, c = noise(0, 3000)
    x = w + u + a
    m = 0.5 * x + w + b
    effect = ppl.effect(
        {"w": w, "x": x, "m": m, "y": 4 * m + w + u + c}, f"{FRONT_DOOR}; w -> {{x m y}}", "x", "y"
    )
    assert (effect.method, effect.adjust) == ("front_door", ("w",))
    assert near(effect, 2)


def test_an_outcome_that_the_treatment_cannot_reach_has_no_effect():
    assert ppl.effect(dosed(*noise(0, 50)), "y -> x", "x", "y").interval == (0, 0)


@pytest.mark.parametrize("method", ADJUSTING)
def test_lack_of_overlap_is_named(method):
    z, a, b, *_ = noise(0, 2000)
    ward = np.digitize(z, [0, 1.5])
    with pytest.warns(ppl.ConvergenceWarning, match="overlap.*rows with z=2 has x=0"):
        ppl.effect(
            {"z": ward, "x": 1 * ((a > 0) | (ward == 2)), "y": z + b}, BACK_DOOR, "x", "y", method=method
        )
    with pytest.warns(ppl.ConvergenceWarning, match="overlap.*'z'"):
        effect = ppl.effect({"z": z, "x": coin(8 * z, a), "y": z + b}, BACK_DOOR, "x", "y", method=method)
    assert not effect.diagnostics.ok
    with pytest.raises(ppl.DataError, match="no overlap"):
        ppl.effect({"z": z > 0, "x": z > 0, "y": b}, BACK_DOOR, "x", "y", method=method)


def test_a_row_that_holds_much_of_the_weight_is_named():
    z, a, b, *_ = noise(0, 2000)
    x = coin(z, a)
    z[0], x[0] = -7, 1
    with pytest.warns(ppl.ConvergenceWarning, match="one row has so unlikely a value of 'x'"):
        ppl.effect({"z": z, "x": x, "y": x + z + b}, BACK_DOOR, "x", "y")


def test_a_rare_treatment_is_not_a_lack_of_overlap():
    z, a, b, *_ = noise(0, 20_000)
    x = coin(z - 5.5, a)
    assert ppl.effect({"z": z, "x": x, "y": x + z + b}, BACK_DOOR, "x", "y").diagnostics.ok


def test_missing_cells_are_refused_or_dropped_openly_and_avoided_if_they_can_be():
    table = varying(*noise(0, 300))
    patchy = np.where(np.arange(300) < 20, np.nan, table["z"])
    with pytest.raises(ppl.DataError, match="'z' in 20 of 300 rows"):
        ppl.effect({**table, "z": patchy}, BACK_DOOR, "x", "y")
    effect = ppl.effect({**table, "z": patchy}, BACK_DOOR, "x", "y", missing="drop")
    assert effect.value == approx(
        ppl.effect({k: v[20:] for k, v in table.items()}, BACK_DOOR, "x", "y").value
    )
    assert effect.rows == 280
    assert "20 rows left out" in effect.explain()
    assert ppl.effect({**table, "w": patchy}, f"{BACK_DOOR}; w -> y", "x", "y").adjust == ("z",)


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (MEDIATION, {"adjust": ["z", "m"]}, "'m' is a mediator"),
        (MEDIATION, {"adjust": []}, "stays open, through 'z'"),
        (MEDIATION, {"adjust": ["y"]}, "'y' is given two parts"),
        (MEDIATION, {"mediator": "m"}, "'m' is no front door.*goes around"),
        (MEDIATION, {"method": "ipx"}, "Did you mean 'ipw'"),
        (MEDIATION, {"method": "ipw", "instrument": "z"}, "takes no `instrument`"),
        (MEDIATION, {"method": "instrument"}, "needs an instrument"),
        (MEDIATION, {"method": "direct", "mediator": "z"}, "'z' is not on one"),
        (INSTRUMENT, {"terms": ["x*z"]}, "only covariates"),
        (MEDIATION, {"terms": ["log(z)"]}, "product of names"),
        (f"{MEDIATION}; m <-> y", {"method": "direct"}, "not identified"),
        ("x -> z -> m -> y; z -> y", {"method": "direct", "mediator": "m"}, "not identified"),
        (FRONT_DOOR, {"method": "regression"}, "closes every back door.*use the front door"),
        ("x <- u -> y; x -> y", {"adjust": ["u"]}, "no column named 'u'"),
        ("x -> z -> m -> y; x <-> m; z <-> y", {}, "needs discrete columns"),
    ],
)
def test_a_choice_that_the_graph_rules_out_is_named(graph, options, message):
    with pytest.raises(ppl.Error, match=message):
        ppl.effect(mediated(*noise(0, 100)), graph, "x", "y", **options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": np.ones(100)}, "in every row"),
        ({"y": np.r_[np.inf, np.zeros(99)]}, "'y' is infinite at position 0"),
        ({"y": list("abcd") * 25}, "no average"),
        ({"z": [f"id{k}" for k in range(100)]}, "'z' has 100 categories"),
        (dict.fromkeys("xyz", ()), "no rows"),
    ],
)
def test_columns_that_cannot_be_used_are_named(changes, message):
    with pytest.raises(ppl.DataError, match=message):
        ppl.effect(varying(*noise(0, 100)) | changes, BACK_DOOR, "x", "y")


def test_the_job_training_experiment_gives_its_published_estimates(shared_data):
    path = shared_data / "tables" / "lalonde_nsw.csv"
    reference = json.loads(path.with_suffix(".ref.json").read_text())
    graphs = {
        "difference_in_means": "treat -> re78",
        "ols_adjusted": "{treat age educ black hisp marr nodegree re74 re75} -> re78",
    }
    for name, graph in graphs.items():
        effect = ppl.effect(path, graph, "treat", "re78")
        assert effect.value == approx(reference[name]["estimate"])
        assert effect.stderr == approx(reference[name]["se"], rel=0.07)  # theirs assume equal variances


def test_the_smoking_study_gives_its_published_estimates(shared_data):
    path = shared_data / "tables" / "nhefs.csv"
    reference = json.loads(path.with_suffix(".ref.json").read_text())
    graph = "qsmk <- {sex race age education smokeintensity smokeyrs exercise active wt71} -> wt82_71 <- qsmk"
    terms = ["age^2", "smokeintensity^2", "smokeyrs^2", "wt71^2", "qsmk*smokeintensity"]
    for name, method in {"ip_weighting": "ipw", "standardisation": "regression"}.items():
        options = {"method": method, "categorical": ["education", "exercise", "active"]}
        effect = ppl.effect(path, graph, "qsmk", "wt82_71", terms=terms, **options)
        assert effect.value == approx(reference[name]["estimate"])
        default = ppl.effect(path, graph, "qsmk", "wt82_71", method=method)
        assert default.value == approx(effect.value, abs=1e-6 if method == "ipw" else 2e-3)
    assert ppl.effect(path, "qsmk -> wt82_71", "qsmk", "wt82_71").value == approx(2.5405814549558885)


def test_a_true_graph_passes_its_test_and_a_missing_edge_is_named():
    z, a, b, c, d = noise(0, 2000)
    kind = np.array(["p", "q", "r"])[np.digitize(a, [-0.5, 0.5])]
    table = {
        "z": z,
        "x": z**2 + b,
        "y": z**2 + (kind == "q") + c,
        "kind": kind,
        "flag": (kind == "q") + d > 0,
    }
    assert ppl.check_graph(table, "z -> {x y}; kind -> {y flag}").ok
    for graph, pair, test in [
        ("z -> {x y}; kind -> flag", {"kind", "y"}, "fisher_z"),
        ("z -> {x y}; kind -> y; flag", {"kind", "flag"}, "chi_square"),
    ]:
        worst = ppl.check_graph(table, graph).violations[0]
        assert ({worst.claim.a, worst.claim.b}, worst.test) == (pair, test)
    assert "cannot test" in str(ppl.check_graph(table, "x <- u -> y"))
