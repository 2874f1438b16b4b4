"""Sites: queries that trace where the policy goes, grouped into cells."""

from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.runtime import Runtime
from lipopt.geometry.points import Points
from lipopt.methods.weighting.arcs import thinned, usual_gap
from lipopt.methods.weighting.imbalance.measure import Measure, inflows
from lipopt.system.bellman import BellmanSystem, Layer

# Sites cost only search, so they are as many as the rows with weight, within these limits.
_SITES = (2000, 20_000)


class Sites(NamedTuple):
    """Some `points`, the cell of each, (points,), and the point at the centre of each cell, (cells,).

    `gap` is the usual cost from a query that is not among them to the nearest.
    """

    points: Points
    cells: Indices
    centres: Indices
    gap: float = 0.0

    @staticmethod
    def each_a_cell(points: Points) -> "Sites":
        return Sites(points, np.arange(len(points)), np.arange(len(points)))


def choose_sites(
    system: BellmanSystem, nearness: Layer, weights: Floats, cells: int, useful_rows: float, runtime: Runtime
) -> Sites:
    """Sites in about so many `cells`, spread as the flow of the starts and of `weights` (layers, first rows) is."""
    padded = np.pad(weights, ((0, 0), (0, len(system.anchors) - weights.shape[1])))
    shared: dict[Points, Floats] = {}
    for time in range(len(weights)):
        for points, masses in inflows(system, padded, time):
            shared[points] = shared.get(points, 0.0) + np.abs(masses)
    points, masses, _ = Measure.of(*shared.items())
    if not len(points):
        return Sites.each_a_cell(system.anchors[:1])
    chosen, nearest = thinned(nearness, points, masses, int(np.clip(useful_rows, *_SITES)), runtime)
    sites = Points(points.joined[chosen], points.state_dims)
    carried = np.bincount(nearest + 1, masses, len(chosen) + 1)[1:].astype(np.float64)
    centres, members = thinned(nearness, sites, carried, cells, runtime)
    queries = sum(np.count_nonzero(each) for each in shared.values())
    # Later rows will lead to new points, unless the earlier ones keep leading to the same few.
    more_to_come = len(shared) > 1 and weights.shape[1] < len(system.anchors) and len(points) > queries / 2
    incomplete = more_to_come or len(sites) < len(points)
    return Sites(sites, members, centres, usual_gap(nearness, sites, runtime) if incomplete else 0.0)
