"""A problem as arrays. Every solver and every checker starts from this, and only ever bounds from above.

Row i gives an anchor x_i, and the policy turns its next state into weighted queries z_k. The true Q obeys

    Q(x_i) = r_i + γ Σ_k P_ik Q'(z_k) ± slack_i        J = Σ_k μ_k Q(z_k) ± start_slack

where Q' is Q itself when discounted, and the next step's Q for a finite horizon. The lower bound is minus
the upper bound of the mirrored system.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from lipopt._utils.arrays import EPSILON, Floats, frozen, geometric_sum, times
from lipopt.geometry.points import Points
from lipopt.policies.base import Policy, Queries
from lipopt.rules.base import Condition, Cost

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class Layer:
    """One Q function: the only one when discounted, or that of one step.

    Attributes
    ----------
    conditions
        What the function class says about it.
    low, high
        Its range, which can be infinite.
    successors
        The queries that follow each row. They are points of the *following* layer's Q. The last step of a
        horizon has none, nor does any layer at γ = 0.
    slack : (n,)
    """

    conditions: tuple[Condition, ...]
    low: float
    high: float
    successors: Queries
    slack: Floats

    @property
    def envelopes(self) -> tuple[Condition, ...]:
        """The conditions whose rule is a pairwise cost."""
        return tuple(condition for condition in self.conditions if condition.rule.cost)

    @property
    def costs(self) -> list[tuple[Condition, Cost]]:
        """The same conditions, each with its cost."""
        return [(condition, cost) for condition in self.conditions if (cost := condition.rule.cost)]

    def mirrored(self) -> "Layer":
        conditions = tuple(condition.mirrored() for condition in self.conditions)
        return Layer(conditions, -self.high, -self.low, self.successors, self.slack)


@dataclass(frozen=True, eq=False)
class BellmanSystem:
    """The arrays of one side of a problem.

    Attributes
    ----------
    anchors : n points
    rewards : (n,)
    layers
        One layer when discounted; otherwise one for each step, from time 0.
    starts
        The queries of the initial states. They are points of the first layer's Q.
    start_weights : (initial states,)
    equality
        Whether the Bellman rows and the range bind from both sides.
    policy
        The policy, with its atoms settled.
    rounding
        The slack that every row of each layer has for the log's rounding. It is empty if the log counts as exact.
    generous
        Whether that includes the last places of double precision.
    signed
        Whether `start_weights` are any numbers and not probabilities, as for a difference. Only programs with
        `equality` can take such a system.
    """

    anchors: Points
    rewards: Floats
    gamma: float
    discounted: bool
    layers: tuple[Layer, ...]
    starts: Queries
    start_weights: Floats
    start_slack: float
    equality: bool
    policy: Policy
    rounding: tuple[float, ...] = ()
    generous: bool = False
    signed: bool = False

    def mirrored(self) -> "BellmanSystem":
        """The system of −Q."""
        return replace(self, rewards=-self.rewards, layers=tuple(layer.mirrored() for layer in self.layers))

    def following(self, time: int) -> int:
        """The layer in which the successors of layer `time` are valued."""
        return min(time + 1, len(self.layers) - 1)

    def query_sets(self) -> list[tuple[int, Queries]]:
        """The starts and then each layer's successors, each with the layer in which it is valued."""
        return [(0, self.starts), *((self.following(time), each.successors) for time, each in enumerate(self.layers))]

    def backwards(self) -> Iterator[int]:
        """The layers' times, each after the one that it depends on."""
        return reversed(range(len(self.layers)))

    @np.errstate(over="ignore")
    def backup(self, time: int, values: Floats) -> Floats:
        """r + slack + γ P values, (n,), from upper bounds (m,) at the successors of layer `time`."""
        layer = self.layers[time]
        return self.rewards + layer.slack + self.gamma * layer.successors.average(values)

    @np.errstate(over="ignore")
    def objective(self, values: Floats) -> float:
        """The bound on the return, from upper bounds at the start queries."""
        return float(times(self.mu, values).sum()) + self.start_slack

    @property
    def logged(self) -> int:
        """How many of the rows are the log's. Any later ones state facts."""
        return len(self.stated.anchors)

    @property
    def stated(self) -> "BellmanSystem":
        """This system as it was before any facts became rows of it."""
        return self

    @cached_property
    def mu(self) -> Floats:
        """The weight of each start query in the return."""
        return frozen(self.start_weights[self.starts.owners] * self.starts.weights)

    @property
    def highest_return(self) -> float:
        """The most that the range alone allows."""
        first = self.layers[0]
        if not self.signed:
            return first.high
        terms = times(self.mu, np.where(self.mu > 0, first.high, first.low))
        return float(terms.sum() + 64 * EPSILON * np.abs(terms).sum()) + self.start_slack

    @cached_property
    def _largest_reward(self) -> float:
        return float(np.abs(self.rewards).max())

    @property
    def size_of_q(self) -> float:
        """The size of the return if every reward were the largest in the log."""
        return self._largest_reward * self.effective_horizon

    @property
    def effective_horizon(self) -> float:
        """Σ γ^t: how much an error in every row can move the return."""
        return self.effective_horizon_from(0)

    def effective_horizon_from(self, time: int) -> float:
        return 1 / (1 - self.gamma) if self.discounted else float(geometric_sum(self.gamma, len(self.layers) - time))

    def transition_matrix(self, time: int) -> "csr_array":
        """P, (n, m), for the successors of layer `time`."""
        return self.layers[time].successors.matrix.copy()

    def tolerance_scale(self, bound: float) -> float:
        """What a tolerance is relative to: the larger of the bound's size and the largest reward."""
        return max(abs(bound) if math.isfinite(bound) else 0.0, self._largest_reward)
