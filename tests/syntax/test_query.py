import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ppl
from ppl.syntax.query import Counterfactual, Index, Operation, Setting, Term, Word, parse_query


def test_a_term_parts_its_conditions_from_its_interventions():
    a, b, c, one = map(Word, "abc1")
    assert parse_query("P(a | b > 1 and do(c=1, a))") == Term(
        "P", (a,), (Operation(">", (b, one)),), (Setting(c, one), Setting(a, None))
    )


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("E[-a^b^c * d + e]", "E(((-(a ** (b ** c))) * d) + e)"),
        ("E[a - b - c] / 2 / 3", "(E[(a - b) - c] / 2) / 3"),
        ("P(not a == 1 or b < 2 & c > 3)", "P((not (a = 1)) or ((b < 2) and (c > 3)))"),
        ("P(0 < x <= 1e-3)", "P(0 < x, x <= 1e-3)"),
    ],
)
def test_operators_bind_as_in_python(text, same):
    assert parse_query(text) == parse_query(same)


@pytest.mark.parametrize("state", ["<5", ">=7.5", "12+", "5-12", "0_5", "Asy/Patch", "very high", "or", "né"])
def test_a_state_needs_no_quotes(state):
    term = parse_query(f"P(a={state} and b = {state} | do(c={state}))")
    values = [*(target.operands[1] for target in term.targets), term.settings[0].value]
    assert [value.text for value in values] == [state] * 3


def test_sites_may_be_called_p_e_and_do():
    (target,) = parse_query("E[E[P] + do]").targets
    assert target == Operation("+", (Index(Word("E"), (Word("P"),)), Word("do")))


def test_counterfactuals_nest():
    x, y, m = map(Word, "xym")
    mediator = Counterfactual(m, (Setting(x, Word("0")),))
    (target,) = parse_query("E[y[x=1, m=m[x=0]]]").targets
    assert target == Counterfactual(y, (Setting(x, Word("1")), Setting(m, mediator)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the end of the text"),
        ("P(a=1", "column 6: Expected '\\)'"),
        ("P(a=1 b=2)", "column 7: .*found 'b'"),
        ("P(a=1 | b=1 | c=1)", "column 13"),
        ("P(a=)", "column 5: Expected .*a value"),
        ("P(do(a=1))", "after the '\\|'"),
        ("P(P(a=1) > 0)", "cannot hold another"),
        ("p(a=1 | b=1)", "such as P"),
        ("E[a, b]", "one quantity"),
        ("P(a:b)", "Quote"),
        ("P(" + "-" * 5000 + "a)", "nests too deeply"),
        ("P(" + "0 < (" * 60 + "a" + ") < 1" * 60 + ")", "nests too deeply"),
        ("P(a)" + " " * 100_000, "characters"),
    ],
    ids=lambda value: value[:20],
)
def test_a_malformed_query_says_where_and_why(text, message):
    with pytest.raises(ppl.ParseError, match=message):
        parse_query(text)


@settings(max_examples=500)
@given(st.lists(st.sampled_from([*"PE()[]|,=<-*:'\" a1", "P(", "E[", "do(", " and ", "not "])).map("".join))
def test_any_text_parses_or_raises_a_parse_error(text):
    try:
        assert isinstance(parse_query(text), Term | Operation | Word)
    except ppl.ParseError as error:
        assert 1 <= error.column <= len(text) + 1
