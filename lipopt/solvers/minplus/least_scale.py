"""The least scale at which a function fits the log, by policy iteration in place of a linear program.

With one query a row and one pairwise cost, each row of the equality program limits Q at one point by Q at another:

    Q(p) ≤ Q(p') + k · c(p, p')      Q(x_i) ≤ r_i + slack_i + γ Q(z_i)      Q(z_i) ≤ (Q(x_i) − r_i + slack_i) / γ

One such arc for each point gives upper bounds on Q that are affine in the scale k, and better arcs lower them.
A bound that falls below the least that Q can be there, or a cycle that would lower its bounds for ever, refutes
every k up to the one at which that conflict ends, and the iteration goes on from there. Once no arc is better, the
bounds are themselves a function that fits. So the last k is proved from both sides.

Every amount has three terms: a constant, a multiple of k, and the weight of the rows in it, which sizes its rounding.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import EPSILON, Flags, Floats, Indices
from lipopt._utils.memory import require_memory
from lipopt._utils.runtime import Runtime
from lipopt.certificates.certificate import CAP
from lipopt.geometry.points import Points
from lipopt.rules.base import Condition
from lipopt.search.envelope import Envelope, expected_pairs
from lipopt.solvers.minplus.gain_graphs import ROOT, Arcs, ancestors, cycles, walk_from, walked
from lipopt.system.bellman import BellmanSystem
from lipopt.system.subset import deletion_filter, subsystem

# A function is sought this far above the floor, relatively, which is well inside the promised 1e-6.
_TOLERANCE = 1e-8
# Stands for a scale of 0, by which Q could not be divided.
_LEAST_SCALE = 1e-30
# It takes tens of rounds. After this many the program takes over.
_MOST_ROUNDS = 2000
# A node's arc twice, its bound, height and marks, and the copies that a walk makes.
_BYTES_PER_NODE = 220
# Quick searches go on while they improve more arcs than this, for so many rounds at most.
_WORTH_HURRYING = 3000
_QUICK_ROUNDS = 3
# The same for partial searches.
_WORTH_PARTIAL = 20_000
_PARTIAL_ROUNDS = 4
# On a large log, about one node in seven is a grandparent, and one in twenty-five an ancestor this far up.
_FAR_ANCESTOR = 4
# From about the size at which the search is compiled, a horizon starts from the floor of a sample. The stride is
# prime, so that it does not fall in step with episodes of a round length.
_WORTH_SAMPLING = 2000
_SAMPLE_STRIDE = 7
# The relative rounding of one row's terms, and of a whole walk's.
_ROW_ROUNDING = 16 * EPSILON
_WALK_ROUNDING = 256 * EPSILON


def can_fit(system: BellmanSystem) -> bool:
    """Whether the equality program of `system` has the form above."""
    condition, *others = system.layers[0].conditions
    single = all(layer.successors.single for layer in system.layers)
    return single and not others and condition.rule.obeys_triangle


def least_fitting_scale(
    system: BellmanSystem, fixed: Floats, growth: Floats, runtime: Runtime
) -> tuple[float, bool] | None:
    """The floor, and whether a function was found to fit there, for a slack of `fixed` + k · `growth` (layers, n).

    It is None where only the program can tell, as when some bounds are infinite.
    """
    if not can_fit(system):
        return None
    fit = _fitted(system, fixed, growth, runtime)
    if fit.floor == math.inf:
        from lipopt.solvers.lp.least_scale import no_constant_fits

        def in_conflict(rows: Indices) -> bool:
            return _floor_of(rows, system, fixed, growth, runtime) == math.inf

        raise no_constant_fits(deletion_filter(fit.graph.rows_among(fit.conflict), in_conflict))
    return (fit.floor, fit.fits) if fit.fits or runtime.expired() else None


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def _fitted(system: BellmanSystem, fixed: Floats, growth: Floats, runtime: Runtime) -> "_Fit":
    graph = _Graph(system, fixed, growth)
    fit = _Fit(graph, runtime, _head_start(system, fixed, growth, runtime))
    fit.run()
    return fit


def _floor_of(rows: Indices, system: BellmanSystem, fixed: Floats, growth: Floats, runtime: Runtime) -> float:
    return _fitted(subsystem(system, rows), fixed[:, rows], growth[:, rows], runtime).floor


def _head_start(system: BellmanSystem, fixed: Floats, growth: Floats, runtime: Runtime) -> float:
    """A sample's floor. A horizon has no quick searches, and exact ones are slow far below the floor."""
    if system.discounted or len(system.anchors) < _WORTH_SAMPLING:
        return 0.0
    floor = _floor_of(np.arange(0, len(system.anchors), _SAMPLE_STRIDE), system, fixed, growth, runtime)
    return floor if floor < math.inf else 0.0


class _Nodes(NamedTuple):
    """One layer's nodes: its anchors, the queries that are valued in it, and in the first layer the starts."""

    span: slice
    points: Points


class _Pairs(NamedTuple):
    """The pairs that a round searches: all if `exact`, or the likely ones, of a node `asking` and one `offered`."""

    exact: bool
    offered: Flags | bool = True
    asking: Flags | bool = True


class _Graph:
    """A node for each point in each layer, and the arcs and limits that the Bellman rows give."""

    def __init__(self, system: BellmanSystem, fixed: Floats, growth: Floats) -> None:
        self.system = system
        self._fixed = fixed
        self._growth = growth
        # This much slack covers the rounding of any walk, so that rounding refutes nothing.
        self._rounding = _ROW_ROUNDING * system.tolerance_scale(0.0) * system.effective_horizon
        onward = [(layer.successors,) for layer in system.layers]
        arriving = [(*onward[0], system.starts)] if system.discounted else [(system.starts,), *onward[:-1]]
        edges = np.cumsum([0, *(len(system.anchors) + sum(map(len, sets)) for sets in arriving)])
        self.size = int(edges[-1]) + 1
        require_memory(
            _BYTES_PER_NODE * self.size,
            f"Fitting Q at {self.size - 1:,} points",
            "Use fewer rows: the floor of any subset of them is still a floor.",
        )
        anchors = system.anchors
        points = {
            sets: Points(np.vstack([anchors.joined, *(each.points.joined for each in sets)]), anchors.state_dims)
            for sets in set(arriving)
        }
        self.layers = [_Nodes(slice(*edges[time : time + 2]), points[sets]) for time, sets in enumerate(arriving)]

    def _rewards(self, time: int, sign: int) -> Floats:
        """slack + sign · r for each row, (n, 3)."""
        constant = self._fixed[time] + self._rounding + sign * self.system.rewards
        return np.stack([constant, self._growth[time], np.ones(len(constant))], axis=1)

    def caps(self, time: int) -> Arcs:
        return Arcs.to_root(np.tile([self.system.layers[time].high, 0.0, 0.0], (len(self.layers[time].points), 1)))

    def bellman_arcs(self, time: int) -> Arcs:
        """Each anchor's arc to its query, each query's back to its anchor, and each start's to the cap."""
        system = self.system
        count = len(system.anchors)
        arcs = self.caps(time)

        owners = system.layers[time].successors.owners
        first_query = self.layers[system.following(time)].span.start + count
        arcs.terms[:count] = self._rewards(time, 1)
        arcs.gains[owners] = system.gamma
        arcs.parents[owners] = first_query + np.arange(len(owners))

        before = 0 if system.discounted else time - 1
        if before >= 0 and len(owners := system.layers[before].successors.owners):
            terms = self._rewards(before, -1).take(owners, axis=0) / system.gamma
            gains = np.full(len(owners), 1 / system.gamma)
            arcs.put(slice(count, count + len(owners)), Arcs(terms, gains, self.layers[before].span.start + owners))
        return arcs

    def room(self, time: int, bounds: Floats) -> list[tuple[Indices, Floats]]:
        """Nodes at which Q has a lower limit, and how far `bounds` (N, 3) are above it."""
        layer = self.system.layers[time]
        span = self.layers[time].span
        limited = []
        if len(layer.successors) < len(self.system.anchors):
            ends = np.delete(np.arange(len(self.system.anchors)), layer.successors.owners)
            limited.append((span.start + ends, bounds[span][ends] + self._rewards(time, -1)[ends]))
        if layer.low > -math.inf:
            limited.append((np.arange(span.start, span.stop), bounds[span] - [layer.low, 0.0, 0.0]))
        return limited

    def rows_among(self, nodes: list[int]) -> Indices:
        firsts = np.array([layer.span.start for layer in self.layers])
        places = nodes - firsts[np.searchsorted(firsts, nodes, "right") - 1]
        return np.unique(places[places < len(self.system.anchors)])


class _Fit:
    """The iteration.

    Attributes
    ----------
    floor
        The largest scale refuted so far.
    conflict
        The nodes that refute every scale, if `floor` is infinite.
    fits
        Whether a function has been found that fits just above `floor`.
    """

    def __init__(self, graph: _Graph, runtime: Runtime, floor: float) -> None:
        self.graph = graph
        self.floor = floor
        self.fits = False
        self.conflict: list[int] = []
        self._system = graph.system
        self._runtime = runtime
        self._times = list(graph.system.backwards())
        self._rounds = 0
        self._stopped = False
        self._unit = graph.system.tolerance_scale(0.0)
        # Anchors and queries alike are searched from and for, which makes four times a solve's pairs.
        pairs = 4 * expected_pairs(graph.system)
        self._envelopes = {
            points: Envelope(points, runtime, pairs, repeated=graph.system.discounted)
            for points in {layer.points for layer in graph.layers}
        }
        self._arcs = Arcs.to_root(np.zeros((graph.size, 3)))
        for time, layer in enumerate(graph.layers):
            self._arcs.put(layer.span, graph.caps(time))
        self._bounds = np.zeros((graph.size, 3))
        # The bounds at the present scale, and the least fall in each that is not rounding.
        self._heights = np.append(np.full(graph.size - 1, np.inf), 0.0)
        self._noise = np.zeros(graph.size)
        # By the triangle inequality, a node whose own arc is a pair need be no other's parent.
        self._leading = np.ones(graph.size, bool)
        self._searched_at = np.full(graph.size, np.inf)

    @property
    def _scale(self) -> float:
        return max(self.floor * (1 + _TOLERANCE), _LEAST_SCALE * (self._unit or 1.0))

    def _amounts(self, terms: Floats) -> Floats:
        return terms[:, 0] + self._scale * terms[:, 1]

    def run(self) -> None:
        """Iterate until a function fits, none can, time runs out or a bound is infinite."""
        discounted = self._system.discounted
        if discounted and not self._start_at_nearest_anchors():
            return
        improved = self.graph.size
        while improved:
            if discounted:
                self._hurry()
                if improved > _WORTH_PARTIAL:
                    self._search_in_part()
            improved = self._round(_Pairs(exact=True))
        self.fits = not self._stopped

    def _hurry(self) -> None:
        for _ in range(_QUICK_ROUNDS):
            if self._round(_Pairs(exact=False)) <= _WORTH_HURRYING:
                return

    def _search_in_part(self) -> None:
        """Near the floor a full search is slow. Most of its gain is from or for the few nodes that walks share."""
        for _ in range(_PARTIAL_ROUNDS):
            improved = self._round(_Pairs(exact=True, offered=ancestors(self._arcs.parents, 2)[:ROOT]))
            self._hurry()
            self._round(_Pairs(exact=True, asking=ancestors(self._arcs.parents, _FAR_ANCESTOR)[:ROOT]))
            self._hurry()
            if improved <= _WORTH_PARTIAL:
                return

    def _round(self, pairs: _Pairs) -> int:
        """Improve the arcs, find their bounds, and say how many improved. None does once the iteration has stopped."""
        if self._stopped:
            return 0
        before = self._arcs.copy()
        improved = sum(self._improve_by_rows(time) + self._improve_by_pairs(time, pairs) for time in self._times)
        self._rounds += 1
        self._stopped = self._runtime.expired() or self._rounds > _MOST_ROUNDS
        if self._stopped or not improved:
            return 0
        anchored = self._contracting_cycles(before)
        # On a long horizon this copy is a third of the memory.
        del before
        self._stopped = not self._evaluate(*anchored)
        self._times.reverse()
        self._runtime.advance(note=f"floor {self.floor:.6g}")
        return improved

    def _start_at_nearest_anchors(self) -> bool:
        anchors = np.arange(len(self._system.anchors))
        self._arcs.put(anchors, self.graph.bellman_arcs(0).take(anchors))
        self._heights[anchors] = 0.0
        self._improve_by_pairs(0, _Pairs(exact=True))
        return self._evaluate(*self._contracting_cycles(self._arcs))

    def _adopt(self, nodes: Indices, arcs: Arcs, leading: bool) -> int:
        """Give `nodes` those of `arcs` that lower them, and say how many did."""
        heights = self._amounts(arcs.terms) + arcs.gains * self._heights.take(arcs.parents)
        better = np.flatnonzero(heights < self._heights.take(nodes) - self._noise.take(nodes))
        nodes = nodes.take(better)
        self._arcs.put(nodes, arcs.take(better))
        self._heights[nodes] = heights.take(better)
        self._leading[nodes] = leading
        return len(nodes)

    def _improve_by_rows(self, time: int) -> int:
        span = self.graph.layers[time].span
        nodes = np.arange(span.start, span.stop)
        improved = self._adopt(nodes, self.graph.bellman_arcs(time), leading=True)
        if self._system.layers[time].high < math.inf:
            improved += self._adopt(nodes, self.graph.caps(time), leading=True)
        return improved

    def _improve_by_pairs(self, time: int, pairs: _Pairs) -> int:
        span, points = self.graph.layers[time]
        layer = self._system.layers[time]
        heights = self._heights[span]
        noise = self._noise[span]
        offered = self._leading[span] & pairs.offered
        # A repeated search keeps its own record of which anchors have fallen.
        if not self._system.discounted:
            offered = offered & (heights < self._searched_at[span] - noise)
            self._searched_at[span][offered] = heights[offered]
        if not offered.any():
            return 0
        ((condition, cost),) = layer.costs
        offsets = np.broadcast_to(condition.offset(points), len(points))
        # Dividing Q by the scale keeps the cost the same from one search to the next.
        q = np.where(offered, heights - offsets, np.inf) / self._scale
        ceiling = np.where(pairs.asking, heights - offsets - noise, -np.inf) / self._scale
        plain = replace(layer, conditions=(Condition(cost),))
        _, choice = self._envelopes[points](plain, points, q, ceiling=ceiling, exact=pairs.exact)
        found = np.flatnonzero(choice.anchors != CAP)
        chosen = choice.anchors.take(found)
        terms = np.zeros((len(found), 3))
        terms[:, 0] = offsets[found] - offsets[chosen]
        terms[:, 1] = cost.paired(points[found], points[chosen])
        return self._adopt(span.start + found, Arcs(terms, np.ones(len(found)), span.start + chosen), leading=False)

    def _evaluate(self, firsts: Indices, limits: Floats) -> bool:
        """Find every bound from those on the cycles, raise the floor past their conflicts, and say if all is finite."""
        arcs = self._arcs
        kept = arcs.take(firsts)
        arcs.put(firsts, Arcs.to_root(limits))
        self._bounds = walked(arcs).terms
        arcs.put(firsts, kept)
        for time in range(len(self.graph.layers)):
            for nodes, room in self.graph.room(time, self._bounds):
                self._require(nodes, room, arcs)
        self._heights = self._amounts(self._bounds)
        constant, growing, rows = self._bounds.T
        self._noise = _WALK_ROUNDING * (np.abs(constant) + self._scale * growing + self._unit * rows)
        return bool(np.isfinite(self._heights).all())

    def _contracting_cycles(self, before: Arcs) -> tuple[Indices, Floats]:
        """A node of each cycle, and its bound, once every cycle without a bound has gone back to its arcs `before`."""
        while True:
            nodes, firsts, turns = cycles(self._arcs)
            # A turn's gain is a power of γ, up to rounding.
            excess = np.where(np.abs(turns.gains - 1) > (1 - self._system.gamma) / 2, turns.gains - 1, 0.0)
            if not (falling := ~(excess < 0)).any():
                own = nodes == firsts
                return firsts[own], turns.terms[own] / -excess[own, None]
            # Q ≤ turn + gain · Q at the first node, where Q is also at most its last bound.
            nodes = nodes[falling]
            firsts = firsts[falling]
            room = turns.terms[falling] + excess[falling, None] * self._bounds[firsts]
            proofs = (self._arcs, before) if self._system.discounted else (self._arcs,)
            self._require(firsts, room, *proofs)
            self._arcs.put(nodes, before.take(nodes))
            self._leading[nodes] = True
            self._searched_at[:] = np.inf

    def _require(self, nodes: Indices, room: Floats, *proofs: Arcs) -> None:
        """Raise the floor until no `room` (m, 3) is negative. The walks from `nodes` (m,) in `proofs` gave it."""
        if not (short := np.flatnonzero(self._amounts(room) < 0)).size:
            return
        needed_scales = -room[short, 0] / room[short, 1]
        worst = short[needed_scales.argmax()]
        self.floor = float(needed_scales.max())
        self._searched_at[:] = np.inf
        if self.floor == math.inf:
            self.conflict = [node for arcs in proofs for node in walk_from(int(nodes[worst]), arcs.parents)]
