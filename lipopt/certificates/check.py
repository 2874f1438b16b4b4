"""Proofs of upper bounds that take one pass and no search to check.

A choice σ of one anchor for each query, and any q with

    q_i ≥ r_i + slack_i + γ Σ_k P_ik (q_σ(k) + c(z_k, x_σ(k))),

prove that Q(x_i) ≤ q_i. If the largest violation is δ, then q + δ/(1 − γ) has none. A finite horizon's q is
recomputed layer by layer. Either way rounding only widens the bound. A blend of several anchors is one more
kind of choice, with the same proof.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from lipopt._utils.arrays import EPSILON, Floats, Indices, times
from lipopt.certificates.certificate import CAP, Certificate, Choice
from lipopt.certificates.pricing import PricedChoice, price_choice
from lipopt.errors import VerificationError
from lipopt.policies.base import Queries
from lipopt.system.bellman import BellmanSystem

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Large weights would magnify the rounding of a single-precision log, and this margin makes them pay for it.
_EXTRAPOLATION_MARGIN = 2e-6
# Rounding is not relative near zero, where a log of a stable system can end.
_UNDERFLOW = 1e-310
# The first already proves the bound. The rest only spare a later check from widening it again.
_MOST_WIDENINGS = 6
# With this many queries to a row, merging equal choices saves more in products than it costs.
_WORTH_MERGING = 12


def average_rounding(queries: Queries) -> float:
    """The relative rounding of an owner's weighted mean, and of the few operations that follow it."""
    return EPSILON * (3 + (0 if queries.single else 2 * queries.most))


@np.errstate(over="ignore")
def backup_margin(system: BellmanSystem, time: int, values: Floats) -> Floats:
    """A bound on the rounding error of `system.backup(time, values)`, (n,)."""
    layer = system.layers[time]
    size = np.abs(system.rewards) + layer.slack + layer.successors.average(np.abs(values))
    return average_rounding(layer.successors) * size + np.minimum(size, _UNDERFLOW)


@np.errstate(over="ignore")
def safe_backup(system: BellmanSystem, time: int, values: Floats) -> Floats:
    """`system.backup(time, values)`, rounded up."""
    return system.backup(time, values) + backup_margin(system, time, values)


def price_successors(system: BellmanSystem, time: int, choice: Choice) -> PricedChoice:
    """Price a choice for the successors of layer `time`."""
    queries = system.layers[time].successors
    return price_choice(system.layers[system.following(time)], system.anchors, queries.points, choice)


def opposite_values(system: BellmanSystem, opposite: Certificate | None, time: int = 0) -> Floats | None:
    """The bounds on −Q in layer `time` that negative weights lean on, from the other side's proven certificate."""
    if opposite is None:
        return None
    return opposite.q[time] + _EXTRAPOLATION_MARGIN * system.effective_horizon * system.tolerance_scale(0.0)


def start_bound(system: BellmanSystem, q: Floats, choice: Choice, opposite: Certificate | None = None) -> float:
    """The bound on the return that proven values `q` of the first layer give, rounded up."""
    values = price_choice(system.layers[0], system.anchors, system.starts.points, choice).values(
        q, opposite_values(system, opposite)
    )
    size = system.objective(np.abs(values))
    bound = system.objective(values) + size * (
        average_rounding(system.starts) + EPSILON * (math.log2(len(values)) + 24)
    )
    return min(bound, system.layers[0].high)


def certify(system: BellmanSystem, certificate: Certificate) -> tuple[float, Certificate]:
    """The upper bound that `certificate` proves, and the certificate widened until it holds exactly."""
    shapes = [np.shape(q) for q in certificate.q]
    if shapes != [system.rewards.shape] * len(system.layers) or len(certificate.successors) != len(shapes):
        raise VerificationError(
            f"The certificate must have {len(system.layers)} layers, each with {len(system.rewards):,} values."
        )
    if not all((np.asarray(q) > -np.inf).all() for q in certificate.q):
        raise VerificationError("The certificate holds NaN or -inf.")
    q = [np.asarray(values, dtype=np.float64) for values in certificate.q]
    for time in system.backwards():
        priced = price_successors(system, time, certificate.successors[time])
        if system.discounted:
            q[time] = widen(system, priced, q[time])
        else:
            q[time] = safe_backup(system, time, priced.values(q[system.following(time)]))
    opposite = certificate.opposite and certify(system.mirrored(), certificate.opposite)[1]
    bound = start_bound(system, q[0], certificate.starts, opposite)
    return bound, replace(certificate, q=tuple(q), opposite=opposite)


def transitions(queries: Queries, choice: Choice) -> "csr_array":
    """The chance that each row leads to each anchor under `choice`, (n, n)."""
    from scipy.sparse import csr_array

    edges = queries.edges
    if choice.blend is None and choice.anchors.min(initial=0) != CAP:
        if queries.most < _WORTH_MERGING:
            return csr_array((queries.weights, choice.anchors, edges), (queries.count,) * 2, copy=True)
        # Atoms that lie side by side often choose one anchor.
        differs = np.append(choice.anchors != np.roll(choice.anchors, 1), False)
        differs[edges] = True
        runs = np.flatnonzero(differs[:-1])
        entries = np.add.reduceat(queries.weights, runs), choice.anchors.take(runs), np.searchsorted(runs, edges)
        return csr_array(entries, (queries.count,) * 2)
    matrix = choice.matrix(queries.count)
    weights = matrix.data if queries.single else matrix.data * np.repeat(queries.weights, np.diff(matrix.indptr))
    return csr_array((weights, matrix.indices, matrix.indptr[edges]), shape=(queries.count,) * 2)


def steps_from(rows: Indices, moves: "csr_array") -> Floats:
    """The fewest `moves` (n, n) that lead from one of `rows` to each row, and inf if none do."""
    from scipy.sparse.csgraph import dijkstra

    steps: Floats = dijkstra(moves, indices=np.unique(rows), unweighted=True, min_only=True)
    return steps


def steps_to(rows: Indices, queries: Queries, choice: Choice) -> Floats:
    """The fewest steps in which `choice` can lead from each row to one of `rows`, and inf if it cannot."""
    return steps_from(rows, transitions(queries, choice).T.tocsr())


def widen(system: BellmanSystem, priced: PricedChoice, q: Floats) -> Floats:
    """Raise a discounted system's `q` just enough to satisfy the certificate's inequality."""
    needed = safe_backup(system, 0, priced.values(q))
    if system.logged < len(q):
        # A fact leans on no other row, so the rounding of a far limit need not widen them all.
        q = np.append(q[: system.logged], needed[system.logged :])
        needed = safe_backup(system, 0, priced.values(q))
    if not np.count_nonzero(needed > q):
        return q.copy()
    # A row that leans on an infinite value proves nothing, and nor do those that lean on it.
    while (unfounded := np.flatnonzero((needed == np.inf) & (q < np.inf))).size:
        q = np.where(steps_to(unfounded, system.layers[0].successors, priced.choice) < np.inf, np.inf, q)
        needed = safe_backup(system, 0, priced.values(q))
    # Raising q rounds it, most at its largest values. That can leave a violation, which the next pass covers twice.
    for attempt in range(_MOST_WIDENINGS):
        violated = needed > q
        if not violated.any():
            break
        with np.errstate(over="ignore"):
            violation = float((needed[violated] - q[violated]).max()) * 2**attempt
            q = q + violation * (1 + 16 * EPSILON) / (1 - system.gamma)
            q = q + times(EPSILON, np.abs(q))
        needed = safe_backup(system, 0, priced.values(q))
    return q
