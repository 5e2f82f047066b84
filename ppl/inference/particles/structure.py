"""Whether a program is a state-space model, and which part each site plays in it."""

from typing import NamedTuple

from ppl.core.names import listing
from ppl.program import Node, Program
from ppl.program.flow import marked_site
from ppl.program.loops import Loop
from ppl.program.slicing import reads, slice_between


class Roles(NamedTuple):
    loop: Loop
    steps: list[Node]  # the sites of the scan
    initial: list[Node]  # latent sites that only start it, of which each particle has its own
    parameters: list[Node]  # the other latent sites outside it
    static: frozenset[str]  # the parameters, the evidence outside the scan, and their ancestors


def find_roles(program: Program) -> Roles | str:
    """The roles, or why no filter can run."""
    nodes = program.nodes
    hidden = [node for node in program.unknowns(program.relevant) if node.site.time_shape]
    loop = Loop.around(hidden[0].name, nodes) if hidden else None
    if loop is None:
        return "no scan holds a latent site that the evidence bears on"
    steps = [node for node in nodes.values() if node.axes.get(0) and node.site.time_shape]
    steps = [node for node in steps if node.axes[0].name == hidden[0].axes[0].name]
    inside = {node.name for node in steps}
    if nested := [node.name for node in steps if len(node.site.time_shape) > 1]:
        return f"{listing(nested)} lie in nested scans"
    if later := sorted((program.descendants(inside) - inside) & program.relevant):
        return f"the evidence on {listing(later)} reads the scan from outside"
    if awkward := [node.name for node in steps if node.is_random and not is_drawable(node)]:
        return f"{listing(awkward)} cannot be drawn step by step"
    shared = [value for value in reads(loop.op) if value not in loop.initial.values()]
    shared += [value for value in reads(loop.op)[len(loop.carries) :] if value in loop.initial.values()]
    shared += [value for node in steps for value in node.parameters if value not in loop.at_step]
    read = {name for op in slice_between([], shared).all_ops() if (name := marked_site(op))}
    outside = (program.relevant | program.ancestors(inside)) - inside
    fixed = (name for name in outside if name in read or nodes[name].is_evidence)
    static = program.ancestors(fixed) - inside
    needed = {node.name for node in program.unknowns(outside | inside)}
    latent = [node for name, node in nodes.items() if name in outside and name in needed]
    initial = [node for node in latent if node.name not in static]
    parameters = [node for node in latent if node.name in static]
    return Roles(loop, steps, initial, parameters, frozenset(static))


def is_drawable(node: Node) -> bool:
    """Whether its own distribution gives what is unseen of it: not so for a part of a vector."""
    return node.law.is_proper and (node.missing is None or bool(node.missing[node.gaps].all()))
