"""Copy chosen rows of a source to float64, in one pass over memory."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from lipopt.arrays import Floats, Indices
from lipopt.data.observations import Batch, Numbers
from lipopt.errors import InputError

# A batch of this many numbers stays in the processor's cache while it is checked and converted.
_BATCH = 1 << 18
# More threads than this only wait for memory.
_THREADS = 4


def gather(columns: Batch, selections: Sequence[Indices], place: Callable[[int], str]) -> list[Floats]:
    """Return each selection of rows as finite floats of shape (rows, columns.layout.size).

    Selections are sorted and of one length, and lie close to each other, as states and next states do.
    `place` says in words where a selection's k-th row is, for the error about a value that is not finite.
    """
    count, width = len(selections[0]), columns.layout.size
    results = [np.empty((count, width)) for _ in selections]
    height = max(1, _BATCH // width)

    def copy(start: int) -> bool:
        batch = slice(start, start + height)
        chosen = [rows[batch] for rows in selections]
        first, stop = min(rows[0] for rows in chosen), max(rows[-1] for rows in chosen) + 1
        if stop - first > 2 * height:
            for result, rows in zip(results, chosen, strict=True):
                result[batch] = columns[rows].flat()
            return all(np.isfinite(result[batch]).all() for result in results)
        window = _side_by_side(columns[first:stop].blocks)
        for result, rows in zip(results, chosen, strict=True):
            gapless = len(selections) == 1 and stop - first == len(rows)
            result[batch] = window if gapless else window.take(rows - first, axis=0)
        return bool(np.isfinite(window).all() or all(np.isfinite(result[batch]).all() for result in results))

    starts = range(0, count, height)
    if len(starts) > 1:
        with ThreadPoolExecutor(min(_THREADS, os.cpu_count() or 1)) as threads:
            finite = all(list(threads.map(copy, starts)))
    else:
        finite = all(map(copy, starts))
    for result in () if finite else results:
        for row, column in np.argwhere(~np.isfinite(result))[:1]:
            found = "NaN" if np.isnan(result[row, column]) else result[row, column]
            name = columns.name + (columns.layout.names[column] if width > 1 else "")
            raise InputError(f"{name} has {found} in {place(row)}. Every value must be finite.")
    return results


def _side_by_side(blocks: Sequence[Numbers]) -> Numbers:
    if len(blocks) == 1:
        return np.ascontiguousarray(blocks[0])
    # For a table's columns, stacking and one transposition beat a strided write for each.
    return np.ascontiguousarray(np.concatenate([block.T for block in blocks]).T)
