"""From an elimination order to a tree of products, and back down that tree for the marginals.

The way down is reverse-mode differentiation: a term's `outside` is the derivative of the total in it, which
is the product of everything else. It is the second pass of a junction tree, and it never divides.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, combinations
from operator import attrgetter
from typing import NamedTuple

from ppl.core.contraction.direct import sweep
from ppl.core.contraction.terms import CALL, NO_AXES, Algebra, Axes, Term

_MERGED = 512  # neighbouring cliques are merged while they have at most this many entries together
_MERGED_FOR_ROWS = 16
_SEARCHED = 6  # among this many terms, every pair is weighed


class Readout(NamedTuple):
    """A term that holds the unnormalised marginals of `variables`, end to end."""

    term: Term
    variables: tuple[int, ...]


class Bucket(NamedTuple):
    """The terms that mention `variable` when its turn comes."""

    variable: int
    terms: list[Term]


class _Clique(NamedTuple):
    """Terms not yet multiplied, all their axes, and the axes that the rest of the tree needs."""

    terms: list[Term]
    axes: Axes
    separator: Axes


class Tree:
    """The product of `terms`, summed over every variable. Each connected part has one of the `roots`."""

    def __init__(
        self, algebra: Algebra, terms: Iterable[Term], order: Sequence[int], wanted: Collection[int] = ()
    ) -> None:
        self.algebra = algebra
        self._wanted = frozenset(wanted)
        self._small = _MERGED if algebra.rows is None else _MERGED_FOR_ROWS
        self._next: dict[Term, tuple[Term, Term | None]] = {}  # what a term goes into, and with which other
        self._outside: dict[Term, Term] = {}
        self._homes: list[tuple[Term, Axes]] = []  # where the marginals are read
        self._upstream: set[Term] = set()  # terms whose outside the homes need
        self._one = algebra.ones(())

        cliques = (_Clique([term], term.free, term.free) for term in terms)
        self.roots = list(map(self._multiply, sweep(cliques, order, attrgetter("separator"), self._merge)))

    def join_roots(self) -> Term:
        """Make the product of all parts the only root."""
        self.roots = [self._combine([self._one, *self.roots], NO_AXES)]
        self._next.pop(self._one, None)
        return self.roots[0]

    def outside(self, term: Term) -> Term:
        """The derivative of `term`'s root in `term`. It lacks the axes along which it is constant."""
        path = []
        while term not in self._outside and term in self._next:
            path.append(term)
            term = self._next[term][0]
        outside = self._outside.get(term, self._one)
        for term in reversed(path):
            other = self._next[term][1]
            if other is not None and outside is self._one:
                outside = self.algebra.total(other, term.free)
            elif other is not None:
                outside = self.algebra.contract(outside, other, term.free)
            self._outside[term] = outside
        return outside

    def marginals(self) -> Iterator[Readout]:
        """Those of the wanted variables. Each adds up to its root."""
        algebra = self.algebra
        for term, axes in reversed(self._homes):
            outside, variables = self.outside(term), tuple(sorted(axes))
            states = sum(algebra.sizes[variable] for variable in variables)
            spread = states * outside.size * algebra.size(term.held)
            if len(axes) > 1 and not term.live and term.size <= self._small and spread <= 2 * CALL:
                indicators, axis = algebra.indicators(variables)
                ahead = algebra.contract(term, indicators, outside.free | {axis})
                yield Readout(algebra.contract(ahead, outside, frozenset([axis])), variables)
            else:
                yield from self._split(algebra.contract(term, outside, axes), variables)

    def _split(self, joint: Term, variables: tuple[int, ...]) -> Iterator[Readout]:
        if len(variables) == 1:
            yield Readout(joint, variables)
        elif joint.size <= _MERGED:
            indicators, axis = self.algebra.indicators(variables)
            yield Readout(self.algebra.contract(joint, indicators, frozenset([axis])), variables)
        else:
            middle = len(variables) // 2
            for half in variables[:middle], variables[middle:]:
                yield from self._split(self.algebra.total(joint, frozenset(half)), half)

    def _merge(self, variable: int, arrived: list[_Clique]) -> _Clique:
        """The clique of `variable`. It takes in those before it that contain it or leave it small."""
        own = axes = NO_AXES.union(*[clique.separator for clique in arrived])
        terms: list[Term] = []
        for clique in arrived:
            union = axes | clique.axes
            within = len(union) == len(axes) or (len(union) == len(clique.axes) and clique.separator == own)
            if within or self.algebra.size(union) <= self._small:
                axes = union
                terms += clique.terms
            else:
                terms.append(self._multiply(clique))
        return _Clique(terms, axes, own - {variable})

    def _multiply(self, clique: _Clique) -> Term:
        terms, axes, separator = clique
        wanted = (axes - separator) & self._wanted
        small = self.algebra.size(axes) <= self._small
        if small and len(terms) > 1:
            terms = self._fold(terms, separator | wanted)
        while wanted:
            if small:
                home = max(terms, key=lambda term: (len(term.free & wanted), not term.live))
            else:
                holders = (term for term in terms if not term.free.isdisjoint(wanted))
                home = min(holders, key=lambda term: (term not in self._upstream, term.size))
            self._homes.append((home, home.free & wanted))
            self._upstream.add(home)
            wanted -= home.free
        result = self._combine(terms, separator)
        if not self._upstream.isdisjoint(terms):
            self._upstream.add(result)
        return result

    def _fold(self, terms: list[Term], keep: Axes) -> list[Term]:
        """Multiply in advance whatever does not wait for the evidence."""
        live = [term for term in terms if term.live]
        fixed = sorted((term for term in terms if not term.live), key=lambda term: bool(term.held))
        uses = Counter(chain(keep, *[term.free for term in terms]))
        folded = fixed[:1]
        for term in fixed[1:]:
            if self.algebra.foldable(folded[-1], term):
                folded[-1] = self._pair(folded[-1], term, uses)
            else:
                folded.append(term)
        return folded + live

    def _combine(self, terms: list[Term], keep: Axes) -> Term:
        """The product of `terms` over the axes `keep`, a pair at a time with the smallest results first."""
        if len(terms) == 1:
            total = self.algebra.total(terms[0], keep)
            if total is not terms[0]:
                self._next[terms[0]] = total, None
            return total
        if len(terms) == 2:
            return self._link(terms[0], terms[1], keep)
        uses = Counter(chain(keep, *[term.free for term in terms]))
        if len(terms) > _SEARCHED:
            terms = self._absorb(terms, uses)

        def price(pair: tuple[Term, Term]) -> tuple[float, int]:
            a, b = pair
            size = self.algebra.size(_surviving(a, b, uses))
            return size / min(self.algebra.rows or 2, 16) if self.algebra.foldable(a, b) else size, -a.size

        terms = sorted(terms, key=lambda term: -term.size)
        while len(terms) > 2:
            a, b = min(combinations(terms[-2 * _SEARCHED :], 2), key=price)
            terms[-2 * _SEARCHED :] = [t for t in terms[-2 * _SEARCHED :] if t is not a and t is not b]
            terms.append(self._pair(a, b, uses))
        return self._combine(terms, keep)

    def _absorb(self, terms: list[Term], uses: Counter[int]) -> list[Term]:
        """Multiply together the terms that have the same axes."""
        alike: dict[Axes, list[Term]] = defaultdict(list)
        for term in terms:
            alike[term.free].append(term)
        merged = []
        for group in alike.values():
            while len(group) > 1:  # by halves, which keeps the way down short
                pairs = [self._pair(a, b, uses) for a, b in zip(group[::2], group[1::2], strict=False)]
                group = pairs + group[2 * len(pairs) :]
            merged += group
        return merged

    def _pair(self, a: Term, b: Term, uses: Counter[int]) -> Term:
        keep = _surviving(a, b, uses)
        for axis in a.free & b.free:
            uses[axis] -= 1
        return self._link(a, b, keep)

    def _link(self, a: Term, b: Term, keep: Axes) -> Term:
        product = self.algebra.contract(a, b, keep)
        self._next[a], self._next[b] = (product, b), (product, a)
        if a in self._upstream or b in self._upstream:
            self._upstream.add(product)
        return product


def _surviving(a: Term, b: Term, uses: Counter[int]) -> Axes:
    """The axes of a product that some other term needs."""
    x, y = a.free, b.free
    return frozenset([axis for axis in x | y if uses[axis] > (axis in x) + (axis in y)])


def eliminate_singly(
    algebra: Algebra, terms: Iterable[Term], order: Sequence[int], maximised: Collection[int] = ()
) -> tuple[list[Term], list[Bucket]]:
    """Sum or maximise one variable at a time. Gives the roots, and the buckets to retrace for the codes."""
    buckets: list[Bucket] = []

    def merge(variable: int, members: list[Term]) -> Term:
        buckets.append(Bucket(variable, members))
        members.sort(key=lambda term: term.size)
        product, *others = members
        for term in others[:-1]:
            product = algebra.contract(product, term, product.free | term.free)
        keep = (product.free | members[-1].free) - {variable}
        if others:
            return algebra.contract(product, others[-1], keep, variable in maximised)
        return algebra.total(product, keep, variable in maximised)

    return sweep(map(algebra.sliced, terms), order, attrgetter("free"), merge), buckets
