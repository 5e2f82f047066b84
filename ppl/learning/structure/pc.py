"""The PC algorithm, in a form that the order of the variables cannot affect (Colombo and Maathuis, 2014)."""

from collections.abc import Callable, Container, Iterator, Sequence
from itertools import chain, combinations, filterfalse, islice, zip_longest

import numpy as np

from ppl.core.errors import TooLarge
from ppl.graphs.equivalence import Arc, Pattern
from ppl.learning.structure.knowledge import Knowledge

Test = Callable[[np.ndarray], np.ndarray]  # the p-values of questions, each a row (x, y, *given)
Given = tuple[int, ...]

_MOST_TESTS = 10**7
_MOST_AT_ONCE = 2**18
_PRUNED_LEVEL, _HUB = 3, 10  # the level and the degree from which a node has too many sets to try them all


def pc(test: Test, alpha: float, knowledge: Knowledge) -> tuple[Pattern, set[Arc]]:
    """The pattern, and the edges that are left undirected because the tests imply both directions."""
    size = len(knowledge.allowed)
    joined, separators = _skeleton(
        test, alpha, knowledge.max_parents, knowledge.required | knowledge.required.T
    )
    allowed = knowledge.allowed & ~knowledge.required.T
    edges = _edges(joined & (allowed | allowed.T))
    pattern = Pattern(size, undirected=edges)
    claimed = _colliders(test, alpha, pattern, joined, separators)
    known = {(a, b) for edge in edges for a, b in (edge, edge[::-1]) if not allowed[a, b]}
    disputed = {arc for arc in claimed if arc[::-1] in claimed} - known - {arc[::-1] for arc in known}
    for tail, head in known | (claimed - disputed - {arc[::-1] for arc in known}):
        pattern.direct(tail, head)
    disputed = pattern.propagate(disputed)
    cyclic = _on_cycles(pattern) - known
    arcs = set(pattern.arcs()) - cyclic
    # An arc that is still on a cycle has its other direction forbidden, so it has to go.
    arcs -= {arc for arc in _on_cycles(Pattern(size, arcs)) if not knowledge.required[arc[::-1]]}
    pattern = Pattern(size, arcs, [*pattern.lines(), *cyclic])
    return pattern, {(min(arc), max(arc)) for arc in disputed | cyclic}


def _skeleton(
    test: Test, alpha: float, max_given: int, kept: np.ndarray
) -> tuple[np.ndarray, dict[Arc, Given]]:
    """Within a level, the sets to condition on come from the graph as it stood when the level began."""
    pairs = np.argwhere(np.triu(~kept, 1))
    p_values: np.ndarray = np.zeros(kept.shape)
    p_values[tuple(pairs.T)] = p_values[tuple(pairs.T[::-1])] = test(pairs) if len(pairs) else 0
    joined = (p_values <= alpha) & ~np.eye(len(kept), dtype=bool)
    separators: dict[Arc, Given] = {}  # of the pairs that needed any
    is_clear = (p_values * len(pairs) <= alpha).tolist()  # a dependence that no pair would show by chance
    strongest = p_values.argsort(axis=1, kind="stable")
    around, made = [order[row[order]].tolist() for order, row in zip(strongest, joined, strict=True)], 0
    for level in range(1, max_given + 1):
        blocks = _blocks(joined) if level >= _PRUNED_LEVEL and joined.sum(axis=1).max() >= _HUB else {}
        around = [
            [other for other in others if is_joined[other]]
            for others, is_joined in zip(around, joined.tolist(), strict=True)
        ]
        waiting = {
            (x, y): _candidates(x, y, around, level, blocks.get((x, y)), is_clear[x][y])
            for x, y in _edges(joined & ~kept)
            if max(len(around[x]), len(around[y])) > level
        }
        if not waiting:
            break
        quota = 4
        while waiting:  # most edges fall to one of their first sets, so ask few at first
            asked = {edge: sets for edge, source in waiting.items() if (sets := list(islice(source, quota)))}
            waiting = {edge: waiting[edge] for edge, sets in asked.items() if len(sets) == quota}
            questions = [edge + given for edge, sets in asked.items() for given in sets]
            if (made := made + len(questions)) > _MOST_TESTS:
                raise TooLarge(
                    f"PC needs over {_MOST_TESTS:,} tests here, since the graph is dense. "
                    f"Give max_parents={level - 1} or less, or use method='ges'."
                )
            answers = _ask(test, questions)
            passed = np.flatnonzero(answers > alpha)
            for at in passed[answers[passed].argsort(kind="stable")].tolist():  # the clearest comes last
                x, y, *given = questions[at]
                joined[x, y] = joined[y, x] = False
                separators[x, y] = tuple(given)
                waiting.pop((x, y), None)
            quota = max(4, min(8 * quota, _MOST_AT_ONCE // (len(waiting) + 1)))
    return joined, separators


def _edges(joined: np.ndarray) -> list[Arc]:
    return [(a, b) for a, b in zip(*[ends.tolist() for ends in joined.nonzero()], strict=True) if a < b]


def _blocks(joined: np.ndarray) -> dict[Arc, set[int]]:
    """For each edge, the nodes on the paths between its ends. No other node can help to separate them."""
    import networkx as nx

    blocks = {}
    for edges in nx.biconnected_component_edges(nx.from_edgelist(_edges(joined))):
        nodes = set(chain.from_iterable(edges))
        blocks.update({(min(edge), max(edge)): nodes for edge in edges})
    return blocks


def _candidates(
    x: int, y: int, around: Sequence[list[int]], level: int, useful: Container[int] | None, is_clear: bool
) -> Iterator[Given]:
    """Sets of the neighbours of either end, taking turns."""
    of_x, of_y = around[x], around[y]
    if level == 1 and is_clear:  # whatever explains it alone depends on both ends
        return zip(filter(set(of_x).__contains__, of_y))
    of_x, of_y = ([v for v in each if v in useful] if useful else each.copy() for each in (of_x, of_y))
    of_x.remove(y)
    of_y.remove(x)
    fresh = filterfalse(set(of_x).issuperset, combinations(of_y, level))
    return filter(None, chain.from_iterable(zip_longest(combinations(of_x, level), fresh)))


def _ask(test: Test, questions: Sequence[Given]) -> np.ndarray:
    if not questions:
        return np.empty(0)
    return test(np.fromiter(chain.from_iterable(questions), np.intp).reshape(len(questions), -1))


def _colliders(
    test: Test, alpha: float, pattern: Pattern, joined: np.ndarray, separators: dict[Arc, Given]
) -> set[Arc]:
    """The arcs into each middle node that was not needed to separate two of its neighbours, and joins them.

    The second test keeps a dependence that is merely weak from passing for a collider. Of two that contradict
    each other, the one with more doubts gives way: it may have passed by chance among so many triples, or
    some set with its middle may separate its ends too (Ramsey, Spirtes and Zhang, 2006).
    """
    triples: dict[int, list[Given]] = {}
    for middle, others in enumerate(pattern.adjacent):
        for x, y in combinations(sorted(others), 2):
            if not joined[x, y] and middle not in (given := separators.get((x, y), ())):
                triples.setdefault(len(given), []).append((x, y, middle, *given))
    p_values = {
        question[:3]: p_value
        for questions in triples.values()
        for question, p_value in zip(questions, _ask(test, questions), strict=True)
    }
    found = _upheld(test, alpha, pattern, [each for each, p_value in p_values.items() if p_value <= alpha])
    clear = alpha / max(len(p_values), 1)
    doubts = {each: (p_values[each] > clear, worst > alpha, worst > clear) for each, worst in found.items()}
    claimed: set[Arc] = set()
    for level in sorted(set(doubts.values())):
        claims = [{(x, middle), (y, middle)} for (x, y, middle), own in doubts.items() if own == level]
        claimed.update(*[arcs for arcs in claims if not any(arc[::-1] in claimed for arc in arcs)])
    return claimed


def _upheld(test: Test, alpha: float, pattern: Pattern, triples: list[Given]) -> dict[Given, float]:
    """A majority rule: a collider joins its ends whichever other neighbour of theirs is given too.

    Ends that were separated only because two paths between them cancel fail this. Gives the triples that
    pass, each with the highest p-value of its votes.
    """
    questions = [
        (x, y, middle, other)
        for x, y, middle in triples
        for other in sorted((pattern.adjacent[x] | pattern.adjacent[y]) - {middle})
    ]
    votes: dict[Given, list[float]] = {triple: [] for triple in triples}
    for question, p_value in zip(questions, _ask(test, questions).tolist(), strict=True):
        votes[question[:3]].append(p_value)
    return {
        triple: max(cast, default=0)
        for triple, cast in votes.items()
        if 2 * sum(p_value <= alpha for p_value in cast) >= len(cast)
    }


def _on_cycles(pattern: Pattern) -> set[Arc]:
    below = [set(children) for children in pattern.children]
    for middle, reached in enumerate(below):
        for others in below:
            if middle in others:
                others |= reached
    return {(tail, head) for tail, head in pattern.arcs() if tail in below[head]}
