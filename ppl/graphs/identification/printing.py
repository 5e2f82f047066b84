"""Formulas as text and as LaTeX."""

import re
from collections.abc import Collection, Iterable, Mapping

from ppl.core.text import printable, quote
from ppl.graphs.diagram import Names
from ppl.graphs.identification.formulas import Factor, Formula, Probability, Sum

Spelling = Mapping[str, str]  # how each variable in scope is written

_DEEPEST = 3  # a sum that lies deeper gets a name, since writing shared parts out can take exponential space
_SPECIAL = {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}"}


class Text:
    """Writes one formula. Variables are listed in the order of `rank`, those `asked` about first."""

    bar, operator, line = " | ", "do", "\n"

    def __init__(self, rank: Mapping[str, int], asked: Collection[str] = ()) -> None:
        self.rank, self.asked = rank, asked
        self._labels: dict[Sum, str] = {}

    def name(self, name: str) -> str:
        return printable(name if re.fullmatch(r"[\w.]+", name) else quote(name))

    def sum(self, names: list[str]) -> str:
        return f"Σ_{names[0]}" if len(names) == 1 else f"Σ_{{{', '.join(names)}}}"

    def group(self, text: str) -> str:
        return f"[{text}]"

    def ratio(self, above: list[str], below: list[str]) -> str:
        return f"{' '.join(above)} / {below[0] if len(below) == 1 else self.group(' '.join(below))}"

    def label(self, number: int) -> str:
        return f"f{number}"

    def term(self, targets: list[str], given: list[str], mean: bool = False) -> str:
        inside = self.bar.join(", ".join(part) for part in (targets, given) if part)
        return f"E[{inside}]" if mean else f"P({inside})"

    def formula(self, formula: Formula, scope: Spelling, mean: str | None = None, depth: int = 0) -> str:
        """With `mean`, the formula's expectation in that variable."""
        if mean is not None and not _is_linear(formula, mean):
            return f"{self.sum([scope[mean]])} {scope[mean]} {self.group(self.formula(formula, scope))}"
        above, below = (
            [factor for factor in sorted(formula, key=self._place) for _ in range(sign * formula[factor])]
            for sign in (1, -1)
        )

        def written(factor: Factor, is_last: bool) -> str:
            if isinstance(factor, Probability):
                is_mean = mean in factor.targets
                return self.term(self.spelt(factor.targets, scope), self.spelt(factor.given, scope), is_mean)
            if depth >= _DEEPEST and mean not in factor.free:
                label = self._labels.setdefault(factor, self.label(len(self._labels) + 1))
                return f"{label}({', '.join(self.spelt(factor.free, scope))})"
            primed = {name: self._fresh(name, scope) for name in factor.bound}
            body = self.formula(
                factor.body, {**scope, **primed}, mean if mean in factor.free else None, depth + 1
            )
            text = f"{self.sum(self.spelt(factor.bound, primed))} {body}"
            return text if is_last else self.group(text)

        top = [written(factor, not below and at == len(above)) for at, factor in enumerate(above, 1)] or ["1"]
        return self.ratio(top, [written(factor, False) for factor in below]) if below else " ".join(top)

    def definitions(self) -> str:
        """A line for each sum that has been given a name."""
        lines: list[str] = []
        while len(lines) < len(self._labels):
            factor, label = list(self._labels.items())[len(lines)]
            scope = {name: self.name(name) for name in factor.free}
            head = f"{label}({', '.join(self.spelt(factor.free, scope))})"
            lines.append(f"{self.line}{head} = {self.formula({factor: 1}, scope, depth=_DEEPEST - 1)}")
        return "".join(lines)

    def spelt(self, names: Iterable[str], scope: Spelling) -> list[str]:
        return [
            scope[name] for name in sorted(names, key=lambda name: (name not in self.asked, self.rank[name]))
        ]

    def _fresh(self, name: str, scope: Spelling) -> str:
        plain = self.name(name)
        return plain + "'" + scope[name].removeprefix(plain).partition("=")[0] if name in scope else plain

    def _place(self, factor: Factor) -> tuple[bool, list[int], list[int]]:
        """Sums go last, and effects before their causes."""
        own: Names = factor.bound if isinstance(factor, Sum) else factor.targets
        first, second = (sorted(-self.rank[name] for name in names) for names in (own, factor.free))
        return isinstance(factor, Sum), first, second


class Latex(Text):
    bar, operator, line = r" \mid ", r"\mathrm{do}", r" \\ "

    def name(self, name: str) -> str:
        if re.fullmatch("[A-Za-z]|[0-9.]+", name):
            return name
        escaped = re.sub(
            r"[\\^~#$%&_{}]", lambda match: _SPECIAL.get(match[0], "\\" + match[0]), printable(name)
        )
        return rf"\text{{{escaped}}}"

    def sum(self, names: list[str]) -> str:
        return rf"\sum_{{{', '.join(names)}}}"

    def group(self, text: str) -> str:
        return rf"\left[{text}\right]"

    def ratio(self, above: list[str], below: list[str]) -> str:
        return rf"\frac{{{' '.join(above)}}}{{{' '.join(below)}}}"

    def label(self, number: int) -> str:
        return f"f_{{{number}}}"


def _is_linear(formula: Formula, name: str) -> bool:
    """Whether `name` occurs just once, as the only target of a probability in a numerator."""
    users = [factor for factor in formula if name in factor.free]
    if len(users) != 1 or formula[users[0]] != 1:
        return False
    return _is_linear(users[0].body, name) if isinstance(users[0], Sum) else users[0].targets == {name}
