import shutil
from xml.etree import ElementTree

import pytest

import ppl
from ppl import Graph, Network, Table

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="graphviz's dot is not installed")

ODD = [
    'say "hi"',
    "<b>x</b>",
    "a&amp;&b;",
    "port:n",
    "back\\",
    "\\N",
    "node",
    "%1",
    "née",
    '"]; evil [label="',
]


def texts(svg):
    return sorted(element.text for element in ElementTree.fromstring(svg).iterfind(".//{*}text"))


def test_dot_marks_each_kind_of_edge(tmp_path):
    Graph("a -> b; a <-> c; b -- c").draw(tmp_path / "g.dot")
    dot = (tmp_path / "g.dot").read_text()
    assert '"a" -> "b";' in dot
    assert '"a" -> "c" [dir=both' in dot
    assert '"b" -> "c" [dir=none]' in dot


@needs_dot
def test_names_are_shown_as_they_are_written():
    graph = Graph(directed=[(name, "line\nbreak\x1b") for name in ODD])
    assert texts(graph._repr_svg_()) == sorted([*ODD, "line\\nbreak\\x1b"])


@needs_dot
def test_nodes_show_their_marginals_and_states_stay_text(tmp_path):
    network = Network({name: Table([name, "no"], [], [0.25, 0.75]) for name in ODD})
    network.graph.draw(tmp_path / "g.svg", ppl.infer(network))
    assert texts((tmp_path / "g.svg").read_bytes()) == sorted(ODD * 2 + ["no", "25.0%", "75.0%"] * len(ODD))


def test_the_least_probable_of_many_states_share_a_bar():
    network = Network({"n": Table(range(20), [], [0.01] * 10 + [0.09] * 10)})
    dot = network.graph.to_dot(ppl.infer(network))
    assert "(9 more)" in dot
    assert dot.count("9.0%") == 11


@needs_dot
@pytest.mark.parametrize(("name", "start"), [("g.png", b"\x89PNG"), ("g.PDF", b"%PDF")])
def test_the_suffix_picks_the_format(tmp_path, name, start):
    Graph("a -> b").draw(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(ppl.DataError, match=r"\.svg"):
        Graph("a -> b").draw(tmp_path / "g.bmp")


def test_without_graphviz_pictures_fail_clearly_and_notebooks_show_text(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ppl.Error, match="Install it"):
        Graph("a -> b").draw(tmp_path / "g.svg")
    assert Graph("a -> b")._repr_svg_() is None
    assert not list(tmp_path.iterdir())
