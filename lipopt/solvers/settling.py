"""Policy iteration within the shortlists, for one query to a row.

These rounds are compiled, and visit only the rows that some list names. They only steer: the exact search that
follows them decides whether the iteration has converged.
"""

from functools import partial

import numpy as np

from lipopt.arrays import Floats
from lipopt.bellman import BellmanSystem
from lipopt.choices import Choice
from lipopt.search.shortlist import Shortlist
from lipopt.solvers.paths import compiled_follow, successors_of
from lipopt.work import Work

# Ties within rounding could otherwise trade places for ever.
_MOST_ROUNDS = 100


@np.errstate(over="ignore", invalid="ignore")
def settle(system: BellmanSystem, lists: Shortlist, choice: Choice, q: Floats, target: Floats, work: Work) -> Floats:
    """The least q that `choice` and the lists allow, given one backup `target` of q under `choice`."""
    from lipopt.search.listed import improve_paths, mark_listed

    layer, gamma, count = system.layers[0], system.gamma, len(q)
    owners, rewards, follow = layer.successors.owners, system.rewards + layer.slack, compiled_follow()
    successors, values = successors_of(layer.successors, choice), np.zeros(count + 1)
    values[:-1] = q
    steps = np.where(target < np.inf, target - gamma * values.take(successors[:-1]), np.inf)

    every, named = np.arange(len(owners)), np.zeros(count + 1, bool)
    named[successors] = True
    mark_listed(lists.anchors, every, named)
    rows, queries = named[:-1].nonzero()[0], named.take(owners).nonzero()[0]

    states, path = np.zeros(count + 1, np.int8), np.empty(count, np.intp)
    improve = partial(improve_paths, lists.anchors, lists.costs, layer.high, queries, owners, rewards, gamma)
    for _ in range(_MOST_ROUNDS):
        follow(rows, steps, successors, gamma, values, states, path)
        if work.expired() or not improve(steps, successors, values):
            break
    settled: Floats = steps + gamma * values.take(successors[:-1])
    return settled
