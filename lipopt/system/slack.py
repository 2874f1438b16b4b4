"""How far atoms and noise can move each Bellman row, through the class's modulus."""

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt.data.noise import Noise
from lipopt.errors import InputError
from lipopt.geometry.points import Displacement, Points
from lipopt.policies.base import Policy, Queries
from lipopt.rules.base import Condition, least


class Variation:
    """Bounds on how much one Q function, whose range has width `q_width`, can change over a displacement."""

    def __init__(self, conditions: tuple[Condition, ...], q_width: float) -> None:
        self._conditions = conditions
        self._q_width = q_width

    def over(self, points: Points, displacement: Displacement) -> Floats:
        """The best bound at each point, (m,), by the class alone."""
        if len(displacement.mean) > 1 and any(each.rule.is_local for each in self._conditions):
            displacement = displacement.repeated(len(points))
        best = least([condition.variation(points, displacement) for condition in self._conditions])
        if len(best) == len(displacement.mean) > 1:
            return best.take(displacement.rows_of(len(points)))
        return np.broadcast_to(best, len(points))

    def _slack(self, cause: str, points: Points, displacement: Displacement) -> Floats:
        bounds = self.over(points, displacement)
        moduli = (condition.has_modulus(points, displacement, self._q_width) for condition in self._conditions)
        if (bounds == np.inf).any() and not any(moduli):
            remedy = " ".join(dict.fromkeys(filter(None, map(_remedy, self._conditions))))
            raise InputError(
                f"{cause} needs a modulus of continuity, and the function class has none. "
                + (remedy or "Add a class that has one, as in `& Lipschitz(...)`.")
            )
        return np.minimum(bounds, self._q_width)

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
    if not all(baseline.rules for baseline in condition.baselines):
        return "Give Residual the baseline's own constant, with lipschitz=."
    return condition.rule.modulus_remedy
