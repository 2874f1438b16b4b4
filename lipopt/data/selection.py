"""Whether a selection of rows went by their outcomes, which biases what the rest say of a random system."""

import math

import numpy as np

from lipopt._utils.arrays import Flags, Floats, Indices

_COINCIDENCE = math.log(1e-6)


def outcome_behind(chosen: Indices, rewards: Floats, terminated: Flags, episodes: Indices) -> str | None:
    """The name of an outcome that parts the `chosen` rows from the others too cleanly for chance, if there is one."""
    kept = np.zeros(len(rewards), bool)
    kept[chosen] = True
    if _parts(kept, rewards):
        return "reward"
    if _parts(kept, terminated):
        return "termination"
    sizes = np.bincount(episodes)
    kept_sizes = np.bincount(episodes, kept)
    if ((kept_sizes > 0) & (kept_sizes < sizes)).any():
        return None
    present = sizes > 0
    outcomes = {"return": np.bincount(episodes, rewards), "length": sizes, "ending": np.bincount(episodes, terminated)}
    parting = (name for name, values in outcomes.items() if _parts(kept_sizes[present] > 0, values[present]))
    return next((f"episode's {name}" for name in parting), None)


def _parts(kept: Flags, values: Floats | Flags | Indices) -> bool:
    """Whether the kept `values` are one run of the sorted ones, or all but one run, and chance would not make that."""
    count = np.count_nonzero(kept)
    log_arrangements = math.lgamma(len(kept) + 1) - math.lgamma(count + 1) - math.lgamma(len(kept) - count + 1)
    if math.log(2 * len(kept)) - log_arrangements > _COINCIDENCE:
        return False
    sides = (values[kept], values[~kept])
    return any(not ((other >= run.min()) & (other <= run.max())).any() for run, other in (sides, sides[::-1]))
