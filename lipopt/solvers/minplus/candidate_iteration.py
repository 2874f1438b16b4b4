"""Policy iteration within the shortlists, for one query to a row.

These rounds are compiled, and visit only the rows that some list names. They only steer: the exact search that
follows them decides whether the iteration has converged.
"""

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt._utils.runtime import Runtime
from lipopt.search.candidates import Shortlist
from lipopt.solvers.minplus.policy_evaluation import Backup
from lipopt.solvers.minplus.single_successor import compiled_follow, successors_of
from lipopt.system.bellman import BellmanSystem

# Ties within rounding could otherwise trade places for ever.
_MOST_ROUNDS = 100


@np.errstate(over="ignore", invalid="ignore")
def settle(system: BellmanSystem, lists: Shortlist, backup: Backup, runtime: Runtime) -> Floats | None:
    """The least q (n,) that the backup's choice and the lists allow, or None if it overflows."""
    from lipopt.search.candidate_kernels import improve_paths, mark_listed

    layer = system.layers[0]
    gamma = system.gamma
    owners = layer.successors.owners
    rewards = system.rewards + layer.slack

    # Each row has q = step + γ q[successor]. An extra row, worth nothing, stands for the cap and for termination.
    successors = successors_of(layer.successors, backup.choice)
    q = np.append(backup.q, 0.0)
    steps = np.where(backup.target < np.inf, backup.target - gamma * q.take(successors[:-1]), np.inf)

    named = np.zeros(len(q), bool)
    named[successors] = True
    mark_listed(lists.anchors, named)
    rows = np.flatnonzero(named[:-1])
    queries = np.flatnonzero(named.take(owners))

    evaluate_paths = compiled_follow()
    marks = np.zeros(len(q), np.int8)
    path = np.empty(len(steps), np.intp)
    for _ in range(_MOST_ROUNDS):
        evaluate_paths(rows, steps, successors, gamma, q, marks, path)
        changes = improve_paths(lists, layer.high, queries, owners, rewards, gamma, steps, successors, q)
        if not changes or runtime.expired():
            break
    settled: Floats = steps + gamma * q.take(successors[:-1])
    return settled if (np.isfinite(settled) | (settled == backup.target)).all() else None
