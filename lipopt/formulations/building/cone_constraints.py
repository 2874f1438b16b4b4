"""From rows in cones back to cvxpy constraints."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lipopt.certificates.duality.cones import Cone, Exponential, Power, SecondOrder, Semidefinite


def in_cones(rows: Any, equalities: int, cones: Sequence[Cone]) -> list[Any]:
    """Constraints that the first of `rows` are 0, that the last lie in `cones`, and that the rest are not negative."""
    first = rows.size - sum(cone.size for cone in cones)
    constraints = [rows[:equalities] == 0] if equalities else []
    if first > equalities:
        constraints.append(rows[equalities:first] >= 0)
    for cone in cones:
        constraints.append(_in_cone(cone, rows[first : first + cone.size]))
        first += cone.size
    return constraints


def _in_cone(cone: Cone, rows: Any) -> Any:
    import cvxpy

    match cone:
        case SecondOrder():
            return cvxpy.SOC(rows[0], rows[1:])
        case Semidefinite():
            places = np.zeros((cone.order, cone.order), np.intp)
            column, row = np.tril_indices(cone.order)
            places[row, column] = places[column, row] = np.arange(cone.size)
            square = cvxpy.reshape(rows[places.ravel()], places.shape, order="C")
            return cvxpy.multiply(cone.matrix(np.ones(cone.size)), square) >> 0
        case Exponential():
            return cvxpy.ExpCone(rows[0], rows[1], rows[2])
        case Power(exponents=(exponent, _)):
            return cvxpy.PowCone3D(rows[0], rows[1], rows[2], exponent)
    assert isinstance(cone, Power)
    return cvxpy.PowConeND(rows[:-1], rows[-1], np.array(cone.exponents))
