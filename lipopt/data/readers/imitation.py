"""npz files of the imitation library, with T + 1 observations for each episode."""

import numpy as np

from lipopt._utils.validation import as_vector
from lipopt.data.readers.arrays import Arrays
from lipopt.data.steps import Steps, marks
from lipopt.errors import InputError


def read_imitation(arrays: Arrays) -> Steps:
    actions = arrays.batch("acts")
    count = len(actions)
    stops = np.append(as_vector("indices", arrays["indices"]), count)
    if (np.diff(stops, prepend=0) <= 0).any() or (stops % 1).any():
        raise InputError(f"indices must be whole numbers that rise from above 0 to below {count}: {stops[:-1]}.")
    ends = stops.astype(np.intp) - 1
    last = marks(count, ends)
    # `terminal` is true at time limits too. Only where it is false is the ending known: the log was cut.
    finished = ends[arrays.flags("terminal", len(ends))] if "terminal" in arrays else ends
    return Steps(
        arrays.batch("obs"),
        actions,
        arrays.rewards("rews"),
        np.zeros(count, bool),
        last,
        unexplained=marks(count, finished),
        closed=last,
    )
