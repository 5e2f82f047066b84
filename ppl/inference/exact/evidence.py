"""Evidence on a factor graph: its probability, and who is at fault when that is zero."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ppl.core.errors import TooLarge
from ppl.inference.exact.planner import Planner
from ppl.inference.exact.structure import Structure

Findings = Mapping[int, Any]  # for some variables, a code or an array of likelihood weights

_MOST_TRIALS = 64
_DEAREST_TRIAL = 10**8


def pattern(findings: Findings) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The variables that have a code, and those that have weights."""
    weighted = tuple(variable for variable, found in findings.items() if np.ndim(found))
    return tuple(variable for variable, found in findings.items() if not np.ndim(found)), weighted


def encode(planner: Planner, findings: Findings) -> tuple[list[Any], float]:
    """The list that the planner's plans take, and the logarithm of what the weights were divided by."""
    evidence: list[Any] = [int(findings[variable]) for variable in planner.observed]
    shift = 0.0
    for variable in planner.weighted:
        with np.errstate(divide="ignore"):
            logs = np.log(np.asarray(findings[variable], dtype=float))
        peak = float(logs.max()) if logs.max() > -np.inf else 0.0
        evidence.append(logs - peak)
        shift += peak
    return evidence, shift


def is_possible(planner: Planner, evidence: list[Any], max_bytes: int | None, direct: bool = False) -> bool:
    if planner.weighted and any(logs.max() == -np.inf for logs in evidence[len(planner.observed) :]):
        return False
    if not planner.with_zeros or (direct and planner.directly((), evidence)):
        return True
    return planner.support().all_positive(evidence, max_bytes)


def at_fault(structure: Structure, findings: Findings, max_bytes: int | None) -> list[int]:
    """Some variables whose findings are impossible even without the others.

    Runs of findings are dropped, by halves, while what is left stays impossible. Unless that gets too dear,
    no variable of the result can be spared.
    """

    def impossible(variables: list[int]) -> bool:
        kept = {variable: findings[variable] for variable in variables}
        planner = Planner(structure, *pattern(kept))
        try:
            affordable = planner.support().cost < _DEAREST_TRIAL
            return affordable and not is_possible(planner, encode(planner, kept)[0], max_bytes)
        except TooLarge:
            return False

    suspects = list(findings)
    run, trials = len(suspects), 0
    while run:
        start = 0
        while start < len(suspects) and trials < _MOST_TRIALS:
            trials += 1
            if impossible(rest := suspects[:start] + suspects[start + run :]):
                suspects = rest
            else:
                start += run
        run = (run + 1) // 2 if run > 1 else 0
    return suspects
