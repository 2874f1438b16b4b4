"""A Gaussian policy whose number of atoms differs from one row of the log to another."""

from dataclasses import dataclass, field, fields, replace

import numpy as np

from lipopt._utils.arrays import Floats, Indices
from lipopt.policies.base import Queries
from lipopt.policies.gaussian import Atoms, Gaussian


@dataclass(frozen=True, eq=False)
class Grades:
    """The atoms after each row. A row is known by its next state, so that it keeps its grade in any part of the log.

    Attributes
    ----------
    atoms
        The atoms of each grade.
    keys, levels : (k,)
        The next states' keys in ascending order, and the grade of each.
    detour
        The distance from the policy's actions to their nearest rows, summed over the discounted steps of a return.
    """

    atoms: tuple[Atoms, ...]
    keys: Floats
    levels: Indices
    detour: float

    @staticmethod
    def of(atoms: tuple[Atoms, ...], next_states: Floats, levels: Indices, detour: float) -> "Grades":
        """The grades `levels` (k,) at `next_states` (k, ds). A state that recurs takes its finest."""
        keys = _keys(next_states)
        order = np.lexsort((-levels, keys))
        return Grades(atoms, keys[order], levels[order], detour)

    def at(self, next_states: Floats) -> Indices:
        return self.levels.take(np.searchsorted(self.keys, _keys(next_states)), mode="clip")


@dataclass(frozen=True, eq=False)
class GradedGaussian(Gaussian):
    """A `Gaussian` with its own `atoms` at any state, but those of its `grades` after the rows of the log."""

    grades: Grades = field(kw_only=True, repr=False)

    @staticmethod
    def of(policy: Gaussian, atoms: Atoms, grades: Grades) -> "GradedGaussian":
        stated = {each.name: getattr(policy, each.name) for each in fields(Gaussian)}
        return replace(GradedGaussian(**stated, grades=grades), atoms=atoms)

    def successors(self, next_states: Floats, action_dims: int) -> Queries:
        levels = self.grades.at(next_states)
        parts = []
        for level in np.unique(levels):
            rows = np.flatnonzero(levels == level)
            parts.append((rows, replace(self, atoms=self.grades.atoms[level]).queries(next_states[rows], action_dims)))
        return Queries.gathered(parts)


def _keys(states: Floats) -> Floats:
    """A number for each state that does not depend on the batch. States that share one only share a grade."""
    keys = np.zeros(len(states))
    for coordinate, values in enumerate(states.T):
        keys += np.cos(coordinate) * values
    return keys
