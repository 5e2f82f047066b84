import pytest

import ppl
from benchmarks.posteriors import references


@pytest.mark.parametrize("name", references.NAMES)
def test_default_inference_matches_the_reference(name, shared_data):
    posterior = ppl.infer(references.load_model(name), references.load_data(name), seed=1)
    draws = {parameter: posterior.draws(parameter) for parameter in references.load_reference(name)}
    assert posterior.diagnostics.ok
    assert references.mismatches(name, draws) == []
