import pytest

from ppl.networks import read

ENTRIES = "0.9 0.1 0.8 0.2 0.7 0.3 0.4 0.6 0.25 0.75 0.05 0.95"

SAMPLES = {
    "bif": """network example { property author = "none; at all"; }
variable A { type discrete [ 2 ] { a0, a1 }; }
variable B { type discrete [ 3 ] { b0, b1, b2 }; } // a comment
variable C { type discrete [ 2 ] { c0, c1 }; property see = http://example.org; }
probability ( A ) { table 0.6, 0.4; }
probability ( B ) { default 0.5, 0.3, 0.2; }
probability ( C | A, B ) {
  (a0, b0) 0.9, 0.1;
  (a0, b1) 0.8, 0.2; /* another
  one */ (a0, b2) 0.7, 0.3;
  (a1, b0) 0.4, 0.6;
  (a1, b1) 0.25, 0.75;
  default 0.05, 0.95;
}
""",
    "net": """net { HR_Desc = "100% {made} up; really"; }
node A { states = ("a0" "a1"); utility = "an attribute"; }
discrete node B { states = ("b0" "b1" "b2"); } % a comment
node C { states = ("c0" "c1"); position = (1 2); }
potential (A) { data = (0.6 0.4); }
potential (B |) { data = (0.5 0.3 0.2); }
potential (C | A B) {
  data = (((0.9 0.1) (0.8 0.2) (0.7 0.3)) % A = a0
          ((0.4 0.6) (0.25 0.75) (0.05 0.95)));
}
""",
    "xmlbif": f"""<?xml version="1.0"?>
<BIF VERSION="0.3"><NETWORK><NAME>example</NAME>
<VARIABLE TYPE="nature"><NAME>A</NAME><OUTCOME>a0</OUTCOME><OUTCOME>a1</OUTCOME></VARIABLE>
<VARIABLE><NAME> B </NAME><OUTCOME>b0</OUTCOME><OUTCOME>b1</OUTCOME><OUTCOME>b2</OUTCOME></VARIABLE>
<VARIABLE><NAME>C</NAME><OUTCOME>c0</OUTCOME><OUTCOME>c1</OUTCOME></VARIABLE>
<DEFINITION><FOR>A</FOR><TABLE>0.6 0.4</TABLE></DEFINITION>
<DEFINITION><FOR>B</FOR><TABLE>0.5 0.3 0.2</TABLE></DEFINITION>
<DEFINITION><FOR>C</FOR><GIVEN>A</GIVEN><GIVEN>B</GIVEN><TABLE> <!-- a
comment --> {ENTRIES}</TABLE></DEFINITION>
</NETWORK></BIF>
""",
    "xdsl": f"""<smile version="1.0" id="example"><nodes>
<cpt id="A"><state id="a0"/><state id="a1"/><probabilities>0.6 0.4</probabilities></cpt>
<cpt id="B"><state id="b0"/><state id="b1"/><state id="b2"/><probabilities>0.5 0.3 0.2</probabilities></cpt>
<cpt id="C"><state id="c0"/><state id="c1"/><parents>A B</parents>
<probabilities>{ENTRIES}</probabilities></cpt>
<deterministic id="D"><state id="d0"/><state id="d1"/><parents>B</parents>
<resultingstates>d1 d0 d1</resultingstates></deterministic>
<noisymax id="E"><state id="present"/><state id="absent"/><parents>A B</parents>
<strengths>1 0 1 2 0</strengths><parameters>0.5 0.5 0 1 0.75 0.25 0.2 0.8 0 1 0.1 0.9</parameters></noisymax>
</nodes></smile>
""",
    "uai": f"BAYES # a comment\n3\n2 3 2\n3\n1 0\n1 1\n3 0 1 2\n\n2 0.6 0.4\n3 0.5 0.3 0.2\n12\n{ENTRIES}\n",
}


@pytest.fixture(scope="session")
def samples():
    """One small network in each format, by suffix."""
    return SAMPLES


@pytest.fixture(scope="session")
def read_text(tmp_path_factory):
    folder = tmp_path_factory.mktemp("texts")

    def read_text(suffix, text):
        path = folder / f"model.{suffix}"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(path)

    return read_text
