"""Which points lie near which, by SciPy's k-d tree. The fast solver has a tree of its own, and never asks this one."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt.geometry.metrics import Euclidean, Metric, Norm
from lipopt.geometry.points import Points

if TYPE_CHECKING:
    from scipy.spatial import KDTree

# Stands for an infinite weight.
_LABEL_SCALE = 1e100
# Sums of squares of coordinates within this do not overflow.
_FARTHEST = 1e150


class Embedding:
    """Coordinates around `centre` whose distance, times `unit`, is that of `metric`, or less if it has two lengths.

    The distance is of the metric's `order`. A periodic coordinate lies in [0, its entry of `periods`), and the other
    entries are 0. Labels lie far apart. A metric that is not a norm is taken to be Euclidean, which is only a guess.
    """

    def __init__(self, metric: Metric | None, centre: Points) -> None:
        self._norm = metric if isinstance(metric, Norm) else Euclidean()
        coordinates = self._norm.coordinates(centre)
        scales = self._norm.scales(centre)
        labels = scales == np.inf
        # An origin among the points keeps the digits of a large offset, and their extent as the unit keeps squares
        # from underflow and overflow.
        self._origin = coordinates[0]
        self.unit = float((np.ptp(coordinates, axis=0)[~labels] * scales[~labels]).max(initial=0.0)) or 1.0
        self._scales = np.where(labels, 1.0, scales)
        self._units = np.where(labels, 1 / _LABEL_SCALE, self.unit)
        self.order = self._norm.order
        self.periods = np.nan_to_num(self._norm.cycles(centre), posinf=0.0) * self._scales / self._units

    @np.errstate(over="ignore")
    def __call__(self, points: Points) -> Floats:
        """The coordinates of `points`, (m, d)."""
        placed: Floats = (self._norm.coordinates(points) - self._origin) * self._scales / self._units
        for c in np.flatnonzero(self.periods):
            # The remainder of a tiny negative number rounds to the period itself.
            placed[:, c] = placed[:, c] % self.periods[c] % self.periods[c]
        return placed.clip(-_FARTHEST, _FARTHEST)


def nearest(
    metric: Metric | None, queries: Points, anchors: Points, count: int, workers: int = 1
) -> tuple[Indices, Floats]:
    """Each query's `count` nearest anchors in the `Embedding`, nearest first, and their distances there, (m, count)."""

    def build() -> tuple[Embedding, "KDTree"]:
        from scipy.spatial import KDTree

        embed = Embedding(metric, anchors)
        return embed, KDTree(
            embed(anchors), balanced_tree=False, boxsize=embed.periods if embed.periods.any() else None
        )

    embed, tree = anchors.remember(("nearest anchors", metric), build)
    distances, rows = tree.query(embed(queries), list(range(1, count + 1)), p=embed.order, workers=workers)
    with np.errstate(over="ignore"):
        return np.asarray(rows, np.intp), np.asarray(distances) * embed.unit


def near_groups(coordinates: Floats, size: int) -> list[Indices]:
    """Points (n, d) in compact groups of at most `size`."""
    from scipy.spatial import cKDTree

    nodes: list[Any] = [cKDTree(coordinates, leafsize=size).tree]
    groups = []
    while nodes:
        node = nodes.pop()
        if node.lesser is None:
            # A leaf of duplicates can be of any size.
            groups += np.array_split(node.indices, -(-len(node.indices) // size))
        else:
            nodes += [node.lesser, node.greater]
    return groups


def near_order(coordinates: Floats, size: int) -> Indices:
    """An order of points (n, d) in which each run of about `size` is compact. It is for more groups than fit a list."""
    from scipy.spatial import cKDTree

    return np.asarray(cKDTree(coordinates, size, compact_nodes=False, balanced_tree=False).indices, np.intp)
