"""Finding the largest sets of sites that can be integrated out of a density."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from ppl.inference.rewrites.gaussian.chain import Chain
from ppl.inference.rewrites.gaussian.kinds import Unsuited, is_flat, is_gaussian
from ppl.inference.rewrites.gaussian.sites import Linearity
from ppl.inference.rewrites.gaussian.static import static_system
from ppl.inference.rewrites.gaussian.system import System
from ppl.program import Node, Program
from ppl.program.ir import Value
from ppl.program.loops import Loop
from ppl.program.slicing import used_by

Build = Callable[[Linearity, Sequence[Node], Sequence[Node]], System]


def find_chains(program: Program, names: frozenset[str], keep: Collection[str] | None) -> list[System]:
    found: list[System] = []
    waiting = [node for node in _candidates(program, names, keep or ()) if len(node.site.time_shape) == 1]
    while waiting:
        loop = Loop.around(waiting[0].name, program.nodes)
        inner = [node for node in waiting if loop and node.name in loop.sites]
        waiting = [node for node in waiting[1:] if node not in inner]
        if loop and (chain := _chain(program, names, keep, loop, inner)):
            found.append(chain)
            names -= chain.absorbed
    removed = {name for chain in found for name in chain.removed}
    is_sampled = (
        not (node.is_discrete or node.name in removed) for node in program.unknowns(program.relevant)
    )
    return found if keep is not None or any(is_sampled) else []  # a sampler must be left something


def _chain(
    program: Program, names: frozenset[str], keep: Collection[str] | None, loop: Loop, inner: Sequence[Node]
) -> System | None:
    def build(linearity: Linearity, latent: Sequence[Node], terms: Sequence[Node]) -> System:
        return Chain(linearity, loop, latent, terms)

    chain = _grown(program, names, build, None, inner)
    if chain is None:
        return None
    read = {name for node in chain.terms for name in program.inputs_of(node)}
    statics = [node for node in _candidates(program, names, keep or ()) if not node.site.time_shape]
    if keep is None:  # a sampler copes well with the others, which would make the filter slower
        step = loop.cut((), loop.body.outputs).inputs
        starting = _sources(program, [loop.initial[value] for value in step if value in loop.initial])
        starting -= _sources(program, list(filter(loop.is_outer, step)))
        return _grown(
            program, names, build, chain, [n for n in statics if n.name in starting and is_gaussian(n)]
        )
    upstream = program.ancestors(read)
    return _grown(program, names, build, chain, [node for node in statics if node.name in upstream])


def _sources(program: Program, values: Sequence[Value]) -> set[str]:
    random = [name for name, node in program.nodes.items() if node.is_random]
    used = used_by(program.block(random, values))
    return {name for name in random if program.nodes[name].value in used}


def find_static(program: Program, names: frozenset[str], keep: Collection[str]) -> list[System]:
    def build(_: Linearity, latent: Sequence[Node], terms: Sequence[Node]) -> System:
        return static_system(program, latent, terms)

    system = _grown(program, names, build, None, _candidates(program, names, keep))
    return [system] if system else []


def _candidates(program: Program, names: frozenset[str], keep: Collection[str]) -> list[Node]:
    unknowns = program.unknowns(names | program.relevant)
    return [n for n in unknowns if n.name in names and n.name not in keep and (is_gaussian(n) or is_flat(n))]


def _grown(
    program: Program, names: frozenset[str], build: Build, system: System | None, more: Sequence[Node]
) -> System | None:
    """The system with all of the sites `more`, or else with each that it can take in turn."""
    for group in [more] * bool(more) + [[node] for node in more if len(more) > 1]:
        with suppress(Unsuited):
            system = _system(
                program, names, build, {*(system.removed if system else ()), *(n.name for n in group)}
            )
            if group is more:
                break
    return system


def _system(program: Program, names: frozenset[str], build: Build, latent: set[str]) -> System:
    linearity = Linearity(program, latent, names | program.relevant)
    terms = linearity.terms()
    for node in terms:
        inputs = [program.nodes[name] for name in program.inputs_of(node)]
        if node.name not in names or any(each.is_latent and each.is_discrete for each in inputs):
            raise Unsuited("another rewrite has taken a term, or needs it to sum out a discrete site")
    return build(linearity, [node for node in terms if node.name in latent], terms)
