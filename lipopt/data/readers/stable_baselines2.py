"""Stable-Baselines 2 expert files, which mark where episodes start but not why they end."""

import numpy as np

from lipopt.data.readers.arrays import Arrays
from lipopt.data.steps import Steps, marks


def read_stable_baselines2(arrays: Arrays) -> Steps:
    actions = arrays.batch("actions")
    starts = arrays.flags("episode_starts", len(actions))
    last = np.append(starts[1:], True)
    # The library's own recorder writes whole episodes, and a return for each. Another log may stop anywhere.
    whole = "episode_returns" in arrays and len(arrays.batch("episode_returns")) == np.count_nonzero(last)
    return Steps(
        arrays.batch("obs"),
        actions,
        arrays.rewards("rewards"),
        np.zeros_like(last),
        last,
        unexplained=last,
        unfinished=None if whole else marks(len(last), -1),
        midway=np.flatnonzero(~starts[:1]),
    )
