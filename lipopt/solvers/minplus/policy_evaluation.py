"""Policy evaluation: the solution of q = b + γ P q[σ] for a fixed choice σ."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt.certificates.certificate import Choice
from lipopt.certificates.check import backup_margin, price_successors, transitions, widen
from lipopt.policies.base import Queries
from lipopt.solvers.minplus.single_successor import WORTH_LOADING, path_values, successors_of
from lipopt.system.bellman import BellmanSystem

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Up to this size a dense factorization is quicker than setting up a Krylov method.
_DIRECT_ROWS = 120
# Copying the matrix pays once it sheds a fifth of the rows.
_WORTH_NARROWING = 0.2
# A choice that mixes well takes tens of steps. One that takes this many is cheaper to factor.
_KRYLOV_STEPS = 400
# Each refinement gains these digits, so two reach rounding. The rest are for a γ close to 1.
_REFINEMENT_ACCURACY = 1e-9
_MOST_REFINEMENTS = 5
# Every evaluation gains at least these digits, which takes a few steps.
_LEAST_ACCURACY = 1e-2


@dataclass(frozen=True, eq=False)
class Backup:
    """One Bellman backup: `choice` takes `q` (n,) to `target` (n,)."""

    q: Floats
    choice: Choice
    target: Floats

    @cached_property
    @np.errstate(over="ignore", invalid="ignore")
    def change(self) -> Floats:
        """target − q, and 0 where both are infinite."""
        change = self.target - self.q
        change[self.target == self.q] = 0.0
        return change

    @property
    def rise(self) -> float:
        """The most that any row goes up."""
        return float(self.change.max(initial=0.0))


@np.errstate(over="ignore", invalid="ignore")
def choice_values(system: BellmanSystem, backup: Backup, accuracy: float) -> Floats:
    """The value (n,) of the backup's choice. It is infinite where it overflows.

    Solving for the correction to q, and not for q, makes each round mend the rounding of the last.
    """
    finite = np.isfinite(backup.change)
    change = np.where(finite, backup.change, 0.0)
    correction = evaluate(change, system.gamma, system.layers[0].successors, backup.choice, accuracy)
    q = np.where(finite, backup.q + correction, backup.target)
    q[~(q > -np.inf)] = np.inf
    return q


@np.errstate(over="ignore")
def proven_values(system: BellmanSystem, choice: Choice, guess: Floats | None = None) -> Floats:
    """The value of `choice` at the checker's own costs, raised row by row to clear the checker's rounding.

    It starts afresh, so that the answer depends on the choice and not on the way to it. Only blends, whose weights
    depend on the way in any case, start from `guess`.
    """
    priced = price_successors(system, 0, choice)
    queries = system.layers[0].successors

    def raised_backup(q: Floats) -> tuple[Backup, Floats]:
        """A backup that aims four margins high, so that a q within two margins of it passes, and that margin."""
        values = priced.values(q)
        margin = backup_margin(system, 0, values)
        return Backup(q, choice, system.backup(0, values) + 4 * margin), margin

    if _follows_paths(queries, choice):
        q = evaluate(system.backup(0, priced.cost), system.gamma, queries, choice)
        q[~(q > -np.inf)] = np.inf
        backup, _ = raised_backup(q)
        return widen(system, priced, choice_values(system, backup, _REFINEMENT_ACCURACY))

    q = guess if choice.blend and guess is not None else np.zeros(len(system.anchors))
    for _ in range(_MOST_REFINEMENTS):
        backup, margin = raised_backup(q)
        if (np.abs(backup.change) <= 2 * margin).all() and np.isfinite(backup.change).all():
            break
        q = choice_values(system, backup, accuracy_for(backup, float(margin.min())))
    return widen(system, priced, q)


@np.errstate(all="ignore")
def accuracy_for(backup: Backup, residual: float) -> float:
    """The accuracy at which an evaluation leaves no more than `residual`, if one refinement can."""
    needed = float(residual / np.abs(backup.change).max(where=np.isfinite(backup.change), initial=0.0))
    return min(needed, _LEAST_ACCURACY) if needed > _REFINEMENT_ACCURACY else _REFINEMENT_ACCURACY


def _follows_paths(queries: Queries, choice: Choice) -> bool:
    """Whether each row leads to at most one other."""
    return queries.single and choice.blend is None


def evaluate(
    b: Floats, gamma: float, queries: Queries, choice: Choice, accuracy: float = _REFINEMENT_ACCURACY
) -> Floats:
    """Solve q = b + γ P q[σ], where q counts as 0 at the cap.

    With one query a row the solution is exact. Otherwise its residual is about `accuracy` times b.
    """
    if not len(queries):
        return b
    if _follows_paths(queries, choice):
        return path_values(b, successors_of(queries, choice), gamma)
    matrix = transitions(queries, choice)
    matrix.data *= gamma
    return solve_linear(b, matrix, accuracy)


def solve_linear(b: Floats, matrix: "csr_array", accuracy: float) -> Floats:
    """Solve q = b + matrix · q. In a large system, the rows that no cycle leads to are set aside first."""
    if len(b) < WORTH_LOADING:
        return _solve_whole(b, matrix, accuracy)
    from scipy.sparse import csr_array

    from lipopt.solvers.minplus.peeling import peeled_rows, substitute

    peeled = peeled_rows(matrix)
    if len(peeled) < _WORTH_NARROWING * len(b):
        return _solve_whole(b, matrix, accuracy)
    remains = np.ones(len(b), bool)
    remains[peeled] = False
    rows = np.flatnonzero(remains)
    q = np.zeros(len(b))
    if len(rows):
        kept = matrix[rows]
        places = np.cumsum(remains) - 1
        core = csr_array((kept.data, places.take(kept.indices), kept.indptr), shape=(len(rows), len(rows)))
        q[rows] = _solve_whole(b[rows], core, accuracy)
    substitute(matrix, np.array(b), peeled, q)
    return q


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

    SciPy's sends its dot products to a threaded BLAS. The bounds' last digits then depend on the number of threads,
    and a chain that mixes slowly takes several times the CPU time.
    """

    def dot(x: Floats, y: Floats) -> np.float64:
        return np.float64(np.einsum("i,i->", x, y))

    # The usual shadow vector is b, but the method then breaks down on the nearly empty b of a late round.
    shadow = np.random.default_rng(0).random(len(b))
    q = np.zeros(len(b))
    residual = b.copy()
    direction = b
    rho = dot(shadow, residual)
    with np.errstate(all="ignore"):
        for _ in range(_KRYLOV_STEPS):
            if not np.abs(residual).max() > accuracy:
                return q if np.isfinite(q).all() else None
            # A step of biconjugate gradients.
            image = direction - matrix @ direction
            alpha = rho / dot(shadow, image)
            residual -= alpha * image
            # A step along the residual, as far as makes it least.
            turned = residual - matrix @ residual
            omega = dot(turned, residual) / (dot(turned, turned) or 1.0)
            q += alpha * direction + omega * residual
            residual -= omega * turned
            previous_rho = rho
            rho = dot(shadow, residual)
            direction = residual + rho / previous_rho * alpha / omega * (direction - omega * image)
    return None
