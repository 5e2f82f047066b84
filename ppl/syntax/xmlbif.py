"""XMLBIF 0.3, with its decisions and utilities."""

from collections.abc import Iterator, Sequence

from ppl.syntax.markup import DECLARATION, Element, leaf
from ppl.syntax.records import Catalogue, Kind, Node
from ppl.syntax.spans import number_rows

_KINDS: dict[str, Kind] = {
    "nature": "chance",
    "chance": "chance",
    "discrete": "chance",
    "decision": "decision",
    "utility": "utility",
}


def parse(root: Element) -> list[Node]:
    if root.tag != "bif":
        raise root.place.error(f"Expected <BIF> or GeNIe's <smile>, but found <{root.tag}>.")
    network, catalogue = root.one("network"), Catalogue()
    network.allow(("name", "property", "variable", "definition"))
    for variable in network.all("variable"):
        variable.allow(("name", "outcome", "property"))
        name, kind = variable.one("name").text, variable.attributes.get("type", "nature").lower()
        if kind not in _KINDS:
            raise variable.place.error(
                f"{name!r} is of type {kind!r}, and only 'nature', 'decision' and 'utility' are supported."
            )
        catalogue.declare(
            name, _KINDS[kind], [state.text for state in variable.all("outcome")], variable.place
        )
    for definition in network.all("definition"):
        definition.allow(("for", "given", "table", "property"))
        parents = [given.text for given in definition.all("given")]
        node = catalogue.define(definition.one("for").text, parents, definition.place)
        if node.kind != "decision":
            catalogue.fill(node, definition.one("table").content)
    return catalogue.finish()


def render(nodes: Sequence[Node]) -> Iterator[str]:
    yield f'{DECLARATION}\n<BIF VERSION="0.3">\n<NETWORK>\n<NAME>unknown</NAME>'
    for node in nodes:
        yield f'<VARIABLE TYPE="{"nature" if node.kind == "chance" else node.kind}">'
        yield f"  {leaf('NAME', node.name)}"
        yield from (f"  {leaf('OUTCOME', state)}" for state in node.states or ["0"])
        yield "</VARIABLE>"
    for node in nodes:
        yield f"<DEFINITION>\n  {leaf('FOR', node.name)}"
        yield from (f"  {leaf('GIVEN', parent)}" for parent in node.parents)
        if node.kind != "decision":
            yield f"  <TABLE>{' '.join(number_rows(node.values))}</TABLE>"
        yield "</DEFINITION>"
    yield "</NETWORK>\n</BIF>"
