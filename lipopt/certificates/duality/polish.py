"""From a solver's multipliers, whose residual is at its tolerance, to ones whose residual is at rounding level.

Each step is the least change that cancels the residual on the variables without a limit. It is measured as an
interior-point method would, so a multiplier near the edge of its cone hardly moves towards it. Nothing here is
trusted: `dual_bound` prices the outcome.
"""

import math

import numpy as np
from scipy.sparse import block_diag, coo_array, csc_array, csr_array, diags_array, eye_array, kron
from scipy.sparse.linalg import splu

from lipopt.certificates.duality.check import ConeProgram, Proof, admissible, dual_bound, near_limits
from lipopt.certificates.duality.cones import EPSILON, Cone, Exponential, Floats, Power, SecondOrder, Semidefinite

_MOST_STEPS = 12
# A residual below this share of the sums cannot be improved on.
_FINISHED = 256 * EPSILON
# A larger residual that points to a limit is that limit's own multiplier, and no error.
_SOLVER_ERROR = 1e-6
# How freely a row with two limits moves although its multiplier is 0, relative to the freest.
_LEAST_FREEDOM = 1e-6
# Keeps the normal equations regular where the rows cannot move every residual.
_DAMPING = 1e-13


def polished(program: ConeProgram, multipliers: Floats, sizes: Floats) -> tuple[Floats, Proof]:
    """The best multipliers found near the given ones, and what they prove."""
    y = admissible(program, multipliers)
    best, proof = y, dual_bound(program, y, sizes)
    for _ in range(_MOST_STEPS):
        step = _step(program, y, sizes)
        if step is None:
            break
        y = admissible(program, y + step)
        attempt = dual_bound(program, y, sizes)
        if attempt.bound < proof.bound:
            best, proof = y, attempt
        elif proof.bound < math.inf:
            break
    return best, proof


def row_sizes(matrix: csr_array, units: Floats) -> Floats:
    """Each row's largest entry, with the variables in their `units`, and 1 for an empty row."""
    sizes = np.zeros(matrix.shape[0])
    filled = np.diff(matrix.indptr) > 0
    sizes[filled] = np.maximum.reduceat(np.abs(matrix.data) * units[matrix.indices], matrix.indptr[:-1][filled])
    return np.where(sizes > 0, sizes, 1.0)


@np.errstate(all="ignore")
def _step(program: ConeProgram, y: Floats, sizes: Floats) -> Floats | None:
    """The change to `y`, or None if none is needed or none can be found."""
    residual = (program.objective - program.matrix.T @ y) * program.units
    largest = ((np.abs(program.objective) + program.magnitudes.T @ np.abs(y)) * program.units).max()
    lower, upper = near_limits(program, sizes)
    unlimited = np.where(residual > 0, upper, -lower) == np.inf
    if not np.abs(residual[unlimited]).max(initial=0.0) > _FINISHED * largest:
        return None
    # A step must not push a small residual over to the side that has no limit.
    exposed = (upper - lower == np.inf) & (np.abs(residual) <= _SOLVER_ERROR * largest)
    columns = np.flatnonzero(unlimited | exposed)
    matrix = csr_array(program.matrix)[:, columns] @ diags_array(program.units[columns])
    moves = _freedom(program, y) @ matrix
    normal = matrix.T @ moves
    diagonal = normal.diagonal()
    scales = diags_array(np.where(diagonal > 0, diagonal**-0.5, 0.0))
    damped = csc_array(scales @ normal @ scales + _DAMPING * eye_array(len(columns)))
    try:
        factors = splu(damped, "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True})
    except RuntimeError:
        return None
    step: Floats = moves @ (scales @ factors.solve(scales @ residual[columns]))
    return step


def _freedom(program: ConeProgram, y: Floats) -> csr_array:
    """A positive semidefinite matrix, (rows, rows), that is small in the directions in which `y` has little room."""
    linear = slice(program.linear_rows)
    sizes = row_sizes(csr_array(program.matrix), program.units)
    room = np.abs(y[linear]) * sizes[linear]
    either_sign = (program.row_upper - program.row_lower)[linear] < np.inf
    room += either_sign * _LEAST_FREEDOM * room.max(initial=0.0)
    blocks = [diags_array(room / sizes[linear] ** 2)]
    blocks += [_cone_freedom(cone, y[rows]) / sizes[rows].max() for cone, rows in program.blocks()]
    return csr_array(block_diag(blocks, format="csr"))


def _cone_freedom(cone: Cone, y: Floats) -> Floats | coo_array:
    """For a cone that is its own dual, the Jordan product by `y`. For the others, its like."""
    match cone:
        case SecondOrder():
            rest = np.arange(1, cone.size)
            first = np.zeros_like(rest)
            entries = np.concatenate([np.full(cone.size, y[0]), y[1:], y[1:]])
            places = np.concatenate([[0], rest, first, rest]), np.concatenate([[0], rest, rest, first])
            return coo_array((entries, places))
        case Semidefinite():
            column, row = np.tril_indices(cone.order)
            halves = np.tile(np.where(row == column, 0.5, math.sqrt(0.5)), 2)
            flat = np.append(row * cone.order + column, column * cone.order + row)
            unpack = csr_array((halves, (flat, np.tile(np.arange(cone.size), 2))))
            return coo_array(unpack.T @ kron(eye_array(cone.order), cone.matrix(y)) @ unpack)
        case Exponential() if y[0] < 0:
            u, v, w = y
            growth = np.exp(v / u - 1)
            return _along_surface(y, w + u * growth, np.array([growth * (1 - v / u), growth, 1.0]))
        case Power() if (y[:-1] > 0).all():
            mean = cone.mean(y)
            return _along_surface(y, mean - abs(y[-1]), np.append(mean / y[:-1] * cone.exponents, -np.sign(y[-1])))
    return np.diag(np.abs(y))


def _along_surface(y: Floats, depth: float, gradient: Floats) -> Floats:
    """Each entry moves in proportion to its size, but all together change the `depth` in the cone only by its own."""
    free = np.abs(y)
    pull = free * gradient
    freedom: Floats = np.diag(free) - np.outer(pull, pull) / (gradient @ pull + depth)
    return freedom
