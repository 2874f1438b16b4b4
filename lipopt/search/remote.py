"""The same search, with its queries spread over a Dask cluster.

The anchors and each shard of the queries are sent once, and a worker keeps the tree that it builds on them.
A search then sends q, and to each shard the values to beat. Tasks keep no other state, so Dask can rerun any.
"""

import contextlib
import itertools
from typing import Any

import numpy as np

from lipopt.arrays import Floats, Indices
from lipopt.cluster import Sent, slots, surviving
from lipopt.costs import Cost
from lipopt.points import Points
from lipopt.search.local import compiled_metric, local_search
from lipopt.search.shortlist import Listed, Shortlist
from lipopt.work import Runtime

_SHARDS_PER_SLOT = 2


class RemoteSearch:
    """A `Search` on the cluster of `runtime.client`."""

    def __init__(self, anchors: Points, runtime: Runtime) -> None:
        self._anchors, self._runtime = anchors, runtime

    def shortlist_length(self, queries: Points) -> int:
        # Quick rounds stay in this process, so longer lists save round trips.
        return 12 if self._anchors.dims > 8 else 6

    def find(self, cost: Cost, queries: Points, q: Floats, ceiling: Floats, length: int) -> Shortlist:
        runtime, client = self._runtime, self._runtime.client
        anchors = runtime.shared(("sent", self._anchors), lambda: Sent(client, self._anchors))
        rule = runtime.shared(("sent", cost), lambda: Sent(client, cost))
        shards = runtime.shared(("shards", queries), lambda: _shard(client, cost, queries))
        heights = Sent(client, q)
        beaten = [Sent(client, ceiling[rows]) for rows, _ in shards]

        def run() -> list[Any]:
            shared = anchors.handle(), rule.handle(), heights.handle(), length, runtime.remaining
            # Left to itself, Dask keeps tasks with their data, all of which it would put on one worker.
            places = itertools.cycle(sorted(client.nthreads()) or [None])
            tasks = [
                client.submit(
                    _find_in_shard,
                    points.handle(place),
                    top.handle(place),
                    *shared,
                    pure=False,
                    workers=place,
                    allow_other_workers=place is not None,
                )
                for (_, points), top, place in zip(shards, beaten, places, strict=False)
            ]
            for task in tasks:
                while not task.done():
                    runtime.expired()
                    with contextlib.suppress(TimeoutError):
                        task.exception(timeout=0.2)
            return list(client.gather(tasks))

        found = Shortlist.empty(len(queries), length)
        parts = surviving([anchors, rule, heights, *beaten, *(points for _, points in shards)], run)
        for (rows, _), part in zip(shards, parts, strict=True):
            found.anchors[rows], found.costs[rows] = part
        return found


def _shard(client: Any, cost: Cost, queries: Points) -> list[tuple[Indices, Sent]]:
    """The queries in pieces, each compact in space where the search gains by that."""
    order = np.arange(len(queries))
    if (metric := compiled_metric(cost)) is not None:
        from lipopt.search.layout import partition_of

        order = partition_of(metric, queries).order
    pieces = np.array_split(order, min(len(order), _SHARDS_PER_SLOT * slots(client)))
    return [(rows, Sent(client, queries[rows])) for rows in pieces]


def _find_in_shard(
    queries: Points, ceiling: Floats, anchors: Points, cost: Cost, q: Floats, length: int, time_limit: float | None
) -> tuple[Listed, Floats]:
    with Runtime(1, time_limit, progress=False) as runtime:
        found = local_search(cost, anchors, queries, runtime, np.inf).find(cost, queries, q, ceiling.copy(), length)
    return found.anchors, found.costs
