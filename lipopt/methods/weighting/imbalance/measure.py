"""The imbalance of a set of weights, as a signed measure on the points of each layer."""

from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt._utils.rows import equal_rows
from lipopt.geometry.points import Points
from lipopt.system.bellman import BellmanSystem


class Measure(NamedTuple):
    """Signed `masses` (k,) on distinct `points`. `gross` is the mass before any cancelled, which sets rounding."""

    points: Points
    masses: Floats
    gross: float

    @staticmethod
    def of(*parts: tuple[Points, Floats]) -> "Measure":
        """The sum of several sets of points with masses."""
        joined = np.concatenate([points.joined[masses != 0] for points, masses in parts])
        masses = np.concatenate([masses[masses != 0] for _, masses in parts])
        firsts, groups = equal_rows(joined)
        net = np.bincount(groups, masses, len(firsts)).astype(np.float64)
        left = net != 0
        return Measure(Points(joined[firsts[left]], parts[0][0].state_dims), net[left], float(np.abs(masses).sum()))

    def negated(self) -> "Measure":
        return self._replace(masses=-self.masses)


def inflows(system: BellmanSystem, weights: Floats, time: int) -> list[tuple[Points, Floats]]:
    """The queries valued in layer `time`, with the mass that the starts and `weights` (layers, n) send there."""
    parts = [] if time else [(system.starts.points, system.mu)]
    if time or system.discounted:
        earlier = max(time - 1, 0)
        queries = system.layers[earlier].successors
        parts.append((queries.points, system.gamma * weights[earlier, queries.owners] * queries.weights))
    return parts


def imbalance(system: BellmanSystem, weights: Floats, time: int) -> Measure:
    """What flows into layer `time`, less what its rows take."""
    return Measure.of(*inflows(system, weights, time), (system.anchors, -weights[time]))
