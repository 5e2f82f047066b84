"""GeNIe's XDSL.

Its identifiers are plain words and its noisy-MAX states fall towards absent. Whatever does not fit is written
in that form, with a `<property>` from which `parse` restores it.
"""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from urllib.parse import quote, unquote

import numpy as np

from ppl.core.names import choices
from ppl.syntax.markup import DECLARATION, Element, escape
from ppl.syntax.records import Catalogue, Kind, Node, identifiers, renamed
from ppl.syntax.spans import number_rows

_KINDS: dict[str, Kind] = {
    "cpt": "chance",
    "deterministic": "chance",
    "noisymax": "noisy_max",
    "decision": "decision",
    "utility": "utility",
}
_TAGS = {"chance": "cpt", "noisy_max": "noisymax", "decision": "decision", "utility": "utility"}
_NUMBERS = {"chance": "probabilities", "noisy_max": "parameters", "utility": "utilities"}


def parse(root: Element) -> list[Node]:
    if (dynamic := root.optional("dynamic")) and dynamic.children:
        raise dynamic.place.error("A dynamic network is not supported. Unroll it in GeNIe and save that.")
    elements, catalogue = root.one("nodes").children, Catalogue()
    for element in elements:
        name = element.attribute("id")
        if element.tag not in _KINDS or "dynamic" in element.attributes:
            kind = "temporal" if element.tag in _KINDS else element.tag
            raise element.place.error(
                f"{name!r} is a node of type {kind!r}, which is not supported. The supported types are "
                f"{', '.join(_KINDS)}."
            )
        states = [state.attribute("id") for state in element.all("state")]
        catalogue.declare(name, _KINDS[element.tag], states, element.place)
    for element in elements:
        parents = listed.text.split() if (listed := element.optional("parents")) else []
        if len(parents) > 1 and _is_first_parent_fastest(root):
            parents.reverse()
        node = catalogue.define(element.attribute("id"), parents, element.place)
        if element.tag == "deterministic":
            _read_outcomes(node, element.one("resultingstates"), catalogue.shape(node))
        elif element.tag == "noisymax":
            _read_noisy(node, element, [len(catalogue[parent].states) for parent in node.parents])
        elif element.tag != "decision":
            catalogue.fill(node, element.one(_NUMBERS[node.kind]).content)
    return _restored(catalogue.finish(), elements)


def _is_first_parent_fastest(root: Element) -> bool:
    """Whether aGrUM wrote the file: it orders the rows of a table otherwise than GeNIe does."""
    for genie in (genie for extensions in root.all("extensions") for genie in extensions.all("genie")):
        if version := re.match(r"aGrUM ([0-9]{1,9})\.([0-9]{1,9})", genie.attributes.get("app", "")):
            if (int(version[1]), int(version[2])) > (3, 3):
                raise genie.place.error(
                    f"The order in which {version[0]} writes XDSL tables is not known. Save it as BIF."
                )
            return True
    return False


def _read_outcomes(node: Node, element: Element, shape: tuple[int, ...]) -> None:
    listed, count = element.content, math.prod(shape[:-1])
    outcomes, codes = listed.value.split(), {state: code for code, state in enumerate(node.states)}
    for index, outcome in enumerate(outcomes):
        if outcome not in codes:
            raise listed.word(index).error(
                f"{node.name!r} has no state {outcome!r}. {choices(outcome, codes)}"
            )
    if len(outcomes) != count:
        raise listed.word(count).error(
            f"Expected {count} states for {node.name!r}, but found {len(outcomes)}."
        )
    node.values = np.zeros(shape)
    node.values.reshape(count, -1)[np.arange(count), [codes[outcome] for outcome in outcomes]] = 1


def _read_noisy(node: Node, element: Element, sizes: Sequence[int]) -> None:
    """`<strengths>` lists each parent's states in the order of its rows in `<parameters>`."""
    count, width = sum(sizes), len(node.states)
    rows = element.one("parameters").content.numbers((count + 1) * width, repr(node.name)).reshape(-1, width)
    node.values, node.is_falling = rows.copy(), True
    if sizes:
        listed = element.one("strengths").content
        strengths, start = listed.numbers(count, f"the strengths of {node.name!r}"), 0
        for parent, size in zip(node.parents, sizes, strict=True):
            order = strengths[start : start + size]
            if sorted(order) != list(range(size)):
                raise listed.word(start).error(f"Expected each of 0 to {size - 1} once, for {parent!r}.")
            node.values[start + order.astype(int)] = rows[start : start + size]
            start += size


def _restored(nodes: list[Node], elements: Sequence[Element]) -> list[Node]:
    """The nodes as they were before `render` made them fit."""
    names, rising = {}, set()
    for node, element in zip(nodes, elements, strict=True):
        notes = {note.attributes.get("id"): note.text for note in element.all("property")}
        if "ppl_name" in notes:
            names[node.name] = unquote(notes["ppl_name"])
        pairs = (pair.partition("=") for pair in notes.get("ppl_states", "").split())
        states = {word: unquote(state) for word, _, state in pairs}
        node.states = tuple(states.get(state, state) for state in node.states)
        if notes.get("ppl_order") == "reversed" and node.kind == "noisy_max":
            rising.add(node.name)
    return renamed(_reversed(nodes, rising), names)


def _reversed(nodes: Sequence[Node], names: Collection[str]) -> list[Node]:
    """The same model with the states of those noisy-MAX nodes listed backwards."""
    sizes, changed = {node.name: len(node.states) for node in nodes}, []
    for node in nodes:
        flips = [axis for axis, parent in enumerate(node.parents) if parent in names]
        if flips and node.kind == "noisy_max":
            parts = node.parts(sizes)
            node = replace(
                node, values=np.vstack([p[::-1] if i in flips else p for i, p in enumerate(parts)])
            )
        elif flips and node.kind != "decision":
            node = replace(node, values=np.flip(node.values, tuple(flips)), place_of_row=None)
        if node.name in names:
            node = replace(
                node, states=node.states[::-1], values=node.values[:, ::-1], is_falling=not node.is_falling
            )
        changed.append(node)
    return changed


def render(nodes: Sequence[Node]) -> Iterator[str]:
    """`nodes` must list parents before their children, as GeNIe requires."""
    words = identifiers(node.name for node in nodes)
    sizes = {node.name: len(node.states) for node in nodes}
    rising = {node.name for node in nodes if node.kind == "noisy_max" and not node.is_falling}
    yield f'{DECLARATION}\n<smile version="1.0" id="unknown" numsamples="10000">\n  <nodes>'
    for node in _reversed(nodes, rising):
        states = identifiers(node.states, r"\w+")
        yield f'    <{_TAGS[node.kind]} id="{words[node.name]}">'
        yield from (f'      <state id="{states[state]}" />' for state in node.states)
        if node.parents:
            yield f"      <parents>{' '.join(words[parent] for parent in node.parents)}</parents>"
        values = node.values
        if node.kind == "noisy_max":
            *effects, leak = node.parts(sizes)
            # The state that causes nothing comes last.
            orders = [np.argsort(~effect[:, :-1].any(1), stable=True) for effect in effects]
            values = np.vstack(
                [*(effect[order] for effect, order in zip(effects, orders, strict=True)), leak]
            )
            yield f"      <strengths>{' '.join(str(code) for order in orders for code in order)}</strengths>"
        if tag := _NUMBERS.get(node.kind):
            yield f"      <{tag}>{' '.join(number_rows(values))}</{tag}>"
        if words[node.name] != node.name:
            yield _note("ppl_name", quote(node.name))
        if pairs := [f"{word}={quote(state)}" for state, word in states.items() if word != state]:
            yield _note("ppl_states", " ".join(pairs))
        if node.name in rising:
            yield _note("ppl_order", "reversed")
        yield f"    </{_TAGS[node.kind]}>"
    yield '  </nodes>\n  <extensions>\n    <genie version="1.0" app="ppl" name="unknown">'
    for index, node in enumerate(nodes):
        left, top = 20 + index % 10 * 140, 20 + index // 10 * 80
        yield f'      <node id="{words[node.name]}">'
        yield f"        <name>{escape(node.name if node.name.isprintable() else words[node.name])}</name>"
        yield '        <interior color="e5f6f7" /><outline color="000080" />'
        yield '        <font color="000000" name="Arial" size="8" />'
        yield f"        <position>{left} {top} {left + 110} {top + 40}</position>\n      </node>"
    yield "    </genie>\n  </extensions>\n</smile>"


def _note(name: str, text: str) -> str:
    return f'      <property id="{name}">{text}</property>'
