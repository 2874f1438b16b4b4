"""What results that rest on a Bellman system share: a question about Q or V is one about weighted queries."""

from abc import abstractmethod
from dataclasses import dataclass

from lipopt._utils.arrays import Floats
from lipopt.geometry.points import Points
from lipopt.policies.base import Queries
from lipopt.results.bounds import Bounds, Interval
from lipopt.system.bellman import BellmanSystem
from lipopt.system.build import require_room_for_queries


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SystemBounds(Bounds):
    """Bounds from a class for Q.

    Attributes
    ----------
    system
        The upper side's Bellman system, as it was solved.
    """

    system: BellmanSystem

    def _q_bounds(self, states: Floats, actions: Floats, time: int) -> Interval:
        return self._bounds_at(Queries.at(Points.of(states, actions)), time)

    def _value_bounds(self, states: Floats, time: int) -> Interval:
        policy = self.system.policy.at(time)
        require_room_for_queries(len(states) * policy.atoms_per_state, self.system.anchors.dims)
        return self._bounds_at(policy.queries(states, self.problem.data.actions.shape[1]), time)

    @abstractmethod
    def _bounds_at(self, queries: Queries, time: int) -> Interval:
        """Bounds on the mean of Q over each owner's `queries`."""
