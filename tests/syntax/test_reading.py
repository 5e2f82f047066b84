import gzip
import itertools

import numpy as np
import pytest

from ppl import DataError, ModelError, ParseError
from ppl.networks import read
from ppl.syntax import storage

SUFFIXES = ["bif", "net", "xmlbif", "xdsl", "uai"]
SAVINGS = {
    "as is": str.encode,
    "with a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "on Windows": lambda text: text.replace("\n", "\r\n").encode(),
    "with carriage returns": lambda text: text.replace("\n", "\r").encode(),
    "gzipped": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_the_child_varies_fastest_and_then_the_last_parent(samples, read_text, suffix, saving):
    network = read_text(suffix, SAVINGS[saving](samples[suffix]))
    a, b, c = (network.table(name).probs for name in network.variables[:3])
    assert c[1, 0, 1] == 0.6
    assert a @ c[..., 1] @ b == pytest.approx(0.388)


LABELLED = """
variable A { type discrete [2] { lo, hi }; }  variable B { type discrete [2] { on, off }; }
variable C { type discrete [2] { t, f }; }
probability (A) { table 0.5 0.5; }  probability (B) { table 0.5 0.5; }
probability (C | A, B) { %s }
"""
ROWS = ["(hi, off) 0.4, 0.6;", "(lo, on) 0.1, 0.9;", "(lo, off) 0.2, 0.8;", "(hi, on) 0.3, 0.7;"]


def test_bif_rows_are_matched_by_label(read_text):
    for rows in itertools.permutations(ROWS):
        probs = read_text("bif", LABELLED % " ".join(rows)).table("C").probs
        assert probs[..., 0].tolist() == [[0.1, 0.2], [0.3, 0.4]]
    with pytest.raises(ParseError, match=r"row for \(hi, on\).*'C'"):
        read_text("bif", LABELLED % " ".join(ROWS[:3]))


def test_in_a_bif_table_the_child_varies_slowest(read_text):
    probs = read_text("bif", LABELLED % "TABLE .1 .2 .3 .4 .9 .8 .7 .6;").table("C").probs
    assert probs[..., 0].tolist() == [[0.1, 0.2], [0.3, 0.4]]


@pytest.mark.parametrize(
    "states", [("<5", ">=7.5"), ("Asy/Patch", "very high"), ("[0_1)", "(1_2]"), ("table", "é")]
)
def test_bare_bif_states_may_hold_punctuation(read_text, states):
    text = (
        (LABELLED % " ".join(ROWS))
        .replace("off", states[1])
        .replace("on,", "on ,")
        .replace("on ", f"{states[0]} ")
    )
    network = read_text("bif", text.replace("on)", f"{states[0]})"))
    assert network.states("B") == states
    assert network.table("C").probs[..., 0].tolist() == [[0.1, 0.2], [0.3, 0.4]]


def test_bytes_that_are_not_utf8_matter_only_in_names(samples, read_text):
    assert read_text("bif", ("// Søren\n" + samples["bif"]).encode("latin-1")).variables == ("A", "B", "C")
    with pytest.raises(ParseError, match="'C' is not UTF-8"):
        read_text("bif", samples["bif"].replace("c0", "sø").encode("latin-1"))
    with pytest.raises(ParseError, match="UTF-16"):
        read_text("net", samples["net"].encode("utf-16"))


def test_xdsl_has_deterministic_and_noisy_nodes(samples, read_text):
    network = read_text("xdsl", samples["xdsl"])
    assert network.table("D").probs.tolist() == [[0, 1], [1, 0], [0, 1]]
    assert network.table("E").probs[..., 1] == pytest.approx(0.9 * np.outer([1, 0.5], [1, 0.25, 0.8]))


def test_xdsl_written_by_agrum_has_the_first_parent_fastest(samples, read_text):
    text = samples["xdsl"].partition("<deterministic")[0]
    text += '</nodes><extensions><genie app="aGrUM 3.3.1"/></extensions></smile>'
    table = read_text("xdsl", text).table("C")
    assert (table.parents, table.probs[0, 1].tolist()) == (("B", "A"), [0.8, 0.2])
    with pytest.raises(ParseError, match=r"aGrUM 4\.0 writes"):
        read_text("xdsl", text.replace("3.3.1", "4.0.0"))


@pytest.mark.parametrize(
    ("attributes", "states"),
    [
        ("", ("0", "1")),
        ("subtype = boolean;", ("false", "true")),
        ("subtype = number; state_values = (5 7.5);", ("5", "7.5")),
        ("subtype = interval; state_values = (0 1 infinity);", ("0 - 1", "1 - infinity")),
    ],
)
def test_hugin_states_without_labels_are_named_by_their_values(read_text, attributes, states):
    node = f'node n {{ states = ("" ""); {attributes} }}'
    text = f"class c {{ inputs = (); {node} potential (n) {{ data = (1 0); }} }}"
    assert read_text("net", text).states("n") == states


# Each replaces some text of a sample. The caret marks where the fault is to be reported.
FAULTS = [
    ("bif", "0.25, 0.75", "0.25, ^O.75", "Expected a finite number, but found 'O.75'"),
    ("bif", "0.25, 0.75", "0.25, ^nan", "Expected a finite number"),
    ("bif", "0.25, 0.75", "0.25, ^0.7_5", "Expected a finite number"),
    ("bif", "0.25, 0.75", "0.25, 0.75, ^0", "Expected 2 numbers for this row of 'C', but found 3"),
    ("bif", "0.4, 0.6;", "0.4, 0.6^", "Expected ';'"),
    ("bif", "(a1, b1) 0.25", "^(a1, b1) 0.35", "'C' given 'A' = 'a1', 'B' = 'b1'.*sum to 1.1"),
    ("bif", "(a1, b1)", "(a1, ^b9)", "'B' has no state 'b9'"),
    ("bif", "(a1, b1)", "^(a1, b0)", r"two rows for \(a1, b0\)"),
    ("bif", "(a1, b1)", "^(a1)", "a state for each of the 2 parents"),
    ("bif", "[ 3 ] {", "[ 4 ] ^{", "Expected 4 states for 'B', but found 3"),
    ("bif", "type discrete [ 2 ] { c0, c1 }", "^type continuous", "'C' is of type 'continuous'"),
    ("bif", "( C | A, B )", "^( C | A, b )", "'b' is not declared. Did you mean 'B'"),
    ("bif", "( A ) { table 0.6, 0.4", "^( A | C ) { default 0.6, 0.4", "'A' -> 'C' -> 'A' form a cycle"),
    ("bif", "variable B", "^varable B", "Expected 'network', 'probability', 'variable' or the end"),
    ("bif", "variable B", "variable ^A", "already declared on line 2"),
    ("bif", "variable B", "variable ^D { type discrete[1] {d}; } variable B", "no table for it"),
    ("bif", "0.95;\n}\n", "0.95;^", "but found the end of the text"),
    ("net", "(0.25 0.75)", "(0.25 ^x)", "Expected a finite number, but found 'x'"),
    ("net", "(0.25 0.75)", "(^0.35 0.75)", "sum to 1.1"),
    ("net", "discrete node B", "^continuous node B", "'B' is of type 'continuous node'"),
    ("net", "node C", "^instance i : other (x = A) {} node C", "'i' is of type 'instance'"),
    ("net", "data = (0.6 0.4)", "model_data = ^(if (B == 1, 2, 3))", "'A' is given by expressions"),
    ("net", "(0.6 0.4); ", "(0.6 0.4) ^", "Expected ';', but found '}'"),
    ("xmlbif", "0.25 0.75", "0.25 ^x", "Expected a finite number"),
    ("xmlbif", "0.25 0.75", "^-0.25 1.25", "not negative"),
    ("xmlbif", "<GIVEN>B</GIVEN>", "^<PARENT>B</PARENT>", "but found <parent>"),
    ("xmlbif", '<VARIABLE TYPE="nature">', '^<VARIABLE TYPE="gaussian">', "'A' is of type 'gaussian'"),
    ("xmlbif", "</NETWORK>", "</^NET>", "mismatched tag"),
    ("xdsl", "</nodes>", '^<equation id="F"/></nodes>', "'F' is a node of type 'equation'"),
    ("xdsl", '<cpt id="B">', '^<cpt id="B" dynamic="plate">', "'B' is a node of type 'temporal'"),
    ("xdsl", "d1 d0 d1", "d1 ^d2 d1", "'D' has no state 'd2'"),
    ("xdsl", "1 0 1 2 0<", "1 0 ^1 1 0<", "each of 0 to 2 once, for 'B'"),
    ("uai", "BAYES", "^BAYS", "Expected 'BAYES' or 'MARKOV'"),
    ("uai", "3 0 1 2", "3 0 ^3 2", r"Expected a variable \(0 to 2\), but found '3'"),
    ("uai", "\n12\n", "\n^11\n", r"number of entries of factor 2 \(12\)"),
    ("uai", "0.25", "^-0.25", "not negative"),
    ("uai", " 0.95", "^", "12 entries for factor 2, but found the end"),
    ("uai", "0.95", "0.95 ^1", "Expected the end of the file"),
]


@pytest.mark.parametrize(("suffix", "old", "new", "message"), FAULTS)
def test_a_fault_is_reported_where_it_stands(samples, read_text, suffix, old, new, message):
    before, after = samples[suffix].replace(old, new, 1).split("^")
    with pytest.raises(ParseError, match=message) as caught:
        read_text(suffix, before + after)
    place = (caught.value.line, caught.value.column)
    assert place == (before.count("\n") + 1, len(before.rpartition("\n")[2]) + 1)
    assert caught.value.file.endswith(f"model.{suffix}")


@pytest.mark.parametrize(
    "subset", ['[<!ENTITY e "a0">]', '[<!ENTITY e SYSTEM "other.txt">]', 'SYSTEM "b.dtd"']
)
def test_xml_entities_are_not_expanded(samples, read_text, subset):
    text = samples["xmlbif"].replace("<BIF", f"<!DOCTYPE BIF {subset}><BIF").replace("a0<", "&e;<")
    with pytest.raises(ParseError, match="entity 'e' is not expanded"):
        read_text("xmlbif", text)


def test_input_past_a_limit_is_refused(read_text, monkeypatch):
    names = [f"v{i}" for i in range(40)]
    wide = "".join(f"variable {name} {{ type discrete[2] {{a, b}}; }}" for name in names)
    with pytest.raises(ParseError, match="'v0' is too large"):
        read_text("bif", wide + f"probability ({' '.join(names)}) {{ default 1 0; }}")
    with pytest.raises(ParseError, match="nested more than 100"):
        read_text("xdsl", "<a>" * 1000)
    with pytest.raises(ParseError, match="a number of states"):
        read_text("uai", "MARKOV 1 1000000000000 0")
    monkeypatch.setattr(storage, "MOST_BYTES", 2**20)
    with pytest.raises(ParseError, match="more than 1 MiB"):
        read_text("bif.gz", gzip.compress(b" " * 2**22))


def test_a_file_that_cannot_be_opened_says_why(read_text, tmp_path):
    with pytest.raises(DataError, match="No such file"):
        read(tmp_path / "absent.bif")
    with pytest.raises(DataError, match="names no network format"):
        read_text("txt", "")
    with pytest.raises(ParseError, match="cut short"):
        read_text("BIF.GZ", gzip.compress(b"network a {}")[:-9])


def test_uai_tables_stay_as_written(samples, read_text):
    network = read_text(
        "uai", samples["uai"].replace("0.5 0.3 0.2", "5 3 2").replace("0.6 0.4", "0.6 0.399999")
    )
    assert network.table("1").probs.tolist() == [5, 3, 2]
    assert [factor.child for factor in network.factor_graph.factors] == [None, None, 2]
    assert not network.is_normalised
    assert network.do({"0": 1, "2": 0}).interventions == {"0": "1", "2": "0"}
    with pytest.raises(ModelError, match="no causal meaning"):
        network.do({"1": 0})


@pytest.mark.parametrize(
    ("text", "evidence"),
    [
        ("2 1 2 0 1", {"1": "2", "0": "1"}),
        ("1\n2 1 2 0 1\n", {"1": "2", "0": "1"}),
        ("1 1 0", {"1": "0"}),
        ("1 1 1 0", {"1": "0"}),
        ("1\n0", {}),
        ("0", {}),
        ("", {}),
        ("1 1 3", r"a state of variable 1 \(0 to 2\)"),
        ("2 1 0 1 1", "was given before"),
        ("3 0 0 1 1", "but found the end"),
        ("2\n1 0 0\n1 1 1", "2 samples"),
    ],
)
def test_uai_evidence_is_read_in_both_layouts(samples, read_text, tmp_path, text, evidence):
    network, path = read_text("uai", samples["uai"]), tmp_path / "model.uai.evid"
    path.write_text(text)
    if isinstance(evidence, dict):
        assert network.read_evidence(path) == evidence
    else:
        with pytest.raises(ParseError, match=evidence):
            network.read_evidence(path)
