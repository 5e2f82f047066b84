"""Hill climbing and GES, and the restarts that take either out of a local optimum.

A wrong direction early in a search is made up for by extra edges, which close triangles. So a restart
drops an arc of a triangle, or later all the arcs into one of its corners. It climbs without them, and then
climbs freely. Its result is kept if it is better.
"""

from collections.abc import Iterator

from ppl.learning.structure.climbing import Climber
from ppl.learning.structure.ges import ClassSearch
from ppl.learning.structure.knowledge import Knowledge
from ppl.learning.structure.scores import Members, Score

Cut = tuple[int, Members]  # a node, and some of its parents


def hill_climb(score: Score, knowledge: Knowledge, tabu: int, restarts: int) -> list[Members]:
    climber = Climber(score, knowledge)
    climber.climb()
    climber.wander(tabu)
    return _restarted(climber, knowledge, restarts) if restarts else climber.parents


def ges(score: Score, knowledge: Knowledge, restarts: int) -> list[Members]:
    return _restarted(Climber(score, knowledge), knowledge, restarts)


def _restarted(climber: Climber, knowledge: Knowledge, restarts: int) -> list[Members]:
    """Each round begins with the moves that are open to any DAG equivalent to the climber's."""
    score, classes, tried = climber.score, ClassSearch(climber.score, knowledge), set[Cut]()
    required = knowledge.start()
    while True:
        best = settled = classes.climb(list(climber.parents))
        climber.apply(dict(enumerate(best)))
        while restarts:
            cuts = (cut for cut in _cuts(best, required) if cut[1] and cut not in tried)
            if (cut := next(cuts, None)) is None:
                break
            tried.add(cut)
            restarts -= 1
            head, tails = cut
            climber.apply({head: best[head] - tails})
            climber.climb([(head, tail) for tail in tails])
            climber.climb()
            if score.gain(best, climber.parents) > 4 * score.least_gain:
                changed = {node for node, parents in enumerate(best) if parents != climber.parents[node]}
                tried = {cut for cut in tried if changed.isdisjoint([cut[0], *cut[1]])}
                best = list(climber.parents)
            climber.apply(dict(enumerate(best)))
        if best is settled:
            return best


def _cuts(dag: list[Members], required: list[Members]) -> Iterator[Cut]:
    corners: list[int] = []
    for last, parents in enumerate(dag):
        for middle in sorted(parents):
            for first in sorted(dag[middle] & parents):
                corners += last, middle, first
                for head, tail in (last, first), (last, middle), (middle, first):
                    yield head, Members([tail]) - required[head]
    yield from ((node, dag[node] - required[node]) for node in corners)
