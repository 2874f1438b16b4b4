"""The check that a program is unbounded: a direction in which the objective rises and no limit is met. NumPy only."""

import numpy as np

from lipopt.certificates.duality.check import ConeProgram
from lipopt.certificates.duality.cones import Floats

RAY_TOLERANCE = 1e-8
"""How far a ray of length 1 may leave a row of size 1. It is ten times the numerical solvers' tolerance."""

# The rise must be too large for the rows' errors to explain, even when a long horizon adds them up.
_RISE_PER_ERROR = 1e4


def is_ray(program: ConeProgram, direction: Floats) -> bool:
    """Whether any feasible point stays feasible along `direction` (columns,), while the objective rises."""
    length = np.abs(direction / program.units).max()
    if not 0 < length < np.inf:
        return False
    direction = direction / length
    level = program.matrix @ direction
    sizes = program.magnitudes @ program.units
    sizes = np.where(sizes > 0, sizes, 1.0)
    linear = slice(program.linear_rows)
    errors = [
        _toward_limits(level / sizes, program.row_lower, program.row_upper)[linear],
        _toward_limits(direction / program.units, program.lower, program.upper),
    ]
    for cone, rows in program.blocks():
        mapping = cone.from_dual()
        image = -level[rows] if mapping is None else np.linalg.solve(mapping, -level[rows])
        errors.append(np.abs(cone.into_dual(image) - image) / sizes[rows].max())
    error = np.concatenate(errors).max(initial=0.0)
    rise = program.objective @ direction / (np.abs(program.objective * program.units).max() or 1.0)
    return bool(error <= RAY_TOLERANCE and rise > _RISE_PER_ERROR * error)


def _toward_limits(change: Floats, lower: Floats, upper: Floats) -> Floats:
    return np.maximum(np.where(upper < np.inf, change, 0.0), np.where(lower > -np.inf, -change, 0.0))
