"""SCOPE-RL's logged datasets, in which `terminal` marks the step limit."""

import numpy as np

from lipopt.data.readers.arrays import Arrays
from lipopt.data.steps import Steps, marks
from lipopt.errors import InputError


def read_scope_rl(arrays: Arrays) -> Steps:
    actions = arrays.batch("action")
    count = len(actions)
    length = arrays.whole_number("step_per_trajectory", least=1)
    if count % length:
        raise InputError(f"action has {count} rows, which is no multiple of step_per_trajectory, {length}.")
    done = arrays.flags("done", count)
    at_limit = arrays.flags("terminal", count)
    last = marks(count, slice(length - 1, None, length))
    return Steps(
        arrays.batch("state"),
        actions,
        arrays.rewards("reward"),
        done & ~at_limit,
        last,
        # The collector sets `done` at the limit, whether or not the system terminated there.
        unexplained=done & at_limit,
        broken=at_limit,
        # Trajectories that stop short of the limit without `done` are fragments, cut from longer runs.
        midway=None if (done | at_limit).reshape(-1, length).any(axis=1).all() else np.arange(0, count, length),
        discrete_actions={"discrete": True, "continuous": False}.get(str(arrays.get("action_type"))),
    )
