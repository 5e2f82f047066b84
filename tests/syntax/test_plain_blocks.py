"""BIF blocks of the plainest kind are single tokens. They must mean what the grammar's rules would."""

import gc
import random
import subprocess
import sys

import numpy as np
import pytest

import ppl

PLAIN = """\
network unknown {
}
variable a {
  type discrete [ 2 ] { yes, no };
}
variable b {
  type discrete [ 3 ] { low, mid, high };
}
variable c {
  type discrete [ 2 ] { on, off };
}
probability ( a ) {
  table 0.25, 0.75;
}
probability ( b | a ) {
  (no) 0.3333, 0.3333, 0.3333;
  (yes) 0.5, 0.25, 0.25;
}
probability ( c | b, a ) {
  (low, yes) 0.1, 0.9;
  (mid, yes) 0.2, 0.8;
  (high, yes) 0.3, 0.7;
  (low, no) 0.1, 0.9;
  (mid, no) 0.5, 0.5;
  (high, no) 0.6, 0.4;
}
"""


def outcome(path, text):
    path.write_text(text)
    try:
        network = ppl.read(path)
    except ppl.ParseError as error:
        return error.line, error.column, error.message.lower()
    return {name: (node.states, node.parents, node.probs.tolist()) for name, node in network.nodes.items()}


def test_rows_are_placed_by_their_labels_and_rounding_is_removed(tmp_path):
    tables = outcome(tmp_path / "plain.bif", PLAIN)
    assert np.array(tables["c"][2])[..., 0].tolist() == [[0.1, 0.1], [0.2, 0.5], [0.3, 0.6]]
    np.testing.assert_allclose(tables["b"][2], [[0.5, 0.25, 0.25], [1 / 3] * 3], rtol=1e-15)


def test_any_one_slip_gives_the_same_tables_or_error_as_in_a_block_that_is_not_plain(tmp_path):
    generator, path = random.Random(0), tmp_path / "slip.bif"
    slips = ["", *' \n\t,;(){}"|_-07x', "nan", "1e999", "yes", "table ", "default "]
    for _ in range(500):
        at = generator.randrange(len(PLAIN))
        text = PLAIN[:at] + generator.choice(slips) + PLAIN[at + generator.choice([0, 1, 1, 3]) :]
        capitalised = text.replace("variable", "Variable").replace("probability", "Probability")
        assert outcome(path, text) == outcome(path, capitalised), text


def test_a_query_on_plain_blocks_builds_no_parser_and_loads_no_sampler(tmp_path):
    (tmp_path / "plain.bif").write_text(f"// A heading\n{PLAIN}")
    script = "import ppl, sys; ppl.infer(ppl.read('plain.bif')).marginal('c'); print(*sys.modules)"
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True)
    assert {b"lark", b"ppl.inference.mcmc"}.isdisjoint(run.stdout.split())


@pytest.mark.parametrize("text", [PLAIN, PLAIN[:-9]], ids=["whole", "cut short"])
@pytest.mark.parametrize("is_enabled", [False, True])
def test_reading_leaves_the_garbage_collector_as_it_was(tmp_path, text, is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        outcome(tmp_path / "any.bif", text)
        assert gc.isenabled() == is_enabled
    finally:
        gc.enable()
