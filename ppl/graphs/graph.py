"""A graph with directed, bidirected and undirected edges."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from os import PathLike
from typing import TYPE_CHECKING

from ppl.core.errors import ModelError
from ppl.core.names import as_names, listing, require_known
from ppl.core.records import Frozen
from ppl.graphs.sets import Edge, OrderedSet, SymmetricEdges
from ppl.syntax.graph import Link, format_graph, parse_graph

if TYPE_CHECKING:
    import graphviz
    import networkx as nx

    from ppl.graphs.criteria import Criteria
    from ppl.graphs.diagram import Diagram, Names
    from ppl.graphs.junction import JunctionTree
    from ppl.graphs.separation import Independence
    from ppl.results import Posterior

Nodes = str | Iterable[str]


class Graph(Frozen):
    """An immutable graph over named nodes, with no directed cycle.

    `a -> b` is a direct cause and `a <-> b` a hidden common cause. `a -- b` is a symmetric tie, as in a
    Markov network, or an edge whose direction is unknown, as in a CPDAG. Causal questions never
    use the `hidden` nodes, such as the latent sites of a program's rows.

    >>> Graph("x -> m -> y; x <-> y").d_separated("x", "y", given="m")
    False
    """

    nodes: tuple[str, ...]
    directed_edges: OrderedSet[Edge]
    bidirected_edges: SymmetricEdges
    undirected_edges: SymmetricEdges
    topological_order: tuple[str, ...]
    hidden: Names

    def __init__(
        self,
        text: str = "",
        *,
        nodes: Iterable[str] = (),
        directed: Iterable[Edge] = (),
        bidirected: Iterable[Edge] = (),
        undirected: Iterable[Edge] = (),
        hidden: Nodes = (),
    ) -> None:
        if not isinstance(text, str):
            raise ModelError(
                f"A graph is made from text such as 'a -> b', not from a {type(text).__name__}. "
                "Give lists of edges as `directed=`, `bidirected=` or `undirected=`."
            )
        named, links = parse_graph(text) if text else ([], [])
        for arrow, edges in {"->": directed, "<->": bidirected, "--": undirected}.items():
            links += [Link(str(tail), arrow, str(head)) for tail, head in edges]

        def pairs(arrow: str) -> list[Edge]:
            return [(link.tail, link.head) for link in links if link.arrow == arrow]

        ends = [end for link in links for end in (link.tail, link.head)]
        vars(self).update(
            nodes=tuple(dict.fromkeys([*map(str, as_names(nodes)), *named, *ends])),
            directed_edges=OrderedSet(pairs("->")),
            bidirected_edges=SymmetricEdges(pairs("<->")),
            undirected_edges=SymmetricEdges(pairs("--")),
        )
        self._check_edges(links)
        vars(self).update(topological_order=self._sort(), hidden=self.named(hidden))

    def parents(self, node: str) -> OrderedSet[str]:
        """In the order in which their edges were given."""
        return OrderedSet(self._parents[self._known(node)])

    def children(self, node: str) -> OrderedSet[str]:
        return OrderedSet(self._diagram.children[self._known(node)])

    def ancestors(self, node: str) -> OrderedSet[str]:
        """The other nodes with a directed path to `node`."""
        return self._in_order(self._diagram.ancestors(self.named(node)) - {node})

    def descendants(self, node: str) -> OrderedSet[str]:
        """The other nodes with a directed path from `node`."""
        return self._in_order(self._diagram.descendants(self.named(node)) - {node})

    def d_separated(self, a: Nodes, b: Nodes, given: Nodes = ()) -> bool:
        """Whether the graph makes `a` independent of `b` once `given` is known.

        With bidirected edges this is m-separation, and in an undirected graph it is plain separation.
        """
        return self._diagram.separated(self.named(a), self.named(b), self.named(given))

    def implied_independences(self, hidden: Nodes = ()) -> list[Independence]:
        """For each pair of seen nodes that some others separate, a minimal set that does."""
        from ppl.graphs.separation import independences

        dag = self
        if self.undirected_edges:
            from ppl.graphs.equivalence import extension

            dag = extension(self)
        return list(independences(dag.causal_diagram().projected(self.hidden | self.named(hidden))))

    def adjustment_sets(
        self, x: Nodes, y: Nodes, hidden: Nodes = (), *, kind: str = "all"
    ) -> list[OrderedSet[str]]:
        """The sets z for which P(y | do(x)) = Σ_z P(y | x, z) P(z), smallest first.

        `kind` is "all"; "minimal", for those with no valid subset; or "efficient", for the one set of
        ancestors of `x` and `y` that gives estimates the least variance.
        """
        from ppl.graphs.separation import listed

        require_known([kind], ["all", "minimal", "efficient"], "kind of adjustment set")
        sets = self.criteria(x, y, hidden).adjustments()
        if kind == "efficient":
            return [] if (best := sets.around_b()) is None else [self._in_order(best)]
        if kind == "minimal":
            return list(map(self._in_order, listed(sets.minimal(), 'Ask for kind="efficient".')))
        return list(map(self._in_order, listed(sets.every(), 'Ask for kind="minimal" or "efficient".')))

    def is_adjustment_set(self, x: Nodes, y: Nodes, nodes: Nodes) -> bool:
        return self.named(nodes).isdisjoint(self.named(y)) and self.criteria(x, y).adjusts(self.named(nodes))

    def front_door_sets(self, x: Nodes, y: Nodes, hidden: Nodes = ()) -> list[OrderedSet[str]]:
        """The sets of ancestors of `y` that meet the front-door criterion, smallest first."""
        from ppl.graphs.separation import listed

        sets = listed(self.criteria(x, y, hidden).front_doors(), "`ppl.identify` finds a minimal one.")
        return list(map(self._in_order, sets))

    def instruments(self, x: Nodes, y: Nodes, hidden: Nodes = ()) -> dict[str, OrderedSet[str]]:
        """Each instrument for the total effect of `x` on `y`, with a minimal set to condition on."""
        return {z: self._in_order(given) for z, given in self.criteria(x, y, hidden).instruments().items()}

    def rule_applies(self, rule: int, y: Nodes, z: Nodes, *, do: Nodes = (), given: Nodes = ()) -> bool:
        """Whether, in P(y | do(`do`), `given`, ·), rule 1 drops z, 2 turns do(z) into z, or 3 drops do(z)."""
        from ppl.graphs.criteria import rule_applies

        return rule_applies(self.causal_diagram(), rule, *map(self.named, (y, z, do, given)))

    def criteria(self, x: Nodes, y: Nodes, hidden: Nodes = ()) -> Criteria:
        """The graphical criteria for the effect of `x` on `y`."""
        from ppl.graphs.criteria import Criteria

        diagram = self.causal_diagram()
        return Criteria(
            diagram, self.named(x), self.named(y), diagram.nodes - self.hidden - self.named(hidden)
        )

    def causal_diagram(self) -> Diagram:
        """The graph as causal algorithms take it, which is with every edge's direction known."""
        if self.undirected_edges:
            raise ModelError(
                f"A causal question needs every edge's direction, but {listing(self.undirected_edges)} "
                "are joined by --. Write each as ->, <- or <->."
            )
        return self._diagram

    def named(self, nodes: Nodes) -> Names:
        """One name or several, checked, as a set."""
        return frozenset(map(self._known, as_names(nodes)))

    def markov_blanket(self, node: str) -> OrderedSet[str]:
        """The fewest nodes that separate `node` from all the others."""
        edges = self.moral().undirected_edges
        self._known(node)
        return self._in_order(other for other in self.nodes if (node, other) in edges)

    def moral(self) -> Graph:
        """The undirected graph that joins the nodes of every family."""
        return self._moral

    def triangulate(self, order: Iterable[str] | None = None) -> Graph:
        """The moral graph, made chordal by eliminating the nodes in `order` (default: by least fill)."""
        return Graph(nodes=self.nodes, undirected=self.junction_tree(order).chordal_edges())

    def junction_tree(self, order: Iterable[str] | None = None) -> JunctionTree:
        """The tree of the cliques that eliminating the nodes in `order` makes (default: by least fill)."""
        from ppl.graphs.junction import junction_tree

        return junction_tree(self.moral(), order)

    def cpdag(self) -> Graph:
        """The Markov equivalence class: an edge is directed only if every equivalent DAG agrees on it."""
        from ppl.graphs.equivalence import cpdag

        return cpdag(self)

    def markov_equivalent(self, other: Graph) -> bool:
        """Whether the two graphs state the same independences."""
        return self.cpdag() == other.cpdag()

    def to_networkx(self) -> nx.Graph:
        """A `DiGraph` if every edge is directed, and a `Graph` if every edge is undirected.

        Otherwise it is a `MultiDiGraph`, with each symmetric edge both ways. An edge's `kind` is its arrow.
        """
        import networkx as nx

        arrows = {link.arrow for link in self._links}
        graph: nx.Graph = (
            nx.DiGraph() if arrows <= {"->"} else nx.Graph() if arrows == {"--"} else nx.MultiDiGraph()
        )
        graph.add_nodes_from(self.nodes)
        for tail, arrow, head in self._links:
            graph.add_edge(tail, head, kind=arrow)
            if arrow != "->":
                graph.add_edge(head, tail, kind=arrow)
        return graph

    def to_dot(self, posterior: Posterior | None = None) -> str:
        """The graph in graphviz's language, with the marginals of `posterior` on the nodes."""
        from ppl.graphs.drawing import to_dot

        return to_dot(self.nodes, self._links, posterior)

    def draw(
        self, path: str | PathLike[str] | None = None, posterior: Posterior | None = None
    ) -> graphviz.Source:
        """Write a .dot, .svg, .png or .pdf file, if given a `path`. A notebook shows the result inline."""
        from ppl.graphs.drawing import draw

        return draw(self.to_dot(posterior), path)

    def _repr_svg_(self) -> str | None:
        from ppl.graphs.drawing import inline_svg

        return inline_svg(self.nodes, self._links)

    def __eq__(self, other: object) -> bool:
        return self._identity == other._identity if isinstance(other, Graph) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._identity)

    def __str__(self) -> str:
        return format_graph(self.nodes, self._links)

    def __repr__(self) -> str:
        return f"Graph({str(self)!r})"

    @cached_property
    def _links(self) -> list[Link]:
        kinds = {"->": self.directed_edges, "<->": self.bidirected_edges, "--": self.undirected_edges}
        return [Link(tail, arrow, head) for arrow, edges in kinds.items() for tail, head in edges]

    @cached_property
    def _identity(self) -> tuple[frozenset[str], frozenset[Link]]:
        return frozenset(self.nodes), frozenset(self._links)

    @cached_property
    def _parents(self) -> dict[str, list[str]]:
        parents: dict[str, list[str]] = {node: [] for node in self.nodes}
        for tail, head in self.directed_edges:
            parents[head].append(tail)
        return parents

    @cached_property
    def _diagram(self) -> Diagram:
        from ppl.graphs.diagram import Diagram

        edges = self.directed_edges, self.bidirected_edges, self.undirected_edges
        return Diagram.of(self.topological_order, *edges)

    @cached_property
    def _moral(self) -> Graph:
        from ppl.graphs.junction import moral_edges

        return Graph(nodes=self.nodes, undirected=moral_edges(self))

    def _known(self, node: str) -> str:
        require_known([node], self._parents, "node")
        return node

    def _in_order(self, nodes: Iterable[str]) -> OrderedSet[str]:
        return OrderedSet(filter(set(nodes).__contains__, self.nodes))

    def _check_edges(self, links: Iterable[Link]) -> None:
        for tail, arrow, head in links:
            if tail == head:
                raise ModelError(f"The edge {tail!r} {arrow} {head!r} joins a node to itself. Remove it.")
            if arrow == "->" and (tail, head) in self.undirected_edges:
                raise ModelError(f"{listing([tail, head])} are joined by both -> and --. Keep one of them.")

    def _sort(self) -> tuple[str, ...]:
        try:
            return tuple(TopologicalSorter(self._parents).static_order())
        except CycleError as error:
            cycle = " -> ".join(map(repr, error.args[1]))
            raise ModelError(f"The graph has the cycle {cycle}. Remove one of its edges.") from None
