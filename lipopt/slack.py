"""How far atoms and noise can move each Bellman row, through the class's modulus."""

from dataclasses import replace

import numpy as np

from lipopt.arrays import Floats
from lipopt.conditions import Condition, least
from lipopt.costs import MetricCost
from lipopt.data.noise import Noise
from lipopt.errors import InputError
from lipopt.metrics import FeatureMetric, Pairwise, PerAction
from lipopt.points import Displacement, Points
from lipopt.policies.base import Policy, Queries


class Variation:
    """Bounds on how much one Q function, of range `span`, can change over a displacement."""

    def __init__(self, conditions: tuple[Condition, ...], span: float) -> None:
        self._conditions, self._span = conditions, span

    def over(self, points: Points, displacement: Displacement) -> Floats:
        """The best bound at each point, (m,), by the class alone."""
        bounds = [condition.variation(points, displacement) for condition in self._conditions]
        return np.broadcast_to(least(bounds), len(points))

    def _slack(self, cause: str, points: Points, displacement: Displacement) -> Floats:
        bounds = self.over(points, displacement)
        if (bounds == np.inf).any() and not self._has_modulus(points, displacement):
            remedy = " ".join(dict.fromkeys(filter(None, map(_remedy, self._conditions))))
            raise InputError(
                f"{cause} needs a modulus of continuity, and the function class has none. "
                + (remedy or "Add a class that has one, as in `& Lipschitz(...)`.")
            )
        return np.minimum(bounds, self._span)

    def _has_modulus(self, points: Points, displacement: Displacement) -> bool:
        """Whether an infinite variation comes from overflow, or from a radius that the range covers for."""
        for condition in self._conditions:
            cost = condition.rule
            if isinstance(cost, MetricCost) and not cost.is_order and (cost.locality is None or self._span < np.inf):
                unit = replace(condition, rule=MetricCost(cost.metric, (1.0, 1.0)))
                if np.isfinite(unit.variation(points, displacement)).all():
                    return True
        return False

    def of_policy(self, queries: Queries) -> Floats | float:
        """The error of each owner's queries as a stand-in for the policy, (owners,)."""
        if queries.displacement is None:
            return 0.0
        bounds = self._slack("A Gaussian or sampled policy", queries.points, queries.displacement)
        return queries.share * queries.average(bounds)

    def of_logged_pairs(self, anchors: Points, noise: Noise) -> Floats | float:
        """The change of Q between each logged (state, action) and the true one, (n,)."""
        reach = np.append(noise.state, noise.action)
        return self._slack("Noise on states or actions", anchors, Displacement.within(reach)) if reach.any() else 0.0

    def of_next_states(self, queries: Queries, noise: Noise, policy: Policy) -> Floats | float:
        """The change of V between each logged next state and the true one, (n,)."""
        if not len(queries) or not noise.next_state.any():
            return 0.0
        if policy.lipschitz is None:
            raise InputError(
                "Noise on next states needs the policy's Lipschitz constant. "
                f"Give it as in {type(policy).__name__}(..., lipschitz=0.5)."
            )
        reach = np.append(noise.next_state, np.zeros_like(noise.action))
        turn = policy.lipschitz * float(np.linalg.norm(noise.next_state))
        displacement = Displacement.within(reach, turn, sure=policy.deterministic)
        return queries.average(self._slack("Noise on next states", queries.points, displacement))


def _remedy(condition: Condition) -> str:
    """What would give `condition` a modulus, if anything."""
    cost = condition.rule
    if not all(baseline.rules for baseline in condition.baselines):
        return "Give Residual the baseline's own constant, with lipschitz=."
    if not isinstance(cost, MetricCost):
        return ""
    if isinstance(cost.metric, FeatureMetric | Pairwise) and cost.metric.lipschitz is None:
        return f"Give the metric's constant, as in {type(cost.metric).__name__}(function, lipschitz=1.0)."
    if isinstance(cost.metric, PerAction):
        return (
            "PerAction never compares two action labels. If actions are numbers, give the data "
            "discrete_actions=False, or the class another metric. A random choice of labels is a Categorical policy."
        )
    if cost.locality is not None:
        return "LocalLipschitz has one only within its radius. Add `& Lipschitz(...)`, or a finite reward_range."
    return ""
