"""The fastest public ways to get the same numbers: the papers' algorithms on dense sweeps."""

import functools
import time

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist


def seconds(function, repeats=3, clock=time.perf_counter):
    """The least time of a few calls, or of one that takes over two seconds."""
    times = []
    while len(times) < repeats and sum(times) < 2:
        started = clock()
        function()
        times.append(clock() - started)
    return min(times)


class Dense:
    """A deterministic problem as plain arrays, with the sweep min_j q_j + c(z, x_j) done in several ways."""

    def __init__(self, problem):
        data = problem.data
        self.rewards, self.gamma = data.rewards, problem.gamma
        self.anchors = np.hstack([data.states, data.actions])
        self.queries, self.starts = (
            np.hstack([states, problem.policy(states)]) for states in (data.next_states, problem.initial_states)
        )
        split = data.states.shape[1]
        self.blocks = [slice(None)] if problem.steps is None else [slice(split), slice(split, None)]
        self.constant = getattr(problem.function_class, "constant", 1.0)

    def _costs(self, queries):
        return self.constant * sum(cdist(queries[:, block], self.anchors[:, block]) for block in self.blocks)

    def numpy_sweep(self, q, count=None):
        step = max(1, 2**17 // len(q))
        queries = self.queries[:count]
        return np.concatenate([(self._costs(queries[k : k + step]) + q).min(1) for k in range(0, len(queries), step)])

    def keops_sweep(self, q, count=None):
        from pykeops.numpy import LazyTensor

        def lengths(block):
            z, x = (np.ascontiguousarray(points[:, block]) for points in (self.queries[:count], self.anchors))
            return ((LazyTensor(z[:, None]) - LazyTensor(x[None])) ** 2).sum(-1).sqrt()

        distances = functools.reduce(lambda a, b: a + b, map(lengths, self.blocks))
        return (LazyTensor(q[None, :, None]) + float(self.constant) * distances).min(axis=1)[:, 0]

    def sweep_seconds(self, sweep):
        """The time of one sweep. Past 10⁹ pairs it is extrapolated from that many, as every query costs the same."""
        count = min(len(self.queries), int((1e9 if sweep == self.keops_sweep else 1e8) // len(self.anchors)))
        np.testing.assert_allclose(sweep(self.rewards, 8), (self._costs(self.queries[:8]) + self.rewards).min(1))
        return seconds(lambda: sweep(self.rewards, count)) * len(self.queries) / count

    def best_sweep_seconds(self):
        return min(self.sweep_seconds(self.keops_sweep), self.sweep_seconds(self.numpy_sweep))

    def nearest_query(self, workers=-1):
        return cKDTree(self.anchors).query(self.queries, workers=workers)

    def nearest_query_seconds(self):
        return seconds(self.nearest_query)

    def nearest_by_products(self):
        """Each query's nearest anchor by brute force, from single-precision matrix products."""
        anchors = self.anchors.astype(np.float32)
        queries = self.queries.astype(np.float32)
        halves = (anchors**2).sum(axis=1) / 2
        blocks = np.array_split(queries, len(queries) // 256 + 1)
        return np.concatenate([(halves - block @ anchors.T).argmin(axis=1) for block in blocks])
