"""The values of one side of a graph: policy iteration over the worst successors, where that applies."""

from dataclasses import dataclass

import numpy as np

from lipopt._utils.arrays import Floats
from lipopt._utils.runtime import Runtime
from lipopt.solvers.minplus.single_successor import path_values
from lipopt.solvers.reach import kernels

# An exact evaluation costs about as much as this many sweeps.
_SWEEPS_PER_EVALUATION = 3
# After this many sweeps, the slowest part of the error is most of it.
_SWEEPS_PER_EXTRAPOLATION = 12
# A change below this part of the values is their own rounding.
_LAST_PLACES = 1e-13


@dataclass
class Iteration:
    """Updates `values` (N,) and `backup` in place. `rewards` and `exits` (b,) are below +∞, and `caps` is (N,)."""

    links: kernels.Links
    rewards: Floats
    exits: Floats
    caps: Floats
    gamma: float
    values: Floats
    backup: kernels.Backup

    def sweep(self) -> float:
        """Back up every node, and return the largest change."""
        return kernels.sweep(self.links, self.rewards, self.exits, self.caps, self.gamma, self.values, self.backup)

    def converge(self, tolerance: float, runtime: Runtime) -> bool:
        """Go on until a sweep changes no value by more than `tolerance`, and say whether there was time for that."""
        single_paths = True
        least_change = np.inf
        while True:
            for _ in range(_SWEEPS_PER_EVALUATION if single_paths else _SWEEPS_PER_EXTRAPOLATION):
                if self.sweep() <= max(tolerance, self._rounding):
                    return True
            if runtime.expired():
                return False
            single_paths = single_paths and self._evaluate()
            if not single_paths:
                least_change = self._extrapolate(least_change)

    @property
    def _rounding(self) -> float:
        return _LAST_PLACES * float(np.abs(self.values).max())

    def _evaluate(self) -> bool:
        """Sum the worst paths exactly, unless a node mixes branches or a `value_range` cuts its value."""
        backup = self.backup
        owners = np.flatnonzero(np.diff(self.links.branch_starts))
        taken = np.flatnonzero(backup.chances)
        if len(taken) != len(owners) or (backup.returns[taken] > self.caps[owners] + self._rounding).any():
            return False
        leaders = backup.leaders[taken]
        steps = self.values.copy()
        steps[owners] = np.where(leaders < 0, backup.returns[taken], self.rewards[taken])
        successors = np.full(len(steps) + 1, -1)
        successors[owners] = leaders
        self.values[:] = path_values(steps, successors, self.gamma)
        return True

    def _extrapolate(self, least_change: float) -> float:
        """Add the geometric series that two sweeps begin (Aitken's method), and return the least change so far.

        It is tried only after the changes have halved, so that it cannot keep the sweeps from converging.
        """
        first = self.sweep()
        before = self.values.copy()
        second = self.sweep()
        if not second < min(first, least_change / 2):
            return least_change
        ratio = min(second / first, self.gamma)
        self.values += (self.values - before) * (ratio / (1 - ratio))
        return second
