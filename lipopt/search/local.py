"""The choice of a search in this process."""

import sys

from lipopt.costs import Cost, MetricCost
from lipopt.metrics import Norm
from lipopt.points import Points
from lipopt.search.dense import DenseSearch
from lipopt.search.shortlist import Search
from lipopt.work import Work

# Pairs, over all the searches expected, past which the compiled search wins: once it is loaded, and before.
_WORTH_CALLING = 0
_WORTH_LOADING = 100_000_000
# Many small jobs are worth loading it too, once NumPy has taken about as long as that would. Each counts at least this.
_WORTH_LOADING_IN_ALL, _LEAST_JOB = 400_000_000, 1_000_000

_pairs_in_numpy = 0.0


def compiled_metric(cost: object) -> Norm | None:
    """The metric of a cost that the compiled search can take, and otherwise None."""
    return cost.metric if isinstance(cost, MetricCost) and isinstance(cost.metric, Norm) else None


def local_search(cost: Cost, anchors: Points, queries: Points, work: Work, pairs: float) -> Search:
    """The compiled search if it can take `cost` and pays for a job of so many `pairs`, and otherwise NumPy's."""
    if (metric := compiled_metric(cost)) is not None and _worth_compiled(pairs):
        from lipopt.search.tree import TreeSearch

        return TreeSearch(metric, anchors, queries, work)
    return DenseSearch(anchors, work)


def _worth_compiled(pairs: float) -> bool:
    global _pairs_in_numpy
    if "lipopt.search.tree" in sys.modules:
        return pairs > _WORTH_CALLING
    _pairs_in_numpy += max(pairs, _LEAST_JOB)
    return pairs > _WORTH_LOADING or _pairs_in_numpy > _WORTH_LOADING_IN_ALL
