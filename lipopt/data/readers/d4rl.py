"""D4RL: flat arrays with `terminals`, and perhaps `timeouts` and `next_observations`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from lipopt._utils.validation import as_column
from lipopt.data.flat import flat_steps
from lipopt.data.readers.arrays import Arrays
from lipopt.data.steps import SideColumn, Steps
from lipopt.errors import InputError

_KEYS = ("observations", "actions", "rewards", "next_observations", "terminals")


def read_d4rl(
    arrays: Arrays, single_episode: bool = False, step_limit: int | None = None, ignore: Sequence[str] = ()
) -> Steps:
    actions = arrays.batch("actions")
    count = len(actions)
    timeouts = next((key for key in ("timeouts", "truncations", "truncated") if key in arrays), None)
    steps = flat_steps(
        arrays.batch("observations"),
        actions,
        arrays.rewards("rewards"),
        next_states=arrays.batch("next_observations") if "next_observations" in arrays else None,
        terminated=arrays.flags("terminals", count),
        truncated=arrays.flags(timeouts, count) if timeouts else None,
        single_episode=single_episode,
        step_limit=step_limit,
    )

    def side_columns() -> Iterator[SideColumn]:
        for key in arrays.mapping:
            if key not in (*_KEYS, timeouts, *ignore) and arrays.shape_of(key) in ((count,), (count, 1)):
                with suppress(InputError):
                    yield SideColumn(str(key), as_column(key, arrays[key]))

    steps = replace(steps, side_columns=tuple(side_columns()), in_order=timeouts is not None)
    if timeouts is not None:
        return steps
    if "rewards" not in arrays:
        # Without a task there is nothing to terminate: in OGBench, `terminals` marks where a recording stops.
        return replace(steps, terminated=np.zeros(count, bool), unexplained=steps.terminated, notes=())
    return replace(steps, vague_flag="terminals")
