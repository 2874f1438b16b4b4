"""Policy evaluation: the solution of q = b + γ P q[σ] for a fixed choice σ."""

from typing import TYPE_CHECKING

import numpy as np

from lipopt.arrays import Floats
from lipopt.certificates import transitions
from lipopt.choices import Choice
from lipopt.policies.base import Queries
from lipopt.solvers.paths import path_values, successors_of

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_DIRECT_ROWS = 120
_WORTH_NARROWING = 0.8
_KRYLOV_STEPS = 400


def evaluate(b: Floats, gamma: float, queries: Queries, choice: Choice, accuracy: float = 1e-9) -> Floats:
    """Solve q = b + γ P q[σ], where q counts as 0 at the cap.

    With one query a row the solution is exact. Otherwise its residual is about `accuracy` times b.
    """
    if not len(queries):
        return b
    if queries.single and choice.blend is None:
        return path_values(b, successors_of(queries, choice), gamma)
    return solve_linear(b, transitions(queries, choice) * gamma, accuracy)


def solve_linear(b: Floats, matrix: "csr_array", accuracy: float) -> Floats:
    """Solve q = b + matrix · q, first setting aside the rows that nothing points to."""
    from scipy.sparse import csr_array

    used = np.zeros(len(b), bool)
    used[matrix.indices] = True
    rows = np.flatnonzero(used)
    if len(rows) > _WORTH_NARROWING * len(b) or len(b) <= _DIRECT_ROWS:
        return _solve_whole(b, matrix, accuracy)
    kept, q = matrix[rows], np.zeros(len(b))
    core = csr_array((kept.data, (np.cumsum(used) - 1).take(kept.indices), kept.indptr), (len(rows),) * 2)
    q[rows] = solve_linear(b[rows], core, accuracy)
    return np.asarray(b + matrix @ q)


def _solve_whole(b: Floats, matrix: "csr_array", accuracy: float) -> Floats:
    """A Krylov method serves choices that mix quickly. Those that do not are long and thin, and factor cheaply."""
    from scipy.sparse import eye_array
    from scipy.sparse.linalg import spsolve

    if len(b) <= _DIRECT_ROWS:
        return np.asarray(np.linalg.solve(np.eye(len(b)) - matrix.toarray(), b), dtype=np.float64)
    size = float(np.abs(b).max()) or 1.0
    q = _bicgstab(b / size, matrix, accuracy)
    if q is None:
        return np.asarray(spsolve((eye_array(len(b)) - matrix).tocsc(), b), dtype=np.float64)
    return q * size


def _bicgstab(b: Floats, matrix: "csr_array", accuracy: float) -> Floats | None:
    """Van der Vorst's method for (I − matrix) q = b, or None if it fails.

    SciPy's takes b as its shadow vector, and breaks down on the nearly empty b of a late round. Its dot
    products also go to a threaded BLAS, which would make the answer depend on the number of cores.
    """

    def dot(x: Floats, y: Floats) -> np.float64:
        return np.float64(np.einsum("i,i->", x, y))

    shadow = np.random.default_rng(0).random(len(b))
    q, residual, direction, rho = np.zeros(len(b)), b.copy(), b, dot(shadow, b)
    with np.errstate(all="ignore"):
        for _ in range(_KRYLOV_STEPS):
            if not np.abs(residual).max() > accuracy:
                return q if np.isfinite(q).all() else None
            image = direction - matrix @ direction
            alpha = rho / dot(shadow, image)
            residual -= alpha * image
            turned = residual - matrix @ residual
            omega = dot(turned, residual) / (dot(turned, turned) or 1.0)
            q += alpha * direction + omega * residual
            residual -= omega * turned
            rho, before = dot(shadow, residual), rho
            direction = residual + rho / before * alpha / omega * (direction - omega * image)
    return None
