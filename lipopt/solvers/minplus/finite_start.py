"""A start for problems with infinite costs, at which an iteration could otherwise stall.

A query is *stuck* when no usable row is at a finite cost from it, and a row is stranded when its choices lead to
such a query. A row's bound is finite exactly when some choice avoids that for ever.
"""

from collections.abc import Callable

import numpy as np

from lipopt._utils.arrays import Flags, Floats, Indices
from lipopt._utils.runtime import Runtime
from lipopt.certificates.certificate import CAP, Choice
from lipopt.certificates.check import price_successors, steps_to
from lipopt.policies.base import Queries
from lipopt.search.envelope import Envelope
from lipopt.solvers.minplus.policy_evaluation import Backup
from lipopt.system.bellman import BellmanSystem

# One step of survival outweighs any cost.
_STEP = 1e200

Retry = Callable[[Indices, Floats], tuple[Floats, Choice]]
"""An exact search, for some of the queries (k,), at a given q (n,)."""


def finite_start(system: BellmanSystem, envelope: Envelope, runtime: Runtime) -> Backup:
    """A choice that is finite on every row where any is. It backs up a q that is 0 there, and inf elsewhere."""
    layer = system.layers[0]
    queries = layer.successors
    q = np.zeros(len(system.anchors))
    values, choice = envelope(layer, queries.points, q, exact=False)
    if (stuck := values == np.inf).any():
        retry = exact_retry(system, queries, runtime)
        q[avoid_stranding(queries, choice, stuck, retry, runtime)] = np.inf
        values = price_successors(system, 0, choice).values(q)
    return Backup(q, choice, system.backup(0, values))


def exact_retry(system: BellmanSystem, queries: Queries, runtime: Runtime) -> Retry:
    """The search of the first layer's envelope, for any of `queries`."""

    def retry(trying: Indices, q: Floats) -> tuple[Floats, Choice]:
        envelope = Envelope(system.anchors, runtime, len(trying) * len(q))
        return envelope(system.layers[0], queries.points[trying], q)

    return retry


def avoid_stranding(queries: Queries, choice: Choice, stuck: Flags, retry: Retry, runtime: Runtime) -> Flags:
    """Change `choice` to avoid the `stuck` queries (m,), and return the rows (n,) that no choice can save.

    Stranded rows move to the anchors that survive longest, until none can do better. That takes a few rounds,
    where deleting stuck rows in turn would take one for each step of an episode. A blend survives only as long
    as its weakest anchor, which no search can maximize, so blends merely move off the stuck rows.
    """
    while True:
        steps = steps_to(queries.owners[stuck], queries, choice)
        survival = _survival(choice, steps)
        doomed = survival == 0 if choice.blend else survival < np.inf
        trying = np.flatnonzero(doomed & ~stuck)
        if not trying.size or runtime.expired():
            break
        preference = 0.0 if choice.blend else -_STEP * np.minimum(steps, len(steps))
        found, retried = retry(trying, np.where(steps == 0, np.inf, preference))
        stuck[trying] = found == np.inf
        better = np.flatnonzero((found < np.inf) & (_survival(retried, steps) > survival[trying]))
        choice.put(trying[better], retried.take(better))
        if not better.size and not choice.blend:
            break
    return steps < np.inf


def _survival(choice: Choice, steps: Floats) -> Floats:
    """The fewest steps that any of each query's anchors survives."""
    fewest = steps[choice.blend.anchors].min(axis=1) if choice.blend else steps[choice.anchors]
    return np.where(choice.anchors == CAP, np.inf, fewest)
