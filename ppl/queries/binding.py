"""What the words of a query mean in one model: sites, states, labels or numbers."""

import math
import re
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ppl.core.errors import DataError, ModelError
from ppl.core.names import listing, require_known, state_position
from ppl.queries.operators import apply, is_comparison
from ppl.queries.quantities import Applied, Constant, Elements, Quantity, fixed_value
from ppl.results import Axis, Variable
from ppl.syntax.query import Counterfactual, Expression, Index, Operation, Slice, Word

_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_TRUTHS = {"true": 1, "false": 0}


class Assignment(NamedTuple):
    """A site with no axes, equal to a state or a number."""

    name: str
    value: Hashable


def as_number(text: str) -> float | None:
    """The number that `text` spells. Python would read the state 0_5 as 5."""
    if not _NUMBER.fullmatch(text):
        return None
    number = float(text)
    return int(number) if text.lstrip("+-").isdigit() and abs(number) < 2**53 else number


def bare_number(node: Expression) -> float | None:
    """The number that `node` is, if it is a word outside quotes."""
    return as_number(node.text) if isinstance(node, Word) and not node.quoted else None


class Scope:
    """The sites that a query may name."""

    def __init__(self, variables: Mapping[str, Variable]) -> None:
        self.variables = variables

    def quantity(self, node: Expression) -> Quantity:
        """The value of `node`, as numbers. Here a word that spells a number is that number."""
        match node:
            case Word(reading=reading) if reading is not None and node.text not in self.variables:
                return self.quantity(reading)
            case Word() if (number := bare_number(node)) is not None:
                return Constant(float(number))
            case Operation(operator, (left, right)) if is_comparison(operator):
                return self._comparison(operator, left, right)
            case Operation(operator, operands):
                return apply(operator, [self.quantity(operand) for operand in operands])
            case Counterfactual():
                raise ModelError(
                    "A counterfactual such as y[x=1] has no meaning here. Ask `ppl.query` for it."
                )
            case Index(base) if self.elements(base) is None:
                self.quantity(base)
                raise ModelError(
                    "Only a site can be indexed. Put the index after its name, as in a[0] + b[0]."
                )
        if isinstance(node, Word):
            require_known([node.text], self.variables)
        return self.subject(node)

    def subject(self, node: Expression) -> Quantity:
        """Like `quantity`, where a site is expected, so that one may be called 7 or light-on."""
        site = self.elements(node)
        return self.quantity(node) if site is None else Applied(site.variable.numeric, (site,), site.shape)

    def target(self, node: Expression) -> Quantity:
        """What stands before the bar. A site keeps the model's own values, since its states may be text."""
        if isinstance(node, Word) and node.text.isdigit():
            require_known([node.text], self.variables)
        return self.elements(node) or self.quantity(node)

    def event(self, node: Expression) -> Quantity:
        if self.elements(node) is None and (event := self.quantity(node)).is_event:
            return event
        name = self.name(node) or "a"
        raise ModelError(
            f"Expected something true or false, but found a bare value. Write it as in {name}=1."
        )

    def name(self, node: Expression) -> str | None:
        """The name of the site that `node` is, if it is a whole site."""
        text = _spelling(node)
        return text if text in self.variables else None

    def elements(self, node: Expression) -> Elements | None:
        """The site, or the part of one, that `node` is."""
        keys: tuple[Any, ...] = ()
        while isinstance(node, Index):
            if keys and any(isinstance(key, Slice) for key in node.keys):
                raise ModelError(
                    "Put a range and the indices after it in one pair of brackets, as in m[1:, 0]."
                )
            keys, node = node.keys + keys, node.base
        if (name := self.name(node)) is None:
            return None
        variable = self.variables[name]
        if len(keys) > len(variable.axes):
            raise ModelError(f"{name!r} has shape {variable.shape}, so {len(keys)} indices are too many.")
        index = tuple(_position(name, axis, key) for axis, key in zip(variable.axes, keys, strict=False))
        positions = np.asarray(np.arange(math.prod(variable.shape)).reshape(variable.shape)[index])
        if not positions.size:
            raise ModelError(f"The range picks nothing from {name!r}, whose shape is {variable.shape}.")
        return Elements(variable, positions)

    def assignment(self, node: Expression) -> Assignment | None:
        """What `node` says, if it says only that one site has one value."""
        if isinstance(node, Operation) and node.operator == "=":
            left, right = node.operands
            if (name := self.name(left)) is not None and not self.variables[name].axes:
                value = self.value(self.variables[name], right)
                return None if value is None else Assignment(name, value)
        return None

    def value(self, variable: Variable, node: Expression) -> Any:
        """The state or number that `node` gives to `variable`, or None if it depends on sites."""
        states = variable.states
        if not isinstance(node, Word):
            return None if self._mentions_site(node) else self._formula(variable, node)
        for state in states or ():
            if str(state) == node.text:
                return state
        if (number := as_number(node.text)) is not None:
            return _numbered_state(variable, number, node.text)
        if self._mentions_site(node):
            return None
        if states is not None:
            return states[state_position(variable.name, states, node.text)]
        if node.text.lower() in _TRUTHS:
            return _TRUTHS[node.text.lower()]
        if node.reading is not None:
            return self._formula(variable, node)
        values = "numbers" if variable.values is None else f"the values {listing(variable.values)}"
        raise DataError(
            f"{variable.name!r} takes {values}, but {node.text!r} is neither a number nor a site."
        )

    def _formula(self, variable: Variable, node: Expression) -> Hashable:
        number = float(fixed_value(self.quantity(node)))
        return _numbered_state(variable, number, number)

    def _comparison(self, operator: str, left: Expression, right: Expression) -> Quantity:
        match left, right:
            case Word(name), Word(text) if name.isdigit() and as_number(text) is not None:
                require_known([name], self.variables)  # 8=1 is a slip, not a falsehood
        if operator not in ("=", "!="):
            return apply(operator, [self.subject(left), self.quantity(right)])
        equal = self._equality(left, right)
        return equal if operator == "=" else apply("not", [equal])

    def _equality(self, left: Expression, right: Expression) -> Quantity:
        site = self.elements(left)
        if site is None:
            return apply("=", [self.quantity(left), self.quantity(right)])
        states, value = site.variable.states, self.value(site.variable, right)
        if value is not None:
            return apply("=", [site, Constant(value if states is None else states.index(value))])
        other = self.elements(right)
        if states is None or other is None or other.variable.states is None:
            return apply("=", [self.subject(left), self.quantity(right)])
        texts = [str(state) for state in states]
        ours = np.array([texts.index(str(s)) if str(s) in texts else -1 for s in other.variable.states])
        recode = partial(np.interp, xp=range(len(ours)), fp=ours)  # a look-up that passes NaN through
        return apply("=", [site, Applied(recode, (other,), other.shape)])

    def _mentions_site(self, node: Expression) -> bool:
        if isinstance(node, Operation):
            return any(map(self._mentions_site, node.operands))
        if not isinstance(node, Word):
            return True
        named = node.text in self.variables and (node.quoted or as_number(node.text) is None)
        return named or (node.reading is not None and self._mentions_site(node.reading))


def _numbered_state(variable: Variable, number: float, written: object) -> Hashable:
    """A value that is a number, not text, matches however the number is spelt."""
    if (states := variable.states) is None:
        return number
    position = states.index(number) if number in states else state_position(variable.name, states, written)
    return states[position]


def _spelling(node: Expression) -> str | None:
    if isinstance(node, Operation) and node.operator in ("-", "/"):
        left, right = map(_spelling, node.operands)
        return left and right and left + node.operator + right
    return node.text if isinstance(node, Word) else None


def _position(name: str, axis: Axis, key: Expression | Slice) -> int | slice:
    """A whole number is a position, and other text is a label."""
    if isinstance(key, Slice):
        bounds = [None if bound is None else _integer(bound) for bound in key]
        if bounds.count(None) > key.count(None):
            raise ModelError(f"A range of {name!r} needs whole numbers, as in {name}[0:3].")
        return slice(*bounds)
    position, text, labels = _integer(key), _spelling(key), [str(label) for label in axis.labels or ()]
    if position is not None and -axis.size <= position < axis.size:
        if text in labels and labels[position] != text:
            raise ModelError(
                f"{name}[{text}] could be the label {text} or the position of {labels[position]!r}. "
                f'Put the label that you mean in quotes, as in {name}["{text}"].'
            )
        return position
    if labels and text is not None and (position is None or text in labels):
        require_known([text], labels, f"label of {name!r}")
        return labels.index(text)
    found = "something else" if position is None and text is None else repr(position or text)
    raise ModelError(f"An index of {name!r} must be a position from 0 to {axis.size - 1}, not {found}.")


def _integer(node: Expression) -> int | None:
    match node:
        case Word(text, quoted=False) if isinstance(number := as_number(text), int):
            return number
        case Operation("negative", (operand,)) if (position := _integer(operand)) is not None:
            return -position
    return None
