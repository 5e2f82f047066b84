from itertools import product

import ppl
from ppl.syntax.graph import parse_graph


def outcome(text):
    try:
        return parse_graph(text)
    except ppl.ParseError:
        return None


def test_plain_text_means_what_the_grammar_says():
    pieces = ["a", " é.1 ", " -> ", "\t<- ", " -- ", "<->", ";", "\r\n"]
    for text in map("".join, product(pieces, repeat=3)):
        assert outcome(text) == outcome(text + "# a comment, which only the grammar reads"), text
