"""The flow of a bound: from the initial states, through the queries and the rows that a certificate chooses."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lipopt._utils.arrays import Flags, Floats, Indices
from lipopt.certificates.certificate import Certificate, Choice
from lipopt.certificates.check import steps_from, transitions
from lipopt.policies.base import Queries
from lipopt.solvers.minplus.policy_evaluation import solve_linear
from lipopt.system.bellman import BellmanSystem

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# Flows are shown to users as derivatives, so they are solved nearly to rounding.
_ACCURACY = 1e-12


@dataclass(frozen=True, eq=False)
class Visits:
    """The queries that a bound visits, out of one set.

    Attributes
    ----------
    certificate
        The proof whose choices the flow takes from them.
    source
        The layer whose successors they are, or None for the initial states' queries.
    time
        The layer in which they are valued.
    indices, weights : (k,)
        The visited ones among `queries`, in ascending order, and the discounted flow through each.
    """

    certificate: Certificate
    source: int | None
    time: int
    queries: Queries
    indices: Indices
    weights: Floats

    def choice_of(self, certificate: Certificate) -> Choice:
        """What `certificate` chooses for the visited queries."""
        return (certificate.starts if self.source is None else certificate.successors[self.source]).take(self.indices)


@dataclass(frozen=True, eq=False)
class Flow:
    """The derivative of a bound by each row's reward (n,), the rows that it reaches (n,), and its queries.

    A row far down a long path is reached even where its flow underflows.
    """

    rows: Floats
    reached: Flags
    visits: tuple[Visits, ...]


def trace(system: BellmanSystem, certificate: Certificate) -> Flow:
    """Follow `certificate` from the initial states."""
    possible = np.flatnonzero(system.mu > 0)
    starts = Visits(certificate, None, 0, system.starts, possible, system.mu[possible])
    choice = starts.choice_of(certificate)
    count = len(system.anchors)
    own = _follow(system, certificate, choice.matrix(count), starts.weights)
    if certificate.opposite is None:
        return Flow(own.rows, own.reached, (starts, *own.visits))
    # A blend that extrapolates leans on the other side's proof, whose rewards are negated.
    other = _follow(system, certificate.opposite, choice.matrix(count, opposite=True), starts.weights)
    return Flow(own.rows - other.rows, own.reached | other.reached, (starts, *own.visits, *other.visits))


def _follow(system: BellmanSystem, certificate: Certificate, arriving: "csr_array", weights: Floats) -> Flow:
    """The flow of `weights` (k,) that enter the first layer's rows through `arriving` (k, n)."""
    count = len(system.anchors)
    total = np.zeros(count)
    reached = np.zeros(count, bool)
    visits = []
    for time, layer in enumerate(system.layers):
        queries = layer.successors
        choice = certificate.successors[time]
        flow = arriving.T @ weights
        active = np.zeros(count, bool)
        active[arriving.indices] = True
        if system.discounted and len(queries):
            flow, active = _circulate(transitions(queries, choice), system.gamma, flow, active)
        total += flow
        reached |= active
        onward = np.flatnonzero(active[queries.owners])
        if not onward.size:
            break
        weights = system.gamma * flow[queries.owners[onward]] * queries.weights[onward]
        arriving = choice.take(onward).matrix(count)
        visits.append(Visits(certificate, time, system.following(time), queries, onward, weights))
    return Flow(total, reached, tuple(visits))


def _circulate(moves: "csr_array", gamma: float, inflow: Floats, entered: Flags) -> tuple[Floats, Flags]:
    """Solve flow = inflow + γ movesᵀ flow, on the few rows that can be reached from those `entered`."""
    reached = steps_from(np.flatnonzero(entered), moves) < np.inf
    rows = np.flatnonzero(reached)
    flow = np.zeros(len(inflow))
    if rows.size:
        inner = (gamma * moves[rows][:, rows].T).tocsr()
        flow[rows] = np.maximum(solve_linear(inflow[rows], inner, _ACCURACY), 0.0)
    return flow, reached
