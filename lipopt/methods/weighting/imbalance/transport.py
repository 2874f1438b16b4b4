"""The search for a cheap transport plan: greedy matching, then the network simplex method with generated arcs."""

from typing import TYPE_CHECKING

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.rows import equal_rows
from lipopt._utils.runtime import Runtime
from lipopt.geometry.neighbors import Embedding, near_order
from lipopt.geometry.points import Points
from lipopt.methods.weighting.arcs import ALL_PAIRS, Arcs, cheapest_arcs, cheapest_heads, no_arcs, thinned
from lipopt.methods.weighting.imbalance.measure import Measure
from lipopt.methods.weighting.imbalance.plans import (
    Limits,
    Plan,
    arc_costs,
    gathered,
    gathering_condition,
    plan_bound,
)
from lipopt.rules.base import tightest
from lipopt.system.bellman import Layer

if TYPE_CHECKING:
    from lipopt.methods.weighting.imbalance.network_simplex import Tree

_ARCS_PER_POINT = 4
# A round of greedy matching that leaves more of the points than this has met clouds that lie apart.
_STALLED = 0.9
# Where Q has no range, mass that is left over costs this many times the dearest arc.
_UNLIMITED = 1e4
_TOLERANCE = 1e-11
# The steps of the simplex method for one plan, a few seconds' worth, and what a search for arcs costs a point.
EFFORT = 200_000_000
_EFFORT_PER_SEARCH = 100
# Below this many steps a point, the method does not get far enough to pay for its start.
_LEAST_EFFORT = 4000
# Past so many points, the search ends at a round that changes the cost by less than this part.
_SOLVED_EXACTLY = 1000
_SETTLED = 5e-3
_COARSEST_CELLS = 2
_CELL_GROWTH = 3


def cheap_plan(layer: Layer, measure: Measure, limits: Limits, runtime: Runtime, effort: int) -> Plan:
    """A plan for `measure`. Unless `effort` runs out, none that moves mass in pairs is cheaper."""
    if gathering_condition(layer) is None:
        return _Transport(layer, measure, limits, runtime).solve(effort)
    best = _Transport(layer, measure, limits, runtime).solve(effort // 10)
    least = plan_bound(layer, measure, best, limits)
    previous = np.inf
    count = _COARSEST_CELLS
    # Finer cells cost less to gather and more to balance, so the bound falls and then rises.
    while count < np.count_nonzero(measure.masses > 0):
        cells = _cells(layer, measure, count, runtime)
        coarse = _Transport(layer, gathered(layer, measure, cells)[0], limits, runtime).solve(effort // 10)
        plan = Plan(coarse.sources, coarse.sinks, coarse.flows, cells)
        bound = plan_bound(layer, measure, plan, limits)
        if bound < least:
            best, least = plan, bound
        if bound > previous:
            break
        previous = bound
        count *= _CELL_GROWTH
    return best


def label_groups(layer: Layer, points: Points) -> Indices:
    """A number for each point, (m,), which two points share unless their labels differ."""
    labels = tightest(layer.conditions, points[:1]).labels(points)
    return equal_rows(labels)[1] if labels.size else np.zeros(len(points), np.intp)


def _cells(layer: Layer, measure: Measure, count: int, runtime: Runtime) -> Indices:
    """About `count` cells around the points of positive mass, so that each holds rows on all sides of its queries."""
    positive = np.flatnonzero(measure.masses > 0)
    centres = positive[thinned(layer, measure.points[positive], measure.masses[positive], count, runtime)[0]]
    cells = cheapest_heads(layer, measure.points, measure.points[centres], runtime)[0]
    alone = np.flatnonzero(cells < 0)
    cells[alone] = len(centres) + np.arange(len(alone))
    return np.unique(cells, return_inverse=True)[1]


class _Transport:
    """One transport problem. Its nodes are the points of positive mass, then those of negative mass, then a root."""

    def __init__(self, layer: Layer, measure: Measure, limits: Limits, runtime: Runtime) -> None:
        self._layer = layer
        self._runtime = runtime
        self._places = np.append(np.flatnonzero(measure.masses > 0), np.flatnonzero(measure.masses < 0))
        self._points = measure.points[self._places]
        self._sources = int(np.count_nonzero(measure.masses > 0))
        self._root = len(self._places)
        self._sizes = np.abs(measure.masses[self._places])
        self._root_costs = np.where(measure.masses > 0, limits.high, np.negative(limits.low))[self._places]

    def solve(self, effort: int) -> Plan:
        tree = self._empty_tree()
        nodes = np.arange(self._root)
        if self._sources in (0, self._root):
            return Plan(nodes[:0], nodes[:0], np.zeros(0))
        arcs = self._match_greedily(tree)
        if effort >= _LEAST_EFFORT * self._root:
            self._improve(tree, arcs, effort)
        children = np.flatnonzero((tree.parents[:-1] >= 0) & (tree.parents[:-1] < self._root) & (tree.flows[:-1] > 0))
        parents = tree.parents[children]
        sources, sinks = (self._places[end(children, parents)] for end in (np.minimum, np.maximum))
        return Plan(sources, sinks, tree.flows[children])

    def _empty_tree(self) -> "Tree":
        from lipopt.methods.weighting.imbalance.network_simplex import NONE, Tree

        count = self._root + 1
        return Tree(
            sources=self._sources,
            parents=np.full(count, NONE),
            flows=np.append(self._sizes, 0.0),
            costs=np.zeros(count),
            potentials=np.zeros(count),
            depths=np.zeros(count, np.intp),
            first_children=np.full(count, NONE),
            next_siblings=np.full(count, NONE),
            previous_siblings=np.full(count, NONE),
        )

    def _match_greedily(self, tree: "Tree") -> Arcs:
        """Fill the cheapest arcs first, round after round among the nodes that are left. Return those it saw."""
        from lipopt.methods.weighting.imbalance.network_simplex import NONE, fill_greedily

        seen: list[Arcs] = []
        left = np.arange(self._root)
        stalled = False
        while True:
            sources, sinks = np.split(left, [np.searchsorted(left, self._sources)])
            arcs = (
                self._arcs_in_order(sources, sinks)
                if stalled
                else self._near_arcs(sources, sinks, np.zeros(self._root))
            )
            arcs = arcs.take(np.flatnonzero(arcs.costs < self._root_costs[arcs.tails] + self._root_costs[arcs.heads]))
            fill_greedily(tree, *(arcs if stalled else arcs.take(np.argsort(arcs.costs))))
            seen.append(arcs)
            if not (len(arcs.costs) or stalled):
                return arcs.joined(*seen)
            before = len(left)
            left = left[tree.parents[left] == NONE]
            stalled = not stalled and len(left) > _STALLED * before

    def _near_arcs(self, sources: Indices, sinks: Indices, potentials: Floats, margin: float = np.inf) -> Arcs:
        """A few arcs at each node of the larger side: those of least reduced cost, if that is below `margin`."""
        from_sinks = len(sinks) > len(sources)
        tails, heads = (sinks, sources) if from_sinks else (sources, sinks)
        layer = self._layer.mirrored() if from_sinks else self._layer
        levels = -potentials if from_sinks else potentials
        count = max(_ARCS_PER_POINT, ALL_PAIRS // 4 // max(len(tails), 1))
        ends = self._points[tails], self._points[heads]
        found = cheapest_arcs(layer, *ends, count, self._runtime, levels[heads], levels[tails] + margin)
        arcs = Arcs(tails[found.tails], heads[found.heads], found.costs)
        return arcs.reversed() if from_sinks else arcs

    def _arcs_in_order(self, sources: Indices, sinks: Indices) -> Arcs:
        """Arcs that pair off the two sides along a space-filling order, label by label, however far apart they lie."""
        if not len(sources) or not len(sinks):
            return no_arcs()
        nodes = np.append(sources, sinks)
        labels = label_groups(self._layer, self._points[nodes])
        keys = []
        for side, own in zip((sources, sinks), np.split(labels, [len(sources)]), strict=True):
            points = self._points[side]
            order = near_order(Embedding(self._layer.costs[0][1].measured_in, points)(points), 8)
            order = order[np.argsort(own[order], kind="stable")]
            ranks = np.arange(len(order)) - np.searchsorted(own[order], own[order])
            keys.append((side[order], own[order] + ranks / np.bincount(own)[own[order]]))
        (tails, tail_keys), (heads, head_keys) = keys
        merged = np.sort(np.append(tail_keys, head_keys))
        tails = tails[np.searchsorted(tail_keys, merged, side="right") - 1]
        heads = heads[np.searchsorted(head_keys, merged, side="right") - 1]
        return Arcs(tails, heads, arc_costs(self._layer, self._points, tails, heads))

    def _improve(self, tree: "Tree", arcs: Arcs, effort: int) -> None:
        """Pivot, and look for arcs that the potentials violate, until there are none or `effort` is spent."""
        from lipopt.methods.weighting.imbalance.network_simplex import NONE, link_children, pivot_on

        limited = np.abs(self._root_costs[self._root_costs < np.inf])
        dearest = np.abs(arcs.costs).max(initial=0.0)
        root_costs = np.minimum(self._root_costs, limited.max(initial=0.0) + (_UNLIMITED * dearest or 1.0))
        tolerance = _TOLERANCE * np.abs(root_costs).max()
        nodes = np.arange(self._root)
        sources, sinks = np.split(nodes, [self._sources])
        left = np.flatnonzero(tree.parents[:-1] == NONE)
        tree.parents[left] = self._root
        tree.costs[left] = root_costs[left]
        link_children(tree)
        is_source = nodes < self._sources
        arcs = arcs.joined(
            Arcs(np.where(is_source, nodes, self._root), np.where(is_source, self._root, nodes), root_costs)
        )
        cost = np.inf
        while not self._runtime.expired():
            effort = pivot_on(tree, *arcs, tolerance, effort) - _EFFORT_PER_SEARCH * self._root
            before, cost = cost, float(tree.flows[:-1] @ np.where(tree.parents[:-1] < self._root, tree.costs[:-1], 0.0))
            settled = self._root > _SOLVED_EXACTLY and abs(before - cost) < _SETTLED * abs(cost)
            if effort <= 0 or settled:
                break
            violated = self._near_arcs(sources, sinks, tree.potentials, -2 * tolerance)
            if not len(violated.costs):
                break
            arcs = violated.joined(arcs)
