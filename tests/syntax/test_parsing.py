import pytest

from ppl import ParseError
from ppl.syntax.parsing import Grammar


class Sum:
    def start(self, numbers):
        return sum(map(int, numbers))


SUM = Grammar(
    r"""
    start: "(" INTEGER ("+" INTEGER)* ")"
    INTEGER: /\d+/
    %ignore /\s+/
    """,
    {"INTEGER": "a number"},
    Sum(),
)


def test_the_builder_makes_the_result():
    assert SUM.parse("(1 + 2 + 3)") == 6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(1 +\n  two)", "sum.txt, line 2, column 3: Expected a number, but found 'two'."),
        ("(1 2)", "sum.txt, line 1, column 4: Expected ')' or '+', but found '2'."),
        ("(1 + 2", "sum.txt, line 1, column 7: Expected ')' or '+', but found the end of the text."),
        ("(1))", "sum.txt, line 1, column 4: Expected the end of the text, but found ')'."),
        ("", "sum.txt, line 1, column 1: Expected '(', but found the end of the text."),
    ],
)
def test_an_error_says_where_and_what_was_expected(text, message):
    with pytest.raises(ParseError) as caught:
        SUM.parse(text, "sum.txt")
    assert str(caught.value) == message
