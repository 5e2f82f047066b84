"""Hill climbing and GES, and the restarts that take either out of a local optimum.

A wrong direction early in a search is made up for by extra edges, which close triangles. So a restart
drops an arc of a triangle, climbs without it, and then climbs freely. Its result is kept if it is better.
"""

from collections.abc import Iterator

from ppl.graphs.equivalence import Arc
from ppl.learning.structure.climbing import Climber
from ppl.learning.structure.ges import ClassSearch
from ppl.learning.structure.knowledge import Knowledge
from ppl.learning.structure.scores import Members, Score


def hill_climb(score: Score, knowledge: Knowledge, tabu: int, restarts: int) -> list[Members]:
    climber = Climber(score, knowledge)
    climber.climb()
    climber.wander(tabu)
    return _restarted(climber, knowledge, restarts) if restarts else climber.parents


def ges(score: Score, knowledge: Knowledge, restarts: int) -> list[Members]:
    return _restarted(Climber(score, knowledge), knowledge, restarts)


def _restarted(climber: Climber, knowledge: Knowledge, restarts: int) -> list[Members]:
    """Each round begins with the moves that are open to any DAG equivalent to the climber's."""
    score, classes, tried = climber.score, ClassSearch(climber.score, knowledge), set[Arc]()
    while True:
        best = settled = classes.climb(list(climber.parents))
        climber.apply(dict(enumerate(best)))
        while restarts:
            arcs = (arc for arc in _in_triangles(best) if arc not in tried and not knowledge.required[arc])
            if (arc := next(arcs, None)) is None:
                break
            tried.add(arc)
            restarts -= 1
            head, tail = arc
            climber.apply({head: best[head] - {tail}})
            climber.climb([arc])
            climber.climb()
            if score.gain(best, climber.parents) > 4 * score.least_gain:
                tried = {each for each in tried if all(best[node] == climber.parents[node] for node in each)}
                best = list(climber.parents)
            climber.apply(dict(enumerate(best)))
        if best is settled:
            return best


def _in_triangles(dag: list[Members]) -> Iterator[Arc]:
    """As (head, tail)."""
    for last, parents in enumerate(dag):
        for middle in sorted(parents):
            for first in sorted(dag[middle] & parents):
                yield from ((last, first), (last, middle), (middle, first))
