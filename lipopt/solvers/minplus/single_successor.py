"""The value of a choice that leads each row to one other row. Such paths end, or run into a cycle.

`follow` is plain Python, so that a small problem need not load numba. Larger ones compile the same function.
"""

import functools
from collections.abc import Callable, MutableSequence, Sequence
from typing import Any

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt.certificates.certificate import CAP, Choice
from lipopt.policies.base import Queries

_DONE, _WAITING, _ON_PATH = range(3)
# From about this many rows, the search has loaded numba in any case.
WORTH_LOADING = 2500


def follow(
    rows: Sequence[int],
    steps: Sequence[float],
    successors: Sequence[int],
    gamma: float,
    q: MutableSequence[float],
    states: MutableSequence[int],
    path: MutableSequence[int],
) -> None:
    """Solve q = steps + γ q[successors] on `rows`, in linear time. `states` must be zeros, and is left so."""
    for row in rows:
        states[row] = _WAITING
    for start in rows:
        length = 0
        end = start
        while states[end] == _WAITING:
            states[end] = _ON_PATH
            path[length] = end
            length += 1
            end = successors[end]
        if states[end] == _ON_PATH:
            total = weight = 0.0
            for place in range(length - 1, -1, -1):
                total = steps[path[place]] + gamma * total
                weight = 1.0 + gamma * weight
                if path[place] == end:
                    break
            # This is 1 − γ^k for a cycle of k rows, without the cancellation.
            q[end] = total / ((1.0 - gamma) * weight)
        value = q[end]
        while length:
            length -= 1
            row = path[length]
            q[row] = value = steps[row] + gamma * value
            states[row] = _DONE


@functools.cache
def compiled_follow() -> Callable[..., None]:
    from lipopt._utils.jit import kernel

    return kernel(follow)


def successors_of(queries: Queries, choice: Choice) -> Indices:
    """Each row's next, (n + 1,). The cap and termination lead to an extra row worth nothing, which `CAP` indexes."""
    successors = np.full(queries.count + 1, CAP)
    successors[slice(-1) if len(queries) == queries.count else queries.owners] = choice.anchors
    return successors


def path_values(steps: Floats, successors: Indices, gamma: float) -> Floats:
    """The solution (n,) of q = steps + γ q[successors]."""
    count = len(steps)
    q: Any
    if count >= WORTH_LOADING:
        q = np.zeros(count + 1)
        states = np.zeros(count + 1, np.int8)
        path = np.empty(count, np.intp)
        compiled_follow()(np.arange(count), steps, successors, gamma, q, states, path)
    else:
        q = [0.0] * (count + 1)
        follow(range(count), steps.tolist(), successors.tolist(), gamma, q, [_DONE] * (count + 1), [0] * count)
    return np.asarray(q[:-1])
