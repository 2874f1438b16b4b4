"""The rows of q = b + matrix · q that no cycle leads to. Once the rest are solved, these follow one by one.

Under a policy that contracts, they are nearly all. A row that points to itself is no cycle for this purpose.
"""

from typing import TYPE_CHECKING

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.jit import kernel

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# An unsigned index spares numba the test for a negative one.
_at = np.uintp


def peeled_rows(matrix: "csr_array") -> Indices:
    """Those rows, each before the ones that it points to."""
    rows = np.empty(matrix.shape[0] + 1, np.intp)
    return rows[: _peel(*_pattern(matrix), np.zeros(matrix.shape[0], np.intp), rows)]


def substitute(matrix: "csr_array", b: Floats, rows: Indices, q: Floats) -> None:
    """Fill in `q` on the `peeled_rows`, given its values on the rest."""
    _substitute(*_pattern(matrix), matrix.data, b, rows, q)


def _pattern(matrix: "csr_array") -> tuple[Indices, Indices]:
    """In one type, so that the kernels compile once."""
    return np.asarray(matrix.indptr, np.intp), np.asarray(matrix.indices, np.intp)


@kernel
def _peel(edges: Indices, targets: Indices, arrivals: Indices, rows: Indices) -> int:
    """Kahn's topological sort, as far as it goes. It returns the number of `rows` that it has filled."""
    for row in range(len(arrivals)):
        for entry in range(_at(edges[row]), _at(edges[row + 1])):
            arrivals[_at(targets[entry])] += targets[entry] != row
    count = 0
    for row in range(len(arrivals)):
        rows[_at(count)] = row
        count += arrivals[row] == 0
    done = 0
    while done < count:
        row = rows[_at(done)]
        done += 1
        for entry in range(_at(edges[_at(row)]), _at(edges[_at(row + 1)])):
            target = targets[entry]
            arrivals[_at(target)] -= 1
            rows[_at(count)] = target
            count += arrivals[_at(target)] == 0
    return count


@kernel
def _substitute(edges: Indices, targets: Indices, weights: Floats, b: Floats, rows: Indices, q: Floats) -> None:
    for place in range(len(rows) - 1, -1, -1):
        row = rows[place]
        total = b[_at(row)]
        leaving = 1.0
        for entry in range(_at(edges[_at(row)]), _at(edges[_at(row + 1)])):
            if targets[entry] == row:
                leaving -= weights[entry]
            else:
                total += weights[entry] * q[_at(targets[entry])]
        q[_at(row)] = total / leaving
