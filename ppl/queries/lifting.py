"""From a term that speaks of several worlds to an ordinary one about their twin model."""

from collections.abc import Callable
from typing import Any

from ppl.causal.counterfactuals.worlds import FACTUAL, Copy, World
from ppl.core.errors import ModelError
from ppl.queries.binding import Scope, bare_number
from ppl.queries.clauses import interventions, is_counterfactual
from ppl.syntax.query import Counterfactual, Expression, Index, Operation, Setting, Term, Word

Settings = tuple[Setting, ...]


class Lifting:
    """`place` gives the twin's name for each copy of a site that the term mentions."""

    def __init__(self, scope: Scope, place: Callable[[Copy], str]) -> None:
        self.scope, self.place = scope, place
        self.names: set[str] = set()  # of those sites
        self._worlds: dict[frozenset[Setting], World] = {frozenset(): FACTUAL}

    def term(self, term: Term) -> Term:
        """Conditions are placed first, so that the worlds which they speak of run first."""
        conditions = tuple(self._lift(node, ()) for node in term.conditions)
        return Term(
            term.kind, tuple(self._lift(node, (), is_site=True) for node in term.targets), conditions, ()
        )

    def _lift(self, node: Expression, settings: Settings, is_site: bool = False) -> Expression:
        """A bare number is a site only where one is expected, as for `Scope`."""
        if (is_site or bare_number(node) is None) and (name := self.scope.name(node)) is not None:
            self.names.add(name)
            return Word(self.place(Copy(name, self._world(settings))), quoted=True)
        match node:
            case Counterfactual(base, own):
                return self._lift(base, _within(settings, own), is_site=True)
            case Index(base, keys):
                return Index(self._lift(base, settings, is_site=True), keys)
            case Operation("=" | "!=" as operator, (left, right)):
                site = self.scope.elements(_factual(left))
                is_value = (
                    site
                    and not is_counterfactual(right)
                    and self.scope.value(site.variable, right) is not None
                )
                right = right if is_value else self._lift(right, settings)
                return Operation(operator, (self._lift(left, settings, is_site=True), right))
            case Operation("<" | "<=" | ">" | ">=" as operator, (left, right)):
                return Operation(operator, (self._lift(left, settings, True), self._lift(right, settings)))
            case Operation(operator, operands):
                return Operation(operator, tuple(self._lift(operand, settings) for operand in operands))
            case Word(reading=reading) if reading is not None:
                return self._lift(reading, settings)
        self.scope.quantity(node)  # raises for a misspelt name
        return node

    def _world(self, settings: Settings) -> World:
        if (key := frozenset(settings)) not in self._worlds:
            links = {each: link for each in settings if (link := self._link(each)) is not None}
            constants = interventions(self.scope, [each for each in settings if each not in links])
            copies = dict(links.values())
            if len(copies) < len(links) or copies.keys() & constants:
                raise ModelError("A counterfactual sets one site twice. Give it one value.")
            shown = constants | {name: copy.label for name, copy in copies.items()}
            label = ", ".join(f"{name}={_brief(value)}" for name, value in shown.items())
            while any(label == world.label for world in self._worlds.values()):
                label += "'"
            self._worlds[key] = World(label, constants, copies)
        return self._worlds[key]

    def _link(self, setting: Setting) -> tuple[str, Copy] | None:
        """The site that takes its value from a site, and that one's copy."""
        target, value = setting
        name = self.scope.name(target)
        if value is None or not (
            is_counterfactual(value) or (name and self.scope.value(self.scope.variables[name], value) is None)
        ):
            return None
        settings: Settings = ()
        while isinstance(value, Counterfactual):
            settings, value = _within(settings, value.settings), value.base
        if name is None or (source := self.scope.name(value)) is None:
            raise ModelError(
                "A counterfactual sets a site to a number, a state or a whole site, as in y[x=1, m=m[x=0]]. "
                "Name any other formula with `ppl.deterministic`."
            )
        return name, Copy(source, self._world(settings))


def _within(outer: Settings, inner: Settings) -> Settings:
    """The nearer setting of a site has the last word."""
    return (*inner, *(each for each in outer if all(each.target != own.target for own in inner)))


def _factual(node: Expression) -> Expression:
    match node:
        case Counterfactual(base):
            return _factual(base)
        case Index(base, keys):
            return Index(_factual(base), keys)
    return node


def _brief(value: Any) -> str:
    return str(value) if isinstance(value, str | int | float) else "..."
