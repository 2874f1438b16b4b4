"""Sites: queries that trace where the policy goes, grouped into cells."""

from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.runtime import Runtime
from lipopt.geometry.points import Points
from lipopt.methods.weighting.arcs import thinned
from lipopt.methods.weighting.imbalance.measure import Measure, inflows
from lipopt.system.bellman import BellmanSystem, Layer

# Sites cost only search, so there are enough to draw the shape of each cell.
_SITES_PER_CELL = 8
_LEAST_SITES = 2000


class Sites(NamedTuple):
    """Some `points`, the cell of each, (points,), and the point at the centre of each cell, (cells,)."""

    points: Points
    cells: Indices
    centres: Indices

    @staticmethod
    def each_a_cell(points: Points) -> "Sites":
        return Sites(points, np.arange(len(points)), np.arange(len(points)))


def choose_sites(system: BellmanSystem, nearness: Layer, weights: Floats, cells: int, runtime: Runtime) -> Sites:
    """Sites in about so many `cells`, spread as the flow of the starts and of `weights` (layers, n) is."""
    shared: dict[Points, Floats] = {}
    for time in range(len(weights)):
        for points, masses in inflows(system, weights, time):
            shared[points] = shared.get(points, 0.0) + np.abs(masses)
    points, masses, _ = Measure.of(*shared.items())
    if len(points) <= cells:
        return Sites.each_a_cell(points if len(points) else system.anchors[:1])
    chosen, nearest = thinned(nearness, points, masses, max(_SITES_PER_CELL * cells, _LEAST_SITES), runtime)
    sites = Points(points.joined[chosen], points.state_dims)
    carried = np.bincount(nearest + 1, masses, len(chosen) + 1)[1:].astype(np.float64)
    centres, members = thinned(nearness, sites, carried, cells, runtime)
    return Sites(sites, members, centres)
