"""Optimal bounds between two solved scales, from the few rows that can matter there.

Each row's optimal q is concave in the scale, being a minimum of concave functions. So it is at least the chord
between its values at the two solved scales. Only a small part of the rows is solved for, and the rest are held
at that hopeful value, which can only lower the optimum. If the best choice then never leads out of the part, it
is a certificate like any other, and optimal for the whole log. If it does, the part grows.
"""

from typing import NamedTuple

import numpy as np

from lipopt.analysis.flows import reachable
from lipopt.arrays import EPSILON, Flags, Floats, Indices
from lipopt.bellman import BellmanSystem
from lipopt.bounds import Bounds
from lipopt.certificates import Certificate, certify
from lipopt.choices import CAP, Choice
from lipopt.costs import MetricCost
from lipopt.parts import Part, owned_by
from lipopt.search.envelope import Envelope, expected_pairs
from lipopt.solvers import MinPlus
from lipopt.solvers.evaluation import evaluate
from lipopt.work import Work

# Costs, in rows searched: the overhead of one pass over the part, and that of one pass of a whole solve.
_PASS_OVERHEAD = 1000
_WHOLE_OVERHEAD = 5000
_ROUNDS = 3
# A side gives up once it has spent this many passes over the whole log, for a discounted problem and a horizon.
_PATIENCE, _HORIZON_PATIENCE = 20, 3
# Near the floor a part keeps growing. It may double, and gain this share of the log.
_SPARE_SHARE = 0.1


def can_border(low: Bounds, high: Bounds) -> bool:
    """Whether two results, at a smaller and a larger scale, can be the ends of a corridor."""
    concave = all(isinstance(condition.rule, MetricCost) for condition in low.system.layers[0].conditions)
    if not concave or type(low.solver) is not MinPlus:
        return False
    # Constants that overflow at one end alone would make the chord infinite.
    infinite = [[np.isinf(q).sum() for proof in end.certificate if proof for q in proof.q] for end in (low, high)]
    return infinite[0] == infinite[1] and all(end.converged and end.checked and not end.rounding for end in (low, high))


class Corridor:
    """Both sides between two results, which are given by their scales of one problem's class."""

    def __init__(self, ends: dict[float, Bounds]) -> None:
        self.scales = sorted(ends)
        low, high = (ends[scale] for scale in self.scales)
        assert isinstance(low.solver, MinPlus)
        self._solver, self.system = low.solver, low.system
        pairs = zip(low.certificate, high.certificate, strict=True)
        self._sides = [_Side(low.system, near, far) for near, far in pairs if near and far]

    def solve(self, system: BellmanSystem, scale: float) -> tuple[float, float] | None:
        """The bounds of the mirrored system and of `system`, at `scale`, or None where a whole solve is quicker."""
        along = (scale - self.scales[0]) / (self.scales[1] - self.scales[0])
        with Work(self._solver.workers, progress=False) as work:
            mirrored = self._sides[0].solve(system.mirrored(), along, self._solver.tol, work)
            upper = None if mirrored is None else self._sides[1].solve(system, along, self._solver.tol, work)
        return None if mirrored is None or upper is None else (mirrored, upper)


class _Progress(NamedTuple):
    """Every row's value in the first layer, the part's choices as rows of the log, and whether they are the best."""

    hopeful: Floats
    chosen: list[Indices]
    settled: bool


class _Side:
    """One side's part. It only grows, and each solve starts as far above the chord as the last one ended."""

    def __init__(self, system: BellmanSystem, low: Certificate, high: Certificate) -> None:
        self._whole, self._ends = system, (low, high)
        self._member = np.zeros(len(system.anchors), bool)
        self._lift = np.zeros(len(system.anchors))
        patience = _PATIENCE if system.discounted else _HORIZON_PATIENCE
        self._budget = self._allowance = patience * (len(system.anchors) + _WHOLE_OVERHEAD)
        visited = [
            _visited(system, end.starts.anchors, [each.anchors for each in end.successors]) for end in (low, high)
        ]
        self._admit(np.flatnonzero((visited[0] | visited[1])[:-2]))
        self._most_rows = 2 * len(self._part.rows) + len(system.anchors) * _SPARE_SHARE

    def solve(self, system: BellmanSystem, along: float, tol: float, work: Work) -> float | None:
        """The bound of `system`, whose scale is the share `along` of the way from the low end to the high."""
        self._budget, pairs = self._allowance, expected_pairs(system)
        while self._budget > 0 and 0 < len(self._part.rows) <= self._most_rows:
            part, envelope = self._part.of(system), Envelope(system.anchors, work, pairs)
            hopeful, chosen, settled = (
                self._iterate(part, envelope, along, tol) if system.discounted else self._recur(part, envelope, along)
            )
            values, starts = Envelope(system.anchors, work, pairs)(system.layers[0], system.starts.points, hopeful)
            first, *later = (self._part.place[each] for each in (starts.anchors, *chosen))
            visited = _visited(part, first, later)
            if visited[len(self._part.rows)]:
                self._admit(np.concatenate([starts.anchors, *chosen]))
            elif settled:
                q = np.where(visited[:-2], hopeful[self._part.rows], np.inf)
                proof = Certificate((q,) * len(later), tuple(map(self._within, later)), self._within(first))
                bound = certify(part, proof)[0]
                return bound if bound <= system.objective(values) + tol / 2 * system.tolerance_scale(bound) else None
        return None

    def _chord(self, time: int, along: float) -> Floats:
        low, high = self._ends
        return (1 - along) * low.q[time] + along * high.q[time]

    def _within(self, places: Indices) -> Choice:
        """A choice among the part's own rows, with the cap in place of any other."""
        return Choice(np.where(places == len(self._part.rows), CAP, places))

    def _iterate(self, part: BellmanSystem, envelope: Envelope, along: float, tol: float) -> _Progress:
        """A few rounds of policy iteration on the part. More would be wasted if the part has yet to grow."""
        layer, rows, hopeful = part.layers[0], self._part.rows, self._chord(0, along)
        chord, bulge = hopeful[rows], along * (1 - along)
        q, finite = chord + bulge * self._lift[rows], chord < np.inf
        allowed = tol / 8 * part.tolerance_scale(0.0) * (1 - part.gamma) + 16 * EPSILON * np.abs(q)
        for _ in range(_ROUNDS):
            self._budget -= len(rows) + _PASS_OVERHEAD
            hopeful[rows] = q
            values, choice = envelope(layer, layer.successors.points, hopeful)
            change = np.subtract(part.backup(0, values), q, out=np.zeros(len(q)), where=finite)
            if settled := bool((np.abs(change) <= allowed).all()):
                break
            # A row outside the part keeps its value, as the cap does.
            q = q + evaluate(change, part.gamma, layer.successors, self._within(self._part.place[choice.anchors]))
        self._lift[rows[finite]] = (q[finite] - chord[finite]) / bulge
        return _Progress(hopeful, [choice.anchors], settled)

    def _recur(self, part: BellmanSystem, envelope: Envelope, along: float) -> _Progress:
        """A finite horizon settles in one pass."""
        self._budget -= len(self._part.rows) + _PASS_OVERHEAD
        hopeful, chosen = np.zeros(len(self._member)), []
        for time in part.backwards():
            values, choice = envelope(part.layers[part.following(time)], part.layers[time].successors.points, hopeful)
            hopeful = self._chord(time, along)
            hopeful[self._part.rows] = part.backup(time, values)
            chosen.append(choice.anchors)
        return _Progress(hopeful, chosen[::-1], True)

    def _admit(self, rows: Indices) -> None:
        """Add `rows` to the part, with all that the two ends' first choices lead to from them."""
        new = np.unique(rows[rows != CAP])
        while new.size:
            self._member[new] = True
            queries = owned_by(self._whole.layers[0].successors, new)
            onward = np.concatenate([end.successors[0].anchors[queries] for end in self._ends])
            new = np.unique(onward[(onward != CAP) & ~self._member[onward]])
        self._part = Part(self._whole, np.flatnonzero(self._member))


def _visited(system: BellmanSystem, starts: Indices, chosen: list[Indices]) -> Flags:
    """The rows that choices lead to, (n + 2,). Row n stands for any outside `system`, and the last for the cap."""
    from scipy.sparse import csr_array

    size = len(system.anchors) + 2
    active = np.zeros(size, bool)
    active[starts] = True
    if system.discounted:
        edges = np.searchsorted(system.layers[0].successors.owners, np.arange(size + 1))
        return reachable(csr_array((np.ones(len(chosen[0])), chosen[0] % size, edges), (size, size)), active)
    visited = active.copy()
    for layer, anchors in zip(system.layers, chosen, strict=True):
        onward, active = anchors[active[layer.successors.owners]], np.zeros(size, bool)
        active[onward] = visited[onward] = True
    return visited
