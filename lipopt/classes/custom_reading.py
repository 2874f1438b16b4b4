"""What a user's cvxpy constraints say, found by trying them on a few functions: which are facts, and which are void.

Convex constraints that Q = 0 meets allow more at each larger scale. Any others would move with the scale, and could
leave the true Q behind, so they are facts. So is a limit on Q's level, which is no constant of its shape.
"""

from typing import Any

import numpy as np
from cvxpy.constraints import Equality, Inequality
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from lipopt._utils.arrays import Flags, Floats
from lipopt.rules.constraints import LEVEL_ROUNDING


def is_void(constraint: Any, values: Any) -> bool:
    """Whether `constraint` is about no value, as when it selects a point that is not there."""
    if not constraint.size:
        return True
    if _own_variables(constraint, values) or not all(each.is_affine() for each in constraint.args):
        return False
    return not _change(constraint, values, _uneven(values)) and _met_by_zero(constraint)


def are_facts(constraints: list[Any], values: Any) -> Flags:
    """Which of `constraints` are facts. Those that share a variable of their own stand or scale together."""
    owned = [_own_variables(each, values) for each in constraints]
    facts = np.zeros(len(constraints), bool)
    for index, (constraint, own) in enumerate(zip(constraints, owned, strict=True)):
        if constraint.size:
            facts[index] = not _met_by_zero(constraint) or (not own and _limits_level(constraint, values))
    if not any(owned):
        return facts
    first_use: dict[int, int] = {}
    links = np.array([(index, first_use.setdefault(each, index)) for index, own in enumerate(owned) for each in own])
    graph = csr_array((np.ones(len(links)), (links[:, 0], links[:, 1])), (len(constraints),) * 2)
    groups = connected_components(graph, directed=False)[1]
    return np.isin(groups, groups[facts])


def _own_variables(constraint: Any, values: Any) -> list[int]:
    return [each.id for each in constraint.variables() if each is not values]


@np.errstate(all="ignore")
def _met_by_zero(constraint: Any) -> bool:
    try:
        for variable in constraint.variables():
            variable.value = np.zeros(variable.shape)
        return bool(np.all(constraint.violation() <= 0))
    except (ValueError, NotImplementedError):
        # A variable's own limits exclude 0, or the constraint has no value there.
        return False


def _limits_level(constraint: Any, values: Any) -> bool:
    """Whether `constraint` is piecewise linear, and changes when a constant is added to Q."""
    if not all(each.is_pwl() for each in constraint.args):
        return False
    shifted = max(_change(constraint, values, np.full(values.size, sign)) for sign in (1.0, -1.0))
    return shifted > LEVEL_ROUNDING * _change(constraint, values, _uneven(values))


def _uneven(values: Any) -> Floats:
    return np.random.default_rng(0).normal(size=int(values.size))


@np.errstate(all="ignore")
def _change(constraint: Any, values: Any, trial: Floats) -> float:
    """The most that any side of `constraint` differs between Q = 0 and Q = `trial`."""

    def sides(at: Floats) -> Floats:
        values.value = at
        parts = [constraint.expr] if isinstance(constraint, Inequality | Equality) else constraint.args
        return np.concatenate([np.ravel(each.value) for each in parts])

    return float(np.nan_to_num(np.abs(sides(trial) - sides(0 * trial))).max())
