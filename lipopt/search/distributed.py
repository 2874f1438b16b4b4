"""The same search, with its queries spread over a Dask cluster.

The anchors and each shard of the queries are sent once, and a worker keeps the tree that it builds on them.
A search then sends q, and to each shard the values to beat. Tasks keep no other state, so Dask can rerun any.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.dask import Sent, await_workers, surviving, wait_briefly, workers_with_status
from lipopt._utils.runtime import Runtime
from lipopt.geometry.points import Points
from lipopt.rules.base import Cost
from lipopt.search.backend import compiled_metric, local_search
from lipopt.search.candidates import LONG_LIST, CompactRows, Shortlist

# m queries make √m / 16 shards: 4 for 5,000 and 62 for a million. Ties can fall otherwise in other shards, so their
# number must not depend on the workers that happen to be there.
_SHARD_DIVISOR = 16
# Quick rounds stay in this process, so lists longer than the tree's own save round trips. Past about 8 dimensions
# a search visits most pairs, and they are longer still.
_LIST_LENGTH = 6
_MANY_DIMS = 8


class _Shard(NamedTuple):
    """Some of the queries: their numbers and their points."""

    numbers: Indices
    points: Sent


class RemoteSearch:
    """A `Search` on the cluster of `runtime.client`."""

    def __init__(self, anchors: Points, runtime: Runtime) -> None:
        self._anchors = anchors
        self._runtime = runtime
        self._client = runtime.client

    def shortlist_length(self, queries: Points) -> int:
        return LONG_LIST if self._anchors.dims > _MANY_DIMS else _LIST_LENGTH

    def find(self, cost: Cost, queries: Points, q: Floats, ceiling: Floats, length: int) -> Shortlist:
        client = self._client
        runtime = self._runtime
        shards = runtime.shared(("shards", queries), partial(_shards, client, cost, queries))
        ceilings = [Sent(client, ceiling[shard.numbers]) for shard in shards]
        common = [self._sent_once(self._anchors), self._sent_once(cost), Sent(client, q)]

        def submit(index: int, worker: str) -> Any:
            # Left to itself, Dask keeps tasks with their data, all of which it would put on one worker.
            own = shards[index].points.handle(worker), ceilings[index].handle(worker)
            arguments = *own, *(each.handle() for each in common), length, runtime.remaining
            return client.submit(_find_in_shard, *arguments, pure=False, workers=worker, allow_other_workers=True)

        inputs = [*common, *ceilings, *(shard.points for shard in shards)]
        parts = surviving(inputs, partial(self._run, submit, len(shards)))
        if parts is None:
            return local_search(cost, self._anchors, queries, runtime, np.inf).find(cost, queries, q, ceiling, length)
        found = Shortlist.empty(len(queries), length)
        for shard, (anchors, costs) in zip(shards, parts, strict=True):
            found.anchors[shard.numbers] = anchors
            found.costs[shard.numbers] = costs
        return found

    def _sent_once(self, value: Points | Cost) -> Sent:
        return self._runtime.shared(("sent", value), partial(Sent, self._client, value))

    def _run(self, submit: Callable[[int, str], Any], count: int) -> list[Any] | None:
        """The results of `count` tasks, or None if time runs out while no worker is running."""
        client = self._client
        if not (running := await_workers(client, self._runtime.expired)):
            return None
        # Each task's copies, by the worker that each was meant for.
        copies = [{worker: submit(index, worker)} for index, worker in zip(range(count), itertools.cycle(running))]
        finished: dict[int, Any] = {}
        while waiting := [index for index in range(count) if index not in finished]:
            wait_briefly(next(reversed(copies[waiting[-1]].values())))
            finished |= {index: task for index in waiting for task in copies[index].values() if task.done()}
            running = workers_with_status(client, "running")
            if self._runtime.expired() and not running:
                return None
            # Dask leaves a paused worker its tasks. The first copy stays too, as that worker may be about to end it.
            paused = set(workers_with_status(client, "paused"))
            held_up = [index for index in waiting if index not in finished and copies[index].keys() <= paused]
            for index, worker in zip(held_up, itertools.cycle(running)):
                copies[index][worker] = submit(index, worker)
        return list(client.gather([finished[index] for index in range(count)]))


def _shards(client: Any, cost: Cost, queries: Points) -> list[_Shard]:
    """The queries in pieces, each compact in space where the search gains by that."""
    order = np.arange(len(queries))
    if (metric := compiled_metric(cost)) is not None:
        from lipopt.search.kdtree.nodes import partition_of

        order = partition_of(metric, queries).order
    pieces = np.array_split(order, max(1, math.isqrt(len(order)) // _SHARD_DIVISOR))
    return [_Shard(numbers, Sent(client, queries[numbers])) for numbers in pieces]


def _find_in_shard(
    queries: Points, ceiling: Floats, anchors: Points, cost: Cost, q: Floats, length: int, time_limit: float
) -> tuple[CompactRows, Floats]:
    with Runtime(1, time_limit, progress=False) as runtime:
        found = local_search(cost, anchors, queries, runtime, np.inf).find(cost, queries, q, ceiling.copy(), length)
    return found.anchors, found.costs
