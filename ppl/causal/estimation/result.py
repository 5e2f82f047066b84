"""An estimated effect, with what it rests on."""

from collections.abc import Hashable
from dataclasses import dataclass

from ppl.causal.identification import Estimand
from ppl.core.records import Bounds
from ppl.core.text import printable
from ppl.results.diagnostics import Diagnostics


@dataclass(frozen=True)
class Equation:
    """An estimand that needs more than the graph, and so has no formula in probabilities alone."""

    strategy: str
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, kw_only=True)
class EffectDiagnostics(Diagnostics):
    first_stage_f: float | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class Effect:
    """The change in the mean outcome as the treatment goes from `contrast[0]` to `contrast[1]`.

    `contrast` is None for the slope of a continuous treatment. `interval` has the confidence `level`.
    """

    value: float
    stderr: float
    interval: Bounds
    level: float
    estimand: Estimand | Equation
    method: str
    treatment: str
    outcome: str
    contrast: tuple[Hashable, Hashable] | None
    adjust: tuple[str, ...]
    instrument: tuple[str, ...]
    mediator: tuple[str, ...]
    rows: int
    assumptions: tuple[str, ...]
    diagnostics: EffectDiagnostics

    @property
    def _change(self) -> str:
        return "per unit" if self.contrast is None else "from {!r} to {!r}".format(*self.contrast)

    def explain(self) -> str:
        """In words: the estimate, how it was made, what it assumes, and what the checks found."""
        lines = [
            f"The effect of {self.treatment!r} ({self._change}) on {self.outcome!r} is {self.value:.6g}, "
            f"with standard error {self.stderr:.3g} and {100 * self.level:g}% interval "
            f"[{self.interval.low:.6g}, {self.interval.high:.6g}].",
            f"Method: {self.method}, on {self.rows:,} rows.",
            *f"Estimand: {self.estimand}".splitlines(),
            "It assumes:",
            *(f"- {assumption}" for assumption in self.assumptions),
            *self.diagnostics.problems,
        ]
        return "\n".join(map(printable, lines))

    __str__ = explain

    def __repr__(self) -> str:
        verdict = "" if self.diagnostics.ok else ", failed its checks"
        return f"<Effect {self.value:.6g} ± {self.stderr:.3g} {self._change} by {self.method}{verdict}>"
