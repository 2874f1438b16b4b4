"""The choice of a search in this process."""

import sys

from lipopt.costs import Cost, MetricCost
from lipopt.metrics import Norm
from lipopt.points import Points
from lipopt.search.dense import MOST_PAIRS, DenseSearch
from lipopt.search.shortlist import Search
from lipopt.work import Work

# Once loaded, the compiled search wins at any size. Loading it pays for one job of so many pairs, or for jobs that
# add up to more, by when NumPy has taken about as long. A job's fixed cost counts as `_LEAST_JOB` pairs.
_WORTH_LOADING, _WORTH_LOADING_IN_ALL, _LEAST_JOB = 100_000_000, 400_000_000, 1_000_000

_pairs_in_numpy = 0.0


def compiled_metric(cost: object) -> Norm | None:
    """The metric of a cost that the compiled search can take, and otherwise None."""
    return cost.metric if isinstance(cost, MetricCost) and isinstance(cost.metric, Norm) else None


def local_search(cost: Cost, anchors: Points, queries: Points, work: Work, pairs: float) -> Search:
    """The compiled search if it can take `cost` and pays for a job of so many `pairs`, and otherwise a dense one."""
    if (metric := compiled_metric(cost)) is not None and _worth_compiled(pairs):
        from lipopt.search.tree import TreeSearch

        return TreeSearch(metric, anchors, queries, work)
    if len(anchors) * len(queries) <= MOST_PAIRS:
        return DenseSearch(anchors)
    from lipopt.search.streamed import StreamedSearch

    return StreamedSearch(anchors, work)


def _worth_compiled(pairs: float) -> bool:
    global _pairs_in_numpy
    if "lipopt.search.tree" in sys.modules:
        return True
    _pairs_in_numpy += max(pairs, _LEAST_JOB)
    return pairs > _WORTH_LOADING or _pairs_in_numpy > _WORTH_LOADING_IN_ALL
