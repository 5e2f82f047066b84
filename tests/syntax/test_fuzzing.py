"""Whatever a file holds, reading it gives a valid network or a `ParseError`."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ppl import ParseError

SUFFIXES = ["bif", "net", "xmlbif", "xdsl", "uai"]
ODD = st.sampled_from(
    [
        b"",
        b"-1",
        b"0",
        b"1e308",
        b"1e999",
        b"nan",
        b"9" * 30,
        b"\xff",
        b"\x00",
        b'"',
        b"\\",
        b"/*",
        b"&x;",
        b"\n",
    ]
)
POSITIONS = st.integers(0, 10**4)


def assert_valid_or_refused(read_text, suffix, content):
    try:
        network = read_text(suffix, content)
    except ParseError as error:
        assert error.file
        assert str(error).isprintable()
    else:
        assert all((factor.table >= 0).all() for factor in network.factor_graph.factors)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=200)
@given(st.lists(st.tuples(POSITIONS, st.integers(0, 4), POSITIONS | ODD), min_size=1, max_size=3))
def test_a_mutated_file_is_read_or_refused(samples, read_text, suffix, edits):
    words = re.findall(rb"[\w.]+|\W", samples[suffix].encode())
    for position, removed, new in edits:
        start = position % len(words)
        words[start : start + removed] = [words[new % len(words)] if isinstance(new, int) else new]
    assert_valid_or_refused(read_text, suffix, b"".join(words))


@pytest.mark.parametrize("suffix", SUFFIXES)
@settings(max_examples=30)
@given(st.binary() | st.text().map(str.encode))
def test_noise_is_refused(read_text, suffix, content):
    with pytest.raises(ParseError):
        read_text(suffix, content)
