"""The rows of a log that lie nearest to any point, in any metric."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.runtime import available_cores
from lipopt.geometry.metrics import Metric, Norm
from lipopt.geometry.neighbors import nearest
from lipopt.geometry.points import Points
from lipopt.rules.pairwise import RADIUS_ROUNDING

# 16 MiB of doubles for each block of queries.
_BLOCK_NUMBERS = 2**21
# Covers the rounding of the tree's distances, which only choose the candidates.
_TREE_ROUNDING = 1e-6


class Balls(NamedTuple):
    """The anchors around some of the queries.

    Attributes
    ----------
    queries : (m,)
    radii : (m,)
    anchors, distances : (m, k)
        Every anchor within the radius, and perhaps others, whose distance is given as infinite.
    """

    queries: Indices
    radii: Floats
    anchors: Indices
    distances: Floats


def balls(metric: Metric, anchors: Points, queries: Points, count: int) -> Iterator[Balls]:
    """For each query, the smallest ball that holds `count` anchors, or all that are at a finite distance."""
    size = len(anchors)
    dims = metric.coordinates(anchors).shape[1] if isinstance(metric, Norm) else 1
    pending = np.arange(len(queries))
    width = count + 1
    while pending.size:
        width = min(width, size) if isinstance(metric, Norm) else size
        block = max(1, _BLOCK_NUMBERS // (width * dims))
        unsure = []
        for first in range(0, len(pending), block):
            rows = pending[first : first + block]
            near, distances, beyond = _candidates(metric, anchors, queries[rows], width)
            least = np.partition(distances, min(count, size) - 1, axis=1)[:, :count]
            radii = np.where(least < np.inf, least, 0.0).max(axis=1)
            reach = radii * (1 + RADIUS_ROUNDING)
            distances[distances > reach[:, None]] = np.inf
            # A tie at the radius, or a sum of two norms, can leave part of the ball out of the candidates.
            sure = (beyond > reach * (1 + _TREE_ROUNDING)) | (width == size)
            yield Balls(rows[sure], radii[sure], near[sure], distances[sure])
            unsure.append(rows[~sure])
        pending = np.concatenate(unsure)
        width = 2 * width


def _candidates(metric: Metric, anchors: Points, queries: Points, width: int) -> tuple[Indices, Floats, Floats]:
    """`width` anchors for each query, their distances, and a lower bound on the distance to any other anchor."""
    count = len(queries)
    if not isinstance(metric, Norm):
        everyone = np.broadcast_to(np.arange(width), (count, width))
        return everyone, np.array(metric.distances(queries, anchors)), np.full(count, np.inf)

    near, tree_distances = nearest(metric, queries, anchors, width, available_cores())
    distances = metric.paired_distances(queries[np.repeat(np.arange(count), width)], anchors[near.ravel()])
    return near, distances.reshape(count, width), tree_distances[:, -1]
