"""The proof of a bound on reachable states, and its checker, which makes one pass and searches for nothing.

A *node* is a box of states at one time. It has a *branch* for each box of actions that the policy can take there.
A branch's next states are led through a tree of *cuts* to the nodes that hold them, its *successors*. For either side,

    U(branch) = reward limit + γ · max(V of each successor, 0 if it may end, the cap if it may go anywhere else)

and any V that is at least the worst mixture of each node's U bounds the value of every reachable state in the node.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lipopt._utils.arrays import EPSILON, Flags, Floats, Indices, frozen, times
from lipopt.certificates.check import steps_from
from lipopt.errors import VerificationError
from lipopt.system.reachability import ReachProblem
from lipopt.system.step import BATCH, Box, Numbers, Outcomes, StepModel, arithmetic_error

NOWHERE = np.iinfo(np.int32).min
"""The place of states about which nothing is claimed. Any other place p is the cut p if p ≥ 0, or else the node ~p."""

_Map = Callable[[Callable[[int], Any], range], Iterable[Any]]


class Cuts(NamedTuple):
    """Planes that lead states to nodes. A state on a plane may take either way.

    Attributes
    ----------
    axes, positions : (c,)
    children : (c, 2)
        The places below and above each plane. A cut's children come after it.
    """

    axes: Numbers
    positions: Floats
    children: Numbers


class Branches(NamedTuple):
    """The policy's recorded answers on the nodes, and the rows that bound each step.

    Attributes
    ----------
    owners, low, high, least, most
        As in `PossibleActions`. A node without branches takes the cap.
    rows : (b, k)
        The chosen row for each limit of the step.
    known_rewards : (b, 1) or (b, 0)
        The known reward function at each branch's centre, if there is one.
    entries : (b,)
        The place from which the branch's next states are led.
    """

    owners: Numbers
    low: Floats
    high: Floats
    least: Floats
    most: Floats
    rows: Numbers
    known_rewards: Floats
    entries: Numbers

    def take(self, which: Indices) -> "Branches":
        arrays: list[Any] = [array.take(which, axis=0) for array in self]
        return Branches(*arrays)

    def batch(self, first: int) -> "Branches":
        """The `BATCH` branches from number `first` on."""
        return self.take(np.arange(first, min(first + BATCH, len(self.owners))))

    def limits(self, model: StepModel, nodes: Box) -> Floats:
        """The limits (k, b) of each step."""
        return model.limits(nodes.take(self.owners), Box(self.low, self.high), self.rows, self.known_rewards)


@dataclass(frozen=True, eq=False)
class ReachCertificate:
    """A graph of boxes with a value for each, which proves both sides of an interval.

    Attributes
    ----------
    nodes : N boxes
        The first ones are the initial states, in order.
    times : (N,)
    branches, cuts
    values : (2, N)
        Upper bounds on minus the policy's value, and on its value.
    """

    nodes: Box
    times: Numbers
    branches: Branches
    cuts: Cuts
    values: Floats

    def freeze(self) -> None:
        for array in (*self.nodes, self.times, *self.branches, *self.cuts, self.values):
            frozen(array)


class Steps(NamedTuple):
    """Consecutive branches as the checker finds them.

    Attributes
    ----------
    rewards : (2, b)
    exits : (2, b)
        The most that can follow without a successor: 0 at an end, the cap, or −∞ if neither is possible.
    sources, successors : (e,)
        The edges, each from a branch to a node.
    """

    rewards: Floats
    exits: Floats
    sources: Indices
    successors: Indices


def proven_values(reach: ReachProblem, certificate: ReachCertificate, mapper: _Map = map) -> Floats:
    """The certificate's values (2, N), widened by as much as it takes to make them a proof.

    `mapper` applies a function to each of a range, perhaps on several threads.
    """
    _require_well_formed(reach, certificate)
    horizon, values, branches = reach.horizon, certificate.values, certificate.branches

    def batch_returns(first: int) -> Floats:
        steps = _checked_steps(reach, certificate, first)
        for side, ahead in enumerate(steps.exits):
            np.maximum.at(ahead, steps.sources - first, values[side, steps.successors])
        later = times(horizon.gamma, steps.exits)
        returns: Floats = steps.rewards + later + 4 * EPSILON * (np.abs(steps.rewards) + np.abs(later))
        return returns

    returns = np.hstack(list(mapper(batch_returns, _batches(certificate))))
    caps = horizon.caps[:, certificate.times]
    needed = np.minimum([worst_mixtures(branches, each, len(certificate.times)) for each in returns], caps)
    if np.isnan(needed).any():
        raise VerificationError("A step of the certificate is not a number.")
    shortfall = np.subtract(needed, values, out=np.zeros_like(needed), where=needed > values).max(axis=1, keepdims=True)
    proven: Floats = np.minimum(np.nextafter(values + shortfall * horizon.length * (1 + 4 * EPSILON), np.inf), caps)
    return proven


def all_steps(reach: ReachProblem, certificate: ReachCertificate) -> Steps:
    """Every branch's rewards, exits and successors, recomputed."""
    _require_well_formed(reach, certificate)
    batches = (_checked_steps(reach, certificate, first) for first in _batches(certificate))
    return Steps(*(np.concatenate(column, axis=-1) for column in zip(*batches, strict=True)))


def _batches(certificate: ReachCertificate) -> range:
    return range(0, max(len(certificate.branches.owners), 1), BATCH)


def _require_well_formed(reach: ReachProblem, certificate: ReachCertificate) -> None:
    nodes, branches, cuts = certificate.nodes, certificate.branches, certificate.cuts
    count, starts = len(certificate.times), len(reach.starts)

    def within(numbers: Numbers, low: int, stop: int) -> bool:
        return bool(((low <= numbers) & (numbers < stop)).all())

    places = np.append(branches.entries, cuts.children)
    claims: dict[str, Callable[[], object]] = {
        "starts are not the problem's": lambda: all(np.array_equal(end[:starts], reach.starts) for end in nodes),
        "starts are not at time 0": lambda: not certificate.times[:starts].any(),
        "times are out of range": lambda: within(certificate.times, 0, reach.horizon.steps or 1),
        "values are not all numbers": lambda: (certificate.values > -np.inf).all(),
        "rows are not the log's": lambda: within(branches.rows, 0, len(reach.model.outputs)),
        "branches have no node": lambda: within(branches.owners, 0, count) and (np.diff(branches.owners) >= 0).all(),
        "steps begin outside the domain": lambda: reach.model.domain.holds(nodes)[branches.owners].all(),
        "steps begin on an edge of the domain": lambda: reach.model.domain.holds_strictly(
            nodes.take(branches.owners[branches.owners < starts])
        ).all(),
        "cuts lead to no node": lambda: within(places[places != NOWHERE], -count, len(cuts.axes)),
        "cuts have no axis": lambda: within(cuts.axes, 0, reach.model.state_dims),
        "cuts form a loop": lambda: ((cuts.children < 0) | (cuts.children > np.arange(len(cuts.axes))[:, None])).all(),
    }
    for fault, holds in claims.items():
        if not holds():
            raise VerificationError(f"The certificate's {fault}.")


def _checked_steps(reach: ReachProblem, certificate: ReachCertificate, first: int) -> Steps:
    """A batch of branches from number `first` on. It refuses a graph that loses a next state."""
    model, horizon, nodes = reach.model, reach.horizon, certificate.nodes
    branches = certificate.branches.batch(first)
    limits = branches.limits(model, nodes)
    if np.isnan(limits).any():
        raise VerificationError("A step of the certificate is not a number.")
    outcomes = model.outcomes(limits)
    following = horizon.after(certificate.times[branches.owners])

    pieces, places, origins = _descend(certificate.cuts, outcomes.pieces, branches.entries[outcomes.sources])
    sources, held = outcomes.sources[origins], np.flatnonzero(places != NOWHERE)
    successors = ~places[held]
    if not nodes.take(successors).holds(pieces.take(held)).all():
        raise VerificationError("A next state of the certificate lies outside the node that it is led to.")
    if (certificate.times[successors] != following[sources[held]]).any():
        raise VerificationError("A step of the certificate leads to a node of the wrong time.")
    exits = exit_values(outcomes, sources[places == NOWHERE], horizon.caps[:, following])
    return Steps(outcomes.rewards, exits, first + sources[held], successors)


def unbounded_nodes(
    owners: Numbers, sources: Indices, successors: Indices | Numbers, infinite: Flags, caps: Floats
) -> Flags:
    """The nodes that lead to a branch that is `infinite` (b,), or to a node with no branch and an infinite cap (N,)."""
    from scipy.sparse import csr_array

    count = len(caps)
    unbounded: Flags = (np.bincount(owners, minlength=count) == 0) & (caps == np.inf)
    unbounded[owners[infinite]] = True
    if not unbounded.any():
        return unbounded
    backward = csr_array((np.ones(len(sources)), (successors, owners[sources])), (count, count))
    return np.isfinite(steps_from(np.flatnonzero(unbounded), backward))


def exit_values(outcomes: Outcomes, lost: Indices, caps: Floats) -> Floats:
    """The most (2, b) that can follow each step outside the graph. Steps in `lost` have next states in no node."""
    anywhere = outcomes.may_leave.copy()
    anywhere[lost] = True
    exits: Floats = np.maximum(np.where(anywhere, caps, -np.inf), np.where(outcomes.may_end, 0.0, -np.inf))
    return exits


def _descend(cuts: Cuts, pieces: Box, entries: Numbers) -> tuple[Box, Indices, Indices]:
    """Lead boxes down the cuts. Returns the parts that they fall into, and each part's place and original box."""
    places, origins = entries.astype(np.intp), np.arange(len(entries))
    arrived = []
    while True:
        done = np.flatnonzero(places < 0)
        arrived.append((*pieces.take(done), places[done], origins[done]))
        if len(done) == len(places):
            low, high, places, origins = map(np.concatenate, zip(*arrived, strict=True))
            return Box(low, high), places, origins
        moving = np.flatnonzero(places >= 0)
        at = places[moving]
        axes, positions = cuts.axes[at], cuts.positions[at]
        above = pieces.high[moving, axes] > positions
        below = (pieces.low[moving, axes] < positions) | ~above
        both = np.flatnonzero(above & below)

        parts = np.append(moving, moving[both])
        pieces, origins = pieces.take(parts), origins[parts]
        pieces.high[both, axes[both]] = positions[both]
        pieces.low[len(moving) + np.arange(len(both)), axes[both]] = positions[both]
        places = np.append(cuts.children[at, 1 - below], cuts.children[at[both], 1])


@np.errstate(invalid="ignore")
def worst_mixtures(branches: Branches, returns: Floats, count: int) -> Floats:
    """The largest mean of `returns` (b,) that the probabilities' limits allow at each of `count` nodes, rounded up.

    For any level λ it is at most λ + Σ max(least · (U − λ), most · (U − λ)), and one of the U is the best level.
    """
    owners = branches.owners
    sizes = np.bincount(owners, minlength=count)
    worst = np.where(sizes > 0, -np.inf, np.inf)
    np.maximum.at(worst, owners, returns)
    if not branches.least.any() and (branches.most >= 1).all():
        return worst
    firsts = np.cumsum(sizes) - sizes
    rounding = arithmetic_error(int(sizes.max())) * (1 + sizes) * np.bincount(owners, np.abs(returns), count)
    for rank in range(sizes.max()):
        levels = returns.take(firsts + rank, mode="clip")
        excess = returns - levels[owners]
        total = np.bincount(owners, np.maximum(branches.least * excess, branches.most * excess), count)
        worst = np.where(rank < sizes, np.fmin(worst, levels + total + rounding), worst)
    return worst
