"""Which rows of the log a graph's worst paths rest on."""

import numpy as np
from scipy.sparse import csr_array

from lipopt._utils.arrays import EPSILON, Flags, Floats
from lipopt.certificates.reach import ReachCertificate, Steps, all_steps
from lipopt.solvers.reach import kernels
from lipopt.system.reachability import ReachProblem


def traced_rows(reach: ReachProblem, certificate: ReachCertificate) -> list[tuple[Floats, Flags]]:
    """For each side, the bound's derivative by each row's reward, and the rows that bound its worst steps, (n,)."""
    model, steps = reach.model, all_steps(reach, certificate)
    count = len(model.outputs)
    traced: list[tuple[Floats, Flags]] = []
    for side, limit in enumerate((-1, model.state_dims)):
        flow = _worst_flow(reach, certificate, steps, side)
        used = np.flatnonzero(flow)
        branches = certificate.branches.take(used)
        by_rows = branches._replace(known_rewards=branches.known_rewards[:, :0]).limits(model, certificate.nodes)
        # The reward range or the known function can be tighter than the row, and an unlogged label has no row.
        binds = by_rows[limit] <= steps.rewards[side, used]
        reached = np.zeros(count, bool)
        reached[branches.rows[np.isfinite(by_rows.T)]] = True
        traced.append((np.bincount(branches.rows[:, limit], flow[used] * binds, count).astype(np.float64), reached))
    return traced


def _worst_flow(reach: ReachProblem, certificate: ReachCertificate, steps: Steps, side: int) -> Floats:
    """The discounted flow through each branch, (b,), when every step takes its worst successor."""
    branches, values = certificate.branches, certificate.values[side].copy()
    count = len(branches.owners)
    if reach.mean_over_starts(certificate.values)[side] == np.inf:
        return np.zeros(count)
    successors = steps.successors[np.argsort(steps.sources, kind="stable")].astype(np.int32)
    degrees = np.bincount(steps.sources, minlength=count)
    links = kernels.Links.of(branches.take(np.arange(count)), len(values), degrees, successors)
    backup = kernels.Backup.empty(count)
    caps = reach.horizon.caps[side, certificate.times]
    kernels.sweep(links, steps.rewards[side], steps.exits[side], caps, reach.horizon.gamma, values, backup)

    going = np.flatnonzero(backup.leaders >= 0)
    choices = csr_array((backup.chances, (branches.owners, np.arange(count))), (len(values), count))
    moves = csr_array((np.full(len(going), reach.horizon.gamma), (going, backup.leaders[going])), (count, len(values)))
    arriving = csr_array(np.pad(reach.weights, (0, len(values) - len(reach.weights)))[None])
    flow = np.zeros(count)
    while arriving.sum() > EPSILON:
        passing = arriving @ choices
        flow[passing.indices] += passing.data
        arriving = passing @ moves
    return flow
