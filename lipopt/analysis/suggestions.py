"""Where to log next: the queries that cost the most width, spread out so that no two do one job."""

import heapq
from dataclasses import dataclass

import numpy as np

from lipopt._utils.arrays import Floats, Indices, frozen
from lipopt.analysis.coverage import nearest_anchors
from lipopt.analysis.occupancy import Flow
from lipopt.certificates.pricing import price_choice
from lipopt.geometry.metrics import Metric
from lipopt.geometry.neighbors import near_groups
from lipopt.geometry.points import Points
from lipopt.methods.bellman.bounds import BellmanBounds
from lipopt.policies.base import Queries
from lipopt.results.report import Report, Table, coordinate_columns

# Every pair within a group of this many candidates is measured, in about a tenth of a second.
_LEAST_CANDIDATES = 2000
# Near candidates do one job, so each suggestion needs several to choose from.
_CANDIDATES_PER_SUGGESTION = 4


@dataclass(frozen=True, eq=False, repr=False)
class Suggestions(Report):
    """Pairs of a state and an action at which to log a step, the most useful first.

    Attributes
    ----------
    states : (k, ds)
    actions : (k, da)
    distances : (k,)
        From each pair to the nearest logged one.
    costs : (k,)
        The width that is owed to each pair's distance from the data, and to that of the queries around it.
        A new row brings a new query of its own, so the interval narrows by less.
    """

    states: Floats
    actions: Floats
    distances: Floats
    costs: Floats

    def __len__(self) -> int:
        return len(self.costs)

    def _headline(self) -> str:
        return f"{len(self)} places to log next, which account for about {self.costs.sum():.4g} of the width."

    def _notes(self) -> list[str]:
        return ["advice: log a step at each, solve again and ask again, since each new row leads somewhere new"]

    def _columns(self) -> Table:
        pairs = coordinate_columns("state", self.states) | coordinate_columns("action", self.actions)
        return pairs | {"distance": self.distances, "cost": self.costs}


def suggest(bounds: BellmanBounds, flows: tuple[Flow, Flow], count: int) -> Suggestions:
    """At most `count` suggestions from the flows of the lower and the upper side."""
    joined, costs = _query_costs(bounds, flows)
    order = np.argsort(-costs, kind="stable")[: max(_LEAST_CANDIDATES, _CANDIDATES_PER_SUGGESTION * count)]
    order = order[costs[order] > 0]
    candidates = Points(joined[order], bounds.system.anchors.state_dims)
    metric = bounds.problem.metric
    distances = nearest_anchors(bounds.system, metric, candidates)[0]
    picks, gains = _cover(metric, candidates, costs[order], distances, count)
    chosen = candidates[np.array(picks, np.intp)]
    return Suggestions(chosen.states, chosen.actions, frozen(distances[picks]), frozen(np.array(gains)))


def _query_costs(bounds: BellmanBounds, flows: tuple[Flow, Flow]) -> tuple[Floats, Floats]:
    """The visited queries (m, d), and each one's part of the width (m,).

    With h half the width of Q's interval, a side's distance from the middle is the sum, over its flow, of the
    slack and of h(query) − h(chosen anchor). So these parts and the slack add up to the width.
    """
    system = bounds.system
    below, above = (flow.visits[0].certificate for flow in flows)
    sides = ((system.mirrored(), below, above), (system, above, below))
    costs: dict[Queries, Floats] = {}
    for flow in flows:
        for visits in flow.visits:
            points = visits.queries.points[visits.indices]
            width = np.zeros(len(points))
            own = visits.choice_of(visits.certificate)
            for side, proof, other in sides:
                q = proof.q[visits.time]
                opposite = other.q[visits.time]
                choice = visits.choice_of(proof)
                here = price_choice(side.layers[visits.time], system.anchors, points, choice).values(q, opposite)
                # An unbounded side says nothing about where the width arises.
                with np.errstate(invalid="ignore"):
                    width += np.nan_to_num(here - own.average(q, opposite), nan=0.0, posinf=0.0, neginf=0.0)
            totals = costs.setdefault(visits.queries, np.zeros(len(visits.queries)))
            totals[visits.indices] += visits.weights * width / 2
    places = [queries.points.joined[each != 0] for queries, each in costs.items()]
    return np.concatenate(places), np.concatenate([each[each != 0] for each in costs.values()])


def _cover(
    metric: Metric, candidates: Points, costs: Floats, distances: Floats, count: int
) -> tuple[list[int], list[float]]:
    """Greedy picks and their gains, supposing that a query's cost falls with its distance from the data."""
    costs = costs.copy()
    distances = distances.copy()
    # A pick relieves only its own group, so that many picks take linear time.
    groups = near_groups(candidates.joined, _LEAST_CANDIDATES) if len(candidates) else []
    around: dict[int, tuple[Indices, Points]] = {}
    for group in groups:
        around |= dict.fromkeys(group.tolist(), (group, candidates[group]))

    def relief(index: int) -> tuple[Floats, Floats]:
        """What logging at a candidate saves each member of its group, and their distances from it."""
        members, points = around[index]
        reach = metric.distances(candidates[index : index + 1], points)[0]
        before = distances[members]
        kept = np.divide(reach, before, out=np.ones(len(reach)), where=reach < before)
        return costs[members] * (1 - kept), reach

    # Gains only fall as picks are made, so a stale gain is an upper bound.
    heap = [(-float(relief(index)[0].sum()), index) for index in range(len(candidates))]
    heapq.heapify(heap)
    picks: list[int] = []
    gains: list[float] = []
    while heap and len(picks) < count:
        index = heapq.heappop(heap)[1]
        saved, reach = relief(index)
        gain = float(saved.sum())
        if heap and gain < -heap[0][0]:
            heapq.heappush(heap, (-gain, index))
        elif gain > 0:
            picks.append(index)
            gains.append(gain)
            members = around[index][0]
            costs[members] -= saved
            distances[members] = np.minimum(distances[members], reach)
    return picks, gains
