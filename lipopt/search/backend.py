"""The choice of a search. Each breaks ties in its own way, so the choice rests on the problem and the options alone."""

from lipopt._utils.runtime import Runtime
from lipopt.geometry.metrics import Norm
from lipopt.geometry.points import Points
from lipopt.rules.base import Cost
from lipopt.search.brute_force import MOST_PAIRS, DenseSearch
from lipopt.search.candidates import Search

SEARCHES = ("auto", "numpy", "kdtree")

# NumPy visits so many pairs in about the time that it takes to load numba and the cached kernels.
WORTH_LOADING = 100_000_000


def compiled_metric(cost: Cost | None) -> Norm | None:
    """The metric of a cost that the k-d tree can take, and otherwise None."""
    return metric if isinstance(metric := cost and cost.measured_in, Norm) else None


def local_search(cost: Cost, anchors: Points, queries: Points, runtime: Runtime, pairs: float) -> Search:
    """The search that `runtime` asks for, or the one that suits a job in which dense searches would visit `pairs`."""
    storable = len(anchors) * len(queries) <= MOST_PAIRS
    small = storable and pairs <= WORTH_LOADING
    wants_tree = not small if runtime.search == "auto" else runtime.search == "kdtree"
    metric = compiled_metric(cost)
    if wants_tree and metric is not None:
        from lipopt.search.kdtree.search import TreeSearch

        return TreeSearch(metric, anchors, queries, runtime)
    if storable:
        return DenseSearch(anchors)
    from lipopt.search.tiled import StreamedSearch

    return StreamedSearch(anchors, runtime)
