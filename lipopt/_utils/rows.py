"""Equal rows of a matrix, found by sorting one hash, which is many times faster than sorting the rows."""

import numpy as np

from lipopt._utils.arrays import Floats, Indices


def equal_rows(matrix: Floats) -> tuple[Indices, Indices]:
    """The first row of each group of equal ones, in the matrix's order, (groups,), and each row's group, (n,)."""
    bits = (matrix + 0.0).view(np.uint64)
    multipliers = np.random.default_rng(0).integers(2**64, size=matrix.shape[1], dtype=np.uint64) | 1
    hashes = (bits ^ (bits >> 32)) @ multipliers
    each = np.arange(len(matrix))
    if np.diff(np.sort(hashes)).all():
        return each, each
    order = np.argsort(hashes)
    ordered = matrix[order]
    # Rows are compared in full, so two hashes that collide can split a group, but never join two.
    begins = np.append(True, (ordered[1:] != ordered[:-1]).any(axis=1))
    firsts = np.minimum.reduceat(order, np.flatnonzero(begins))
    groups = np.empty_like(each)
    groups[order] = np.argsort(np.argsort(firsts))[np.cumsum(begins) - 1]
    return np.sort(firsts), groups
