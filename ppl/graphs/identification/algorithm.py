"""From an interventional distribution to a formula: a named criterion if one applies, and otherwise ID.

ID is in the form of Tian and Pearl (2002), and IDC in that of Shpitser and Pearl (2006). Both are complete:
they fail only at a hedge, which proves that two models agree on the data and differ on the answer.
"""

from typing import NamedTuple

from ppl.graphs.criteria import Criteria, rule_applies
from ppl.graphs.diagram import NOBODY, Diagram, Names
from ppl.graphs.identification.formulas import Calculus, Formula, free_variables, probability, product


class Derivation(NamedTuple):
    """A formula, how it was found, and the adjustment or front-door set that it uses."""

    strategy: str
    formula: Formula
    through: Names = NOBODY


class Hedge(Exception):
    """`outer` is one district whose nodes are all ancestors of `inner`, and only it holds treatments."""

    def __init__(self, inner: Names, outer: Names) -> None:
        self.inner, self.outer = inner, outer


def derive(diagram: Diagram, y: Names, x: Names, given: Names) -> Derivation:
    """P(y | do(x), given), in a diagram of the observed nodes."""
    if not x:
        return Derivation("conditioning", probability(y, given))
    x &= diagram.without_causes(x).ancestors(y | given)
    if not x:
        return Derivation("no_effect", probability(y, given))
    criteria = Criteria(diagram, x, y, diagram.nodes)
    if given <= criteria.covariates:
        if (covariates := criteria.adjustments(given).smallest_end()) is not None:
            return back_door(diagram, y, x, covariates, given)
        if not given and (mediators := criteria.front_door()):
            return front_door(diagram, y, x, mediators)
    return Derivation("do_calculus", conditional_effect(Calculus(diagram), y, x, given))


def back_door(diagram: Diagram, y: Names, x: Names, covariates: Names, given: Names = NOBODY) -> Derivation:
    terms = product([probability(y, x | given | covariates), probability(covariates, given)])
    return Derivation("back_door", Calculus(diagram).total(covariates, terms), covariates)


def front_door(diagram: Diagram, y: Names, x: Names, mediators: Names, adjust: Names = NOBODY) -> Derivation:
    total = Calculus(diagram).total
    response = total(x, product([probability(y, x | mediators | adjust), probability(x, adjust)]))
    terms = product([probability(mediators, x | adjust), response, probability(adjust)])
    return Derivation("front_door", total(mediators | adjust, terms), mediators)


def conditional_effect(calculus: Calculus, y: Names, x: Names, given: Names) -> Formula:
    """IDC: conditions become interventions wherever rule 2 allows, and the rest is a ratio."""
    diagram, asked = calculus.diagram, y | x | given
    for node in map(frozenset, zip(diagram.ordered(given))):
        if rule_applies(diagram, 2, y, node, x, given - node):
            x, given = x | node, given - node
    formula = _effect(calculus, y | given, x)
    if given:
        formula = product([formula], [calculus.total(y, formula)])
    # The value is the same whatever any other variable is set to, so it may as well be averaged over.
    spare = free_variables(formula) - asked
    return calculus.total(spare, product([formula, *map(probability, zip(diagram.ordered(spare)))]))


def _effect(calculus: Calculus, y: Names, x: Names) -> Formula:
    """ID: the truncated factorisation, with a factor for each district of what still affects `y`."""
    diagram = calculus.diagram
    upstream = diagram.ancestors(y)
    wanted = diagram.ancestors(y, upstream - x)
    conditionals = _conditionals(diagram, upstream)
    known: dict[Names, Formula] = {}  # each set's distribution when all other nodes are intervened on
    factors = []
    for inner in diagram.districts(wanted):
        outer = diagram.district(inner, upstream)
        if outer not in known:
            known[outer] = product(conditionals[node] for node in diagram.ordered(outer))
        while outer != inner:
            ancestral = diagram.ancestors(inner, outer)
            if ancestral == outer:
                raise Hedge(inner, outer)
            district = diagram.district(inner, ancestral)
            if district not in known:
                marginal = calculus.total(outer - ancestral, known[outer])
                known[district] = _district_factor(calculus, district, ancestral, marginal)
            outer = district
        factors.append(known[inner])
    return calculus.total(wanted - y, product(factors))


def _conditionals(diagram: Diagram, nodes: Names) -> dict[str, Formula]:
    """Each node given those before it, of which only its district so far and their parents matter."""
    conditionals, before = {}, set()
    for node in diagram.ordered(nodes):
        before.add(node)
        district = diagram.district([node], before)
        blanket = district.union(*(diagram.parents[member] for member in district))
        conditionals[node] = probability([node], blanket - {node})
    return conditionals


def _district_factor(calculus: Calculus, district: Names, nodes: Names, joint: Formula) -> Formula:
    """The product, over `district`, of each node's conditional in `joint`. That of a run is one ratio."""
    above: list[Formula] = []
    below: list[Formula] = []
    later: set[str] = set()
    inside = False
    for node in calculus.diagram.ordered(nodes)[::-1]:
        if (node in district) != inside:
            joint, later, inside = calculus.total(frozenset(later), joint), set(), not inside
            (above if inside else below).append(joint)
        later.add(node)
    return product(above, below)
