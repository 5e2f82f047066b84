import math
from contextlib import suppress
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import ppl
from ppl import Network, Table
from ppl.syntax.query import parse_query

ODD = Network(
    {
        "age": Table(["<5", "5-12", "0_5", "1.0", "very old", "b"], [], [0.01, 0.02, 0.04, 0.08, 0.16, 0.69]),
        "b": Table(["b", "<5"], [], [0.75, 0.25]),
        "light-on": Table(["<5", "true"], [], [0.4, 0.6]),
        "7": Table(["10", "2"], [], [0.3, 0.7]),
        "E": Table([2, 1], [], [0.1, 0.9]),
        "a (b)": Table(["x, y", 'say "hi"'], [], [0.2, 0.8]),
    }
)


def joint(network, **do):
    """Every assignment with its probability, by the truncated product."""
    for values in product([0, 1], repeat=4):
        case = dict(zip(network.variables, values, strict=True))
        factors = [
            case[name] == do[name] if name in do else table.probs[*map(case.get, table.parents), case[name]]
            for name, table in network.nodes.items()
        ]
        yield case, math.prod(factors)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("P(Y=1)", 0.343),
        ("P(Y=1 | X=1)", 136 / 205),
        ("P(Y=1 | do(X=1)) - P(Y=1 | do(X=0))", 0.3),
        ("P(Y=1 | do(X=1), D=1)", 13 / 17),
        ("P(Z=1 | Y=1, do(X=1))", 6 / 13),
        ("P(X=1 | do(X=1), X=1)", 1),
        ("P(X=0, Y=1 | do(X=1))", 0),
        ("P(X=1, X=0)", 0),
        ("P(X=1, Y=1) / P(X=1)", 136 / 205),
        ("E[2 * Y + 1 | do(X=1, Z=0)]", 1.8),
        ("logit(P(Z=1)) - log(3 / 7)", 0),
        ("max(P(Z=1), P(Z=0)) ^ 2", 0.49),
    ],
)
def test_models_and_their_posteriors_give_the_known_answers(confounded, text, expected):
    answer = ppl.query(confounded, text)
    assert type(answer) is float
    assert answer == approx(expected, abs=1e-12)
    assert ppl.query(ppl.infer(confounded), text) == approx(expected, abs=1e-12)


numbers = st.recursive(
    st.sampled_from(["Z", "X", "Y", "D", "0.5", "2.0"]),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner),
    max_leaves=4,
)
events = st.recursive(
    st.builds(
        "{} {} {}".format, st.sampled_from("ZXYD"), st.sampled_from(["==", "!="]), st.sampled_from("01XD")
    )
    | st.builds("{} {} {}".format, numbers, st.sampled_from(["<", ">="]), numbers),
    lambda inner: st.builds("({} {} {})".format, inner, st.sampled_from(["and", "or", "and not"]), inner),
    max_leaves=3,
)


@given(events, numbers, events, st.dictionaries(st.sampled_from("ZXY"), st.integers(0, 1), max_size=2))
def test_any_query_agrees_with_python_on_the_whole_joint(confounded, event, number, condition, do):
    cases = [(case, p) for case, p in joint(confounded, **do) if p and eval(condition, dict(case))]
    after = ", ".join([condition, *(f"do({name}={value})" for name, value in do.items())])
    for text, formula in [(f"P({event} | {after})", event), (f"E[{number} | {after}]", number)]:
        if cases:
            expected = sum(eval(formula, dict(case)) * p for case, p in cases) / sum(p for _, p in cases)
            assert ppl.query(confounded, text) == approx(expected, abs=1e-12)
        else:
            with pytest.raises(ppl.ImpossibleEvidence):
                ppl.query(confounded, text)


def test_sites_without_values_give_tables(confounded):
    assert ppl.query(confounded, "P(Y | do(X=1))") == approx({0: 0.48, 1: 0.52})
    assert ppl.query(confounded, "P(Z, X)") == approx(
        {(0, 0): 0.56, (0, 1): 0.14, (1, 0): 0.03, (1, 1): 0.27}
    )
    assert ppl.query(confounded, "P(Z + X)") == approx({0: 0.56, 1: 0.17, 2: 0.27})
    assert ppl.query(confounded, "P(Z | Z > X)") == {0: 0, 1: 1}
    assert ppl.query(ODD, "P(b | b != <5)") == {"b": 1, "<5": 0}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("P(age=<5)", 0.01),
        ("P(age=5-12)", 0.02),
        ("P(age=0_5 or age=1.0)", 0.12),
        ("P(age = very old | age != b)", 16 / 31),
        ("P(age=b)", 0.69),
        ("P(light-on=b)", 0.1),
        ("P(b=light-on | light-on=<5)", 0.25),
        ("P(7=2)", 0.7),
        ("P(7 > 5)", 0.3),
        ("E[7]", 4.4),
        ("E['7' + 7]", 11.4),
        ("P(E=1.0) + E[E]", 2),
        (r"""P("a (b)"='x, y') + P('a (b)' = "say \"hi\"" | do(age=<5))""", 1),
    ],
)
def test_states_are_matched_as_text_before_anything_else(text, expected):
    assert ppl.query(ODD, text) == approx(expected)


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("P(Age=b)", ppl.ModelError, "no site named 'Age'. Did you mean 'age'"),
        ("P(age=b | B=b)", ppl.ModelError, "no site named 'B'"),
        ("P(age=b | do(B=b))", ppl.ModelError, "'B'"),
        ("P(8=1)", ppl.ModelError, "no site named '8'"),
        ("P(8)", ppl.ModelError, "no site named '8'"),
        ("P(age=1)", ppl.DataError, "'age' has no state '1'"),
        ("P(7=0)", ppl.DataError, "'7' has no state '0'"),
        ("P(b | do(age=young))", ppl.DataError, "no state 'young'"),
        ("E[age]", ppl.ModelError, "not numbers"),
        ("P(age=b | b)", ppl.ModelError, "b=1"),
        ("P(age=b, b)", ppl.ModelError, "every site"),
        ("P(age | do(b))", ppl.ModelError, "must set 'b'"),
        ("P(age | do(b=b, b=<5))", ppl.ModelError, "twice"),
        ("P(age) * 2", ppl.ModelError, "table"),
        ("age=b", ppl.ModelError, r"inside P\("),
        ("P(E[0]=1)", ppl.ModelError, "too many"),
        ("E[ln(E)]", ppl.ModelError, "no function named 'ln'"),
        ("E[log(-E)]", ppl.ModelError, "undefined"),
        ("P(age=b | b=b, b=<5)", ppl.ImpossibleEvidence, "'b'"),
    ],
)
def test_a_bad_question_names_its_fault(text, error, message):
    with pytest.raises(error, match=message):
        ppl.query(ODD, text)


def test_odd_names_serve_in_counterfactuals():
    assert ppl.query(ODD, "P(age[b=b]=b)") == approx(0.69)
    assert ppl.query(ODD, "E[7[b=b, 7=7[b=<5]]]") == approx(4.4)
    assert ppl.query(ODD, "P((light-on)[light-on=true]=true | light-on=<5)") == 1


def test_evidence_may_be_given_outside_the_text(confounded):
    soft = {"X": ppl.Likelihood([0.2, 0.8])}
    assert ppl.query(confounded, "P(Z=1)", given=soft) == approx(111 / 223)
    assert ppl.query(ppl.infer(confounded, given=soft), "P(Y=1 | X=1)") == approx(136 / 205)
    assert ppl.query(ppl.condition(confounded, {"D": 1}), "P(Y=1 | do(X=1), D=1)") == approx(13 / 17)


@pytest.mark.parametrize("nesting", ["X = ({})", "not ({})", "({}) * X + 0 > 0", "max(X, {}) > 0"])
def test_the_deepest_query_that_parses_is_answered(confounded, nesting):
    text = "X=1"
    with suppress(ppl.ParseError):
        while parse_query(f"P({nesting.format(text)})"):
            text = nesting.format(text)
    cases = joint(confounded)
    holds = {x: x == 1 for x in (0, 1)}
    for _ in range(text.count("(")):
        holds = {x: eval(nesting.replace("X =", "X ==").format(holds[x]), {"X": x}) for x in holds}
    assert ppl.query(confounded, f"P({text})") == approx(sum(p for case, p in cases if holds[case["X"]]))


def test_a_table_of_data_is_not_silently_ignored(confounded):
    with pytest.raises(ppl.DataError, match="given="):
        ppl.query(confounded, "P(Y=1)", {"X": [1]})


def test_a_long_conjunction_needs_no_joint_table():
    sticky = [[0.9, 0.1], [0.1, 0.9]]
    tables = {f"x{i}": Table(["a", "b"], [f"x{i - 1}"], sticky) for i in range(1, 60)}
    chain = Network({"x0": Table(["a", "b"], [], [0.5, 0.5]), **tables})
    run = ", ".join(f"x{i}=a" for i in range(1, 59))
    for source in chain, ppl.infer(chain):
        assert ppl.query(source, f"P({run})") == approx(0.5 * 0.9**57)
        assert ppl.query(source, f"P({run}, x59 != a | x0 != a)") == approx(0.01 * 0.9**57)
        assert ppl.query(source, f"P(x0=a, {run} | do(x30=a), x0=a)") == approx(0.9**57)
        assert ppl.query(source, f"P({run} | x9=b)") == 0
        assert ppl.query(source, f"P(x59=a | {run})") == approx(0.9)


def test_rows_of_evidence_give_an_answer_each(confounded):
    rows = ppl.infer_rows(confounded, {"X": [1, None]}, ["Y"])
    assert ppl.query(rows, "P(Y=1)") == approx([136 / 205, 0.343])
    assert ppl.query(rows, "E[mean(Y)]") == approx(np.mean([136 / 205, 0.343]))


def test_sensitivity_is_the_slope_of_the_query(confounded):
    text, step = "P(Y=1 | D=1, do(X=1))", 1e-6
    frame = ppl.sensitivity(confounded, text)
    nudged = [confounded.replace("Z", Table([0, 1], [], [0.7 - h, 0.3 + h])) for h in (step, -step)]
    slope = (ppl.query(nudged[0], text) - ppl.query(nudged[1], text)) / (2 * step)
    assert frame.query("variable == 'Z' and state == 1").derivative.item() == approx(slope, rel=1e-6)
    with pytest.raises(ppl.ModelError, match="equalities"):
        ppl.sensitivity(confounded, "P(Y > 0)")
    with pytest.raises(ppl.ModelError, match="no site named 'y'"):
        ppl.sensitivity(confounded, "P(y=1)")


def test_sensitivity_heeds_an_open_intervention(confounded):
    with ppl.do({"X": 1}):
        frame = ppl.sensitivity(confounded, "P(Y=1)")
    assert frame.equals(ppl.sensitivity(confounded, "P(Y=1 | do(X=1))"))
