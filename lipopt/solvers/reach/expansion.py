"""From boxes of states to their branches: ask the policy, choose rows, and bound the steps."""

from typing import NamedTuple

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt._utils.runtime import Runtime
from lipopt.certificates.reach import NOWHERE, Branches
from lipopt.policies.possible import PossibleActions
from lipopt.solvers.reach.rows import RowFinder
from lipopt.system.reachability import ReachProblem
from lipopt.system.step import BATCH, Box

# The search needs finite values, so an unbounded reward counts as this many times the largest logged one.
_STAND_IN = 1e3
_TYPICAL_STATES = 256
# Widths are followed for at most this many steps, and no coordinate weighs less than this part of the heaviest.
_GROWTH_STEPS = 100
_LEAST_WEIGHT = 1e-3
# The half-width of the boxes that measure how fast boxes grow, in standard deviations of the log.
_PROBE = 0.05


class Expansion(NamedTuple):
    """Branches, and the limits (b, k) of their steps."""

    branches: Branches
    limits: Floats

    def take(self, which: Indices) -> "Expansion":
        return Expansion(self.branches.take(which), self.limits.take(which, axis=0))

    def owned_by(self, nodes: Indices) -> "Expansion":
        """The same branches, with each owner i renumbered as `nodes[i]`."""
        owners = nodes[self.branches.owners].astype(np.int32)
        return Expansion(self.branches._replace(owners=owners), self.limits)

    @staticmethod
    def joined(parts: list["Expansion"]) -> "Expansion":
        columns = zip(*(part.branches for part in parts), strict=True)
        return Expansion(Branches(*map(np.concatenate, columns)), np.concatenate([part.limits for part in parts]))


class Expander:
    """Expands nodes, and knows how much their width along each coordinate matters.

    Attributes
    ----------
    weights : (ds,)
        Positive. The size of a box is its largest weighted width.
    stand_in
        The finite reward that stands for an unbounded one.
    region
        The box of the states from which a step can be taken.
    seen
        A box around the log's states and the starts, of positive widths.
    """

    def __init__(self, reach: ReachProblem, runtime: Runtime, nodes: int) -> None:
        self.reach = reach
        self.runtime = runtime
        self.finder = RowFinder(reach.model, runtime, nodes)
        model = reach.model
        rewards = model.outputs[:, -1]
        self.stand_in = _STAND_IN * (np.abs(rewards).max(initial=0.0, where=rewards < np.inf) or 1.0)
        self.region = model.states.clip(model.domain.clip(model.alive))
        states = np.vstack([model.inputs[:, : model.state_dims], reach.starts])
        deviations = np.where(np.ptp(states, axis=0) > 0, states.std(axis=0), np.maximum(np.abs(states[0]), 1.0))
        self.seen = Box(states.min(axis=0) - deviations, states.max(axis=0) + deviations)

        # Beside logged states and not on them, where the log would leave no error.
        near = states[np.linspace(0, len(states) - 1, _TYPICAL_STATES, dtype=np.intp)] + _PROBE * deviations
        typical = self.region.clip(Box(near, near))
        possible = reach.possible_actions(typical, 0)
        self.finder.share_near(typical.low[possible.owners], Box(possible.low, possible.high).centres)
        self.weights = self._measure_weights(typical, deviations)

    def frame(self, spans: float) -> Box:
        """The states that can need a node, up to `spans` times the log's extent away from it."""
        margin = spans * self.seen.widths
        return self.region.clip(Box(self.seen.low - margin, self.seen.high + margin))

    def sizes(self, boxes: Box) -> Floats:
        sizes: Floats = np.max([weight * width for weight, width in zip(self.weights, boxes.widths.T, strict=True)], 0)
        return sizes

    def starts(self) -> tuple[Box, Expansion]:
        """The initial states as nodes, and their branches. One on or past an edge of the domain has none."""
        reach = self.reach
        nodes = Box(reach.starts, reach.starts)
        inside = reach.model.domain.holds_strictly(nodes)
        actions = reach.first_actions
        possible = reach.possible_actions(nodes, 0) if actions is None else PossibleActions.within(actions, actions)
        expansion = self._bounded(nodes, possible)
        return nodes, expansion.take(np.flatnonzero(inside[possible.owners]))

    def expand(self, nodes: Box, time: int) -> Expansion:
        """The branches of `nodes`, which lie in the domain. Their entries are still `NOWHERE`."""
        return self._bounded(nodes, self.reach.possible_actions(nodes, time))

    def _bounded(self, nodes: Box, possible: PossibleActions) -> Expansion:
        model = self.reach.model
        states, actions = nodes.take(possible.owners), Box(possible.low, possible.high)
        count = len(possible.owners)
        rows, known = self.finder(states, actions), self.reach.centre_rewards(states, actions)
        owners = possible.owners.astype(np.int32)
        branches = Branches(owners, *possible[1:], rows, known, np.full(count, NOWHERE, np.int32))
        limits = np.empty(rows.shape)

        def bound(first: int) -> None:
            limits[first : first + BATCH] = branches.batch(first).limits(model, nodes).T

        self.runtime.map(bound, range(0, count, BATCH))
        model.require_uncrossed(limits, rows)
        return Expansion(branches, limits)

    def _measure_weights(self, typical: Box, deviations: Floats) -> Floats:
        """Weigh each coordinate by what its width adds to the widths of later rewards, and to the risk of an end."""
        model, horizon = self.reach.model, self.reach.horizon
        base = self._spreads(typical)
        growth = np.empty((model.state_dims + 1, model.state_dims))
        for axis, step in enumerate(np.diag(_PROBE * deviations)):
            with np.errstate(invalid="ignore"):
                extra = self._spreads(self.region.clip(Box(typical.low - step, typical.high + step))) - base
            growth[:, axis] = np.where(np.isfinite(extra), extra, 0.0).clip(min=0).mean(axis=0) / (2 * step[axis])
        # In standard deviations, so that units do not matter.
        dynamics = growth[:-1] * deviations / deviations[:, None]
        direct = growth[-1] * deviations
        direct /= direct.max() or 1.0
        for box in (model.alive, model.domain):
            direct += np.isfinite(box).any(axis=0) * deviations / np.minimum(box.widths, self.seen.widths)

        # Only the weights' ratios matter, so a growth of all widths is divided out.
        dynamics /= max(np.abs(np.linalg.eigvals(dynamics)).max(), 1 / horizon.gamma if horizon.gamma else 1.0)
        weights = direct if direct.any() else np.ones(len(direct))
        for _ in range(int(min(horizon.length, _GROWTH_STEPS)) - 1):
            weights = direct + weights @ dynamics
        relative: Floats = np.maximum(weights / (weights.max() or 1.0), _LEAST_WEIGHT) / deviations
        return relative

    @np.errstate(invalid="ignore")
    def _spreads(self, nodes: Box) -> Floats:
        """The width of each output over all of each node's branches, (m, ds + 1)."""
        branches, limits = self.expand(nodes, 0)
        firsts = np.flatnonzero(np.diff(branches.owners, prepend=-1))
        upper, lower = np.split(np.maximum.reduceat(limits, firsts), 2, axis=1)
        # Doubt about a mixture costs a part of the distance between its branches.
        doubt = np.add.reduceat(branches.most - branches.least, firsts).clip(max=1.0)
        spreads: Floats = (upper + lower) * np.where(np.diff(firsts, append=len(limits)) > 1, 1 + doubt, 1.0)[:, None]
        return spreads
