"""The few cheapest arcs from each of some points to others, by the envelope search."""

import math
from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.runtime import Runtime
from lipopt.geometry.neighbors import Embedding, near_order
from lipopt.geometry.points import Points
from lipopt.rules.base import Cost
from lipopt.search.backend import compiled_metric
from lipopt.search.candidates import Search
from lipopt.system.bellman import Layer

# A matrix of this many costs takes NumPy about as long as a tree takes to build.
ALL_PAIRS = 40_000
# Points that no other can stand for, as in a table, are all kept, up to this many.
_MOST_STRANDED = 100_000
_DRAWS = 3


class Arcs(NamedTuple):
    """Pairs of points, by their numbers in two sets, with Q(tail) − Q(head) ≤ cost. Each field has shape (arcs,)."""

    tails: Indices
    heads: Indices
    costs: Floats

    def take(self, which: Indices) -> "Arcs":
        return Arcs(self.tails[which], self.heads[which], self.costs[which])

    def reversed(self) -> "Arcs":
        return Arcs(self.heads, self.tails, self.costs)

    def joined(self, *others: "Arcs") -> "Arcs":
        return Arcs(*map(np.concatenate, zip(self, *others, strict=True)))


def no_arcs() -> Arcs:
    return Arcs(np.zeros(0, np.intp), np.zeros(0, np.intp), np.zeros(0))


def cheapest_arcs(
    layer: Layer,
    tails: Points,
    heads: Points,
    count: int,
    runtime: Runtime,
    heights: Floats | float = 0.0,
    ceilings: Floats | float = math.inf,
) -> Arcs:
    """For each tail and condition, the `count` arcs with the least cost plus head's height, if below its ceiling."""
    found = []
    for condition, cost in layer.costs if len(tails) and len(heads) else ():
        here = np.zeros(len(tails)) + condition.offset(tails)
        there = np.zeros(len(heads)) + condition.offset(heads)
        arcs = _cheapest(cost, tails, heads, count, runtime, heights - there, ceilings - here)
        found.append(arcs._replace(costs=arcs.costs + here[arcs.tails] - there[arcs.heads]))
    return found[0] if len(found) == 1 else no_arcs().joined(*found)


def cheapest_heads(
    layer: Layer, tails: Points, heads: Points, runtime: Runtime, heights: Floats | None = None
) -> tuple[Indices, Floats]:
    """Each tail's head with the least cost plus height, or −1 if none is finite, and that sum, (m,) each."""
    levels = np.zeros(len(heads)) if heights is None else heights
    arcs = cheapest_arcs(layer, tails, heads, 1, runtime, levels)
    totals = arcs.costs + levels[arcs.heads]
    least = np.full(len(tails), np.inf)
    np.minimum.at(least, arcs.tails, totals)
    chosen = np.full(len(tails), -1)
    best = totals == least[arcs.tails]
    chosen[arcs.tails[best]] = arcs.heads[best]
    return chosen, least


def usual_gap(layer: Layer, points: Points, runtime: Runtime) -> float:
    """The median cost from one of `points` to its nearest other, or 0 if no two are apart at a finite cost."""
    between = cheapest_arcs(layer, points, points, 2, runtime).costs
    return float(np.median(between[between > 0])) if (between > 0).any() else 0.0


def thinned(layer: Layer, points: Points, masses: Floats, count: int, runtime: Runtime) -> tuple[Indices, Indices]:
    """About `count` of `points` that lie near their `masses`, and the nearest of those to each point, or −1.

    As in k-means++, each round draws in proportion to mass times the cost of reaching the earlier ones.
    """
    if len(points) <= count:
        return np.arange(len(points)), np.arange(len(points))
    order = near_order(Embedding(layer.costs[0][1].measured_in, points)(points), 2)
    chosen = order[:0]
    needs = masses
    for _ in range(_DRAWS):
        shares = np.cumsum(needs[order])
        marks = (np.arange(draw := count // _DRAWS + 1) + 0.5) / draw * shares[-1]
        chosen = np.union1d(chosen, order[np.searchsorted(shares, marks)])
        nearest, costs = cheapest_heads(layer, points, points[chosen], runtime)
        needs = masses * np.where(nearest < 0, 0.0, np.abs(costs))
    nearest[chosen] = np.arange(len(chosen))
    stranded = np.flatnonzero(nearest < 0)
    heaviest = stranded[np.argsort(-masses[stranded], kind="stable")[:_MOST_STRANDED]]
    nearest[heaviest] = len(chosen) + np.arange(len(heaviest))
    return np.append(chosen, heaviest), nearest


def _cheapest(
    cost: Cost, tails: Points, heads: Points, count: int, runtime: Runtime, heights: Floats, ceilings: Floats
) -> Arcs:
    count = min(count, len(heads))
    if len(tails) * len(heads) <= ALL_PAIRS:
        matrix = cost.matrix(tails, heads)
        chosen = np.argpartition(matrix + heights, count - 1, axis=1)[:, :count]
        costs = np.take_along_axis(matrix, chosen, axis=1)
        costs[costs + heights[chosen] >= ceilings[:, None]] = np.inf
    else:
        search = _search(cost, tails, heads, runtime)
        listed, costs = search.find(cost, tails, heights, ceilings, count)
        chosen = listed.astype(np.intp)
    finite = np.flatnonzero(costs < np.inf)
    return Arcs(finite // count, chosen.ravel()[finite], costs.ravel()[finite])


def _search(cost: Cost, tails: Points, heads: Points, runtime: Runtime) -> Search:
    """A search that lists several heads for each tail."""
    from lipopt.search.kdtree.search import TreeSearch
    from lipopt.search.tiled import StreamedSearch

    metric = compiled_metric(cost)
    return StreamedSearch(heads, runtime) if metric is None else TreeSearch(metric, heads, tails, runtime)
