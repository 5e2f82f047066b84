import re

import pytest

from models import kidney_stones


def test_the_intervention_reverses_the_raw_comparison(capsys):
    kidney_stones.main()
    raw, effect = map(float, re.findall(r"[+-]0\.\d+", capsys.readouterr().out.splitlines()[-1]))
    rate = {group: (cured + 1) / (total + 2) for group, (cured, total) in kidney_stones.COUNTS.items()}
    large = (343 + 1) / (700 + 2)
    expected = (1 - large) * (rate[0, 1] - rate[0, 0]) + large * (rate[1, 1] - rate[1, 0])
    assert raw == -0.046
    assert effect == pytest.approx(expected, abs=4 * 0.035 / 2000**0.5 + 0.0005)
